"""Splitting: cut a range that found no register into pieces that may."""
