"""Slot indexes, live intervals and the interference matrix."""
