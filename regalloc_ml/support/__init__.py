"""Errors, files and caches that every other package may use."""
