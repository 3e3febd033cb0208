"""Measure how fast logs are read, in CPU time, on made-up logs of each decision, or in a given folder."""

import random
import sys
import tempfile
import time
from pathlib import Path

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.logs.reader import Reader
from regalloc_ml.logs.writer import log_features, write_log

LOG_SIZE = 100_000_000

# The decision, the share of functions that meet it, and their mean number of decisions.
CASES = ((EVICT, 0.25, 30), (PRIORITY, 1.0, 20), (PRIORITY, 1.0, 80), (PRIORITY, 1.0, 1000))


def write(path: Path, decision: str, share: float, mean: int) -> None:
    generator = random.Random(0)
    features = log_features(decision, llvm_signature(decision))
    size = sum(spec.size for spec in features)
    records = [generator.randbytes(size) for _ in range(100)]
    with write_log(path, features) as writer:
        written = 0
        while written < LOG_SIZE:
            writer.begin_function(f"function_{written}_{generator.random()}")
            count = int(generator.expovariate(1 / mean)) if generator.random() < share else 0
            for record in generator.choices(records, k=count):
                writer.write_observation(record)
            writer.end_function(1.0)
            written += count * (size + 38)


def seconds_to_read(paths: list[Path]) -> float:
    start = time.process_time()
    for path in paths:
        for _ in Reader(path):
            pass
    return time.process_time() - start


def speed(paths: list[Path]) -> str:
    size = sum(path.stat().st_size for path in paths)
    return f"{size / 1e6 / min(seconds_to_read(paths) for _ in range(3)):5.0f} MB/s"


def main() -> None:
    if len(sys.argv) > 1:
        for decision in (EVICT, PRIORITY):
            if paths := sorted(Path(sys.argv[1]).rglob(f"*.{decision}.log")):
                print(f"{decision:<8} {len(paths)} logs: {speed(paths)}")
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "benchmark.log")
        for decision, share, mean in CASES:
            write(path, decision, share, mean)
            print(f"{decision:<8} {mean:>4} decisions a function: {speed([path])}")


if __name__ == "__main__":
    main()
