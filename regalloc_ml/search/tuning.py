"""What a worker does for `tune`: search one function, and make its entry in the plan."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Final

from regalloc_ml.checker import CheckError
from regalloc_ml.cost.named import parse_cost
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import Resident
from regalloc_ml.plan.edits import EditsError, read_edits, write_edits
from regalloc_ml.plan.entry import Entry, recorded_moves
from regalloc_ml.plan.storage import Plan
from regalloc_ml.policy.replay import PlanReplay
from regalloc_ml.search.allocators import DEFAULT_EFFORT
from regalloc_ml.search.guide import guide_for
from regalloc_ml.search.loop import Search
from regalloc_ml.search.optimal import Solve
from regalloc_ml.search.race.race import Race
from regalloc_ml.search.race.record import steering_from, steering_record
from regalloc_ml.search.race.trial import Trial
from regalloc_ml.search.schedule import first_steps, further_steps
from regalloc_ml.trace.module import StoredFunction

# Making an entry takes some episodes, so an unfinished search reports no more often than this, and for no more
# than this part of its time.
_REPORT_SECONDS: Final = 1.0
_REPORT_SHARE: Final = 0.1
# Enough to fall back on, should the cheapest allocation have no edit list.
_LEADERS: Final = 4


def cost_of(entry: Entry) -> str:
    """The `repr` of the model that its scores and episodes are under; LLVM's score if it names none."""
    text = str(entry.search.get("weights", ScoreWeights()))
    return repr(model) if (model := parse_cost(text)) else text


def is_finished(entry: Entry, budget: int, solve: float | None = None) -> bool:
    """Only a search that ran to its end records why it stopped."""
    return entry.episodes >= budget and "stopped" in entry.search and _solved(entry) >= (solve or 0)


def _solved(entry: Entry) -> float:
    """The seconds that the solver has had."""
    return float(str(entry.search.get("solved", 0)))


class TuningTask:
    """The argument is the function's entry so far, if any, and the budget that it should have had in all."""

    def __init__(self, settings: Settings, seed: int, solve: float | None = None) -> None:
        self.settings = settings
        self.seed = seed
        self.solve = solve

    def __call__(self, resident: Resident, argument: tuple[Entry | None, int]) -> Entry:
        (earlier, budget), function, cost = argument, resident.function, self.settings.weights
        search = Search(resident.prepared(self.settings.options), self.settings, guide_for(function, cost))
        is_comparable = earlier is not None and cost_of(earlier) == repr(cost)
        if earlier and cost.users_model is not None:
            # Its code may be the same, and a file or a library that it reads another.
            is_comparable = is_comparable and math.isclose(earlier.heuristic_score, search.heuristic.score)
        spent = earlier.episodes if earlier and is_comparable else 0
        stopped = search.run(first_steps(function, DEFAULT_EFFORT, cost))

        seed = f"{self.seed} {resident.stored.identity.hex()} {spent}"
        steering = steering_from(earlier.search) if earlier and earlier.episodes else None
        # With fewer episodes than the function has had, no new start would catch up with its steering.
        race = Race(search, seed, steering, only_climbs=budget < 2 * spent)
        writer = _EntryWriter(resident.stored, search, race)
        if earlier:
            writer.take_over(earlier, is_comparable)
        if budget > spent:
            reporter = _InterimReporter(lambda: writer.entry(spent + race.episodes), resident.report)
            search.on_progress = reporter.tick
            stopped = search.run(further_steps(budget - spent, cost, seed, race))
            # The two refer to each other, which would keep whole allocations in memory.
            search.on_progress = lambda: None
        solved = _solved(earlier) if earlier and is_comparable else 0.0
        if self.solve and self.solve > solved:
            search.run([Solve(solved := self.solve)])
        entry = writer.entry(max(budget, spent))
        entry.search.update({"solved": solved} if solved else {})
        entry.search["stopped"] = str(stopped)
        # Results go back in order, so this one may wait long behind another function's.
        resident.report(entry)
        return entry


class _EntryWriter:
    """An entry has the best allocation, and apart from that the best answers that greedy itself can follow."""

    def __init__(self, stored: StoredFunction, search: Search, race: Race) -> None:
        self._search, self._race, self._own = search, race, race.best
        score = search.heuristic.score
        self._blank = Entry(
            stored.name,
            stored.digest.hex(),
            stored.target,
            {},
            score,
            score,
            0,
            {},
            b"",
            bool(stored.llvm_digest),
        )
        # The answers that an earlier entry has, and the score that they give.
        self._kept: tuple[dict[str, bytes], float] | None = None

    def take_over(self, earlier: Entry, is_comparable: bool) -> None:
        search = self._search
        if (replayed := self._replay(earlier.steps)) and replayed.score < self._own.score:
            self._kept = earlier.steps, replayed.score
            search.add(replayed)
        if earlier.edits:
            # An entry from a trace without a digest carries that trace's hash.
            with contextlib.suppress(EditsError):
                code = read_edits(search.function, earlier.edits, bytes.fromhex(earlier.trace))
                moves = recorded_moves(earlier) if is_comparable else ()
                search.add(Outcome.of(search.function, code, search.settings.weights, 0, moves))

    def entry(self, episodes: int) -> Entry:
        """It changes nothing, since when it is called depends on the clock. Of equal scores, LLVM's own wins."""
        search, trial = self._search, self._race.best
        function, cost = search.function, search.settings.weights
        record = {**steering_record(self._race.steering), "weights": repr(cost), "moves": []}
        entry = self._blank._replace(steps=self._answers(trial), episodes=episodes, search=record)
        # While the race runs, its best is not yet among the search's.
        for outcome in sorted((*search.leaders(_LEADERS), trial.outcome), key=lambda each: each.score):
            if outcome.score < entry.score:
                with contextlib.suppress(CheckError, EditsError):
                    edits = write_edits(function, outcome.code)
                    score = cost.price(function, read_edits(function, edits)).score
                    record["moves"] = [[kind, list(values), *rest] for kind, values, *rest in outcome.moves]
                    return entry._replace(score=score, edits=edits)
        return entry

    def _answers(self, trial: Trial) -> dict[str, bytes]:
        to_beat = self._kept[1] if self._kept else self._own.score
        if (
            trial.score < to_beat
            and (replayed := self._replay(steps := trial.steps()))
            and replayed.score < to_beat
        ):
            return steps
        return self._kept[0] if self._kept else self._own.steps()

    def _replay(self, steps: dict[str, bytes]) -> Outcome | None:
        """What counts is what a replay gives: an earlier plan may come from another shipped model, for one."""
        search, plan = self._search, Plan.of([self._blank._replace(steps=steps, edits=None)])
        replay = PlanReplay("", plan, lambda: self._own.agent.policy)
        outcome = run_episode(search.start, Agent(replay, search.settings))
        try:
            write_edits(search.function, outcome.code)
        except (CheckError, EditsError):
            return None
        return outcome


class _InterimReporter:
    """Sends out the best entry so far, so that a run that is stopped keeps it."""

    def __init__(self, make: Callable[[], Entry], report: Callable[[Entry], None]) -> None:
        self._make, self._report = make, report
        self._due = time.monotonic() + _REPORT_SECONDS

    def tick(self) -> None:
        if (started := time.monotonic()) >= self._due:
            self._report(self._make())
            ended = time.monotonic()
            self._due = ended + max(_REPORT_SECONDS, (ended - started) / _REPORT_SHARE)
