"""A Ray cluster on this machine that can reach nothing else, for the tests and the benchmark. Linux only.

Ray probes outside addresses, so all of it runs in a network namespace that has loopback alone. It also has a
process namespace, which ends with the pipe from the caller: so no Ray process outlives the caller, however
that ends. The nodes come from `ray.cluster_utils`, each with its own raylet and object store.
"""

import contextlib
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Self
from unittest import mock

ADDRESS: Final = "127.0.0.1:6379"

_NAMESPACES: Final = ("--net", "--pid", "--fork", "--kill-child", "--mount-proc")
_SET_INTERFACE_FLAGS: Final = 0x8914
_UP: Final = 1


class NoNamespaceError(Exception):
    pass


class LoopbackCluster:
    """Use it in a `with` block. It begins without nodes, and those that it gets see the `hidden` folders empty."""

    def __init__(self, hidden: Sequence[Path] = ()) -> None:
        self._user = _user_flags()
        with contextlib.ExitStack() as stack:
            # Short, because it holds Unix sockets.
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
            Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            self._environment = {name: value for name, value in os.environ.items() if "RAY_" not in name} | {
                "HOME": home,
                "RAY_TMPDIR": home,
                "RAY_AUTH_MODE": "token",
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            }
            self._keeper: Any = stack.enter_context(
                subprocess.Popen(
                    [
                        "unshare",
                        *self._user,
                        *_NAMESPACES,
                        sys.executable,
                        os.path.abspath(__file__),
                        *hidden,
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=self._environment,
                    cwd="/",
                )
            )
            self._answer()
            self._stack = stack.pop_all()

    def add_node(self, cpus: int = 1, **environment: str) -> int:
        """The first is the head, at `ADDRESS`. Returns the node's number."""
        return self._ask(cpus=cpus, environment=environment)

    def kill_node(self, node: int) -> None:
        """With SIGKILL, and so without a word to the head."""
        self._ask(kill=node)

    def start(self, command: Sequence[object], environment: Mapping[str, str] = {}, **options: Any) -> Any:
        """`subprocess.Popen` beside the head, with all folders in sight. The command is a child of the result."""
        own = f"/proc/{self._keeper.pid}/ns"
        user = [f"--user={own}/user", "--preserve-credentials"] if self._user else []
        entry = [
            "nsenter",
            *user,
            f"--net={own}/net",
            f"--pid={own}/pid_for_children",
            "unshare",
            "--mount-proc",
        ]
        return subprocess.Popen(
            [*entry, *map(str, command)], env={**self._environment, **environment}, **options
        )

    def _ask(self, **request: object) -> int:
        print(json.dumps(request), file=self._keeper.stdin, flush=True)
        return self._answer()

    def _answer(self) -> int:
        if not (line := self._keeper.stdout.readline()):
            raise RuntimeError("the cluster has failed; its message is on standard error")
        return int(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()


def _user_flags() -> list[str]:
    """Without privileges, the namespaces need a user namespace around them."""
    if not all(map(shutil.which, ("unshare", "nsenter", "mount"))):
        raise NoNamespaceError("no network namespace can be made without util-linux")
    for flags in ([], ["--user", "--map-root-user"]):
        tried = subprocess.run(["unshare", *flags, *_NAMESPACES, "true"], capture_output=True, text=True)
        if tried.returncode == 0:
            return flags
    raise NoNamespaceError(f"no network namespace can be made: {tried.stderr.strip()}")


def _keep(hidden: list[str]) -> None:
    """Be the namespaces' first process, and answer each request with a number."""
    if os.getpid() != 1 or Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("this runs only in the namespaces that LoopbackCluster makes")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _UP))
    for folder in hidden:
        subprocess.run(["mount", "-t", "tmpfs", "hidden", folder], check=True)
    # Whatever Ray prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    print(0, file=answers)

    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=False)
    nodes: list[Any] = []
    for request in map(json.loads, sys.stdin):
        if "kill" in request:
            nodes[request["kill"]].kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        else:
            head = (
                {} if nodes else {"gcs_server_port": int(ADDRESS.split(":")[1]), "include_dashboard": False}
            )
            with mock.patch.dict(os.environ, request["environment"]):
                nodes.append(cluster.add_node(num_cpus=request["cpus"], **head))
        print(len(nodes) - 1, file=answers)
    os._exit(0)


if __name__ == "__main__":
    _keep(sys.argv[1:])
