"""Measure one decision of an 80-40 network with each runner, and the start-up of `regalloc-ml cc`."""

import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import NetworkInput, dense
from regalloc_ml.policy.network.library import RUNNER_VARIABLE
from regalloc_ml.policy.network.model import float32_bytes
from regalloc_ml.policy.policy import FrozenPolicy

LEGAL_COLUMNS = 8


def network(decision: str) -> DenseNetwork:
    signature = llvm_signature(decision)
    layers = tuple(
        dense([[random.gauss(0, 0.1) for _ in range(width)] for _ in range(rows)], [0.1] * width)
        for rows, width in itertools.pairwise([len(signature), 80, 40, 1])
    )
    return DenseNetwork(
        decision, signature, tuple(NetworkInput(spec.name, roots=2) for spec in signature), layers
    )


def observation(decision: str) -> bytes:
    return b"".join(
        float32_bytes(random.random() for _ in range(spec.size // 4))
        if spec.type == FLOAT
        else ((1).to_bytes(8, sys.byteorder) * LEGAL_COLUMNS).ljust(spec.size, b"\0")[: spec.size]
        for spec in llvm_signature(decision)
    )


def microseconds(answer: Callable[[bytes], float], sample: bytes) -> float:
    return min(timeit.repeat(lambda: answer(sample), number=1000, timer=time.process_time)) * 1000


def median_seconds(command: list[str]) -> float:
    return statistics.median(timeit.repeat(lambda: subprocess.run(command, check=True), number=1, repeat=21))


def main() -> None:
    random.seed(0)
    policy = FrozenPolicy("benchmark", [network(EVICT), network(PRIORITY)], "x86-64")
    for engine in ("numpy", "native"):
        os.environ[RUNNER_VARIABLE] = engine
        for decision, model in policy.models.items():
            answer = model.runner(model.signature).choose
            print(
                f"{engine} {find_kind(decision).noun}: {microseconds(answer, observation(decision)):.2f} µs"
            )

    with tempfile.TemporaryDirectory() as folder:
        save_policy(policy, Path(folder))
        source = Path(folder, "tiny.c")
        source.write_text("int twice(int x) { return 2 * x; }\n")
        clang = [str(find_toolchain().clang), "--target=x86_64-linux-gnu", "-O2", "-c", str(source)]
        clang += ["-o", str(source.with_suffix(".o"))]
        print(f"clang alone: {median_seconds(clang):.3f} s")
        for label, name in (("linear", "linear"), ("two 80-40 networks", folder)):
            launcher = [sys.executable, "-m", "regalloc_ml.cli", "cc", "--policy", name, "--"]
            print(f"cc with {label}: {median_seconds(launcher + clang):.3f} s")


if __name__ == "__main__":
    main()
