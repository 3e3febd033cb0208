"""The allocations that `tune` has for one function, from every source, and the entry that the best one makes."""

import contextlib
import functools
from typing import Any, Final, NamedTuple

from regalloc_ml.checker import CheckError
from regalloc_ml.edits import EditsError, read_edits, write_edits
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.machine.code import Code
from regalloc_ml.policy.plan import Plan
from regalloc_ml.policy.plan_entry import Entry, recorded_moves
from regalloc_ml.policy.planned import PlanPolicy
from regalloc_ml.refine import Move, refine
from regalloc_ml.scoring.models import price
from regalloc_ml.search.policy import other_strategy
from regalloc_ml.search.portfolio import best_of
from regalloc_ml.search.trial import Trial
from regalloc_ml.trace.module import StoredFunction

# Refining takes about as long as the episodes do.
_EPISODES_PER_EFFORT: Final = 4
_EPISODES_PER_STRATEGY: Final = 4


class _Candidate(NamedTuple):
    score: float
    code: Code
    moves: tuple[Move, ...] = ()


class Standings:
    """An entry has the best allocation, and apart from that the best answers that greedy itself can follow."""

    def __init__(
        self, stored: StoredFunction, heuristic: Trial, earlier: Entry | None, is_comparable: bool
    ) -> None:
        self._start, self._agent = heuristic.start, heuristic.agent
        self._function, self._settings = heuristic.start.function, heuristic.agent.settings
        self._own = own = _Candidate(heuristic.score, heuristic.code)
        self._blank = Entry(
            stored.name,
            stored.digest.hex(),
            stored.target,
            {},
            own.score,
            own.score,
            0,
            {},
            b"",
            bool(stored.llvm_digest),
        )
        self._answered, self._steps = own, functools.cache(heuristic.steps)
        self._others: list[_Candidate] = []
        if earlier is None:
            return
        self._enter_steps(earlier.steps)
        if earlier.edits:
            # An entry from a trace without a digest carries that trace's hash.
            with contextlib.suppress(EditsError):
                code = read_edits(self._function, earlier.edits, bytes.fromhex(earlier.trace))
                score = price(self._function, code, self._settings.weights).score
                self._others.append(_Candidate(score, code, recorded_moves(earlier) if is_comparable else ()))

    def enter_trial(self, trial: Trial) -> None:
        if trial.score < self._answered.score:
            self._enter_steps(trial.steps())

    def refine(self, episodes: int) -> None:
        """Each source's allocation gets one pass, and the best of those the whole effort."""
        strategies = 0 if self._function.optimizes_for_size else episodes // _EPISODES_PER_STRATEGY
        _, best = best_of(self._start, self._settings, strategies)
        by_score = {
            each.score: each for each in (self._from_greedy(best.score, best.code), *self._candidates())
        }
        self._others += [self._refined(each, 1) for each in by_score.values()]
        if (effort := episodes // _EPISODES_PER_EFFORT) > 1:
            self._others.append(self._refined(min(self._candidates(), key=lambda each: each.score), effort))

    def entry(self, episodes: int, record: dict[str, Any]) -> Entry:
        """`record` is what the race goes on from. Of equal scores, LLVM's own allocation wins."""
        search = {**record, "weights": repr(self._settings.weights), "moves": []}
        entry = self._blank._replace(steps=self._steps(), episodes=episodes, search=search)
        for candidate in sorted(self._candidates(), key=lambda each: each.score):
            if candidate.score < entry.score:
                with contextlib.suppress(CheckError, EditsError):
                    edits = write_edits(self._function, candidate.code)
                    moves = [
                        [kind, list(values), register, saved]
                        for kind, values, register, saved in candidate.moves
                    ]
                    score = price(
                        self._function, read_edits(self._function, edits), self._settings.weights
                    ).score
                    return entry._replace(score=score, edits=edits, search={**search, "moves": moves})
        return entry

    def _candidates(self) -> list[_Candidate]:
        return [self._own, self._answered, *self._others]

    def _from_greedy(self, score: float, code: Code) -> _Candidate:
        return _Candidate(score, code, other_strategy(self._own.score - score))

    def _enter_steps(self, steps: dict[str, bytes]) -> None:
        """What counts is what a replay gives: an earlier plan may come from another shipped model, for one."""
        plan = Plan.of([self._blank._replace(steps=steps, edits=None)])
        outcome = run_episode(
            self._start, Agent(PlanPolicy("", plan, lambda: self._agent.policy), self._settings)
        )
        if outcome.score < self._answered.score:
            with contextlib.suppress(CheckError, EditsError):
                write_edits(self._function, outcome.code)
                self._answered, self._steps = (
                    self._from_greedy(outcome.score, outcome.code),
                    functools.cache(lambda: steps),
                )

    def _refined(self, candidate: _Candidate, effort: int) -> _Candidate:
        refined = refine(self._function, candidate.code, self._settings.weights, effort)
        return _Candidate(refined.after, refined.code, (*candidate.moves, *refined.moves))
