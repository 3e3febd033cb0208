"""Frozen policies: their format, their compiler and their runners."""
