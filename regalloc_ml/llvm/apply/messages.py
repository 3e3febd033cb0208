"""The other end of the plugin's Connection.h. Each message is a size and then that many bytes."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Final

# The tags of the records, as in Record.h. The last two reach only a resident host, and not from a compiler.
REFUSAL: Final = 5
MODULE: Final = 8
REQUEST: Final = 9
UNSERVED: Final = 10
LOST: Final = 11
TALLY: Final = 12
FAULT: Final = 13
STATUS: Final = 14
STOP: Final = 15

_SIZE: Final = struct.Struct("<I")
_LONGEST_ADDRESS: Final = 100


def send(connection: socket.socket, body: bytes) -> None:
    """If the other end has gone, the next `receive` shows it."""
    with contextlib.suppress(ConnectionError):
        connection.sendall(_SIZE.pack(len(body)) + body, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> bytes | None:
    """None if the other end has gone."""
    header = _receive_exactly(connection, _SIZE.size)
    return None if header is None else _receive_exactly(connection, _SIZE.unpack(header)[0])


def _receive_exactly(connection: socket.socket, size: int) -> bytes | None:
    parts = []
    while size:
        try:
            parts.append(connection.recv(size, socket.MSG_WAITALL))
        except ConnectionError:
            return None
        if not parts[-1]:
            return None
        size -= len(parts[-1])
    return b"".join(parts)


@contextlib.contextmanager
def address_of(path: Path) -> Iterator[str]:
    """A spelling of the path that is short enough for a socket."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        is_short = len(os.fsencode(path)) <= _LONGEST_ADDRESS
        yield str(path) if is_short else f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
