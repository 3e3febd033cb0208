"""Map any task over any items, locally or on Ray."""
