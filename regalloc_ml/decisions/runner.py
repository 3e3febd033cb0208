"""What the twin and the compiler's channel ask of a policy: an answer for each observation of one kind."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.features.view import View
    from regalloc_ml.machine.function import Function


class Runner:
    """Answers one kind of decision. It may keep state within a function. Whoever asks checks the answers."""

    # Whether it may want a `View` of the allocation, so that `show` must be called.
    reads_scene = False
    # Whether it brings a number within its bounds by itself.
    saturates = False

    def show(self, view: Callable[[], "View"]) -> None:
        """Called in the twin before each `choose`. The function holds until that returns."""

    def begin_function(self, name: str) -> None:
        """Called before the first decision of each run of greedy."""

    def begin_episode(self, function: "Function") -> None:
        """Called instead in the twin, which knows more of a function than its name."""
        self.begin_function(function.name)

    def choose(self, observation: bytes) -> Any:
        """A column or a number; or None for the default, which a channel cannot carry."""
        raise NotImplementedError

    def outputs(self, observation: bytes) -> list[float]:
        """A model's logit for each column, minus infinity where masked; or its number. This is not a decision."""
        raise RegallocError("only a model has logits")

    def overhear(self, observation: bytes, answer: Any) -> None:
        """Called instead of `choose` where somebody else has answered."""

    def fork(self) -> Self:
        """One that goes on from the same place, independently."""
        return copy.copy(self)
