# LLVM's counterpart: RAGreedy::tryHintsRecoloring and trySplitAroundHintReg in RegAllocGreedy.cpp.
"""The copies that tie a range to other registers: what missing them costs, and mending that at the end."""

from librt.vecs import append, pop, vec
from mypy_extensions import i64, u64

from regalloc_ml.greedy.liveness.indexes import REGISTER_SLOT
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import COPY, DEF, IMPLICIT
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, Operand, PhysReg, add_frequencies, scale_frequency


def _other_side(code: Code, operand: Operand) -> Operand:
    """The operand across a COPY from this one, or NONE if sharing a register could not remove the copy."""
    row = code.row[operand]
    if not code.flags[row] & COPY or code.operand_flags[operand] & IMPLICIT:
        return NONE
    other = code.first_operand[row] + (1 if code.operand_flags[operand] & DEF else 0)
    ours, theirs = code.subregister[operand], code.subregister[other]
    if code.virtual[other] == code.virtual[operand] or (ours and theirs and ours != theirs):
        return NONE
    return other


def copies_saved_by(state: State, interval: LiveInterval, physical: PhysReg) -> u64:
    """The frequency of the copies that would vanish if the range had this register around them."""
    code = state.code
    total: u64 = 0
    for operand in code.operands_of(interval.register):
        other = _other_side(code, operand)
        if other != NONE:
            row = code.row[operand]
            # A range that lives on after the copy cannot share a register with its destination.
            overlaps = code.operand_reads(operand) and code.subregister[operand] == 0
            overlaps = overlaps and interval.is_live_at(state.indexes.base[row] | REGISTER_SLOT)
            if not overlaps and state.physical_of(other) == state.registers.subregister(
                physical, code.subregister[operand]
            ):
                total = add_frequencies(total, state.blocks.frequency[code.block[row]])
    return total


def hint_budget(state: State, saved: u64) -> u64:
    """What LLVM lets a split around a hint cost, if it saves copies of this frequency."""
    return scale_frequency(saved, u64(state.options.hint_split_threshold), 100)


def _wanted_register(state: State, operand: Operand, other: Operand) -> PhysReg:
    """The register that would remove the copy between two operands, or NO_REGISTER."""
    code = state.code
    if code.virtual[other] == NONE and code.subregister[operand]:
        register_class = code.register_class[code.virtual[operand]]
        return state.registers.superregister(code.physical[other], code.subregister[operand], register_class)
    return state.physical_of(other)


def _copies_left_by(state: State, interval: LiveInterval, physical: PhysReg) -> u64:
    code = state.code
    total: u64 = 0
    for operand in code.operands_of(interval.register):
        other = _other_side(code, operand)
        wanted = NO_REGISTER if other == NONE else _wanted_register(state, operand, other)
        if wanted and wanted != physical:
            total = add_frequencies(total, state.blocks.frequency[code.block[code.row[operand]]])
    return total


def _try_move(state: State, interval: LiveInterval, physical: PhysReg) -> bool:
    """A move that gains nothing is still made: it may let the next range follow."""
    if physical not in state.class_of(interval.register).members or not state.matrix.is_free(
        interval, physical
    ):
        return False
    if _copies_left_by(state, interval, interval.physical) < _copies_left_by(state, interval, physical):
        return False
    state.matrix.unassign(interval)
    state.matrix.assign(interval, physical)
    return True


def recolor_missed_hints(state: State) -> None:
    """Spread the register of each range that missed its hint along its copies, where evictions have freed it."""
    code = state.code
    state.matrix.forget_masks()
    for start in state.missed_hints:
        physical = state.intervals.all[start].physical
        if not physical:
            continue
        visited = vec[i64]([start])
        waiting = vec[i64]([start])
        while len(waiting):
            interval = state.intervals.get(waiting[len(waiting) - 1])
            waiting = pop(waiting)[0]
            if interval.physical != physical and not _try_move(state, interval, physical):
                continue
            for operand in code.operands_of(interval.register):
                other = _other_side(code, operand)
                register = NONE if other == NONE else code.virtual[other]
                if register != NONE and state.intervals.all[register].physical and register not in visited:
                    visited = append(visited, register)
                    waiting = append(waiting, register)
