"""Advisors that a search steers.

Greedy is chaotic: after one changed answer, the later questions are other ones, so a list of answers cannot be
improved piece by piece. A `Steering` is instead a few general rules plus *overrides*, each tied to an input
register, which keep their meaning when something else changes. Every answer is one that a channel can carry.
"""

import math
from typing import Final, NamedTuple, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.decisions.kinds.evict.observer import EvictionObserver
from regalloc_ml.decisions.kinds.priority.advisor import observe_priority
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.greedy.advisors import DecisionAdvisor, EvictionAdvisor, RangeAdvisor
from regalloc_ml.greedy.eviction import EvictionHeuristic
from regalloc_ml.greedy.liveness.ranges import STAGE_SPLIT, LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.priority import default_priority
from regalloc_ml.greedy.state import State
from regalloc_ml.greedy.weights import SIZE_PADDING
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, PhysReg, VirtReg

# An override's key is an input register and one of these kinds.
OWN: Final = 0  # Its priority,
PIECES: Final = 1  # that of its pieces,
DEFERRED: Final = 2  # and that of either once it is deferred.
BIAS: Final = 3  # The power of two by which it and its pieces seem heavier in an eviction,
OWN_BIAS: Final = 4  # and by which it does while it is whole.
VICTIM: Final = 5  # From here on: the input register that its nth eviction takes, or NONE.
KINDS: Final = 1 << 16

# Rules for eviction.
BY_HEURISTIC: Final = 0
BY_MODEL: Final = 1
BY_USES: Final = 2
# By the model, and priorities by its priority network where it has one.
BY_WHOLE_POLICY: Final = 3

# A rule for priority is the heuristic, or a formula. In the first round: the exponents of size and weight, and the
# bonuses of hinted and of global ranges.
FIRST_ROUND_FORMULAS: Final[list[tuple[float, float, float, float] | None]] = [
    None,
    (1.0, 0.0, 30.0, 10.0),
    (0.0, 1.0, 30.0, 0.0),
    (1.0, 1.0, 0.0, 0.0),
    (1.0, 0.0, 0.0, 0.0),
    (-1.0, 0.0, 0.0, 0.0),
    (0.0, -1.0, 0.0, 10.0),
]
# Once deferred: the two exponents, and where the priorities lie: below those of the first round, or above.
_LATE: Final = 1 << 29
_FIRST_ROUND: Final = 5 << 29
_AT_ONCE: Final = 15 << 28
DEFERRED_FORMULAS: Final[list[tuple[float, float, int] | None]] = [
    None,
    (0.0, 1.0, _LATE),
    (-1.0, 0.0, _LATE),
    (1.0, 0.0, _AT_ONCE),
    (0.0, 1.0, _AT_ONCE),
]
# What doubling a range's weight takes from a model's output for its column.
_LOGITS_PER_DOUBLING: Final = 1.5


class Steering(NamedTuple):
    eviction: int
    # Positions in the two lists of formulas.
    first_round: int
    deferred: int
    overrides: dict[int, int]


class EvictionQuestion(NamedTuple):
    """A question as it was asked. The lists have an entry for each legal column."""

    key: int
    step: int
    columns: list[int]
    # The input registers that the column's ranges descend from, and its greatest weight.
    occupants: list[list[int]]
    weights: list[float]
    chosen: int
    # Empty if nothing needed it.
    observation: bytes


def key_of(register: int, kind: int) -> int:
    return register * KINDS + kind


def _formula(state: State, interval: LiveInterval, size_exponent: float, weight_exponent: float) -> float:
    size = float(state.intervals.size(interval) + 16)
    return size_exponent * math.log(size) + weight_exponent * math.log(min(interval.weight, 1e9) + 1e-12)


@final
class SteeredPriorityAdvisor(RangeAdvisor):
    def __init__(self, steering: Steering, model: Runner | None) -> None:
        super().__init__()
        self._model = model
        self.steer(steering)
        # By question.
        self.keys = vec[i64]()
        self.steps = vec[i64]()
        self.answers = vec[i64]()
        self.observations: list[bytes] | None = None

    def steer(self, steering: Steering) -> None:
        self._steering = steering
        self.overrides = steering.overrides
        self._uses_model = steering.eviction == BY_WHOLE_POLICY
        self._first_round = FIRST_ROUND_FORMULAS[steering.first_round]
        self._deferred = DEFERRED_FORMULAS[steering.deferred]

    def fork(self) -> DecisionAdvisor:
        clone = SteeredPriorityAdvisor(self._steering, self._model)
        clone.keys, clone.steps, clone.answers = self.keys[:], self.steps[:], self.answers[:]
        return clone

    def advise(self, state: State, interval: LiveInterval) -> float:
        kind = OWN if interval.register == interval.original else PIECES
        key = key_of(interval.original, DEFERRED if interval.stage == STAGE_SPLIT else kind)
        given = self.overrides.get(key)
        answer = self._by_rule(state, interval) if given is None else i64(given)
        self.keys = append(self.keys, key)
        self.steps = append(self.steps, state.steps)
        self.answers = append(self.answers, answer)
        if self.observations is not None:
            self.observations.append(observe_priority(state, interval))
        return float(answer)

    def _by_rule(self, state: State, interval: LiveInterval) -> i64:
        if self._uses_model and self._model is not None:
            return int(self._model.choose(observe_priority(state, interval)))
        first_round, deferred = self._first_round, self._deferred
        if interval.stage == STAGE_SPLIT:
            if deferred is not None:
                return deferred[2] + int(1e6 * _formula(state, interval, deferred[0], deferred[1]))
        elif first_round is not None:
            rank = _formula(state, interval, first_round[0], first_round[1])
            if len(interval.hints) and state.resolve_hint(interval.hints[0]):
                rank += first_round[2]
            if not state.intervals.is_local(interval):
                rank += first_round[3]
            return _FIRST_ROUND + int(1e6 * rank)
        return default_priority(state, interval)


@final
class SteeredEvictionAdvisor(EvictionAdvisor):
    def __init__(self, steering: Steering, observer: EvictionObserver, model: Runner) -> None:
        super().__init__()
        self.observer = observer
        self.questions: list[EvictionQuestion] = []
        self._model = model
        self._heuristic = EvictionHeuristic()
        self._asked: dict[int, int] = {}
        self.steer(steering)

    def steer(self, steering: Steering) -> None:
        self._steering = steering
        self.overrides = steering.overrides
        self._rule = BY_MODEL if steering.eviction == BY_WHOLE_POLICY else steering.eviction
        # Some features are summed when a range is first observed, so a model must see every question.
        self.observes = self._rule == BY_MODEL

    def fork(self) -> DecisionAdvisor:
        clone = SteeredEvictionAdvisor(self._steering, self.observer.copy(), self._model)
        clone.questions, clone._asked = self.questions.copy(), self._asked.copy()
        clone.decisions = self.decisions
        return clone

    def choose(
        self,
        state: State,
        interval: LiveInterval,
        order: AllocationOrder,
        cost_limit: i64,
        pinned: vec[VirtReg],
    ) -> PhysReg:
        observer = self.observer
        if not observer.find_candidates(state, interval, order, cost_limit, pinned):
            return NO_REGISTER
        observation = observer.observe(state, interval, order) if self.observes else b""
        columns = [int(column) for column in observer.legal]
        ranges = [[state.intervals.all[each] for each in observer.members(at)] for at in range(len(columns))]
        asked = self._asked.get(interval.original, 0)
        self._asked[interval.original] = asked + 1
        key = key_of(interval.original, min(VICTIM + asked, KINDS - 1))
        chosen = self._overridden(key, columns, ranges)
        if chosen == NONE and self._rule == BY_MODEL:
            chosen = self._by_model(observation, columns, ranges)
        elif chosen == NONE:
            self._heuristic.assumed_weights = self._assumed_weights(ranges)
            if self._rule == BY_USES:
                chosen = _least_used(state, ranges, self._heuristic)
            else:
                column = observer.column_of(
                    order, self._heuristic.choose(state, interval, order, cost_limit, pinned)
                )
                # The heuristic ignores the cap on evictions, which binds a channel.
                chosen = columns.index(column) if column in columns else len(columns) - 1

        self.decisions += 1
        observer.record_answer(columns[chosen])
        occupants = [[int(member.original) for member in members] for members in ranges]
        weights = [_heaviest(members) for members in ranges]
        self.questions.append(
            EvictionQuestion(key, state.steps, columns, occupants, weights, chosen, observation)
        )
        return NO_REGISTER if columns[chosen] == observer.columns - 1 else order.registers[columns[chosen]]

    def _overridden(self, key: int, columns: list[int], ranges: list[list[LiveInterval]]) -> int:
        victim = self.overrides.get(key)
        if victim is not None:
            for at, members in enumerate(ranges):
                if columns[at] == self.observer.columns - 1:
                    if victim == NONE:
                        return at
                elif any(member.original == victim for member in members):
                    return at
        return NONE

    def _bias(self, member: LiveInterval) -> int:
        exponent = self.overrides.get(key_of(member.original, BIAS), 0)
        if member.register == member.original:
            exponent += self.overrides.get(key_of(member.original, OWN_BIAS), 0)
        return max(-100, min(exponent, 100))

    def _by_model(self, observation: bytes, columns: list[int], ranges: list[list[LiveInterval]]) -> int:
        biases = [sum(self._bias(member) for member in members) for members in ranges]
        if not any(biases):
            return columns.index(self._model.choose(observation))
        logits = self._model.outputs(observation)
        biased = [logits[columns[at]] - _LOGITS_PER_DOUBLING * biases[at] for at in range(len(columns))]
        return biased.index(max(biased))

    def _assumed_weights(self, ranges: list[list[LiveInterval]]) -> dict[int, float] | None:
        weights: dict[int, float] = {}
        for members in ranges:
            for member in members:
                if exponent := self._bias(member):
                    weights[member.register] = member.weight * math.pow(2.0, exponent)
        return weights or None


def _heaviest(members: list[LiveInterval]) -> float:
    weight = 0.0
    for member in members:
        weight = max(weight, member.weight)
    return weight


def _least_used(state: State, ranges: list[list[LiveInterval]], judge: EvictionHeuristic) -> int:
    """Of equals the last, which is to evict nothing."""
    best, least = 0, math.inf
    for at, members in enumerate(ranges):
        uses = 0.0
        for member in members:
            uses += judge.weight_of(member) * float(state.intervals.size(member) + SIZE_PADDING)
        if uses <= least:
            best, least = at, uses
    return best
