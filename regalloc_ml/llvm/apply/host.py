"""The other end of the plugin's Host.h: two FIFOs, which all jobs and threads of a compiler take turns on.

As on LLVM's channels, we hold both open for reading and writing, so that no open blocks and no job's end looks final.
"""

import contextlib
import os
import select
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Final, NamedTuple

from regalloc_ml.llvm.plugin_build import HOST_VARIABLE, PASSES_VARIABLE, SPARED_VARIABLE
from regalloc_ml.llvm.retreat import Part
from regalloc_ml.support.process import supervise

_HEADER: Final = struct.Struct("<II")
_SIZE: Final = struct.Struct("<I")
# A column of the process, its number for the module and whether it waits for a reply; then the source's size.
_SENDER: Final = struct.Struct("<4xiiiI")
_CHUNK_SIZE: Final = 2**20


class Message(NamedTuple):
    """`module` tells apart all modules of one call, even those with the same `source`."""

    module: tuple[int, int]
    source: str
    records: bytes


def run_hosted(
    command: Sequence[str],
    passes: Sequence[str],
    hear: Callable[[Message], bytes],
    env: Mapping[str, str] | None,
    cwd: Path | None,
    streams: Sequence[IO[bytes] | None],
    spared: Iterable[Part] = (),
) -> int:
    """Run the command and return its status. `hear` gives the replies; an exception there stops the compiler.

    `spared` has the functions that earlier runs have lost, which now keep LLVM's own allocation.
    """
    # The FIFOs outlast the compiler, which would else report their end as an error of its own.
    with contextlib.ExitStack() as files, supervise() as supervisor:
        descriptors = []
        for name in ("requests", "replies"):
            os.mkfifo(supervisor.folder / name, 0o600)
            descriptors.append(os.open(supervisor.folder / name, os.O_RDWR | os.O_NONBLOCK))
            files.callback(os.close, descriptors[-1])
        variables = {HOST_VARIABLE: str(supervisor.folder), PASSES_VARIABLE: ",".join(passes)}
        if records := b"".join(part for part in spared if isinstance(part, bytes)):
            (supervisor.folder / "spared").write_bytes(records)
            variables[SPARED_VARIABLE] = str(supervisor.folder / "spared")
        process, ended = supervisor.start(
            command, {**(os.environ if env is None else env), **variables}, cwd, *streams
        )
        _serve(descriptors[0], descriptors[1], ended, hear)
    return process.returncode


def _serve(requests: int, replies: int, ended: int, hear: Callable[[Message], bytes]) -> None:
    pending = bytearray()
    while requests in _wait(requests, select.POLLIN, ended):
        pending += os.read(requests, _CHUNK_SIZE)
        while len(pending) >= _HEADER.size and len(pending) >= (
            end := _HEADER.size + _HEADER.unpack_from(pending)[1]
        ):
            process, number, waits, size = _SENDER.unpack_from(pending, _HEADER.size)
            start = _HEADER.size + _SENDER.size
            source, records = (
                bytes(pending[start : start + size]),
                bytes(pending[start + size + _SIZE.size : end]),
            )
            del pending[:end]
            reply = hear(Message((process, number), os.fsdecode(source), records))
            left = memoryview(_SIZE.pack(len(reply)) + reply if waits else b"")
            while left and replies in _wait(replies, select.POLLOUT, ended):
                left = left[os.write(replies, left) :]


def _wait(descriptor: int, event: int, ended: int) -> list[int]:
    poller = select.poll()
    poller.register(descriptor, event)
    poller.register(ended, select.POLLIN)
    return [ready for ready, _ in poller.poll()]
