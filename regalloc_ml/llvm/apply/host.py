"""The other end of the plugin's Host.h: two FIFOs, which all jobs and threads of a compiler take turns on."""

import contextlib
import os
import select
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Final

from regalloc_ml.llvm.apply.session import Session
from regalloc_ml.llvm.cpp.build import HOST_VARIABLE, PASSES_VARIABLE, SPARED_VARIABLE
from regalloc_ml.llvm.launch.rerun import Part
from regalloc_ml.llvm.launch.streams import open_fifo
from regalloc_ml.support.process import supervise

_HEADER: Final = struct.Struct("<II")
_SIZE: Final = struct.Struct("<I")
# A column of the process, its number for the module and whether it waits for a reply; then the source's size.
_SENDER: Final = struct.Struct("<4xiiiI")
_CHUNK_SIZE: Final = 2**20


def run_hosted(
    command: Sequence[str],
    passes: Sequence[str],
    session: Session,
    env: Mapping[str, str] | None,
    cwd: Path | None,
    streams: Sequence[IO[bytes] | None] = (),
    spared: Iterable[Part] = (),
) -> int:
    """Run the command and return its status. The session gives the replies; an exception there stops the compiler.

    `spared` has the functions that have failed in earlier runs, and now keep LLVM's own allocation.
    """
    # The FIFOs outlast the compiler, which would else report their end as an error of its own.
    with contextlib.ExitStack() as files, supervise() as supervisor:
        requests, replies = (
            open_fifo(f"{supervisor.folder}/{name}", files) for name in ("requests", "replies")
        )
        variables = {HOST_VARIABLE: str(supervisor.folder), PASSES_VARIABLE: ",".join(passes)}
        if records := b"".join(part for part in spared if isinstance(part, bytes)):
            (supervisor.folder / "spared").write_bytes(records)
            variables[SPARED_VARIABLE] = str(supervisor.folder / "spared")
        process, ended = supervisor.start(
            command, {**(os.environ if env is None else env), **variables}, cwd, *streams
        )
        _serve(requests, replies, ended, session)
    return process.returncode


def _serve(requests: int, replies: int, ended: int, session: Session) -> None:
    pending = bytearray()
    while requests in _wait(requests, select.POLLIN, ended):
        pending += os.read(requests, _CHUNK_SIZE)
        while len(pending) >= _HEADER.size and len(pending) >= (
            end := _HEADER.size + _HEADER.unpack_from(pending)[1]
        ):
            process, number, waits, size = _SENDER.unpack_from(pending, _HEADER.size)
            start = _HEADER.size + _SENDER.size
            source = os.fsdecode(bytes(pending[start : start + size]))
            records = bytes(pending[start + size + _SIZE.size : end])
            del pending[:end]
            reply = session.hear((process, number), source, records)
            left = memoryview(_SIZE.pack(len(reply)) + reply if waits else b"")
            while left and replies in _wait(replies, select.POLLOUT, ended):
                left = left[os.write(replies, left) :]


def _wait(descriptor: int, event: int, ended: int) -> list[int]:
    poller = select.poll()
    poller.register(descriptor, event)
    poller.register(ended, select.POLLIN)
    return [ready for ready, _ in poller.poll()]
