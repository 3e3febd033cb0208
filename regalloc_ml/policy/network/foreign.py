"""A model from elsewhere: a graph whose inputs and outputs are found by name. docs/own-models.md has the rules."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.answers import Choice, ModelError, Number, nan_error
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.registry import find_kind, known_kinds
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.observation import made_finite
from regalloc_ml.features.tensor_spec import MASK, VARYING, TensorSpec
from regalloc_ml.policy.network.arrays import ObservationReader
from regalloc_ml.policy.network.graphs import Graph, LiteGraph, OnnxGraph, Port
from regalloc_ml.policy.network.model import MisfitError, Model
from regalloc_ml.support.errors import RegallocError

TFLITE: Final = "litert"
ONNX: Final = "onnxruntime"
# The inputs of a TF-Agents policy that are no features. LLVM leaves them at zero.
_TIME_STEP: Final = ("discount", "reward", "step_type")


class StoredGraph(NamedTuple):
    """A whole model, and further names for its outputs."""

    runtime: str
    content: bytes
    aliases: Mapping[str, str]

    def open(self) -> Graph:
        if self.runtime == ONNX:
            return OnnxGraph(self.content)
        return LiteGraph(self.content, self.aliases)


@dataclass(frozen=True, repr=False)
class ForeignModel(Model):
    stored: StoredGraph
    input_names: tuple[str, ...]

    @classmethod
    def of(cls, stored: StoredGraph, decision: str | None) -> Self:
        """Without a decision, the names of its tensors must tell which it answers."""
        graph = stored.open()
        kind = find_kind(decision) if decision else _kind_of(graph)
        _deciding_output(graph, kind)
        return cls(kind.name, kind.signature(), stored, tuple(graph.inputs))

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for name in self.input_names if name not in _TIME_STEP)

    @property
    def scale(self) -> float:
        answers = find_kind(self.decision).answers
        return answers.scale if isinstance(answers, Number) else 1.0

    def check(self) -> None:
        """Opening it was the check."""

    def runner(self, signature: Sequence[TensorSpec]) -> Runner:
        return _GraphRunner(self.stored.open(), find_kind(self.decision), signature)

    def engine(self) -> str:
        return self.stored.runtime

    def identity(self) -> str:
        return ascii((self.decision, self.stored.aliases, hashlib.sha256(self.stored.content).hexdigest()))


def _kind_of(graph: Graph) -> DecisionKind:
    def likeness(kind: DecisionKind) -> tuple[bool, int, int]:
        read = [(spec, graph.inputs[spec.name]) for spec in kind.signature() if spec.name in graph.inputs]
        fitting = sum(_shape_for(port, spec) is not None for spec, port in read)
        return kind.answers.spec.name in graph.outputs, len(read), fitting

    best = max(map(likeness, known_kinds().values()))
    kinds = [kind for kind in known_kinds().values() if likeness(kind) == best]
    if not any(best):
        raise RegallocError(f"none of its inputs is named after a feature: {', '.join(graph.inputs):.300}")
    # Eviction and priority come first, and are what a model that fits several means.
    if len(kinds) > 1 and not kinds[0].channel:
        names = " or ".join(kind.name for kind in kinds)
        raise RegallocError(f"its tensors fit several kinds of decision; name its file or folder {names}")
    return kinds[0]


def _logits_output(graph: Graph) -> str | None:
    return next((name for name in graph.outputs if name.endswith("logits")), None)


def _deciding_output(graph: Graph, kind: DecisionKind) -> str:
    logits = _logits_output(graph) if isinstance(kind.answers, Choice) else None
    wanted = (kind.answers.spec.name, "action", logits)
    if name := next((name for name in wanted if name in graph.outputs), None):
        return name
    raise RegallocError(
        f"it has no output named {kind.answers.spec.name!r}, 'action' or 'logits', but {', '.join(graph.outputs):.300}"
    )


def _shape_for(port: Port, spec: TensorSpec) -> tuple[int, ...] | None:
    """The port's shape for one observation, if its extents are the feature's, apart from those of 1.

    A table needs a free extent for its rows, which stays `VARYING`.
    """
    if spec.is_table:
        # With one field, it may be a plain vector.
        rows = len(port.shape) - (1 if spec.shape[1] == 1 and port.shape[-1:] == (None,) else 2)
        fits = (
            rows >= 0 and port.shape[rows] is None and port.shape[rows + 1 :] in ((), (None,), spec.shape[1:])
        )
        fits = fits and all(each in (None, 1) for each in port.shape[:rows])
        return ((1,) * rows + spec.shape)[: len(port.shape)] if fits else None
    extents = [extent for extent in spec.shape if extent != 1]
    shape = [
        extents.pop() if extents and each in (None, extents[-1]) else each or 1 for each in port.shape[::-1]
    ]
    return tuple(shape[::-1]) if not extents and math.prod(shape) == math.prod(spec.shape) else None


class _GraphRunner(Runner):
    def __init__(self, graph: Graph, kind: DecisionKind, signature: Sequence[TensorSpec]) -> None:
        self._graph, self._answers, self._observations = graph, kind.answers, ObservationReader(signature)
        self._output, self._logits = _deciding_output(graph, kind), _logits_output(graph)
        # Otherwise it has learned from an environment, and gets that one's values.
        self._is_for_llvm = self._output == kind.answers.spec.name
        specs = {spec.name: spec for spec in signature}
        self._feeds = {name: self._feed(name, port, specs.get(name)) for name, port in graph.inputs.items()}

    def _feed(self, name: str, port: Port, spec: TensorSpec | None) -> Callable[[Any], NDArray[Any]]:
        if spec is None and name in _TIME_STEP:
            zeros = np.zeros([extent or 1 for extent in port.shape], port.type)
            return lambda record: zeros
        if spec is None:
            raise MisfitError(f"its input {name!r} is no feature of this decision")
        shape = _shape_for(port, spec)
        may_cast = not self._is_for_llvm and (
            port.type.startswith("float") or (name, port.type) == (MASK, "bool")
        )
        if shape is None or not (may_cast or port.type == spec.numpy_type):
            found = Port(
                spec.numpy_type, tuple(None if each == VARYING else each for each in spec.shape)
            ).describe()
            raise MisfitError(
                f"the input {name!r} is {port.describe()} in the model but {found} in the observation"
            )
        if self._is_for_llvm:
            return lambda record: record[name].reshape(shape)
        return lambda record: made_finite(name, record[name]).astype(port.type).reshape(shape)

    def fork(self) -> Self:
        return self

    def choose(self, observation: bytes) -> Any:
        if self._output == self._logits:
            return int(np.argmax(self.outputs(observation)))
        result, answers = self._run(self._record(observation), self._output), self._answers
        if result.size != 1:
            raise ModelError(f"the output {self._output!r} has {result.size} numbers instead of one")
        if isinstance(answers, Choice) or self._is_for_llvm:
            return result.item()
        return answers.low + result.item() * (answers.high - answers.low)

    def outputs(self, observation: bytes) -> list[float]:
        if isinstance(self._answers, Number):
            return [self.choose(observation)]
        record = self._record(observation)
        is_legal = record[MASK].ravel() != 0
        if self._logits is None:
            logits = np.where(np.arange(len(is_legal)) == self.choose(observation), 0.0, -np.inf)
        elif len(logits := self._run(record, self._logits).ravel()) != len(is_legal):
            raise ModelError(
                f"the output {self._logits!r} has {len(logits)} numbers for {len(is_legal)} columns"
            )
        if np.isnan(logits[is_legal]).any():
            raise nan_error()
        masked: list[float] = np.where(is_legal, logits, -np.inf).tolist()
        return masked

    def _record(self, observation: bytes) -> Any:
        (record,), tables = self._observations.read(observation)
        return {name: record[name] for name in record.dtype.names} | tables if tables else record

    def _run(self, record: Any, output: str) -> NDArray[Any]:
        return self._graph.run({name: feed(record) for name, feed in self._feeds.items()}, output)
