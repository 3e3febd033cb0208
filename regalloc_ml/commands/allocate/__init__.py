"""The command `allocate`, with its summary."""
