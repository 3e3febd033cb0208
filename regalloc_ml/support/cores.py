"""How many worker processes to start, and how."""

import os
import sys

from regalloc_ml.support.numbers import check_number


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_workers(workers: int | None) -> None:
    if workers is not None:
        check_number("the number of workers", workers, whole=True, low=1)


def start_method() -> str:
    """Forking is by far the fastest start, but TensorFlow's threads do not survive it."""
    return "fork" if sys.platform == "linux" and "tensorflow" not in sys.modules else "spawn"
