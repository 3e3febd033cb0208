# LLVM's counterpart: getRegAllocationHints in AArch64RegisterInfo.cpp.
"""AArch64's hints for SME tuples.

A transposition gathers one part from each of several tuples. It costs no moves if those are strided tuples side by
side, and the result lies across them: the second parts of z4_z12 and z5_z13 already are the tuple z12_z13.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.flags import DEF
from regalloc_ml.machine.function import TRANSPOSITION
from regalloc_ml.machine.numbers import NONE, PhysReg, Row, VirtReg

_STRIDED_SUBSETS: Final = {"ZPR2StridedOrContiguous": "ZPR2Strided", "ZPR4StridedOrContiguous": "ZPR4Strided"}
# These start at a multiple of their length.
_ALIGNED_CLASSES: Final = ("ZPR2Mul2", "ZPR4Mul4")
_PARTS: Final = ("zsub0", "zsub1", "zsub2", "zsub3")


def tuple_hints(state: State, interval: LiveInterval, order: vec[PhysReg]) -> vec[PhysReg]:
    """They come before the hints from copies."""
    code = state.code
    subset = _STRIDED_SUBSETS.get(state.class_of(interval.register).name)
    strided = vec[PhysReg]()
    for described in state.registers.classes if subset else []:
        if described.name == subset:
            strided = vec[PhysReg]([physical for physical in order if physical in described.members])

    operands = code.operands_of(interval.register)
    for operand in operands:
        if (
            len(strided)
            and not code.operand_flags[operand] & DEF
            and _is_transposition(state, code.row[operand])
        ):
            hints = _beside_other_sources(state, code.row[operand], interval.register, strided)
            if len(hints):
                return hints

    hints = vec[PhysReg]()
    for operand in operands:
        if not (code.operand_flags[operand] & DEF and _is_transposition(state, code.row[operand])):
            break
        source = code.first_operand[code.row[operand]] + 1
        if (
            state.physical_of(source)
            and state.registers.subregister_names[code.subregister[source]] in _PARTS
        ):
            start = _number(state, state.physical_of(source), code.subregister[source])
            for physical in order:
                if _start(state, physical) == start:
                    hints = append(hints, physical)
    return hints


def _is_transposition(state: State, row: Row) -> bool:
    return state.forms.name(state.code.form[row]).startswith(TRANSPOSITION)


def _number(state: State, physical: PhysReg, index: i64) -> i64:
    """Which of z0 to z31 a part of a tuple is, or NONE."""
    part = state.registers.subregister(physical, index)
    digits = state.registers.names[part][1:]
    return i64(int(digits)) if digits.isdigit() else NONE


def _start(state: State, physical: PhysReg) -> i64:
    return _number(state, physical, state.registers.subregister_names.index(_PARTS[0]))


def _beside_other_sources(state: State, row: Row, register: VirtReg, strided: vec[PhysReg]) -> vec[PhysReg]:
    """The strided tuples that would put `register` in line with the transposition's other sources."""
    code = state.code
    first, end = code.first_operand[row] + 1, code.operand_end[row]
    own = first
    while code.virtual[own] != register:
        own += 1
    for other in range(first, end):
        if state.physical_of(other):
            start = _start(state, state.physical_of(other)) + own - other
            return vec[i64]([physical for physical in strided if _start(state, physical) == start])

    # It is the first, so there must be room for them all.
    unused = vec[i64]([_start(state, physical) for physical in strided if not state.matrix.is_used(physical)])
    result = code.virtual[first - 1]
    is_aligned = result != NONE and state.class_of(result).name in _ALIGNED_CLASSES
    hints = vec[PhysReg]()
    for physical in strided:
        fits = (
            not is_aligned or _number(state, physical, code.subregister[own]) % (end - first) == own - first
        )
        for other in range(first, end):
            fits = fits and _start(state, physical) + other - own in unused
        if fits:
            hints = append(hints, physical)
    return hints
