"""The searches behind `tune` and `--policy search`, for the best allocation of one function."""
