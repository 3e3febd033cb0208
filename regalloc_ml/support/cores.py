"""How many worker processes to start, and how."""

import os
import sys


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_method() -> str:
    """Forking is by far the fastest start, but TensorFlow's threads do not survive it."""
    return "fork" if sys.platform == "linux" and "tensorflow" not in sys.modules else "spawn"
