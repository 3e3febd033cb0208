"""Find this user's resident hosts, and stop them."""

import contextlib
import json
import os
import socket
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.llvm.apply.messages import STATUS, STOP, address_of, receive, send
from regalloc_ml.support.cache import CACHE_VARIABLE
from regalloc_ml.trace.columns import pack_record

_PATIENCE_SECONDS: Final = 10.0


class RunningHost(NamedTuple):
    """A resident host.

    Attributes:
        pid: Its process. The workers are its children.
        policy: The name of the policy that it serves.
        functions: How many it has been asked about, in the modules that have ended.
    """

    pid: int
    policy: str
    functions: int


def running_hosts() -> list[RunningHost]:
    return _ask_all(STATUS)


def stop_hosts() -> list[RunningHost]:
    """Stop this user's resident hosts, and return them. A build that is under way starts another, and loses nothing."""
    return _ask_all(STOP)


def hosts_folder() -> Path:
    """As in Resident.h. It does not follow TMPDIR, which a build may set anew for each compile."""
    cache = os.environ.get(CACHE_VARIABLE)
    return Path(cache, "hosts") if cache else Path(f"/tmp/regalloc-ml-hosts-{os.geteuid()}")


def _ask_all(tag: int) -> list[RunningHost]:
    folder, hosts = hosts_folder(), []
    # The plugin uses no other folder than a private one, so nor is anything that answers there a host.
    with contextlib.suppress(OSError):
        if (status := folder.lstat()).st_uid == os.geteuid() and not status.st_mode & 0o077:
            hosts = [_ask(path, tag) for path in sorted(folder.iterdir())]
    return list(filter(None, hosts))


def _ask(path: Path, tag: int) -> RunningHost | None:
    """A host that was killed leaves its socket behind."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_SECONDS)
        with address_of(path) as address:
            connection.connect(address)
        send(connection, pack_record(tag, b""))
        status = receive(connection)
        receive(connection)
        return RunningHost(*map(json.loads(status).get, RunningHost._fields)) if status else None
    return None
