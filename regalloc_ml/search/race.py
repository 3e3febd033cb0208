"""Spend a function's episodes: several starts climb side by side, and the worse half drops out again and again.

One climber alone soon sticks on a local best, and which start leads to the best one shows only after a while.
"""

import math
import random
from collections.abc import Callable
from typing import Final

from regalloc_ml.episode.agent import Agent
from regalloc_ml.greedy.state import State
from regalloc_ml.search.mutation import Mutation, draw_rules
from regalloc_ml.search.steered import BY_HEURISTIC, BY_MODEL, BY_WHOLE_POLICY, Steering
from regalloc_ml.search.trial import CHECKPOINTS, Trial

# The rules that most often won on the training and validation projects; the shipped policy first.
_FAVOURITES: Final = (
    (BY_WHOLE_POLICY, 0, 0),
    (BY_MODEL, 0, 1),
    (BY_MODEL, 0, 0),
    (BY_MODEL, 0, 2),
    (BY_MODEL, 0, 3),
    (BY_MODEL, 6, 3),
    (BY_MODEL, 3, 1),
    (BY_HEURISTIC, 0, 3),
    (BY_HEURISTIC, 0, 1),
)
_EPISODES_PER_START: Final = 10
_MAX_STARTS: Final = 64
_EPISODES_PER_CLIMBER: Final = 32
_MAX_CLIMBERS: Final = 32
# The part of the episodes after which one climber is left.
_RACE_SHARE: Final = 0.55
# Bounds memory: the rows of all the copies of the function that the climbers hold.
_MAX_HELD_ROWS: Final = 1_000_000
# Episodes change more at once, or less, until about this part of them is no worse than its parent.
_HARMLESS_SHARE: Final = 0.3
_MAX_DONORS: Final = 64
_REDRAWS: Final = 20


class Search:
    """`agent` has the shipped model and the cost model. The heuristic's own episode is not counted."""

    def __init__(self, start: State, agent: Agent, seed: str) -> None:
        self.episodes = 0
        self.best = Trial(start, agent, Steering(BY_HEURISTIC, 0, 0, {}))
        self.after_episode: Callable[[], None] = lambda: None
        self._chance = random.Random(seed)
        self._donors: list[Steering] = []
        self._tried: set[int] = set()
        # How many changes an episode makes beyond the first, on average.
        self._extra_changes = 1.0

    def consider(self, steering: Steering) -> Trial:
        return self._count(Trial(self.best.start, self.best.agent, steering))

    def race(self, episodes: int) -> None:
        """Go on until that many episodes are spent."""
        left = episodes - self.episodes
        room = _MAX_HELD_ROWS // ((CHECKPOINTS + 1) * self.best.start.function.row_count + 1)
        size = max(1, min(left // _EPISODES_PER_CLIMBER, _MAX_CLIMBERS, room))
        climbers = [self.best]
        for steering in self._starts(min(left, left // _EPISODES_PER_START + 1, _MAX_STARTS)):
            # Starts with equal scores are most likely the same allocation.
            by_score = {each.score: each for each in (self.consider(steering), *climbers)}
            climbers = [by_score[score] for score in sorted(by_score)[:size]]

        end = episodes - int(left * (1 - _RACE_SHARE))
        for rounds_left in range(math.ceil(math.log2(len(climbers))), 0, -1):
            for turn in range((end - self.episodes) // rounds_left):
                climbers[turn % len(climbers)] = self._step(climbers[turn % len(climbers)])
            climbers = sorted(climbers, key=lambda each: each.score)[: (len(climbers) + 1) // 2]
        self.climb(episodes)

    def climb(self, episodes: int) -> None:
        """Likewise, but from the best trial alone."""
        while self.episodes < episodes:
            self._step(self.best)

    def _starts(self, count: int) -> list[Steering]:
        rules = dict.fromkeys(_FAVOURITES)
        while len(rules) < count:
            rules[draw_rules(self._chance)[:3]] = None
        return [Steering(*each, {}) for each in list(rules)[:count]]

    def _count(self, trial: Trial) -> Trial:
        self.episodes += 1
        # Only what would be kept is worth the checker's time.
        if trial.score <= self.best.score and trial.is_safe():
            self.best = trial
        elif trial.score <= self.best.score:
            trial.score = math.inf
        self.after_episode()
        return trial

    def _step(self, parent: Trial) -> Trial:
        """Spend an episode. An equal score is accepted too, which lets a climber cross plateaus."""
        for _ in range(_REDRAWS):
            mutation = Mutation(parent.steering, parent.findings, self._donors, self._chance)
            for _ in range(1 + int(self._chance.expovariate(1 / self._extra_changes))):
                mutation.change()
            steering, step = mutation.steering, mutation.first_changed_step()
            signature = hash((steering[:3], frozenset(steering.overrides.items())))
            if step is not None and signature not in self._tried:
                break
        self._tried.add(signature)
        child = self._count(parent.vary(steering, step or 0))
        is_harmless = child.score <= parent.score
        self._extra_changes = min(
            max(self._extra_changes * math.exp(0.2 * (is_harmless - _HARMLESS_SHARE)), 0.3), 8.0
        )
        if child.score < parent.score:
            self._donors = [*self._donors[-_MAX_DONORS:], steering]
        return child if is_harmless else parent
