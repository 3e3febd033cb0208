"""Functions as the items of workers."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from regalloc_ml.decisions.extra_features import declared_feature, feature, shipped_features
from regalloc_ml.decisions.registry import BUILT_IN, declare_decision, find_kind
from regalloc_ml.features.extra import ExtraFeature
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.options import Options
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.workers.interface import Item, Shared
from regalloc_ml.support.workers.shipping import preparations
from regalloc_ml.trace.module import StoredFunction

Value = TypeVar("Value")


class Resident(Item):
    """A function in a worker. What is derived from it is kept until the worker needs the room."""

    def __init__(self, stored: StoredFunction) -> None:
        super().__init__(stored.name, stored.rows)
        self.stored = stored
        self._prepared: dict[Options, State] = {}

    @functools.cached_property
    def function(self) -> Function:
        return self.stored.decode()

    def prepared(self, options: Options) -> State:
        """The starting point of its episodes."""
        if options not in self._prepared:
            self._prepared[options] = prepare(self.function, options)
        return self._prepared[options]

    @property
    def has_cache(self) -> bool:
        return "function" in vars(self)

    def clear_cache(self) -> None:
        vars(self).pop("function", None)
        self._prepared.clear()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resident) and (self.stored is other.stored or self.stored == other.stored)

    def __hash__(self) -> int:
        return hash(self.stored)

    def __reduce__(self) -> tuple[Any, ...]:
        # By its fields, since it may be a spool's stand-in. A register file outweighs most functions.
        stored = self.stored
        fields = (
            Shared(stored.register_file),
            stored.body,
            stored.llvm_score,
            stored.source,
            stored.llvm_digest,
        )
        return _load_resident, (stored.name, stored.rows, *fields)


def _load_resident(name: str, rows: int, register_file: Shared, *fields: Any) -> Resident:
    return Resident(StoredFunction(name, rows, register_file.data, *fields))


class Work(NamedTuple):
    """One call of a task on a function.

    Attributes:
        function: The task gets it as a `Resident`.
        argument: The task's second argument.
        label: Stays with the caller, for telling results apart.
        repeats: About how many episodes the call takes, where calls differ in that.
    """

    function: StoredFunction
    argument: Any = None
    label: Any = None
    repeats: int = 1

    @property
    def item(self) -> Resident:
        return Resident(self.function)


class PerTarget(dict[str, Value]):
    """What is made for each target, such as an agent. It travels empty, so each process makes its own."""

    def __init__(self, make: Callable[[str], Value]) -> None:
        self._make = make

    def __missing__(self, target: str) -> Value:
        return self.setdefault(target, self._make(target))

    def __reduce__(self) -> tuple[Any, ...]:
        return PerTarget, (self._make,)


@preparations.register
def _declarations(policy: Policy) -> Iterator[Callable[[], object]]:
    """A policy only names the features that it reads and the decisions that it answers."""
    for name in policy.decisions:
        if name not in BUILT_IN:
            yield functools.partial(declare_decision, find_kind(name))
    for name in policy.twin_only_features:
        if name not in shipped_features() and (extra := declared_feature(name)):
            yield functools.partial(_declare, extra)


def _declare(extra: ExtraFeature) -> None:
    feature(extra.name, extra.meaning, extra.decisions, extra.shape, extra.fields, extra.per_column)(
        extra.compute
    )
