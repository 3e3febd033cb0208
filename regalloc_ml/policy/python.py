"""Advisors written as Python functions. They are policies, so they run wherever a frozen one does."""

import hashlib
import marshal
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.extra import ExtraFeature, find_feature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.support.errors import RegallocError


def record_type(signature: Sequence[TensorSpec]) -> np.dtype[np.void]:
    """An observation as a NumPy record: a vector for each feature with columns, a number for the others."""
    fields = []
    for spec in signature:
        count = math.prod(spec.shape)
        element = "float32" if spec.type == FLOAT else spec.type.removesuffix("_t")
        fields.append((spec.name, element, (count,) if count > 1 else ()))
    return np.dtype(fields)


class Observation(Mapping[str, Any]):
    """One decision's features by name: read-only arrays with an entry for each column, or numbers."""

    def __init__(self, raw: bytes, layout: np.dtype[np.void], function: str, ordinal: int) -> None:
        self._record = np.frombuffer(raw, layout)[0]
        self._names: tuple[str, ...] = layout.names or ()
        self.function = function
        # Counts the function's decisions of this kind, from 0.
        self.ordinal = ordinal

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(f"there is no feature {name!r}; those switched on are {', '.join(self._names)}")
        return self._record[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def legal(self) -> list[int]:
        """The columns that may be answered; for an eviction, in allocation order."""
        mask: NDArray[np.int64] = self["mask"]
        return [int(column) for column in np.flatnonzero(mask)]

    @property
    def candidate(self) -> int:
        """The column of the range being allocated. Answering it evicts nothing, and is not always legal."""
        return len(self["mask"]) - 1


# None leaves the decision to the heuristic, which only the twin can do.
AnswerFunction = Callable[[Observation], SupportsIndex | SupportsFloat | None]


class Advisor(Policy):
    """A policy made of Python functions. Each takes an `Observation` and gives a column, a number or None.

    Args:
        evict: Answers evictions.
        priority: Answers priorities.
        features: The extra features that the functions read: the objects, their names or `file.py:name`.
        name: For reports; by default the functions' names.
        **others: Answer other kinds of decision, by their names.
    """

    def __init__(
        self,
        evict: AnswerFunction | None = None,
        priority: AnswerFunction | None = None,
        *,
        features: Sequence[str | ExtraFeature] = (),
        name: str | None = None,
        **others: AnswerFunction,
    ) -> None:
        given = {EVICT: evict, PRIORITY: priority, **others}
        self._functions = {
            find_kind(decision).name: each for decision, each in given.items() if each is not None
        }
        if not self._functions or not all(map(callable, self._functions.values())):
            raise RegallocError("an Advisor needs a function for `evict`, for `priority`, or for each")
        self.decisions = tuple(self._functions)
        self.name = name or "+".join(
            getattr(each, "__name__", type(each).__name__) for each in self._functions.values()
        )
        self.own_features = {extra.name: extra for extra in map(find_feature, features)}
        self.twin_only_features = tuple(self.own_features)

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        return _PythonRunner(self._functions[decision], signature)

    def engine(self, decision: str) -> str:
        return "python" if decision in self._functions else HEURISTIC

    def identity(self) -> str:
        """Follows the functions' own code, but not what they call or capture."""
        codes = [getattr(each, "__code__", None) for each in self._functions.values()]
        # Version 2 does not record which objects are shared, which differs from run to run.
        return f"{self.name} {hashlib.sha256(marshal.dumps(codes, 2)).hexdigest()}"


class _PythonRunner(Runner):
    def __init__(self, function: Callable[[Observation], Any], signature: Sequence[TensorSpec]) -> None:
        self._function = function
        self._layout = record_type(signature)
        self.begin_function("")

    def begin_function(self, name: str) -> None:
        self._name = name
        self.ordinal = 0

    def answer(self, observation: bytes) -> Any:
        self.ordinal += 1
        return self._function(Observation(observation, self._layout, self._name, self.ordinal - 1))

    def overhear(self, observation: bytes, answer: Any) -> None:
        self.ordinal += 1
