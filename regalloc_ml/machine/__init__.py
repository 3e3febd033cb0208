"""A function before and after allocation: registers, instructions, blocks and loops."""
