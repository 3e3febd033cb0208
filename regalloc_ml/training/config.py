"""What a run is told, as plain data. The command line binds these classes with gin."""

import dataclasses
import typing
from dataclasses import dataclass, field
from typing import Any, Final

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.registry import BUILT_IN
from regalloc_ml.network.model import MAX_LAYERS, MAX_WIDTH
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number

# Marks a number that may be zero. All others must be positive.
_ZERO: Final = {"zero": True}


@dataclass(frozen=True)
class _Checked:
    """gin passes any value at all, so each is held against its field's type."""

    def __post_init__(self) -> None:
        for item in dataclasses.fields(self):
            value = getattr(self, item.name)
            if typing.get_origin(item.type) is tuple:
                value = tuple(value) if isinstance(value, list | tuple) else (value,)
                object.__setattr__(self, item.name, value)
            elements = value if typing.get_origin(item.type) is tuple else (value,)
            kind, *rest = typing.get_args(item.type) or (item.type,)
            for element in elements:
                if element is not None or type(None) not in rest:
                    self._check(item.name, element, kind, "zero" in item.metadata)

    def _check(self, name: str, value: object, kind: Any, may_be_zero: bool) -> None:
        if kind in (int, float):
            check_number(f"{type(self).__name__}.{name}", value, whole=kind is int, may_be_low=may_be_zero)
        else:
            wanted = {str: "text", bool: "True or False"}.get(kind, "methods such as @Forking()")
            self._require(isinstance(value, kind), f"{name} takes {wanted}, not {value!r:.80}")

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise RegallocError(f"{type(self).__name__}.{message}")


@dataclass(frozen=True)
class Data(_Checked):
    # Files or folders; without any, the bundled traces.
    traces: tuple[str, ...] = ()
    # Without any, a fifth of the training modules is held out.
    validation: tuple[str, ...] = ()
    # Leaves out the functions of other targets.
    target: str | None = None
    # Of a larger corpus, a fixed sample is used.
    function_limit: int = 50_000


@dataclass(frozen=True)
class Networks(_Checked):
    """The hidden layers of a network that the starting policy does not have."""

    evict: tuple[int, ...] = (64, 32)
    priority: tuple[int, ...] = (16,)

    def __post_init__(self) -> None:
        super().__post_init__()
        for decision in BUILT_IN:
            widths = getattr(self, decision)
            self._require(
                len(widths) < MAX_LAYERS and all(width <= MAX_WIDTH for width in widths),
                f"{decision} takes at most {MAX_LAYERS - 1} widths of at most {MAX_WIDTH}",
            )


@dataclass(frozen=True)
class Stage(_Checked):
    """Some rounds of one method. Its learning rate falls linearly towards zero."""

    decisions: tuple[str, ...] = (EVICT,)
    rounds: int = 20
    # Rounds between two validations, each of which also writes a checkpoint.
    validate_every: int = 5
    learning_rate: float = 1e-3
    # Each step shrinks the weights by this times the learning rate.
    weight_decay: float = field(default=0.0, metadata=_ZERO)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            0 < len(self.decisions) == len(set(self.decisions) & set(BUILT_IN)),
            f"decisions takes 'evict', 'priority' or both, not {list(self.decisions)}",
        )


@dataclass(frozen=True)
class Cloning(Stage):
    """Imitate logged answers."""

    rounds: int = 5
    learning_rate: float = 3e-3
    # Files or folders; without any, the heuristic's answers on the training functions.
    logs: tuple[str, ...] = ()
    steps: int = 300
    batch_size: int = 128


@dataclass(frozen=True)
class Ppo(Stage):
    """Proximal policy optimization. A function's other episodes stand in for a critic."""

    learning_rate: float = 3e-4
    functions: int = 128
    episodes: int = 4
    # Of a longer episode, only this many decisions of each kind are learned from.
    samples: int = 32
    epochs: int = 2
    batches: int = 8
    clip: float = 0.2
    entropy: float = field(default=0.005, metadata=_ZERO)
    # Of the noise around the priority network's output.
    priority_deviation: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.episodes > 1, "episodes must be at least 2, since they are compared")


@dataclass(frozen=True)
class Evolution(Stage):
    """Evolution strategies. Each perturbation is tried both ways, on a function of its own."""

    learning_rate: float = 0.02
    perturbations: int = 1000
    deviation: float = 0.1
    # The share of them spent on any function, and not only on those that meet an eviction decision.
    any_function_share: float = field(default=0.0, metadata=_ZERO)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.any_function_share <= 1, "any_function_share must be at most 1")


@dataclass(frozen=True)
class Forking(Stage):
    """Policy iteration on the measured cost of each answer to sampled eviction decisions."""

    functions: int = 256
    # Decisions to fork in each function.
    samples: int = 8
    # Answers to try at each, the policy's likeliest first; None tries every legal one.
    answers: int | None = None
    # The latest forked decisions that are kept for learning.
    memory: int = 100_000
    steps: int = 200
    batch_size: int = 512
    # The cost that one unit of entropy is worth.
    temperature: float = field(default=1e-3, metadata=_ZERO)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.decisions == (EVICT,), "decisions must be ['evict']: a priority has no columns")
        self._require(self.answers != 1, "answers must be at least 2, since they are compared")


@dataclass(frozen=True)
class Training(_Checked):
    # Each continues from the last policy of the one before.
    stages: tuple[Stage, ...] = ()
    # A checkpoint, a run, a frozen policy or a shipped model's name.
    start: str | None = None
    seed: int = field(default=0, metadata=_ZERO)
    # Export the best policy to RUN/export at the end.
    export: bool = False
    data: Data = field(default_factory=Data)
    networks: Networks = field(default_factory=Networks)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(bool(self.stages), "stages is empty; try --gin_file configs/quick.gin")
