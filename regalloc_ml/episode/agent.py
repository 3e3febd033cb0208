"""A policy made ready to run."""

import copy
from collections.abc import Mapping
from typing import Self

from regalloc_ml.decisions.advisors import advisor_factory
from regalloc_ml.decisions.asker import Layout
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.episode.allocator import Allocator, as_allocator
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.allocator import LLVM_PASSES
from regalloc_ml.policy.policy import Policy


class Agent:
    """A policy made ready to run. It serves any number of episodes in one process.

    Args:
        policy: Who answers, or an allocator; by default the heuristic.
        settings: What episodes run with. The features and decisions that the policy needs are added.
    """

    def __init__(self, policy: Policy | Allocator | None = None, settings: Settings | None = None) -> None:
        self.allocator = as_allocator(policy)
        self.policy = self.allocator.policy
        self.settings = settings = (settings or Settings()).for_policy(self.policy)
        # The cost model that refining follows.
        self.lowered = self.allocator.with_cost(settings).weights
        # Whether episodes report it when the policy's priorities lose their order.
        self.watches_priorities = True
        # All these are by kind of decision.
        self.layouts = {
            name: Layout(
                kind,
                settings.signature(name),
                kind.columns(settings.columns),
                [extra.computation() for extra in settings.extras if extra.is_for(name)],
            )
            for name, kind in settings.kinds.items()
        }
        self.advisor_factories = {name: advisor_factory(kind) for name, kind in settings.kinds.items()}
        self.runners: dict[str, Runner] = {
            name: runner
            for name in self.policy.decisions
            if (runner := self.policy.runner(name, self.layouts[name].signature))
        }
        self.passes = [*LLVM_PASSES, *filter(None, (kind.finishing_pass for kind in settings.kinds.values()))]

    def __repr__(self) -> str:
        return f"<Agent of {self.policy.name}, asked for {', '.join(self.layouts)}>"

    def with_runners(self, runners: Mapping[str, Runner]) -> Self:
        """A copy in which these answer their kinds of decision."""
        clone = copy.copy(self)
        clone.runners = {**self.runners, **runners}
        return clone
