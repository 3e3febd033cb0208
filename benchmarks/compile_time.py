"""Measure what `cc` adds to a plugin's compile time, and the memory of a resident host.

    python benchmarks/compile_time.py cc --corpus corpus --split test
    python benchmarks/compile_time.py memory --corpus corpus --split test

`cc` compiles each source at -O2 with a policy's plugin and then through `regalloc-ml cc`, and compares the objects. The
host does the same work for both, so its time is left out. For a plugin's own time, use `regalloc-ml benchmark`.
`memory` sends the corpus through one host again and again, and gives the memory of the host and its workers.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from routes import add_corpus_arguments, bitcode_commands, source_commands, timed

from regalloc_ml import plugin
from regalloc_ml.llvm.plugin.hosts import running_hosts, stop_hosts


def check_cc(policy: str, library: Path, arguments: argparse.Namespace) -> None:
    commands = list(source_commands(arguments, "x86-64"))
    launcher = [sys.executable, "-m", "regalloc_ml.cli", "cc", "--policy", policy, "--"]
    output = library.with_name("out.o")

    def build(*words: str | Path) -> tuple[float, bytes]:
        return timed([*words, "-o", output], Path.cwd())[1], output.read_bytes()

    # The first call fills the cache.
    build(*launcher, *commands[0])
    added, same = 0.0, 0
    for command in commands:
        plugin_seconds, plugin_object = build(*command, f"-fplugin={library}")
        cc_seconds, cc_object = build(*launcher, *command)
        added, same = added + cc_seconds - plugin_seconds, same + (cc_object == plugin_object)
    print(
        f"{policy}: cc adds {added / len(commands):.2f} s to each source; "
        f"{same} of {len(commands)} objects are the plugin's",
        flush=True,
    )


def _megabytes(process: int) -> float:
    """Without files, which other programs share. Pages that the host shares with its workers count once."""
    (own,) = re.findall(r"^Pss_Anon: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.MULTILINE)
    children = map(int, Path(f"/proc/{process}/task/{process}/children").read_text().split())
    return int(own) / 1024 + sum(map(_megabytes, children))


def check_memory(policy: str, library: Path, arguments: argparse.Namespace) -> None:
    commands = list(bitcode_commands(arguments, "x86-64"))
    while True:
        for command in commands:
            timed([*command, f"-load={library}", "-o", library.with_name("out.o")], Path.cwd())
        (host,) = running_hosts()
        print(f"{policy}: {_megabytes(host.pid):.0f} MB after {host.functions:,} functions", flush=True)
        if host.functions > arguments.functions:
            break


def main() -> None:
    checks = {"cc": check_cc, "memory": check_memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    add_corpus_arguments(parser)
    parser.add_argument("--functions", type=int, default=10_000, help="for `memory`; default: 10000")
    arguments = parser.parse_args()
    stop_hosts()
    for policy in arguments.policy or ["search"]:
        with tempfile.TemporaryDirectory() as scratch:
            plugin(policy, library := Path(scratch, "policy.so"))
            try:
                checks[arguments.check](policy, library, arguments)
            finally:
                stop_hosts()


if __name__ == "__main__":
    main()
