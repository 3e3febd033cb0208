"""Prove that a rewritten function computes what its input did."""
