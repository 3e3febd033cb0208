"""What a worker does for `tune`: search one function, and make its entry in the plan."""

import hashlib
from typing import Any

from regalloc_ml.experiments.search import Candidate, Search
from regalloc_ml.policy.plan import Entry
from regalloc_ml.policy.planned import PlanPolicy
from regalloc_ml.policy.registry import plan_fallback
from regalloc_ml.rollout.episode import Agent, run_episode
from regalloc_ml.rollout.interface import Resident
from regalloc_ml.rollout.settings import Settings
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.module import StoredFunction


def trace_hash(function: StoredFunction) -> str:
    return hashlib.sha256(function.register_file + function.body).hexdigest()[:32]


class SearchTask:
    """The argument is the function's entry so far, if any, and how many episodes it should have had in all."""

    def __init__(self, settings: Settings, seed: int) -> None:
        self.settings = settings
        self.seed = seed
        self._bases: dict[str, list[Agent]] = {}

    def __call__(self, resident: Resident, argument: tuple[Entry | None, int]) -> Entry:
        earlier, budget = argument
        function, trace = resident.function, trace_hash(resident.stored)
        fallback = plan_fallback(function.target)
        if function.target not in self._bases:
            self._bases[function.target] = [Agent(None, self.settings), Agent(fallback, self.settings)]
        spent = earlier.episodes if earlier else 0
        start = resident.prepared(self.settings.options)
        search = Search(start, self._bases[function.target], f"{self.seed} {trace} {spent}")
        if search.meets_decision and budget > spent:
            search.consider(_candidate(earlier.search) if earlier and spent else Candidate(1, {}))
            search.climb(budget - spent)
        found = {
            "base": search.best.base,
            "overrides": [[*key, value] for key, value in search.best.overrides.items()],
        }
        scores = (search.score, search.heuristic_score)
        entry = Entry(
            function.name, trace, function.target, search.steps(), *scores, spent + search.episodes, found
        )

        # What counts is what a replay gives: the earlier plan may come from another base model, for one.
        def replayed(tried: Entry) -> Entry:
            score = run_episode(start, Agent(PlanPolicy("", [tried], fallback), self.settings)).score
            return tried._replace(score=score, heuristic_score=entry.heuristic_score, episodes=entry.episodes)

        return min(map(replayed, [entry, earlier] if earlier else [entry]), key=lambda tried: tried.score)


def _candidate(found: dict[str, Any]) -> Candidate:
    try:
        overrides = {
            (int(register), int(kind)): int(value) % 2**32 for register, kind, value in found["overrides"]
        }
        return Candidate(int(found["base"] == 1), overrides)
    except (KeyError, TypeError, ValueError):
        raise RegallocError("the plan's record of its search is damaged") from None
