# LLVM's counterpart: getRegAllocationHints in RISCVRegisterInfo.cpp and AArch64RegisterInfo.cpp.
"""The registers that a target would like a range to have, beside those that remove copies."""

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import (
    DEF,
    FUSION_HEAD,
    FUSION_TAIL,
    IMPLICIT,
    PARTNER_NEEDS_SUBSET,
    PARTNERS_SHIFT,
    REUSES_SHIFT,
)
from regalloc_ml.machine.numbers import NONE, Operand, PhysReg, Row


def with_reused(
    state: State, interval: LiveInterval, order: vec[PhysReg], hints: vec[PhysReg]
) -> vec[PhysReg]:
    """SVE's predicated instructions overwrite a source, so a result in any other register costs a move.

    As in LLVM, a register that is already hinted is listed again.
    """
    code = state.code
    for operand in code.operands_of(interval.register):
        if not code.operand_flags[operand] & DEF:
            break
        row = code.row[operand]
        positions = (code.flags[row] >> REUSES_SHIFT) & 7
        if positions and operand == code.first_operand[row] and not code.subregister[operand]:
            sources = vec[i64]()
            for position in range(3):
                if (positions >> position) & 1:
                    sources = append(sources, state.physical_of(operand + 2 + position))
            for physical in order:
                if physical in sources:
                    hints = append(hints, physical)
    return hints


def partners_of(state: State, interval: LiveInterval) -> vec[PhysReg]:
    """The registers that would give one of the range's instructions its shorter encoding, or let it fuse."""
    code = state.code
    partners = vec[PhysReg]()
    operand = code.first_use[interval.register]
    while operand != NONE:
        flags = code.operand_flags[operand]
        positions = (flags >> PARTNERS_SHIFT) & 7
        if positions and (not flags & PARTNER_NEEDS_SUBSET or _others_are_favoured(state, operand)):
            first = code.first_operand[code.row[operand]]
            for position in range(3):
                if (positions >> position) & 1:
                    partners = append(partners, state.physical_of(first + position))
        row = code.row[operand]
        if code.flags[row] & FUSION_TAIL and _follows_its_head(state, row):
            first = code.first_operand[row]
            partners = append(partners, state.physical_of(first + 1 if operand == first else first))
        operand = code.next_use[operand]
    return partners


def _follows_its_head(state: State, tail: Row) -> bool:
    code = state.code
    head = code.preceding(tail)
    if not code.flags[head] & FUSION_HEAD:
        return False
    result, source = code.first_operand[head], code.first_operand[tail] + 1
    return code.virtual[result] == code.virtual[source] and code.physical[result] == code.physical[source]


def _others_are_favoured(state: State, operand: Operand) -> bool:
    code = state.code
    row = code.row[operand]
    for other in range(code.first_operand[row], code.operand_end[row]):
        is_open = (
            other != operand and code.virtual[other] != NONE and not code.operand_flags[other] & IMPLICIT
        )
        if is_open and not state.rules.favours(state.physical_of(other)):
            return False
    return True
