"""Measure policies and the twin itself."""
