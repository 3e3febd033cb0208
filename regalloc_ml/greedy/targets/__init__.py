"""Target rules that depend on the allocator's state."""
