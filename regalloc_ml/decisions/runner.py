"""What the twin and the compiler's channel ask of a policy: an answer for each observation of one kind."""

import copy
from typing import Any, Self

from regalloc_ml.support.errors import RegallocError


class Runner:
    """It may keep its place within a function. Whoever asks checks the answers."""

    def begin_function(self, name: str) -> None:
        """Called before the first decision of each run of greedy."""

    def answer(self, observation: bytes) -> Any:
        """A column or a number; or None for the default, which only the twin can give."""
        raise NotImplementedError

    def outputs(self, observation: bytes) -> list[float]:
        """A model's logit for each column, minus infinity where masked; or its number. This is not a decision."""
        raise RegallocError("only a model has logits")

    def overhear(self, observation: bytes, answer: Any) -> None:
        """Called instead of `answer` where somebody else has answered."""

    def fork(self) -> Self:
        """One that goes on from the same place, independently."""
        return copy.copy(self)

    # The first release's names.

    def choose(self, observation: bytes) -> Any:
        return self.answer(observation)

    def priority(self, observation: bytes) -> Any:
        return self.answer(observation)

    def logits(self, observation: bytes) -> list[float]:
        return self.outputs(observation)
