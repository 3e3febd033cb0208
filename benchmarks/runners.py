"""Measure one decision of an 80-40 network with each runner."""

import itertools
import os
import random
import sys
import time
import timeit
from collections.abc import Callable

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import NetworkInput, dense
from regalloc_ml.policy.network.library import RUNNER_VARIABLE
from regalloc_ml.policy.network.model import float32_bytes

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


def main() -> None:
    random.seed(0)
    models = {decision: network(decision) for decision in (EVICT, PRIORITY)}
    for engine in ("numpy", "native"):
        os.environ[RUNNER_VARIABLE] = engine
        for decision, model in models.items():
            answer = model.runner(model.signature).choose
            print(
                f"{engine} {find_kind(decision).noun}: {microseconds(answer, observation(decision)):.2f} µs"
            )


if __name__ == "__main__":
    main()
