# LLVM's counterpart: VirtRegAuxInfo in CalcSpillWeights.cpp.
"""Spill weights and copy hints. Sums follow the use list and round to float32, as LLVM's do."""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import INSTRUCTION_DISTANCE, base_of, row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, STAGE_DONE, START, LiveInterval
from regalloc_ml.greedy.remat import is_wholly_rematerializable
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import (
    ALLOCATABLE,
    BOUNDARY,
    CALL_PRESERVED,
    IMPLICIT_DEF,
    INLINE_ASM,
    LOOP_EXITING,
    MEMORY_ALTERNATIVE,
    MOVE,
    STATEPOINT,
)
from regalloc_ml.machine.numbers import (
    INFINITY,
    NO_HINT,
    NO_REGISTER,
    NONE,
    Block,
    Hint,
    Row,
    VirtReg,
    float32,
    hinted_physical,
    physical_hint,
    truncated,
)

# In slots. With it, short ranges rank by their uses alone.
SIZE_PADDING: Final = 25 * INSTRUCTION_DISTANCE
_HINT_BONUS: Final = 1.0099999904632568  # 1.01 as a float32.


def normalize_weight(frequency: float, size: i64) -> float:
    """Uses per slot."""
    return float32(frequency / float32(float(size + SIZE_PADDING)))


def next_unadvised(state: State) -> LiveInterval | None:
    """The next new range whose weight can matter: it may be spilled, and may be evicted."""
    while state.advised_count < len(state.intervals.all):
        interval = state.intervals.all[state.advised_count]
        if (
            0.0 < interval.weight < INFINITY
            and interval.stage != STAGE_DONE
            and not state.is_unused(interval.register)
        ):
            return interval
        state.advised_count += 1
    return None


def reweigh(state: State, interval: LiveInterval, doublings: float) -> None:
    """Carry out the answer for the range that `next_unadvised` gave."""
    interval.weight = float32(interval.weight * math.pow(2.0, doublings))
    state.advised_count += 1


def copy_hint(state: State, row: Row, register: VirtReg) -> Hint:
    """The register that would make a move pointless, or NO_HINT."""
    code = state.code
    ours, theirs = code.sides_of_copy(row, register)
    if code.virtual[theirs] != NONE:
        return code.virtual[theirs] if code.subregister[ours] == code.subregister[theirs] else NO_HINT
    physical = code.physical[theirs]
    if physical in state.class_of(register).members:
        return physical_hint(physical)
    if code.subregister[ours]:
        whole = state.registers.superregister(physical, code.subregister[ours], code.register_class[register])
        if whole:
            return physical_hint(whole)
    return NO_HINT


def updates_induction(state: State, interval: LiveInterval, block: Block) -> bool:
    """LLVM's test for a write that steps a loop counter: the block can leave its loop, and the value lives on."""
    return state.blocks.flags[block] & LOOP_EXITING != 0 and interval.is_live_at(
        state.indexes.block_end(block) - 1
    )


@final
class Weigher:
    def __init__(self, state: State) -> None:
        self.state = state
        self._hints = vec[Hint]()
        self._hint_weights = vec[float]()

    def inflate_class(self, register: VirtReg) -> None:
        """Move a register to the largest class that its remaining operands allow."""
        code, registers = self.state.code, self.state.registers
        old = code.register_class[register]
        new = registers.classes[old].inflated
        operand = code.first_use[register]
        while operand != NONE and new != old and new != NONE:
            new = registers.constrain(new, code.constraint[operand], code.subregister[operand])
            operand = code.next_use[operand]
        if new != NONE:
            code.register_class[register] = new

    def weigh(self, interval: LiveInterval) -> None:
        """Set the interval's weight and hints."""
        state = self.state
        if not state.intervals.get(interval.original).is_spillable():
            interval.weight = INFINITY
        total = self._sum_uses(interval)
        if len(self._hints):
            interval.hints = self._sorted_hints()
            total = float32(total * _HINT_BONUS)
        if not interval.is_spillable():
            return
        if self._spilling_cannot_help(interval):
            interval.weight = INFINITY
            return
        if is_wholly_rematerializable(state, interval):
            total *= 0.5
        total = float32(total * state.class_of(interval.register).weight_scale)
        interval.weight = normalize_weight(total, state.intervals.size(interval))

    def _sum_uses(self, interval: LiveInterval) -> float:
        state, code, register = self.state, self.state.code, interval.register
        self._hints = truncated(self._hints, 0)
        state.clear_marks()
        total = 0.0
        operand = code.first_use[register]
        while operand != NONE:
            row = code.row[operand]
            operand = code.next_use[operand]
            if not state.mark(row) or code.flags[row] & IMPLICIT_DEF or code.is_identity_move(row):
                continue
            weight = 1.0
            if interval.is_spillable():
                block = code.block[row]
                writes = code.writes(row, register)
                accesses = (1.0 if writes else 0.0) + (1.0 if code.reads(row, register) else 0.0)
                weight = float32(accesses * state.blocks.relative_frequency[block])
                if writes and updates_induction(state, interval, block):
                    weight = float32(weight * 3)
                total = float32(total + weight)
            if code.flags[row] & MOVE:
                self._add_hint(copy_hint(state, row, register), weight)
        return total

    def _add_hint(self, hint: Hint, weight: float) -> None:
        physical = hinted_physical(hint)
        if hint == NO_HINT or (physical and not self.state.registers.flags[physical] & ALLOCATABLE):
            return
        count = len(self._hints)
        for position in range(count):
            if self._hints[position] == hint:
                self._hint_weights[position] = float32(self._hint_weights[position] + weight)
                return
        self._hints = append(self._hints, hint)
        if count == len(self._hint_weights):
            self._hint_weights = append(self._hint_weights, weight)
        self._hint_weights[count] = weight

    def _sorted_hints(self) -> vec[i64]:
        hints, weights = self._hints, self._hint_weights
        for position in range(1, len(hints)):
            hole = position
            while hole and self._is_better(hole, hole - 1):
                hints[hole], hints[hole - 1] = hints[hole - 1], hints[hole]
                weights[hole], weights[hole - 1] = weights[hole - 1], weights[hole]
                hole -= 1
        return hints[:]

    def _is_better(self, position: i64, other_position: i64) -> bool:
        """Physical before virtual, then the heavier, then one that need not be saved, then the lower number."""
        hint, other = self._hints[position], self._hints[other_position]
        physical, other_physical = hinted_physical(hint), hinted_physical(other)
        if (physical == NO_REGISTER) != (other_physical == NO_REGISTER):
            return physical != NO_REGISTER
        if self._hint_weights[position] != self._hint_weights[other_position]:
            return self._hint_weights[position] > self._hint_weights[other_position]
        if not physical:
            return hint < other
        flags = self.state.registers.flags
        if (flags[physical] ^ flags[other_physical]) & CALL_PRESERVED:
            return flags[other_physical] & CALL_PRESERVED != 0
        return physical < other_physical

    def _spilling_cannot_help(self, interval: LiveInterval) -> bool:
        """No segment spans an instruction or a call, so spill code would leave ranges just as long."""
        state, code = self.state, self.state.code
        segments = interval.segments
        for at in range(0, len(segments), SEGMENT):
            row = code.following(row_of(segments[at + START]))
            while code.flags[row] & BOUNDARY and row != state.indexes.last_row:
                row = code.following(row)
            if state.indexes.base[row] < base_of(segments[at + END]):
                return False
        state.matrix.forget_masks()
        if len(state.matrix.masks_crossed(interval)):
            return False
        operand = code.first_use[interval.register]
        while operand != NONE:
            # LLVM overlooks that plain stack maps and patch points could take it from memory too.
            if code.operand_flags[operand] & MEMORY_ALTERNATIVE and code.flags[code.row[operand]] & (
                INLINE_ASM | STATEPOINT
            ):
                return False
            operand = code.next_use[operand]
        return True
