"""What a worker does for `tune`: search one function, and make its entry in the plan."""

import copy
import hashlib
import time
from collections.abc import Callable
from typing import Any, Final

from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import PerTarget, Resident
from regalloc_ml.policy.plan_entry import Entry
from regalloc_ml.policy.registry import plan_fallback
from regalloc_ml.search.mutation import MAX_PRIORITY
from regalloc_ml.search.race import Search
from regalloc_ml.search.standings import Standings
from regalloc_ml.search.steered import (
    BY_WHOLE_POLICY,
    DEFERRED,
    DEFERRED_FORMULAS,
    FIRST_ROUND_FORMULAS,
    KINDS,
    Steering,
    key_of,
)
from regalloc_ml.trace.module import StoredFunction

# Making an entry takes some episodes, so an unfinished search reports no more often than this, and for no more
# than this part of its time.
_REPORT_SECONDS: Final = 1.0
_REPORT_SHARE: Final = 0.1


def earlier_keys(function: StoredFunction) -> list[str]:
    """Under which an entry may have been made: from this trace, from one without a digest, or in version 1."""
    first_version = hashlib.sha256(function.register_file + function.body).hexdigest()[:32]
    return [function.digest.hex(), function.identity.hex(), first_version]


def is_priced_by(entry: Entry, settings: Settings) -> bool:
    """Scores and episodes under another cost model say nothing about this one."""
    return bool(entry.search.get("weights", repr(Settings().weights)) == repr(settings.weights))


class SearchTask:
    """The argument is the function's entry so far, if any, and how many episodes it should have had in all."""

    def __init__(self, settings: Settings, seed: int) -> None:
        self.settings = settings
        self.seed = seed
        self._agents = PerTarget(lambda target: Agent(plan_fallback(target), settings))

    def __call__(self, resident: Resident, argument: tuple[Entry | None, int]) -> Entry:
        earlier, budget = argument
        spent = earlier.episodes if earlier and is_priced_by(earlier, self.settings) else 0
        agent, start = self._agents[resident.function.target], resident.prepared(self.settings.options)
        search = Search(start, agent, f"{self.seed} {resident.stored.identity.hex()} {spent}")
        standings = Standings(resident.stored, search.best, earlier, spent > 0)
        if budget <= spent:
            return standings.entry(
                spent, earlier.search if earlier and spent else _record(search.best.steering)
            )

        def entry() -> Entry:
            # When this is called depends on the clock, and the result must not.
            interim = copy.copy(standings)
            interim.enter_trial(search.best)
            return interim.entry(spent + search.episodes, _record(search.best.steering))

        if search.best.meets_decision:
            steering = _steering(earlier.search) if earlier and earlier.episodes else None
            if steering:
                search.consider(steering)
            search.after_episode = _InterimSender(search, spent, entry, resident.report).tick
            # With fewer episodes than it has had, no new start would catch up with it.
            (search.climb if steering and budget < 2 * spent else search.race)(budget - spent)
            # The two refer to each other, which would keep whole allocations in memory.
            search.after_episode = lambda: None
        standings.enter_trial(search.best)
        standings.refine(budget - spent)
        # Results go back in order, so this one may wait long behind another function's.
        resident.report(final := standings.entry(budget, _record(search.best.steering)))
        return final


class _InterimSender:
    """Sends out the best entry so far, so that a run that is stopped keeps it."""

    def __init__(
        self, search: Search, spent: int, make: Callable[[], Entry], report: Callable[[Entry], None]
    ) -> None:
        self._search, self._spent, self._make, self._report = search, spent, make, report
        self._score = search.best.score
        self._entry: Entry | None = None
        self._due = time.monotonic() + _REPORT_SECONDS

    def tick(self) -> None:
        if (started := time.monotonic()) < self._due:
            return
        if self._search.best.score < self._score:
            self._score, self._entry = self._search.best.score, self._make()
        if self._entry:
            self._report(self._entry._replace(episodes=self._spent + self._search.episodes))
            ended = time.monotonic()
            self._due = ended + max(_REPORT_SECONDS, (ended - started) / _REPORT_SHARE)


def _record(steering: Steering) -> dict[str, Any]:
    overrides = [[*divmod(key, KINDS), value] for key, value in steering.overrides.items()]
    return {"rules": list(steering[:3]), "overrides": overrides}


def _steering(record: dict[str, Any]) -> Steering | None:
    """None for a record of another kind of search. Its answers are still kept unless this one does better."""
    try:
        eviction, first_round, deferred = map(int, record["rules"])
        overrides = {
            key_of(int(register), int(kind)): min(
                max(int(value), 0 if kind <= DEFERRED else -1000), MAX_PRIORITY
            )
            for register, kind, value in record["overrides"]
        }
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    limits = (BY_WHOLE_POLICY + 1, len(FIRST_ROUND_FORMULAS), len(DEFERRED_FORMULAS))
    is_known = all(
        0 <= rule < limit for rule, limit in zip((eviction, first_round, deferred), limits, strict=True)
    )
    is_known &= all(0 <= key < 2**62 for key in overrides)
    return Steering(eviction, first_round, deferred, overrides) if is_known else None
