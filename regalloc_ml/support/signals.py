"""Turn the signals that ask a program to stop into an exception, so that it cleans up on its way out."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from regalloc_ml.support.errors import RegallocError

STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_RETRY_SECONDS: Final = 0.05

# For each open `uninterrupted` block of the main thread, the signals that wait for its end.
_deferred: list[list[int]] = []


class Stopped(KeyboardInterrupt):
    """Whatever gives way to Ctrl-C gives way to the other signals too."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextlib.contextmanager
def stoppable(numbers: Iterable[int] = STOP_SIGNALS) -> Iterator[None]:
    """Raise `Stopped` from the block if one of these signals arrives, unless our caller had it ignored."""
    if not _is_main_thread():
        yield
        return
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        if _deferred:
            _deferred[-1].append(number)
        elif not _is_stopping():
            received.append(number)
            raise Stopped(number)

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception that is raised within a finalizer.
        if isinstance(lost.exc_value, Stopped):
            arguments = (threading.get_ident(), lost.exc_value.number)
            threading.Timer(_RETRY_SECONDS, signal.pthread_kill, arguments).start()
        else:
            hook(lost)

    # None stands for a handler that was not set from Python, which could not be put back.
    handled = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    previous = {number: signal.signal(number, stop) for number in handled}
    hook, sys.unraisablehook = sys.unraisablehook, retry
    try:
        yield
    except Exception as error:
        # Libraries turn an interrupt into errors of their own, above all on import. A failure to save is real.
        is_real = isinstance(error, OSError | RegallocError) and not isinstance(error.__cause__, ImportError)
        if is_real or not received:
            raise
        raise Stopped(received[0]) from None
    finally:
        sys.unraisablehook = hook
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Within `stoppable`, put off a stop until the end of this block, which must be short."""
    if not _is_main_thread():
        yield
        return
    _deferred.append([])
    try:
        yield
    finally:
        for number in _deferred.pop():
            signal.raise_signal(number)


def check_signals() -> None:
    """For compiled loops. Handlers run only when the interpreter does, so the call itself is all that it takes."""


def start_thread(work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        # Signals must wake the main thread, which alone can run their handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_stopping() -> bool:
    """A second Ctrl-C must not cut short what the first one saves and removes."""
    error = sys.exception()
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    return error is not None
