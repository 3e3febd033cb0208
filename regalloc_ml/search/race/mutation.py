"""Small changes to a steering, aimed at the registers that cost the most and at those in their way."""

import enum
import random
from collections.abc import Callable, Sequence
from typing import Final

from regalloc_ml.features.tensor_spec import LLVM_COLUMNS
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.search.race.findings import Findings
from regalloc_ml.search.race.steered import (
    BIAS,
    BY_HEURISTIC,
    BY_MODEL,
    BY_USES,
    BY_WHOLE_POLICY,
    DEFERRED,
    DEFERRED_FORMULAS,
    FIRST_ROUND_FORMULAS,
    KINDS,
    OWN,
    OWN_BIAS,
    EvictionQuestion,
    Steering,
    key_of,
)

MAX_PRIORITY: Final = 2**32 - 1

# Each rule, as often as it is drawn.
_RULES: Final = {
    "eviction": (BY_HEURISTIC, BY_MODEL, BY_MODEL, BY_MODEL, BY_USES),
    "first_round": (0, *range(len(FIRST_ROUND_FORMULAS))),
    "deferred": tuple(range(len(DEFERRED_FORMULAS))),
}
# Powers of two: enough to turn a close decision, and to turn any.
_SMALL_STEP: Final = 2
_LARGE_STEP: Final = 10
_ATTEMPTS: Final = 16


def draw_rules(generator: random.Random) -> Steering:
    eviction, first_round, deferred = map(generator.choice, _RULES.values())
    return Steering(eviction, first_round, deferred, {})


class _Role(enum.Enum):
    COSTLY = enum.auto()
    BLOCKER = enum.auto()
    CONTESTED = enum.auto()


class Mutation:
    """Changes a copy of a steering. `donors` are others that have done well."""

    def __init__(
        self, steering: Steering, findings: Findings, donors: Sequence[Steering], generator: random.Random
    ) -> None:
        self.steering = steering._replace(overrides=steering.overrides.copy())
        self._before = steering
        self._overrides = self.steering.overrides
        self._findings = findings
        self._donors = donors
        self._generator = generator

    def change(self) -> None:
        """One more change. A move that does not apply gives way to another."""
        for move in self._generator.choices(list(_MOVES), list(_MOVES.values()), k=_ATTEMPTS):
            if move(self):
                return

    def first_changed_step(self) -> int | None:
        """None if the episode would be the same."""
        if self.steering[:3] != self._before[:3]:
            return 0
        changed = {key for key, _ in self._overrides.items() ^ self._before.overrides.items()}
        return min(
            (step for step in map(self._findings.first_step, changed) if step is not None), default=None
        )

    def _target(self) -> tuple[int, _Role]:
        role = self._generator.choice(list(_Role))
        if role != _Role.CONTESTED and (drawn := self._findings.draw_costly(self._generator)):
            blocker = self._findings.draw_blocker(self._generator, *drawn) if role == _Role.BLOCKER else None
            return (drawn[1], _Role.COSTLY) if blocker is None else (blocker, role)
        return self._findings.draw_contested(self._generator), _Role.CONTESTED

    def _losses(self, register: int) -> list[EvictionQuestion]:
        contests = self._findings.contests.get(register, ())
        return [question for question in contests if register in question.occupants[question.chosen]]

    def _redirect(self) -> bool:
        """Give one eviction another answer: spare a costly register, or take the target."""
        register, role = self._target()
        losses = self._losses(register) if role == _Role.COSTLY else []
        if not (questions := losses or self._findings.contests.get(register)):
            return False
        question = self._generator.choice(questions)
        others = [at for at, members in enumerate(question.occupants) if at != question.chosen and members]
        if not others:
            return False
        if losses:
            at = min(self._generator.choices(others, k=2), key=question.weights.__getitem__)
        else:
            at = self._generator.choice([at for at in others if register in question.occupants[at]] or others)
        evicts = question.columns[at] != LLVM_COLUMNS - 1
        self._overrides[question.key] = self._generator.choice(question.occupants[at]) if evicts else NONE
        return True

    def _scale(self, register: int, kind: int, exponent: int) -> None:
        key = key_of(register, kind)
        self._overrides[key] = self._overrides.get(key, 0) + exponent

    def _lighten(self) -> bool:
        register, _ = self._target()
        if register in self._findings.contests:
            self._scale(
                register,
                self._generator.choice((BIAS, OWN_BIAS)),
                -self._generator.choice((_SMALL_STEP, _LARGE_STEP)),
            )
        return register in self._findings.contests

    def _protect(self) -> bool:
        register, _ = self._target()
        if losses := self._losses(register):
            self._scale(register, BIAS, self._generator.choice((_SMALL_STEP, _LARGE_STEP)))
        return bool(losses)

    def _reorder(self) -> bool:
        """Move a range next to another of the same round, which suits any scale of priorities."""
        if not (keys := self._findings.priority_keys(self._target()[0])):
            return False
        key, findings = self._generator.choice(keys), self._findings
        peers = findings.deferred_priorities if key % KINDS == DEFERRED else findings.first_round_priorities
        peer = self._generator.choices((max(peers), min(peers), self._generator.choice(peers)), (1, 2, 3))[0]
        self._overrides[key] = min(max(peer + self._generator.choice((-1, 1)), 0), MAX_PRIORITY)
        return True

    def _split_at_once(self, register: int) -> None:
        """Split it as soon as it is deferred, while the registers are still rather empty."""
        top = max(self._findings.first_round_priorities)
        self._overrides[key_of(register, DEFERRED)] = min(top + 1, MAX_PRIORITY)

    def _split_early(self) -> bool:
        register, _ = self._target()
        is_deferred = key_of(register, DEFERRED) in self._findings.priority_keys(register)
        if is_deferred:
            self._split_at_once(register)
        return is_deferred

    def _trade(self) -> bool:
        """Make a blocker give way to a costly register."""
        drawn = self._findings.draw_costly(self._generator)
        if drawn is None or (blocker := self._findings.draw_blocker(self._generator, *drawn)) is None:
            return False
        way = self._generator.randrange(3)
        if way == 0:
            self._overrides[key_of(blocker, OWN)] = 0
            self._split_at_once(drawn[1])
            return True
        self._scale(blocker, OWN_BIAS, -_LARGE_STEP)
        if way == 1:
            self._split_at_once(blocker)
        else:
            self._scale(drawn[1], BIAS, _SMALL_STEP)
        return True

    def _borrow(self) -> bool:
        theirs = self._generator.choice(self._donors).overrides if self._donors else {}
        new = [(key, value) for key, value in theirs.items() if self._overrides.get(key) != value]
        self._overrides.update(self._generator.sample(new, min(len(new), self._generator.choice((1, 2, 4)))))
        return bool(new)

    def _forget(self) -> bool:
        if keys := list(self._overrides):
            del self._overrides[self._generator.choice(keys)]
        return bool(keys)

    def _change_rule(self) -> bool:
        rules, at = list(self.steering[:3]), self._generator.randrange(3)
        if rules[0] == BY_WHOLE_POLICY:
            # Its priorities are on a scale of their own, so overrides would mean something else after it.
            return False
        rules[at] = draw_rules(self._generator)[:3][at]
        self.steering = Steering(rules[0], rules[1], rules[2], self._overrides)
        return True


# How often each is tried, roughly in step with what it gained on the training and validation projects.
_MOVES: Final[dict[Callable[[Mutation], bool], float]] = {
    Mutation._redirect: 6.0,
    Mutation._reorder: 2.0,
    Mutation._lighten: 1.7,
    Mutation._split_early: 1.5,
    Mutation._trade: 1.0,
    Mutation._protect: 0.6,
    Mutation._borrow: 0.5,
    Mutation._change_rule: 0.5,
    Mutation._forget: 0.2,
}
