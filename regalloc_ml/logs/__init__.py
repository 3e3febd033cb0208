"""What `collect` writes: MLGO's training logs, and data sets of regrets."""
