"""Where `regalloc-ml` starts. `python -m regalloc_ml.cli` is the same, for where the scripts are not on PATH."""

import gc
import os
import signal
import sys


def start() -> int:
    # Before and after the command itself there is nothing to clean up, and an exception would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _leave)
    # Imports make many objects and no garbage, and `cc` starts once for every file of a build.
    gc.set_threshold(100_000)
    from regalloc_ml.cli.main import main

    status = main()
    # All is cleaned up, and Python would take seconds over TensorFlow's objects.
    gc.freeze()
    return status


def _leave(number: int, frame: object) -> None:
    try:
        os.write(2, b"regalloc-ml: interrupted\n")
    finally:
        os._exit(128 + number)


if __name__ == "__main__":
    sys.exit(start())
