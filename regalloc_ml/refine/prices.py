"""What one execution of an instruction costs, as an integer, so that equal routes tie exactly."""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.machine.flags import COPY_FLAGS, IMPLICIT_DEF, KILL, MAY_LOAD, MAY_STORE, SUBREG_TO_REG
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Form, filled
from regalloc_ml.scoring.score import Counts, ScoreWeights
from regalloc_ml.scoring.work import WorkWeights

# The price of one execution of the dearest instruction. A route's own instructions pay 1 more, to break ties.
_DEAREST: Final = 100_000
IMPOSSIBLE: Final[i64] = 1 << 40

# Traces have no encodings. These are x86-64's usual bytes; elsewhere each instruction counts alike.
PLAIN_BYTES: Final = 3
_MEMORY_BYTES: Final = 6


@final
class Prices:
    """A price times a block's `weight` is a cost in the model's own terms, for one call of the function."""

    def __init__(self, function: Function, weights: ScoreWeights | WorkWeights) -> None:
        self.function = function
        self.counts_work = isinstance(weights, WorkWeights)
        self._has_short_forms = function.target == "x86-64"
        if isinstance(weights, WorkWeights):
            costs = [
                weights.instruction + weights.read * (kind & 1) + weights.write * (kind >> 1)
                for kind in range(4)
            ]
        else:
            # In the order of the kinds, after the free one.
            costs = [0.0] + [
                Counts(*[float(own == kind) for kind in range(6)]).score(weights) for own in range(6)
            ]
        self.unit = (max(costs) or 1.0) / _DEAREST
        self._by_kind = filled(len(costs), 0)
        for kind in range(len(costs)):
            self._by_kind[kind] = round(max(costs[kind], 0.0) / self.unit)

    def of_work(self, instructions: i64, reads: i64, writes: i64) -> i64:
        """Under the work model."""
        plain, by_kind = self._by_kind[0], self._by_kind
        return instructions * plain + reads * (by_kind[1] - plain) + writes * (by_kind[2] - plain)

    def of(self, form: Form) -> i64:
        if form == NONE:
            return IMPOSSIBLE
        if not self.counts_work:
            return self._by_kind[self.function.forms.kind[form]]
        flags = self._flags_of(form)
        if flags & (IMPLICIT_DEF | KILL):
            return 0
        return self._by_kind[i64(flags & MAY_LOAD != 0) + 2 * i64(flags & MAY_STORE != 0)]

    def of_missed_copy(self, form: Form) -> i64:
        """What an input copy costs more if its two sides differ. The score ignores SUBREG_TO_REG."""
        is_ignored = not self.counts_work and self.function.code.flags[form] & SUBREG_TO_REG != 0
        return i64(0) if is_ignored else self.of(form)

    def size_of(self, form: Form) -> i64:
        flags = self._flags_of(form)
        if flags & (IMPLICIT_DEF | KILL):
            return 0
        return _MEMORY_BYTES if self._has_short_forms and flags & (MAY_LOAD | MAY_STORE) else PLAIN_BYTES

    def _flags_of(self, form: Form) -> i64:
        """The allocator's own COPY has no row."""
        return COPY_FLAGS if form == self.function.forms.copy else self.function.code.flags[form]
