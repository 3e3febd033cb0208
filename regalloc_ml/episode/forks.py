"""Measure what answers cost: fork an episode at a decision, once for each answer, and let the policy finish every fork.

The forks' costs differ by exactly what their answers cost. `Forking` learns from them at once, and `collect --regrets`
stores them.
"""

import contextlib
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import numpy as np

from regalloc_ml.decisions.answers import Mask, Number
from regalloc_ml.decisions.asker import Listener
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.greedy.advisors import DecisionAdvisor
from regalloc_ml.greedy.failure import AllocationError
from regalloc_ml.greedy.state import State
from regalloc_ml.support.errors import RegallocError

# A number has no end of legal answers: by default, the policy's and three on either side are tried.
_NUMBERS_TRIED: Final = 7


class ForkedDecision(NamedTuple):
    """The policy's own answer comes first. One after which the function cannot be allocated costs infinity."""

    ordinal: int
    observation: bytes
    # Columns, or numbers.
    answers: list[Any]
    costs: list[float]


class ForkedEpisode(NamedTuple):
    """The policy's own cost, how many decisions of the kind it met, and a sample of them."""

    cost: float
    decisions: int
    sampled: list[ForkedDecision]


@dataclass
class Forker:
    """Forks one function's episodes.

    Attributes:
        start: What `prepare` made of the function.
        agent: Answers all but the one decision that a fork changes.
        samples: Decisions to fork.
        answers: Answers to try at each. None tries all the legal ones of a choice.
        rules: By kind, they replace LLVM's heuristic, as `Allocator.teach` gives them.
        price: What an outcome costs.
        verifies: Whether to spend a further episode on making sure that the policy repeats itself.
    """

    start: State
    agent: Agent
    samples: int
    answers: int | None = None
    rules: Mapping[str, DecisionAdvisor] = field(default_factory=dict)
    price: Callable[[Outcome], float] = lambda outcome: outcome.score
    verifies: bool = False

    def run(self, kind: str, random: np.random.Generator) -> ForkedEpisode:
        ordinals: list[int] = []
        given: list[float] = []

        def listen(_: str, observation: bytes, answer: float) -> None:
            ordinals.append(heard.asked(kind) - 1)
            given.append(answer)

        own = self._episode(kind, listen)
        # A cycle would keep the function until the garbage collector runs, which does not see how large it is.
        heard = weakref.proxy(own)
        forked = ForkedEpisode(self.price(own.finish()), len(given), [])
        if not given:
            return forked
        episode, place = self._episode(kind), 0
        for next_place in np.sort(random.permutation(len(given))[: self.samples]).tolist():
            if episode.decision and next_place > place:
                episode.answer(skip=next_place - place - 1)
            place = next_place
            # A listener does not hear the heuristic's evictions that no model could make, but the episode pauses there.
            while episode.decision and episode.decision.ordinal < ordinals[place]:
                episode.answer()
            if episode.decision is None:
                break
            observation = episode.decision.observation
            answers = self._answers(kind, observation, given[place], given, random)
            costs = [forked.cost if each == given[place] else self._cost(episode, each) for each in answers]
            forked.sampled.append(ForkedDecision(ordinals[place], observation, answers, costs))
        if self.verifies and self.price(episode.finish()) != forked.cost:
            raise RegallocError(
                f"under {self.agent.policy.name}, two episodes have different costs, so no answer's cost can be "
                "measured; the policy, its features and the cost must not be random or depend on earlier calls"
            )
        return forked

    def _episode(self, kind: str, listener: Listener | None = None) -> Episode:
        rules = {name: rule.fork() for name, rule in self.rules.items()}
        pause = () if listener else [kind]
        return Episode(self.start, self.agent, pause, advisors=rules, listener=listener, heard=[kind])

    def _cost(self, episode: Episode, answer: float) -> float:
        try:
            return self.price(episode.fork().finish(answer))
        except AllocationError:
            return math.inf

    def _answers(
        self, kind: str, observation: bytes, own: float, given: list[float], random: np.random.Generator
    ) -> list[Any]:
        layout = self.agent.layouts[kind]
        if isinstance(number := layout.kind.answers, Number):
            # A priority matters only where it passes others, so the steps are as wide as the episode's answers.
            spread = min(max(abs(number.scale), float(np.std(given))), (number.high - number.low) / 2)
            count = self.answers or _NUMBERS_TRIED
            steps = spread * random.standard_normal(count // 2)
            others = (
                layout.domain.accept(observation, own + sign * step) for step in steps for sign in (1, -1)
            )
            return list(dict.fromkeys([own, *others]))[:count]

        # The other legal columns are drawn without replacement, from the model's softmax if there is one.
        assert isinstance(layout.domain, Mask)
        legal, logits = layout.domain.legal_columns(observation), np.zeros(layout.columns)
        if kind in self.agent.policy.unsampled().models:
            with contextlib.suppress(RegallocError):
                logits = np.array(self.agent.runners[kind].outputs(observation))
        keys = logits + random.gumbel(size=len(logits))
        # A rule may name a way that is masked since it comes to the same as an earlier one.
        first = int(own) if own in legal else legal[0]
        return [first, *sorted(set(legal) - {first}, key=lambda column: (-keys[column], column))][
            : self.answers
        ]
