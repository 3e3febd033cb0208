"""Spend a function's episodes: several starts climb side by side, and the worse half drops out again and again.

One climber alone soon sticks on a local best, and which start leads to the best one shows only after a while.
"""

import functools
import math
import random
from typing import Final, Self

from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.registry import plan_fallback
from regalloc_ml.search.loop import Search, is_right
from regalloc_ml.search.race.mutation import Mutation, draw_rules
from regalloc_ml.search.race.steered import BY_HEURISTIC, BY_MODEL, BY_WHOLE_POLICY, Steering
from regalloc_ml.search.race.trial import CHECKPOINTS, Trial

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


@functools.lru_cache(maxsize=4)
def _agent_for(target: str, settings: Settings) -> Agent:
    return Agent(plan_fallback(target), settings)


class Race:
    """A step of the search, which also holds the best answers. The heuristic's own episode is not counted.

    Args:
        search: Whose function it allocates.
        seed: Fixes its draws.
        earlier: Where an earlier race ended.
        only_climbs: Go on from that alone, and try no other start.
    """

    def __init__(
        self, search: Search, seed: str, earlier: Steering | None = None, only_climbs: bool = False
    ) -> None:
        self.episodes = 0
        self._search, self._earlier, self._only_climbs = search, earlier, only_climbs
        self._budget = 0
        self._generator = random.Random(seed)
        self._donors: list[Steering] = []
        self._tried: set[int] = set()
        # How many changes an episode makes beyond the first, on average.
        self._extra_changes = 1.0

    @functools.cached_property
    def best(self) -> Trial:
        agent = _agent_for(self._search.function.target, self._search.settings)
        return Trial(self._search.start, agent, Steering(BY_HEURISTIC, 0, 0, {}))

    @property
    def steering(self) -> Steering:
        """What a later race should go on from."""
        return self._earlier if self._earlier and not self.episodes else self.best.steering

    def for_episodes(self, episodes: int) -> Self:
        self._budget = episodes
        return self

    def run(self, search: Search) -> bool:
        if not (self._budget and search.heuristic.decisions):
            return False
        if self._earlier:
            self._consider(self._earlier)
        if not (self._earlier and self._only_climbs):
            self._race(self._budget)
        while self.episodes < self._budget:
            self._step(self.best)
        search.add(self.best.outcome)
        return True

    def _consider(self, steering: Steering) -> Trial:
        return self._count(Trial(self.best.start, self.best.agent, steering))

    def _race(self, episodes: int) -> None:
        """Go on until one climber is left."""
        left = episodes - self.episodes
        room = _MAX_HELD_ROWS // ((CHECKPOINTS + 1) * self.best.start.function.row_count + 1)
        size = max(1, min(left // _EPISODES_PER_CLIMBER, _MAX_CLIMBERS, room))
        climbers = [self.best]
        for steering in self._starts(min(left, left // _EPISODES_PER_START + 1, _MAX_STARTS)):
            # Starts with equal scores are most likely the same allocation.
            by_score = {each.score: each for each in (self._consider(steering), *climbers)}
            climbers = [by_score[score] for score in sorted(by_score)[:size]]

        end = episodes - int(left * (1 - _RACE_SHARE))
        for rounds_left in range(math.ceil(math.log2(len(climbers))), 0, -1):
            for turn in range((end - self.episodes) // rounds_left):
                climbers[turn % len(climbers)] = self._step(climbers[turn % len(climbers)])
            climbers = sorted(climbers, key=lambda each: each.score)[: (len(climbers) + 1) // 2]

    def _starts(self, count: int) -> list[Steering]:
        rules = dict.fromkeys(_FAVOURITES)
        while len(rules) < count:
            rules[draw_rules(self._generator)[:3]] = None
        return [Steering(*each, {}) for each in list(rules)[:count]]

    def _count(self, trial: Trial) -> Trial:
        self.episodes += 1
        # Only what would be kept is worth the checker's time.
        if trial.score <= self.best.score and is_right(self._search.function, trial.outcome):
            self.best = trial
        elif trial.score <= self.best.score:
            trial.score = math.inf
        self._search.on_progress()
        return trial

    def _step(self, parent: Trial) -> Trial:
        """Spend an episode. An equal score is accepted too, which lets a climber cross plateaus."""
        for _ in range(_REDRAWS):
            mutation = Mutation(parent.steering, parent.findings, self._donors, self._generator)
            for _ in range(1 + int(self._generator.expovariate(1 / self._extra_changes))):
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
