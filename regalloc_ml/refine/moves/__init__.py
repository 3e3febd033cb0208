"""Choose which values to reassign, and which attempts to keep."""
