"""Workers on a Ray cluster that is already running.

Ray is loaded only in a child process, the relay. Ray's client takes over signals, prints from native code, waits
where Ctrl-C cannot reach it, and ends its process when the head is lost; a child can simply be stopped. Ray then
stops the workers, because the relay owns them.
"""

import contextlib
import importlib.util
import math
import multiprocessing.connection
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Final, NamedTuple

import zstandard

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.support.workers.pool import Answered, Died, Event, Joined, Transport

WAIT_VARIABLE: Final = "REGALLOC_ML_CLUSTER_WAIT"
_DEFAULT_WAIT: Final = 60.0
# Ray's word for the cluster that this machine belongs to.
AUTO: Final = "auto"
# For both ends. Each batch and reply is read once, so Ray's detour through two object stores would gain nothing.
DIRECT_CALLS: Final = {"RAY_max_direct_call_object_size": str(8 << 20)}


class BatchRequest(NamedTuple):
    """To the relay: a worker's next batch."""

    worker: int
    batch: bytes
    needs_task: bool
    # None if it is the last one that the relay was given.
    task: bytes | None


class Capacity(NamedTuple):
    """From the relay, each time that the head has answered it: how many workers there is room for."""

    size: int


class RayTransport(Transport):
    depth = 2
    shares_files = False

    def __init__(self, address: str, workers: int | None) -> None:
        self._address = _checked_address(address)
        self._timeout = _timeout()
        # `require` alone would load Ray into this process.
        if importlib.util.find_spec("ray") is None:
            require("ray", "ray", "a cluster")
        self._task: bytes | None = None
        self._workers = 0
        self._compressor, self._decompressor = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()
        # Seconds spent waiting since the relay last spoke, and since there last was a worker.
        self._silent = self._without_workers = 0.0
        self._start_relay(workers)
        try:
            capacity = self._message(self._timeout)
            if not isinstance(capacity, Capacity):
                raise RegallocError(
                    f"cannot join the Ray cluster at {self._address} within {self._timeout:g} seconds; is that "
                    "its head's port, and has `ray start` made this machine one of its nodes?"
                )
        except BaseException:
            self.close()
            raise
        self.size = capacity.size

    def _start_relay(self, workers: int | None) -> None:
        self._connection, theirs = multiprocessing.connection.Pipe()
        environment = os.environ | {
            **DIRECT_CALLS,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Under `uv run`, Ray would upload the working folder.
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        }
        environment.pop("RAY_ADDRESS", None)
        arguments = [str(theirs.fileno()), self._address, str(workers or 0)]
        with theirs:
            self._relay = subprocess.Popen(
                [sys.executable, "-P", "-m", "regalloc_ml.support.workers.relay", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ray would put the working folder on the workers' path, ahead of their own packages.
                cwd="/",
                env=environment,
                start_new_session=True,
            )

    def send(self, worker: int, task: bytes | None, batch: bytes) -> None:
        is_new = task is not None and task is not self._task
        batch = self._compressor.compress(batch)
        with contextlib.suppress(ConnectionError):
            self._connection.send(BatchRequest(worker, batch, task is not None, task if is_new else None))
        self._task = task or self._task

    def receive(self, wait: bool) -> Iterator[Event]:
        if wait:
            self._wait()
        while (message := self._message(0)) is not None:
            self._silent = 0.0
            if isinstance(message, Capacity):
                self.size = message.size
            elif isinstance(message, Answered):
                yield Answered(message.worker, self._decompressor.decompress(message.reply))
            else:
                self._workers += isinstance(message, Joined) - isinstance(message, Died)
                yield message

    def _wait(self) -> None:
        """Only time spent here counts, and only in short steps, as a suspended caller has not been waiting."""
        if self._silent > self._timeout:
            raise self._lost(f"its head has not answered for {self._timeout:g} seconds")
        if self._without_workers > self._timeout:
            raise RegallocError(
                f"the Ray cluster at {self._address} has had no worker for us in {self._timeout:g} seconds: "
                f"its nodes are gone, busy or without CPUs; {WAIT_VARIABLE} sets that wait"
            )
        started = time.monotonic()
        self._connection.poll(1)
        waited = min(1, time.monotonic() - started)
        self._silent += waited
        self._without_workers = 0.0 if self._workers else self._without_workers + waited

    def _message(self, timeout: float) -> Event | Capacity | None:
        try:
            message: Event | Capacity | RegallocError | None = (
                self._connection.recv() if self._connection.poll(timeout) else None
            )
        except (EOFError, OSError):
            raise self._lost("its head, or its node on this machine, has stopped") from None
        if isinstance(message, RegallocError):
            raise message
        return message

    def _lost(self, cause: str) -> RegallocError:
        return RegallocError(f"lost the Ray cluster at {self._address}: {cause}")

    def close(self) -> None:
        self._relay.kill()
        self._relay.wait()
        self._connection.close()


def _checked_address(address: str) -> str:
    """Given some other words, such as `local`, Ray would start a cluster."""
    if address == AUTO:
        address = os.environ.get("RAY_ADDRESS") or AUTO
    match = re.fullmatch(r"(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", address)
    if address != AUTO and not (match and 0 < int(match[1]) < 2**16):
        raise RegallocError(
            f"the Ray address must be the HOST:PORT of a running head, or `{AUTO}`, not {address!r}"
        )
    return address


def _timeout() -> float:
    text = os.environ.get(WAIT_VARIABLE)
    try:
        seconds = float(text or _DEFAULT_WAIT)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e6:
        raise RegallocError(f"{WAIT_VARIABLE} must be a number of seconds up to a million, not {text!r}")
    return seconds
