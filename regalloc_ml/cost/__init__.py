"""The cost models, which price rewritten code."""
