"""Measure how time and memory grow with the size of a function and of a corpus.

    python benchmarks/growth.py corpus/traces/x86-64-O2/train corpus/traces/x86-64-O2/validation

The large functions are generated: loop nests under register pressure, with calls, and with values that stay
live from the first nest to the last, which is the hard case for splitting.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from speed import greedy_seconds

from regalloc_ml.commands.capture import capture
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.trace.files import find_traces, read_trace

_SHARED, _LOCAL = 10, 8
_ROUNDS = 3
# Strength reduction would take far longer than all the rest.
_LLC_FLAGS = ("-O2", "-disable-lsr")


def source(nests: int) -> str:
    choice = random.Random(0)
    shared = [f"s{number}" for number in range(_SHARED)]
    lines = ["long work(long);", "long large(long *memory, long count) {"]
    lines += [f"  long {name} = memory[{number}];" for number, name in enumerate(shared)]
    for nest in range(nests):
        local = [f"v{number}" for number in range(_LOCAL)]
        lines += ["  {", *(f"    long {name} = memory[{nest + at}];" for at, name in enumerate(local))]
        lines.append("    for (long i = 0; i < count; i++) {")
        for name in local + choice.sample(shared, 2):
            first, second = choice.sample(local + shared, 2)
            lines.append(
                f"      {name} = ({name} ^ memory[i + {choice.randrange(64)}]) * {first} + {second};"
            )
        lines += [f"      if ({local[0]} == {nest}) {local[1]} = work({local[2]});", "    }"]
        lines += [f"    memory[{nest}] = {' ^ '.join(local)};", "  }"]
    return "\n".join([*lines, f"  return {' + '.join(shared)};", "}"])


def run_measured(*words: object) -> tuple[str, float]:
    """Run one of our commands with one worker. Returns its output and its peak memory in MB."""
    command = [sys.executable, "-m", "regalloc_ml.cli", *map(str, words), "--policy=heuristic", "--workers=1"]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed")
        output.seek(0)
        return output.readline(), usage.ru_maxrss / 1024


def measure_function(nests: int, scratch: Path) -> tuple[int, float, float, float]:
    """Its rows, the twin's seconds, LLVM's seconds and the twin's memory."""
    toolchain, text, bitcode = find_toolchain(), scratch / f"large{nests}.c", scratch / f"large{nests}.bc"
    text.write_text(source(nests))
    # The optimizer is quadratic on such a function, so it only puts the variables in registers.
    unoptimized = ["-O1", "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c"]
    subprocess.run([toolchain.clang, *unoptimized, text, "-o", bitcode], check=True)
    subprocess.run([toolchain.llc.with_name("opt"), "-passes=mem2reg", bitcode, "-o", bitcode], check=True)
    (captured,) = capture([bitcode], scratch, _LLC_FLAGS)
    assert captured.trace, captured.error
    timing = [str(toolchain.llc), *_LLC_FLAGS, "-time-passes", "-filetype=null", str(bitcode)]
    ours = theirs = math.inf
    # Each side has only one short run in a round, which a busy machine can double.
    for _ in range(_ROUNDS):
        report = subprocess.run(timing, check=True, capture_output=True, text=True).stderr
        line, megabytes = run_measured("allocate", captured.trace, "--json")
        ours, theirs = min(ours, json.loads(line)["seconds"]), min(theirs, greedy_seconds(report))
    return read_trace(captured.trace).stored[0].rows, ours, theirs, megabytes


def function_growth(paths: list[Path], scratch: Path) -> None:
    largest = max(function.rows for path in paths for function in read_trace(path).stored)
    nests = -(-largest * 20 // measure_function(20, scratch)[0])
    print(f"The corpus's largest function has {largest:,} rows")
    small, large = measure_function(nests, scratch), measure_function(10 * nests, scratch)
    for rows, ours, theirs, megabytes in (small, large):
        print(f"{rows:,} rows: {ours:.2f} s to LLVM's {theirs:.2f} s, in {megabytes:.0f} MB")
    ours, theirs = large[1] / small[1], large[2] / small[2]
    print(f"Time grew {ours:.1f} times, and LLVM's {theirs:.1f} times: {ours / theirs:.2f} of its growth")


def corpus_growth(paths: list[Path], scratch: Path) -> None:
    for copies in (1, 10):
        folder = scratch / f"corpus{copies}"
        folder.mkdir()
        for copy in range(copies):
            for number, path in enumerate(paths):
                (folder / f"{copy}-{number}.trace").write_bytes(path.read_bytes())
        _, allocating = run_measured("allocate", folder, "--json")
        with tempfile.TemporaryDirectory() as logs:
            _, collecting = run_measured("collect", folder, "--output", logs)
        print(f"{copies} x the corpus: allocate peaks at {allocating:.0f} MB, collect at {collecting:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--only", choices=["function", "corpus"])
    arguments = parser.parse_args()
    paths = find_traces(arguments.traces)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "corpus":
            function_growth(paths, Path(scratch))
        if arguments.only != "function":
            corpus_growth(paths, Path(scratch))


if __name__ == "__main__":
    main()
