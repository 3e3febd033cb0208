"""Pass for a compiler towards a build system."""

import contextlib
import os
import resource
import signal
from collections.abc import Callable
from pathlib import Path

from regalloc_ml.support.signals import STOP_SIGNALS, Stopped, stoppable


def stand_in(run: Callable[[], int]) -> int:
    """Return `run`'s status; but if a signal ended the compiler or reached us, clean up and die by it.

    make and the shell tell an interrupt from a failure that way.
    """
    try:
        with stoppable((*STOP_SIGNALS, signal.SIGQUIT)):
            status = run()
    except Stopped as stopped:
        status = -stopped.number
    if status >= 0:
        return status
    # Our core dump would replace the compiler's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status


def inherited_environment() -> dict[str, str]:
    """The environment as our caller set it: in the C locale, Python changes LC_CTYPE as it starts."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries):
            if name == "LC_CTYPE":
                environment[name] = value
    return environment
