"""Be the host of a compiler that we start. Each of its modules makes a connection of its own; see Host.h."""

import contextlib
import os
import selectors
import socket
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from regalloc_ml.llvm.apply.messages import address_of, receive, send
from regalloc_ml.llvm.apply.session import Module, Session
from regalloc_ml.llvm.cpp.build import HOST_VARIABLE, PASSES_VARIABLE, SPARED_VARIABLE
from regalloc_ml.llvm.launch.rerun import Part
from regalloc_ml.support.process import supervise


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
    # The sockets outlast the compiler, which would else report their end as an error of its own.
    with contextlib.ExitStack() as sockets, supervise() as supervisor:
        listener = sockets.enter_context(socket.socket(socket.AF_UNIX))
        with address_of(supervisor.folder / "socket") as address:
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        variables = {HOST_VARIABLE: str(supervisor.folder), PASSES_VARIABLE: ",".join(passes)}
        if records := b"".join(part for part in spared if isinstance(part, bytes)):
            (supervisor.folder / "spared").write_bytes(records)
            variables[SPARED_VARIABLE] = str(supervisor.folder / "spared")
        process, ended = supervisor.start(
            command, {**(os.environ if env is None else env), **variables}, cwd, *streams
        )
        _serve(listener, ended, session, sockets)
    return process.returncode


def _serve(listener: socket.socket, ended: int, session: Session, sockets: contextlib.ExitStack) -> None:
    """Until the compiler has ended, and all that it has sent is read."""
    selector = sockets.enter_context(selectors.DefaultSelector())
    for source in (listener, ended):
        selector.register(source, selectors.EVENT_READ)
    while ready := [key for key, _ in selector.select() if key.fd != ended]:
        for key in ready:
            if key.fileobj is listener:
                connection = sockets.enter_context(listener.accept()[0])
                selector.register(connection, selectors.EVENT_READ, (connection, Module()))
                continue
            connection, module = key.data
            if (message := receive(connection)) is None:
                selector.unregister(connection)
                connection.close()
            elif (reply := session.hear(module, message)) is not None:
                send(connection, reply)
