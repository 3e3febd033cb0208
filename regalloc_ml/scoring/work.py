"""A second cost model: the instructions, reads and writes that a function executes in its profile's run.

Unlike LLVM's score it counts every instruction, every load alike, the saving of callee-saved registers, and how
often the function is called.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    CALL,
    CALLEE_SAVED_ALIAS,
    DEF,
    IDENTITY,
    IMPLICIT_DEF,
    KILL,
    LABEL,
    MAY_LOAD,
    MAY_STORE,
    RESERVED,
    SUBREG_TO_REG,
    TERMINATOR,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, filled
from regalloc_ml.scoring.score import Cost

_EMITS_NOTHING: Final = IDENTITY | IMPLICIT_DEF | KILL | LABEL


@dataclass(frozen=True)
class WorkWeights:
    """The prices of the work model.

    Attributes:
        instruction: Of each one executed.
        read, write: On top of that, if it reads or writes memory.
    """

    instruction: float = 1.0
    read: float = 2.0
    write: float = 2.0

    def part_names(self) -> tuple[str, ...]:
        return "instructions", "reads", "writes"


class ExecutedWork(NamedTuple):
    instructions: float
    reads: float
    writes: float

    def cost(self, weights: WorkWeights) -> Cost:
        parts = (
            weights.instruction * self.instructions,
            weights.read * self.reads,
            weights.write * self.writes,
        )
        return Cost(parts[0] + parts[1] + parts[2], parts)


def estimate_work(function: Function, code: Code) -> ExecutedWork:
    """For rewritten code. A function that the profile never saw, or that has no profile, is called once."""
    frequencies, opcodes = function.blocks.relative_frequency, function.forms.opcode
    is_marker = vec[i64](
        [1 if name.startswith("ADJCALLSTACK") else 0 for name in function.forms.opcode_names]
    )
    # On x86 a call writes its return address to the stack, and the return reads it.
    return_address = 1.0 if function.target == "x86-64" else 0.0
    saves = float(_saved_registers(function, code))
    instructions, reads, writes = 2 * saves, saves + return_address, saves
    for row in range(len(code.form)):
        form, flags = code.form[row], code.flags[row]
        if form == NONE or code.block[row] == NONE or flags & _EMITS_NOTHING or is_marker[opcodes[form]]:
            continue
        first = code.first_operand[row]
        if flags & SUBREG_TO_REG and function.registers.overlap(
            code.physical[first], code.physical[first + 1]
        ):
            continue
        frequency = frequencies[code.block[row]]
        instructions += frequency
        if flags & MAY_LOAD:
            reads += frequency
        if flags & MAY_STORE:
            writes += frequency
        if flags & (CALL | TERMINATOR) == CALL:
            writes += return_address * frequency
    calls = float(function.entry_count or 1)
    return ExecutedWork(calls * instructions, calls * reads, calls * writes)


def _saved_registers(function: Function, code: Code) -> i64:
    """How many the prologue saves. A register and its parts have the same first unit."""
    registers = function.registers
    is_saved = filled(registers.unit_count, 0)
    count: i64 = 0
    for row in range(len(code.form)):
        if code.form[row] == NONE or code.block[row] == NONE or code.flags[row] & IDENTITY:
            continue
        for operand in range(code.first_operand[row], code.operand_end[row]):
            physical = code.physical[operand]
            if (
                code.operand_flags[operand] & DEF
                and registers.flags[physical] & (CALLEE_SAVED_ALIAS | RESERVED) == CALLEE_SAVED_ALIAS
                and len(registers.units[physical])
            ):
                unit = registers.units[physical][0]
                count += 1 - is_saved[unit]
                is_saved[unit] = 1
    return count
