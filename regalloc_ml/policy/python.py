"""Advisors written as Python functions. They are policies, so they run wherever a frozen one does."""

import hashlib
import marshal
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat, SupportsIndex

from regalloc_ml.decisions.extra_features import find_feature
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.extra import ExtraFeature
from regalloc_ml.features.observation import Observation, ViewMaker, record_type
from regalloc_ml.features.tensor_spec import TensorSpec, tables_in
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.support.errors import RegallocError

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

    has_users_code = True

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
    reads_scene = True

    def __init__(self, function: Callable[[Observation], Any], signature: Sequence[TensorSpec]) -> None:
        self._function = function
        self._layout, self._tables = record_type(signature), tables_in(signature)
        self._view: ViewMaker | None = None
        self.begin_function("")

    def show(self, view: ViewMaker) -> None:
        self._view = view

    def begin_function(self, name: str) -> None:
        self._name = name
        self.ordinal = 0

    def choose(self, observation: bytes) -> Any:
        self.ordinal += 1
        seen = Observation(observation, self._layout, self._name, self.ordinal - 1, self._view, self._tables)
        try:
            return self._function(seen)
        finally:
            self._view = seen.make_view = None

    def overhear(self, observation: bytes, answer: Any) -> None:
        self.ordinal += 1


def take_first_turn(seen: Observation) -> int:
    """An advisor for refining that never stops: the prologue has its turn, and then the dearest value."""
    return (seen.legal[1:] or seen.legal)[0]
