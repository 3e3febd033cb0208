"""Spilling: keep a range in a stack slot, or recompute it, and give it a register only at each use."""
