"""What one execution of an instruction costs, as an integer, so that equal placements tie exactly."""

import functools
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.encodings import Encodings, encodings_of
from regalloc_ml.machine.flags import (
    COPY_FLAGS,
    IMPLICIT_DEF,
    KILL,
    KIND_EXPENSIVE_REMAT,
    MAY_LOAD,
    MAY_STORE,
    SUBREG_TO_REG,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Form

# The price of one execution of the dearest instruction. A placement's own instructions pay 1 more, to break ties.
_DEAREST: Final = 100_000
IMPOSSIBLE: Final[i64] = 1 << 40

# Where bytes count, the price of one.
BYTE_PRICE: Final = 10_000

# For keeping code from growing, which needs no encodings: x86-64's usual bytes. Elsewhere all count alike.
PLAIN_BYTES: Final = 3
_MEMORY_BYTES: Final = 6

# Prices are listed by the kind of instruction, and within that by these bits.
_READS: Final = 1
_WRITES: Final = 2
_ACCESSES: Final = 4


@functools.lru_cache(maxsize=4)
def _table_of(cost: CostModel, dearest: float) -> tuple[float, list[int]]:
    costs = [
        cost.price_instruction(kind, accesses & _READS != 0, accesses & _WRITES != 0)
        for kind in range(KIND_EXPENSIVE_REMAT + 1)
        for accesses in range(_ACCESSES)
    ]
    unit = (max(*costs, dearest) or 1.0) / _DEAREST
    return unit, [round(each / unit) for each in costs]


@final
class Prices:
    """A price times a block's `weight` is a cost in the model's own unit, for one call of the function."""

    def __init__(self, function: Function, cost: CostModel) -> None:
        self.function = function
        self.sees_finished_code: bool = cost.sees_finished_code
        self._has_short_forms = function.target == "x86-64"
        by_form = cost.price_forms(function)
        unit, table = _table_of(cost, max(by_form, default=0.0))
        self.unit: float = unit
        self._table = vec[i64](table)
        self._by_form = vec[i64]([round(each / unit) for each in by_form])
        # By block: how often an instruction there counts.
        self.frequency = function.blocks.relative_frequency
        # 0 unless bytes are what counts.
        self.of_byte: i64 = 0
        if cost.counts_bytes:
            encodings: Encodings = encodings_of(function)
            self.of_byte, self.unit = BYTE_PRICE, 1.0 / BYTE_PRICE
            self._by_form = vec[i64]([BYTE_PRICE * size for size in encodings.size])
            self.frequency = vec[float]([1.0] * len(function.blocks.start))

    def of_work(self, instructions: i64, reads: i64, writes: i64) -> i64:
        """Of the prologue's instructions, which have no kind."""
        plain, table = self._table[0], self._table
        return instructions * plain + reads * (table[_READS] - plain) + writes * (table[_WRITES] - plain)

    def of(self, form: Form) -> i64:
        if form == NONE:
            return IMPOSSIBLE
        flags = self._flags_of(form)
        if self.sees_finished_code and flags & (IMPLICIT_DEF | KILL):
            return 0
        if len(self._by_form):
            return self._by_form[form]
        accesses = _READS * i64(flags & MAY_LOAD != 0) + _WRITES * i64(flags & MAY_STORE != 0)
        return self._table[_ACCESSES * self.function.forms.kind[form] + accesses]

    def of_missed_copy(self, form: Form) -> i64:
        """What an input copy costs more if its two sides differ. SUBREG_TO_REG becomes a copy only later."""
        is_ignored = not self.sees_finished_code and self.function.code.flags[form] & SUBREG_TO_REG != 0
        return i64(0) if is_ignored else self.of(form)

    def size_of(self, form: Form) -> i64:
        flags = self._flags_of(form)
        if flags & (IMPLICIT_DEF | KILL):
            return 0
        return _MEMORY_BYTES if self._has_short_forms and flags & (MAY_LOAD | MAY_STORE) else PLAIN_BYTES

    def _flags_of(self, form: Form) -> i64:
        """The allocator's own COPY has no row."""
        return COPY_FLAGS if form == self.function.forms.copy else self.function.code.flags[form]
