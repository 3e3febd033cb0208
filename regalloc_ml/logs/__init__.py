"""MLGO's training log format."""
