"""One episode of a search, which later ones are forked from."""

import functools
from typing import Final

from regalloc_ml.checker import CheckError, check
from regalloc_ml.episode.agent import Agent
from regalloc_ml.features.eviction import EvictionObserver
from regalloc_ml.features.specs import EVICT, LLVM_COLUMNS, PRIORITY
from regalloc_ml.greedy.allocator import Allocator
from regalloc_ml.greedy.spill.mergeable import MergeableSpills
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.plan import STEP, fingerprint
from regalloc_ml.scoring.models import price
from regalloc_ml.search.findings import Findings
from regalloc_ml.search.steered import SteeredEvictionAdvisor, SteeredPriorityAdvisor, Steering

CHECKPOINTS: Final = 5


def is_safe(function: Function, code: Code) -> bool:
    """LLVM's own faults lower the score, since they leave out spill code, so a search would seek them out."""
    try:
        check(function, code, cautious=True)
    except CheckError:
        return False
    return True


class _Run:
    """An allocation between two steps."""

    def __init__(
        self,
        state: State,
        mergeable: MergeableSpills,
        eviction: SteeredEvictionAdvisor,
        priority: SteeredPriorityAdvisor,
    ) -> None:
        self.state = state
        self.eviction = eviction
        self.priority = priority
        self.allocator = Allocator(state, mergeable, eviction, priority)

    @staticmethod
    def fresh(start: State, agent: Agent, steering: Steering) -> "_Run":
        assert agent.eviction is not None
        eviction = SteeredEvictionAdvisor(steering, EvictionObserver(LLVM_COLUMNS), agent.eviction)
        return _Run(
            start.copy(), MergeableSpills(), eviction, SteeredPriorityAdvisor(steering, agent.priority)
        )

    def fork(self, steering: Steering) -> "_Run":
        mergeable = self.allocator.mergeable.copy()
        return _Run(self.state.copy(), mergeable, self.eviction.copy(steering), self.priority.copy(steering))


class Trial:
    """`agent` has the models that a steering may refer to, and the cost model."""

    def __init__(self, start: State, agent: Agent, steering: Steering, run: _Run | None = None) -> None:
        self.start = start
        self.agent = agent
        self.steering = steering
        self._run = run or _Run.fresh(start, agent, steering)
        self.score = price(start.function, self._run.allocator.finish(), agent.settings.weights).score
        self._checkpoints: list[_Run] = []

    @property
    def meets_decision(self) -> bool:
        return bool(self._run.eviction.questions)

    def is_safe(self) -> bool:
        return is_safe(self.start.function, self._run.state.code)

    @functools.cached_property
    def findings(self) -> Findings:
        return Findings(self._run.state, self._run.eviction, self._run.priority, self.agent.settings.weights)

    def vary(self, steering: Steering, first_changed_step: int) -> "Trial":
        """Run another steering, whose answers before that step are this one's."""
        stride = self._run.state.steps // CHECKPOINTS + 1
        shared = first_changed_step // stride
        if not shared:
            return Trial(self.start, self.agent, steering)
        while len(self._checkpoints) < shared:
            saved = self._checkpoints
            run = (
                saved[-1].fork(self.steering) if saved else _Run.fresh(self.start, self.agent, self.steering)
            )
            while run.state.steps < (len(saved) + 1) * stride and run.allocator.step():
                pass
            saved.append(run)
        # An inherited checkpoint was placed by the stride of the trial that made it.
        usable = [saved for saved in self._checkpoints if saved.state.steps <= first_changed_step]
        trial = Trial(self.start, self.agent, steering, usable[-1].fork(steering) if usable else None)
        trial._checkpoints = usable
        return trial

    def steps(self) -> dict[str, bytes]:
        """The answers as a channel can carry them, with the priorities as ranks."""
        run = _Run.fresh(self.start, self.agent, self.steering)
        observations: dict[str, list[bytes]] = {PRIORITY: []}
        run.eviction.observes, run.priority.observations = True, observations[PRIORITY]
        run.allocator.run()
        observations[EVICT] = [question.observation for question in run.eviction.questions]
        priorities = list(run.priority.answers)
        ranks = {priority: rank for rank, priority in enumerate(sorted(set(priorities)))}
        answers = {
            EVICT: [question.columns[question.chosen] for question in run.eviction.questions],
            PRIORITY: [ranks[priority] for priority in priorities],
        }
        return {
            kind: b"".join(map(STEP.pack, map(fingerprint, observations[kind]), answers[kind]))
            for kind in answers
        }
