"""Development mode: write training logs."""
