"""Tune a shipped model on some of a project's functions, and judge it on the others.

    python benchmarks/tuning.py tune-model x86-64 corpus/traces/x86-64-*/validation/unqlite

Functions are dealt out by name, so that one stays in its part at every level: half to train on, a sixth to choose the
best round, and a third to judge. The change is against the model that the run started from.
"""

import argparse
import dataclasses
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Final

import regalloc_ml as ra
from regalloc_ml.cli.main import main as regalloc_ml
from regalloc_ml.trace.files import find_traces, write_trace

PARTS: Final = ("held-out", "train", "train", "held-out", "train", "validation")


def deal(places: list[Path], folder: Path) -> None:
    for number, path in enumerate(find_traces(places)):
        trace = ra.read_trace(path)
        for part in dict.fromkeys(PARTS):
            own = [
                each for each in trace.stored if PARTS[zlib.crc32(each.name.encode()) % len(PARTS)] == part
            ]
            (folder / part).mkdir(exist_ok=True)
            write_trace(dataclasses.replace(trace, stored=own), folder / part / f"{number}.trace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gin_file")
    parser.add_argument("start", help="the model that the gin file starts from")
    parser.add_argument("traces", nargs="+", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        deal(arguments.traces, folder)
        run, held_out = str(folder / "run"), str(folder / "held-out")
        training = ["train", "--gin_file", arguments.gin_file, "--output", run]
        for binding, part in (("Data.traces", "train"), ("Data.validation", "validation")):
            training += ["--gin_param", f"{binding} = [{str(folder / part)!r}]"]
        comparing = ["compare", held_out, "--baseline", arguments.start, "--policy", run, "--cost", "work"]
        sys.exit(regalloc_ml(training) or regalloc_ml(comparing))


if __name__ == "__main__":
    main()
