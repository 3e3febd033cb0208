"""Episodes: one function, or many on many workers."""
