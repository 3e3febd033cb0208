"""The CPU time of all processes of a build, resident hosts included, over stock clang's.

    python benchmarks/compile_time.py time --corpus corpus --split test
    python benchmarks/compile_time.py time --corpus corpus --split test --project lua --policy search --cc
    python benchmarks/compile_time.py memory --corpus corpus --split test

`time` compiles each source at -O2 with the stock compiler and then with each policy's plugin, so that a change in the
machine's speed reaches all alike. `--cc` times `regalloc-ml cc` too, and compares its objects with the plugin's.
`memory` sends the corpus through one host again and again, and gives the memory of the host and its workers.
"""

import argparse
import collections
import ctypes
import os
import re
import sys
import tempfile
from pathlib import Path

from routes import add_corpus_arguments, bitcode_commands, source_commands, timed

from regalloc_ml import plugin
from regalloc_ml.llvm.plugin.hosts import running_hosts, stop_hosts

_POLICIES = ("x86-64", "x86-64-full", "search:1", "search")
_SET_CHILD_SUBREAPER = 36


def host_seconds() -> dict[str, float]:
    """Stop the hosts, which have become our children. Each has waited for its workers."""
    seconds = collections.defaultdict[str, float](float)
    for host in stop_hosts():
        usage = os.wait4(host.pid, 0)[2]
        seconds[host.policy] += usage.ru_utime + usage.ru_stime
    return seconds


def check_time(arguments: argparse.Namespace, scratch: Path) -> None:
    policies = arguments.policy or _POLICIES
    libraries = {policy: scratch / f"{number}.so" for number, policy in enumerate(policies)}
    for policy, library in libraries.items():
        plugin(policy, library)
    commands = list(source_commands(arguments, "x86-64"))
    output = scratch / "out.o"

    def build(before: list[str], command: list[str | Path], *after: str) -> tuple[float, bytes]:
        return timed([*before, *command, *after, "-o", output], Path.cwd())[1], output.read_bytes()

    seconds = {project.name: dict.fromkeys(["stock", *policies], 0.0) for project, _ in commands}
    objects = {}
    for number, (project, command) in enumerate(commands):
        seconds[project.name]["stock"] += build([], command)[0]
        for policy, library in libraries.items():
            took, objects[policy, number] = build([], command, f"-fplugin={library}")
            seconds[project.name][policy] += took
    hosts = host_seconds()
    whole = {way: sum(own[way] for own in seconds.values()) for way in ("stock", *policies)}
    for name, own in seconds.items():
        ratios = ", ".join(f"{policy} {own[policy] / own['stock']:.2f}x" for policy in policies)
        print(f"{name}, without the hosts: stock {own['stock']:.1f} s, {ratios}")
    print(f"{len(commands)} sources, stock {whole['stock']:.1f} s")
    for policy in policies:
        share = hosts[policy] / whole["stock"]
        print(
            f"{policy}: {whole[policy] / whole['stock'] + share:.2f}x, of which the host {share:.2f}",
            flush=True,
        )

    for policy in policies if arguments.cc else ():
        launcher = [sys.executable, "-m", "regalloc_ml.cli", "cc", "--policy", policy, "--"]
        # The first call fills the cache.
        build(launcher, commands[0][1])
        host_seconds()
        stock, ours, same = 0.0, 0.0, 0
        for number, (_, command) in enumerate(commands):
            stock += build([], command)[0]
            took, made = build(launcher, command)
            ours, same = ours + took, same + (made == objects[policy, number])
        ratio = (ours + host_seconds()[policy]) / stock
        print(
            f"cc --policy {policy}: {ratio:.2f}x; {same} of {len(commands)} objects are the plugin's",
            flush=True,
        )


def _megabytes(process: int) -> float:
    """Without files, which other programs share. Pages that the host shares with its workers count once."""
    (own,) = re.findall(r"^Pss_Anon: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.MULTILINE)
    children = map(int, Path(f"/proc/{process}/task/{process}/children").read_text().split())
    return int(own) / 1024 + sum(map(_megabytes, children))


def check_memory(arguments: argparse.Namespace, scratch: Path) -> None:
    for policy in arguments.policy or ["search"]:
        plugin(policy, scratch / "policy.so")
        commands = list(bitcode_commands(arguments, "x86-64"))
        while True:
            for command in commands:
                timed([*command, f"-load={scratch / 'policy.so'}", "-o", scratch / "out.o"], scratch)
            (host,) = running_hosts()
            print(f"{policy}: {_megabytes(host.pid):.0f} MB after {host.functions:,} functions", flush=True)
            if host.functions > arguments.functions:
                break
        host_seconds()


def main() -> None:
    checks = {"time": check_time, "memory": check_memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    add_corpus_arguments(parser)
    parser.add_argument("--cc", action="store_true", help="time `regalloc-ml cc` too")
    parser.add_argument("--functions", type=int, default=10_000, help="for `memory`; default: 10000")
    arguments = parser.parse_args()
    # A host outlives the compile that has started it, and then becomes our child.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # The other policies' compiles make pauses that a build does not have.
    os.environ["REGALLOC_ML_HOST_IDLE_SECONDS"] = "3600"
    stop_hosts()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            checks[arguments.check](arguments, Path(scratch))
    finally:
        stop_hosts()


if __name__ == "__main__":
    main()
