"""A resident host that serves one build alone, so that all of its CPU time is that build's."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.plugin.hosts import running_hosts, stop_hosts
from regalloc_ml.support.cache import CACHE_VARIABLE

IDLE_VARIABLE: Final = "REGALLOC_ML_HOST_IDLE_SECONDS"
# The other policies' compiles make pauses that a build does not have.
_IDLE_SECONDS: Final = 3600


class PrivateHost:
    """A host's socket lies in the cache. So `folder` becomes a cache that links to all of `cache` but its sockets."""

    def __init__(self, cache: Path, folder: Path) -> None:
        self._folder = folder
        for kind in cache.iterdir():
            if kind.name != "hosts":
                (folder / kind.name).symlink_to(kind)
        self.variables = {CACHE_VARIABLE: str(folder), IDLE_VARIABLE: str(_IDLE_SECONDS)}

    def seconds(self) -> float:
        """With its workers'. It is 0 for a policy that answers inside the compiler."""
        with _cache_at(self._folder):
            hosts = {host.pid for host in running_hosts()}
        ticks = 0
        for path in Path("/proc").glob("[0-9]*/stat") if hosts else ():
            with contextlib.suppress(OSError):
                # After the name: the state, the parent, the group and the session, which a host leads.
                fields = path.read_bytes().rpartition(b")")[2].split()
                if int(fields[3]) in hosts:
                    # User and system time, of the process and of the children that it has waited for.
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")


def stop_hosts_in(folder: Path) -> None:
    with _cache_at(folder):
        stop_hosts()


@contextlib.contextmanager
def _cache_at(folder: Path) -> Iterator[None]:
    earlier = os.environ.get(CACHE_VARIABLE)
    os.environ[CACHE_VARIABLE] = str(folder)
    try:
        yield
    finally:
        if earlier is None:
            del os.environ[CACHE_VARIABLE]
        else:
            os.environ[CACHE_VARIABLE] = earlier
