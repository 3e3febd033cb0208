"""Made-up observations and networks, for the tests of policies and logs."""

import itertools
from collections.abc import Sequence

import numpy as np

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import IS_CANDIDATE, MAX_ROOTS, VIEWS, NetworkInput, dense


def observation(signature: Sequence[TensorSpec], **features: object) -> bytes:
    """Zeros, except for the features given: each a number, or a dictionary by column."""
    tensors = []
    for spec in signature:
        tensor = np.zeros(spec.shape, spec.numpy_type).ravel()
        values = features.get(spec.name, 0)
        for column, value in values.items() if isinstance(values, dict) else [(slice(None), values)]:
            tensor[column] = value
        tensors.append(tensor.tobytes())
    return b"".join(tensors)


def random_observation(signature: Sequence[TensorSpec], random: np.random.Generator) -> bytes:
    """About a quarter of the columns are legal, and some floats are NaN, infinite or subnormal."""
    tensors = []
    for spec in signature:
        if spec.name == "mask":
            values = random.random(spec.shape) < 0.25
            values.flat[random.integers(values.size)] = True
        elif spec.type in (FLOAT, "double"):
            odd = random.choice([np.nan, np.inf, -np.inf, 1e-42, -0.0], spec.shape)
            values = np.where(random.random(spec.shape) < 0.05, odd, random.normal(size=spec.shape))
        else:
            values = random.integers(0, 7, spec.shape)
        tensors.append(values.astype(spec.numpy_type).tobytes())
    return b"".join(tensors)


def random_model(
    decision: str, hidden: Sequence[int] = (80, 40), seed: int = 0, signature: Sequence[TensorSpec] = ()
) -> DenseNetwork:
    """A network that reads every feature, in every view, with every kind of preprocessing."""
    random = np.random.default_rng(seed)
    signature = tuple(signature) or llvm_signature(decision)
    inputs = [NetworkInput(IS_CANDIDATE)] if decision == EVICT else []
    for index, spec in enumerate(signature):
        view = VIEWS[index % len(VIEWS)] if len(spec.shape) > 1 else VIEWS[0]
        nan, shift, scale = random.normal(size=3).astype(np.float32).tolist()
        inputs.append(NetworkInput(spec.name, view, nan, -1.5, 5.0, index % (MAX_ROOTS + 1), shift, scale))
    widths = [len(inputs), *hidden, 1]
    layers = [
        dense(random.normal(size=(rows, width)) / rows**0.5, random.normal(size=width))
        for rows, width in itertools.pairwise(widths)
    ]
    return DenseNetwork(decision, signature, tuple(inputs), tuple(layers))
