"""Price a rewritten function."""
