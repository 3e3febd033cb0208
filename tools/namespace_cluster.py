"""A Ray cluster on this machine that can reach nothing else, for the tests and the benchmark. Linux only.

Ray probes outside addresses, so all of it runs in network namespaces that are joined to each other alone. The head's
has a bridge, and each other node has a link to that, and folders of its own. They are started by the commands in
docs/cluster.md. One process namespace holds them all, and ends with the pipe from the caller: so no Ray process
outlives the caller, however that ends.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Self

ADDRESS: Final = "10.0.0.1:6379"

_NAMESPACES: Final = ("--net", "--pid", "--fork", "--kill-child", "--mount-proc")
_PAGE: Final = Path(__file__).absolute().parents[1] / "docs" / "cluster.md"
_AS_NODE: Final = "--node"


class NoNamespaceError(Exception):
    pass


class NamespaceCluster:
    """Use it in a `with` block. It begins without nodes, and all but the head see the `hidden` folders empty."""

    def __init__(self, hidden: Sequence[Path] = ()) -> None:
        self._user = _user_flags()
        with contextlib.ExitStack() as stack:
            # Short, because it holds Unix sockets.
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
            Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            self._environment = {name: value for name, value in os.environ.items() if "RAY_" not in name} | {
                "HOME": home,
                "RAY_TMPDIR": home,
                "RAY_USAGE_STATS_ENABLED": "0",
            }
            self._first_process: Any = stack.enter_context(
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

    def add_node(self, cpus: int = 1, is_apart: bool = True, **environment: str) -> int:
        """The first is the head, at `ADDRESS`; one that is not apart runs beside it. Returns the node's number."""
        return self._ask(cpus=cpus, is_apart=is_apart, environment=environment)

    def cut_link(self, node: int) -> None:
        """The node runs on, and neither side is told."""
        self._ask(cut=node)

    def kill_node(self, node: int) -> None:
        """With SIGKILL, and so without a word to the head."""
        self._ask(kill=node)

    def start(self, command: Sequence[object], environment: Mapping[str, str] = {}, **options: Any) -> Any:
        """`subprocess.Popen` beside the head, with all folders in sight. The command is a child of the result."""
        own = f"/proc/{self._first_process.pid}/ns"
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
        print(json.dumps(request), file=self._first_process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> int:
        if not (line := self._first_process.stdout.readline()):
            raise RuntimeError("the cluster has failed; its message is on standard error")
        return int(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()


def _user_flags() -> list[str]:
    """Without privileges, the namespaces need a user namespace around them."""
    if not all(map(shutil.which, ("unshare", "nsenter", "mount", "ip"))):
        raise NoNamespaceError("no network namespaces can be made without util-linux and iproute2")
    for flags in ([], ["--user", "--map-root-user"]):
        tried = subprocess.run(
            ["unshare", *flags, *_NAMESPACES, "ip", "link", "add", "type", "veth"],
            capture_output=True,
            text=True,
        )
        if tried.returncode == 0:
            return flags
    raise NoNamespaceError(f"no network namespace can be made: {tried.stderr.strip()}")


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _connect(link: str, number: int) -> None:
    """Ray finds its own address by the default route. That leads to the bridge, where nobody forwards."""
    _ip(
        "link set lo up",
        f"address add 10.0.0.{number + 1}/24 dev {link}",
        f"link set {link} up",
        f"route add default dev {link}",
        "route add unreachable 169.254.0.0/16",
    )


def _documented(start: str) -> list[str]:
    (line,) = re.findall(f"^ray ({start}.*)", _PAGE.read_text(), re.MULTILINE)
    return [str(Path(sys.executable).with_name("ray")), *shlex.split(line, comments=True)]


def _be_node(number: int, request: dict[str, Any], hidden: list[str]) -> None:
    """Say when the link may be made and when Ray is up, and then stay."""
    print(flush=True)
    sys.stdin.readline()
    environment = os.environ | request["environment"]
    if request["is_apart"]:
        _connect("uplink", number)
        home = Path.home()
        copies = {path: path.read_bytes() for path in (home / ".ray" / "auth_token", *home.glob("*.yaml"))}
        for folder in (*hidden, str(home), "/dev/shm"):
            subprocess.run(["mount", "-t", "tmpfs", "own", folder], check=True)
        (home / ".ray").mkdir()
        for path, content in copies.items():
            path.write_bytes(content)
        environment["REGALLOC_ML_CACHE"] = str(home / "cache")
    command = [*_documented("start --address" if number else "start --head"), f"--num-cpus={request['cpus']}"]
    subprocess.run(command, env=environment, stdout=sys.stderr, stdin=subprocess.DEVNULL, check=True)
    print(flush=True)
    while True:
        with contextlib.suppress(ChildProcessError):
            os.wait()
            continue
        signal.pause()


def _start_node(number: int, request: dict[str, Any], hidden: list[str]) -> "subprocess.Popen[bytes]":
    request["is_apart"] &= number > 0
    command = [sys.executable, __file__, _AS_NODE, json.dumps([number, request, hidden])]
    node: Any = subprocess.Popen(
        ["unshare", *_NAMESPACES, *command] if request["is_apart"] else command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    node.stdout.readline()
    if request["is_apart"]:
        _ip(
            f"link add node{number} type veth peer name uplink netns {node.pid}",
            f"link set node{number} master hub up",
        )
    node.stdin.close()
    if not node.stdout.readline():
        sys.exit(f"node {number} did not start")
    started: subprocess.Popen[bytes] = node
    return started


def _keep(hidden: list[str]) -> None:
    """Be the namespaces' first process, and answer each request with a number."""
    # A bridge takes the lowest address of its links unless it has its own, and is down without any.
    _ip("link add hub address 02:00:00:00:00:01 type bridge", "link add spare type veth peer name stub")
    _ip("link set spare master hub up", "link set stub up")
    _connect("hub", 0)
    subprocess.run(_documented("get-auth-token"), stdout=subprocess.DEVNULL, check=True)
    print(0, flush=True)
    nodes: list[subprocess.Popen[bytes]] = []
    for request in map(json.loads, sys.stdin):
        if "kill" in request:
            os.killpg(nodes[request["kill"]].pid, signal.SIGKILL)
            nodes[request["kill"]].wait()
        elif "cut" in request:
            _ip(f"link set node{request['cut']} nomaster")
        else:
            nodes.append(_start_node(len(nodes), request, hidden))
        print(len(nodes) - 1, flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == [_AS_NODE]:
        _be_node(*json.loads(sys.argv[2]))
    elif os.getpid() != 1 or Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("this runs only in the namespaces that NamespaceCluster makes")
    else:
        _keep(sys.argv[1:])
