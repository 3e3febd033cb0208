"""The one search, and the names that `--policy` takes for allocators. `loop.py` teaches how it works."""
