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
from regalloc_ml.refine.refiner import MAX_EFFORT
from regalloc_ml.scoring.models import price
from regalloc_ml.search.policy import other_strategy
from regalloc_ml.search.portfolio import is_right, portfolio_for, try_strategies
from regalloc_ml.search.trial import Trial
from regalloc_ml.trace.module import StoredFunction

# Rounds of refining: how many of the best allocations go on, and for how many episodes each gets a unit of effort.
_ROUNDS: Final = ((12, 64), (4, 16), (2, 8), (1, 2))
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
        """All allocations get a little effort, and ever fewer of the best get more."""
        count = 0 if self._function.optimizes_for_size else episodes // _EPISODES_PER_STRATEGY
        outcomes = try_strategies(self._start, self._settings, portfolio_for(self._settings)[:count])
        fixed = [
            self._from_greedy(each.score, each.code) for each in outcomes if is_right(self._function, each)
        ]
        field = list({each.score: each for each in (*fixed, *self._candidates())}.values())
        for number, (kept, episodes_per_effort) in enumerate(_ROUNDS):
            if (effort := episodes // episodes_per_effort) > 1 or number == 0:
                best = sorted(field, key=lambda each: each.score)[:kept]
                field = [self._refined(each, min(max(effort, 1), MAX_EFFORT)) for each in best]
        self._others += field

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
