"""The declaration of a kind of decision. Logs, forks, advisors, Gymnasium, training and `explain` all read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from regalloc_ml.decisions.answers import Choice, Number
from regalloc_ml.features.tensor_spec import LLVM_COLUMNS, Feature, TensorSpec

if TYPE_CHECKING:
    from regalloc_ml.greedy.advisors import DecisionAdvisor
    from regalloc_ml.greedy.allocator import FinishingPass
    from regalloc_ml.greedy.liveness.ranges import LiveInterval
    from regalloc_ml.greedy.state import State


class Channel(NamedTuple):
    """The options with which a stock LLVM puts a kind of decision to another process."""

    enable: str
    base: str


class RangeRule(NamedTuple):
    """The advisor of a decision about one live range, from two functions of the state and that range.

    Attributes:
        observe: Gives each feature's number, or its numbers by column.
        default: Gives the answer where no policy does.
    """

    observe: Callable[["State", "LiveInterval"], Mapping[str, Any]]
    default: Callable[["State", "LiveInterval"], float]


@dataclass(frozen=True, eq=False)
class DecisionKind:
    """One kind of question that a policy can answer.

    Attributes:
        name: An identifier, which names its logs, its models and the argument of `Advisor`.
        noun: What messages and reports call it.
        features: What a policy sees. A choice's features include its `mask`.
        answers: A `Choice` among columns, or a `Number`.
        advisor: How it is observed, and its default answer: a `RangeRule`. A shipped kind may give a function that
            makes a compiled advisor from an episode's `Asker`, or from None if nobody answers or listens.
        finishing_pass: Asks it after the queue has run dry, if the allocator itself does not.
        channel: How LLVM asks it, if it does.
        shows_only_in_finished_code: Whether what its answers are for shows only in the finished code, as the prologue
            does. A cost model without `sees_finished_code` cannot judge them, so `train` refuses the two together.
    """

    name: str
    noun: str
    features: tuple[Feature, ...]
    answers: Choice | Number
    advisor: "RangeRule | Callable[[Any], DecisionAdvisor]"
    finishing_pass: "FinishingPass | None" = None
    channel: Channel | None = None
    shows_only_in_finished_code: bool = False

    def __repr__(self) -> str:
        return f"<DecisionKind {self.name!r}: {len(self.features)} features, answered by {self.answers}>"

    @property
    def has_register_columns(self) -> bool:
        """Whether its columns are the allocation order and then the range itself, `Settings.columns` in all."""
        return isinstance(self.answers, Choice) and self.answers.columns is None

    def columns(self, register_columns: int = LLVM_COLUMNS) -> int:
        """How many answers an observation describes; 1 for a number."""
        return (self.answers.columns or register_columns) if isinstance(self.answers, Choice) else 1

    def signature(self, register_columns: int = LLVM_COLUMNS) -> tuple[TensorSpec, ...]:
        """The tensors of an observation, without extra features."""
        return tuple(feature.spec(self.columns(register_columns)) for feature in self.features)
