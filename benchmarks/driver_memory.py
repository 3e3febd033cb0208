"""The driver's peak memory on a corpus and on ten copies of it, whose functions are renamed to count as new.

    python benchmarks/driver_memory.py TRACES...

It runs two local workers; the driver's code is the same on a cluster. For `train` it loads the corpus and
validates once, which leaves out TensorFlow.
"""

import dataclasses
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

from regalloc_ml import Settings, collect, compare
from regalloc_ml.commands.tune import tune
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import find_traces, read_trace, write_trace
from regalloc_ml.trace.module import StoredFunction
from regalloc_ml.training.config import Data
from regalloc_ml.training.corpus import load_corpora

COPIES: Final = 10


def renamed(function: StoredFunction, copy: int) -> StoredFunction:
    name = f"{copy}{function.name[1:]}"
    body = function.body.replace(function.name.encode(), name.encode(), 1)
    return dataclasses.replace(function, name=name, body=body, source=b"")


def run(command: str, traces: str) -> None:
    with tempfile.TemporaryDirectory() as output:
        if command == "collect":
            collect(traces, output, "heuristic", workers=2)
        elif command == "compare":
            compare(traces, ["heuristic"], workers=2)
        elif command == "tune":
            tune(traces, output, 0, workers=2)
        else:
            with open_pool(2) as pool:
                load_corpora(Data((traces,)), pool, Settings(), Reporter())[1].cost({})
    # Unlike getrusage's figure, this one does not inherit the parent's.
    print(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024)


def main(places: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        count = size = 0
        for number, trace in enumerate(map(read_trace, find_traces(places))):
            count += len(trace)
            size += sum(len(function.body) for function in trace.stored)
            for copy in range(COPIES):
                Path(scratch, str(copy)).mkdir(exist_ok=True)
                stored = [renamed(function, copy) for function in trace.stored]
                write_trace(dataclasses.replace(trace, stored=stored), f"{scratch}/{copy}/{number}.trace")
        print(f"one copy has {count:,} functions, {size / 2**20:.0f} MB unpacked")
        for command in ("collect", "compare", "train", "tune"):
            one, many = (
                int(subprocess.check_output([sys.executable, __file__, "--run", command, folder]))
                for folder in (f"{scratch}/0", scratch)
            )
            print(f"{command}: {one} MB, and {many} MB on {COPIES} copies", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        run(*sys.argv[2:])
    else:
        main(sys.argv[1:])
