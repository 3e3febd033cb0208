"""What a run is told, as plain data. The command line binds these classes with gin."""

import dataclasses
import os
import sys
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Final

import numpy as np
from msgspec import Meta

from regalloc_ml.cost.model import CostModel
from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import REFINING, known_kinds
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.policy.network.keras_network import Factory
from regalloc_ml.policy.network.layers import MAX_LAYERS, MAX_WIDTH
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import validated
from regalloc_ml.support.user_code import is_reference, load_reference
from regalloc_ml.trace.places import Places, as_paths, one_or_many, trace_in_memory

# A description ends the sentence "Class.field must be".
Whole = Annotated[int, Meta(ge=0, description="a whole number of 0 or more")]
Count = Annotated[int, Meta(gt=0, description="a whole number above 0")]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a number above 0")]
Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max, description="a number of 0 or more")]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
_COMPARED = Meta(description="a whole number of at least 2, since they are compared")
Text = Annotated[str | None, Meta(description="text")]
Texts = Annotated[tuple[str, ...], Meta(description="text")]
Widths = Annotated[
    tuple[Annotated[int, Meta(gt=0, le=MAX_WIDTH)], ...],
    Meta(
        max_length=MAX_LAYERS - 1,
        description=f"a whole number above 0 and at most {MAX_WIDTH} for each of up to {MAX_LAYERS - 1} layers",
    ),
]

_DEFAULT_WIDTHS: Final = {EVICT: (64, 32), PRIORITY: (16,), "other": (32,)}


@dataclass(frozen=True)
class _Checked:
    """gin passes any value at all, so each is held against its field's annotation."""

    def __post_init__(self) -> None:
        for item in dataclasses.fields(self):
            self._check(item.name, item.type)

    def _check(self, name: str, annotation: Any) -> None:
        value = _plain(getattr(self, name))
        bare = getattr(annotation, "__origin__", None)
        if tuple in (bare, typing.get_origin(bare)) and not isinstance(value, tuple):
            value = (value,)
        object.__setattr__(self, name, value)
        if rules := getattr(annotation, "__metadata__", None):
            try:
                validated(value, annotation)
            except RegallocError:
                self._require(False, f"{name} must be {rules[-1].description}, not {value!r:.80}")

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise RegallocError(f"{type(self).__name__}.{message}")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, os.PathLike) and trace_in_memory(value) is None:
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True)
class Data(_Checked):
    """The functions to learn from.

    Attributes:
        traces: Files, folders or functions; without any, the bundled traces. A corpus's test split is refused.
        validation: Likewise; without any, a fifth of the training modules is held out, or of the functions if only
            one module meets a decision.
        target: Leaves out the functions of other targets.
        function_limit: Of a larger corpus, a fixed sample is used.
    """

    traces: Places = ()
    validation: Places = ()
    target: Text = None
    function_limit: Count = 50_000

    def __post_init__(self) -> None:
        for name in ("traces", "validation"):
            object.__setattr__(self, name, given := tuple(one_or_many(getattr(self, name))))
            try:
                as_paths(given)  # type: ignore[arg-type]
            except RegallocError as error:
                self._require(False, f"{name} must be text or functions: {error}")
        super().__post_init__()


@dataclass(frozen=True)
class Networks(_Checked):
    """Each network's hidden widths, or its Keras model factory. One that the starting policy has must match.

    A factory is a function or `file.py:name`. It takes Keras inputs by name, and gives a model or its output.
    None stands for the starting policy's network, or else for the default widths.

    Attributes:
        evict: For eviction; by default 64 and 32.
        priority: For priority; by default 16.
        other: For every other kind of decision; by default 32.
    """

    evict: Widths | Factory | str | None = None
    priority: Widths | Factory | str | None = None
    other: Widths | Factory | str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not _is_code(value):
                self._check(name, Widths)

    @staticmethod
    def field_for(decision: str) -> str:
        return decision if decision in (EVICT, PRIORITY) else "other"

    def given(self, decision: str) -> Widths | Factory | str | None:
        design: Widths | Factory | str | None = getattr(self, self.field_for(decision))
        return design

    def design(self, decision: str) -> Widths | Factory | str:
        """Of a new network."""
        given = self.given(decision)
        return _DEFAULT_WIDTHS[self.field_for(decision)] if given is None else given

    def factory(self, decision: str) -> Factory | None:
        return None if isinstance(design := self.design(decision), tuple) else loaded(design)


def _is_code(value: object) -> bool:
    return callable(value) or (isinstance(value, str) and is_reference(value))


def loaded(code: object) -> Any:
    return load_reference(code) if isinstance(code, str) else code


@dataclass(frozen=True)
class Stage(_Checked):
    """Some rounds of one method.

    Attributes:
        decisions: The names of the kinds of decision that it trains.
        rounds: How many.
        validate_every: Rounds between two validations, each of which also writes a checkpoint.
        learning_rate: It falls linearly towards zero.
        weight_decay: Each step shrinks the weights by this times the learning rate.
    """

    decisions: Texts = (EVICT,)
    rounds: Count = 20
    validate_every: Count = 5
    learning_rate: Positive = 1e-3
    weight_decay: Amount = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            0 < len(self.decisions) == len(set(self.decisions) & set(known_kinds())),
            f"decisions takes 'evict', 'priority' or both, or others of {', '.join(known_kinds())}, "
            f"each once, not {list(self.decisions)}",
        )


@dataclass(frozen=True)
class Cloning(Stage):
    """Imitate logged answers, or a teacher's.

    Attributes:
        rounds, learning_rate: As in `Stage`, with other defaults.
        logs: Files or folders; without any, the teacher's answers on the training functions.
        steps: Batches in a round.
        batch_size: Decisions in a batch.
        teacher: Any policy or allocator, or its name; by default the heuristic.
    """

    rounds: Count = 5
    learning_rate: Positive = 3e-3
    logs: Texts = ()
    steps: Count = 300
    batch_size: Count = 128
    teacher: Policy | Allocator | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.teacher, Policy | Allocator):
            self._check("teacher", Text)
        self._require(not (self.logs and self.teacher), "logs and teacher exclude each other")


@dataclass(frozen=True)
class Ppo(Stage):
    """Proximal policy optimization. A function's other episodes stand in for a critic.

    Attributes:
        learning_rate: As in `Stage`, with another default.
        functions: Drawn in a round.
        episodes: Sampled of each.
        samples: Of a longer episode, only this many decisions of each kind are learned from.
        epochs: Passes over a round's decisions.
        batches: Steps in a pass.
        clip: How far from 1 the ratio of an answer's new and old probability is rewarded.
        entropy: The weight of the entropy bonus.
        priority_deviation: Of the noise around the output of a priority's network, or any other number's.
    """

    learning_rate: Positive = 3e-4
    functions: Count = 128
    episodes: Annotated[int, Meta(ge=2), _COMPARED] = 4
    samples: Count = 32
    epochs: Count = 2
    batches: Count = 8
    clip: Positive = 0.2
    entropy: Amount = 0.005
    priority_deviation: Positive = 0.3


@dataclass(frozen=True)
class Evolution(Stage):
    """Evolution strategies. Each perturbation is tried both ways, on a function of its own.

    Attributes:
        learning_rate: As in `Stage`, with another default.
        perturbations: Tried in a round.
        deviation: Of the noise on each weight.
        any_function_share: The share of them spent on any function, and not only on those that meet a decision.
        mutations: Changes to the form of each rule to try in a round. A kind with no model then gets a new rule.
    """

    learning_rate: Positive = 0.02
    perturbations: Count = 1000
    deviation: Positive = 0.1
    any_function_share: Share = 0.0
    mutations: Annotated[Count | None, Meta(description="a whole number above 0, or None")] = None


@dataclass(frozen=True)
class Forking(Stage):
    """Policy iteration on the measured cost of each answer to sampled decisions, of one kind that is a choice.

    Attributes:
        functions: Drawn in a round.
        samples: Decisions to fork in each function.
        answers: Answers to try at each, the policy's likeliest first; None tries every legal one.
        memory: The latest forked decisions that are kept for learning.
        steps: Batches in a round.
        batch_size: Decisions in a batch.
        temperature: The cost that one unit of entropy is worth.
    """

    functions: Count = 256
    samples: Count = 8
    answers: Annotated[Annotated[int, Meta(ge=2)] | None, _COMPARED] = None
    memory: Count = 100_000
    steps: Count = 200
    batch_size: Count = 512
    temperature: Amount = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        for kind in map(known_kinds().__getitem__, self.decisions):
            self._require(
                isinstance(kind.answers, Choice), f"decisions must be a choice: a {kind.noun} has no columns"
            )
        self._require(len(self.decisions) == 1, "decisions takes one kind; give each a stage of its own")


@dataclass(frozen=True)
class Bandit(Stage):
    """Learn from what each turn of refining saves and how long it takes, for the kind `refine` or `explore`.

    Attributes:
        decisions, learning_rate: As in `Stage`, with other defaults.
        functions: Drawn in a round.
        samples: Of a longer episode, only this many turns are learned from.
        memory: The latest turns that are kept for learning.
        steps: Batches in a round.
        batch_size: Turns in a batch.
        step_price: The share of a function's cost that a step of refining must save, over the function's weight.
    """

    decisions: Texts = REFINING[:1]
    learning_rate: Positive = 5e-3
    functions: Count = 1000
    samples: Count = 64
    memory: Count = 400_000
    steps: Count = 200
    batch_size: Count = 1024
    step_price: Positive = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            len(self.decisions) == 1 and self.decisions[0] in REFINING,
            f"decisions must be ['refine'] or ['explore'], not {list(self.decisions)}",
        )


@dataclass(frozen=True)
class Offline(Stage):
    """Lower the costs in data sets of `collect --regrets`, without running episodes.

    Attributes:
        rounds, learning_rate: As in `Stage`, with other defaults.
        regrets: Their folders or files.
        steps: Batches of each kind of decision in a round.
        batch_size: Decisions in a batch.
        temperature: The cost that one unit of entropy is worth.
    """

    rounds: Count = 10
    learning_rate: Positive = 3e-3
    regrets: Texts = ()
    steps: Count = 200
    batch_size: Count = 512
    temperature: Amount = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(bool(self.regrets), "regrets is empty; name the folder that `collect --regrets` wrote")


@dataclass(frozen=True)
class Custom(Stage):
    """A method of your own.

    Attributes:
        method: A subclass of `Method` or `GradientMethod`, or its `file.py:name`.
        options: For it to read, as `self.stage.options`.
    """

    method: type | str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            _is_code(self.method), f"method must be a class or file.py:name, not {self.method!r:.80}"
        )
        self._require(isinstance(self.options, Mapping), f"options must be a dict, not {self.options!r:.80}")


@dataclass(frozen=True)
class Training(_Checked):
    """A whole run.

    Attributes:
        stages: Each continues from the last policy of the one before.
        start: A checkpoint, a run, a frozen policy or a shipped model's name.
        seed: With the same traces and machine, it fixes the result.
        export: Whether the command `train` exports the best policy to RUN/export at the end.
        data: The functions to learn from.
        networks: The shapes of new networks.
        score_share: The share of the cost that is LLVM's own score, beside the settings' cost model.
        heat_power: A function counts in proportion to its heat to this power, in every stage and in validation.
    """

    stages: tuple[Stage, ...] = ()
    start: Text = None
    seed: Whole = 0
    export: Annotated[bool, Meta(description="True or False")] = False
    data: Data = field(default_factory=Data)
    networks: Networks = field(default_factory=Networks)
    score_share: Share = 0.0
    heat_power: Share = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for stage in self.stages:
            self._require(
                isinstance(stage, Stage), f"stages takes methods such as @Forking(), not {stage!r:.80}"
            )
        self._require(isinstance(self.data, Data), f"data must be Data(), not {self.data!r:.80}")
        self._require(
            isinstance(self.networks, Networks), f"networks must be Networks(), not {self.networks!r:.80}"
        )
        self._require(bool(self.stages), "stages is empty; try --gin_file configs/quick.gin")

    def check_cost(self, cost: CostModel) -> None:
        """Refuse to train a kind of decision whose effect the cost cannot see."""
        if cost.sees_finished_code and self.score_share < 1:
            return
        advice = "use `--cost work`" + (
            ", and a Training.score_share below 1" if self.score_share == 1 else ""
        )
        for number, stage in enumerate(self.stages, 1):
            for name in stage.decisions:
                if known_kinds()[name].shows_only_in_finished_code:
                    raise RegallocError(
                        f"stage {number} trains {name}, whose effect shows only in the finished code, "
                        f"which LLVM's score does not see; {advice}"
                    )

    @property
    def is_offline(self) -> bool:
        """Whether it needs traces only for validation."""
        return all(isinstance(stage, Offline) for stage in self.stages)

    @property
    def decisions(self) -> tuple[str, ...]:
        """The kinds that some stage trains."""
        return tuple(dict.fromkeys(name for stage in self.stages for name in stage.decisions))
