"""A finished allocation as a user's cost sees it. Each part is worked out when it is first asked for."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from regalloc_ml.cost.counts import Counts, ExecutedWork
from regalloc_ml.cost.estimate.banks import Banks, banks_of
from regalloc_ml.cost.estimate.emitted import estimate_size
from regalloc_ml.cost.estimate.executed import EMITS_NOTHING, estimate_work, length_of
from regalloc_ml.cost.estimate.instructions import count_instructions
from regalloc_ml.machine import flags
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.encodings import encodings_of
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.machine.printer import format_function, format_instruction


class InstructionView:
    """One instruction of a finished allocation.

    Attributes:
        opcode: LLVM's name for it, such as `ADD32rr`.
        block: The number of its block.
        frequency: How often it runs in one call of the function.
        reads_memory, writes_memory: Whether it may, in a spill slot or anywhere else.
        is_copy, is_call: Whether it is a COPY between two registers; whether it is a call.
        slot: The number of the spill slot that it accesses, or None.
        is_spill, is_reload: Whether it writes or reads that slot, also as part of a computation.
        is_remat: Whether the allocator added it to compute a value again.
    """

    __slots__ = ("_code", "_flags", "_function", "_row", "block", "frequency", "opcode", "slot")

    def __init__(self, function: Function, code: Code, row: int, block: int, frequency: float) -> None:
        # Not the allocation, which holds this: a cycle would keep each priced code until the garbage collector runs.
        self._function, self._code, self._row, self._flags = function, code, row, code.flags[row]
        self.opcode = function.forms.name(code.form[row])
        self.block, self.frequency = block, frequency
        self.slot = None if code.slot[row] == NONE else code.slot[row]

    def __repr__(self) -> str:
        return format_instruction(self._function, self._code, self._row)

    @property
    def reads_memory(self) -> bool:
        return bool(self._flags & flags.MAY_LOAD)

    @property
    def writes_memory(self) -> bool:
        return bool(self._flags & flags.MAY_STORE)

    @property
    def is_copy(self) -> bool:
        return bool(self._flags & flags.COPY)

    @property
    def is_call(self) -> bool:
        return bool(self._flags & flags.CALL)

    @property
    def is_spill(self) -> bool:
        return self.slot is not None and self.writes_memory

    @property
    def is_reload(self) -> bool:
        return self.slot is not None and self.reads_memory

    @property
    def is_remat(self) -> bool:
        return self._code.origin[self._row] not in (NONE, self._row)

    @property
    def defs(self) -> tuple[str, ...]:
        """The names of the physical registers that it writes, but for those that a call merely destroys."""
        return self._registers(flags.DEF)

    @property
    def uses(self) -> tuple[str, ...]:
        """Those that it reads."""
        return self._registers(0)

    @property
    def size(self) -> int:
        """Its bytes, with these registers."""
        return encodings_of(self._function).size_of(self._code, self._row)

    def _registers(self, role: int) -> tuple[str, ...]:
        code, names = self._code, self._function.registers.names
        return tuple(
            names[code.physical[operand]]
            for operand in range(code.first_operand[self._row], code.operand_end[self._row])
            if code.physical[operand] and code.operand_flags[operand] & flags.DEF == role
        )


class BlockView(NamedTuple):
    """One basic block of a finished allocation.

    Attributes:
        number: LLVM's.
        frequency: How often it runs in one call of the function.
        loop_depth: 0 outside loops.
        predecessors, successors: Their numbers.
        instructions: In order.
    """

    number: int
    frequency: float
    loop_depth: int
    predecessors: tuple[int, ...]
    successors: tuple[int, ...]
    instructions: tuple[InstructionView, ...]


class AllocationView:
    """What a cost of your own is given: a function's code after allocation, before the prologue is added.

    Args:
        function: The input.
        code: A rewritten copy of its code, such as `Outcome.code`.

    Attributes:
        name, target: The function's.
        calls: How often the profile saw it called; 1 without a profile, or if it never was.
    """

    def __init__(self, function: Function, code: Code) -> None:
        self.function, self.code = function, code
        self.name, self.target, self.calls = function.name, function.target, function.entry_count or 1

    def __str__(self) -> str:
        return format_function(self.function, self.code)

    @functools.cached_property
    def blocks(self) -> tuple[BlockView, ...]:
        """In the order of the code."""
        blocks = self.function.blocks
        return tuple(
            BlockView(
                block,
                blocks.relative_frequency[block],
                blocks.loop_depth[block],
                tuple(blocks.predecessors[block]),
                tuple(blocks.successors[block]),
                tuple(self._instructions_in(block)),
            )
            for block in blocks.layout
        )

    @functools.cached_property
    def instructions(self) -> tuple[InstructionView, ...]:
        """Of all blocks. Labels, copies within one register and other markers that emit no code are left out."""
        return tuple(each for block in self.blocks for each in block.instructions)

    @functools.cached_property
    def slots(self) -> dict[int, int]:
        """The bytes of each spill slot that is in use, by its number."""
        used = {each.slot for each in self.instructions if each.slot is not None}
        return {slot: self.code.slot_size[slot] for slot in sorted(used)}

    @functools.cached_property
    def saved_registers(self) -> tuple[str, ...]:
        """The callee-saved registers that its instructions write, and that the prologue must therefore save."""
        code, registers, written = self.code, self.function.registers, 0
        banks: Banks = banks_of(registers)
        for each in self.instructions:
            for operand in range(code.first_operand[each._row], code.operand_end[each._row]):
                if code.operand_flags[operand] & flags.DEF:
                    written |= banks.bits[code.physical[operand]] & banks.callee_saved
        return tuple(registers.names[whole] for bit, whole in enumerate(banks.wholes) if written >> bit & 1)

    @functools.cached_property
    def counts(self) -> Counts:
        """What LLVM's score counts."""
        return count_instructions(self.function, self.code)

    @functools.cached_property
    def executed(self) -> ExecutedWork:
        """The `instructions`, `reads` and `writes` that work counts, in all calls and with the prologue."""
        return estimate_work(self.function, self.code)

    @functools.cached_property
    def size(self) -> float:
        """The bytes that `--cost size` counts, with the prologue."""
        return estimate_size(self.function, self.code)

    def _instructions_in(self, block: int) -> Iterator[InstructionView]:
        code, blocks, registers = self.code, self.function.blocks, self.function.registers
        row, frequency = code.following(blocks.start[block]), blocks.relative_frequency[block]
        while not code.flags[row] & flags.BOUNDARY:
            first = code.first_operand[row]
            is_in_place = code.flags[row] & flags.SUBREG_TO_REG and registers.overlap(
                code.physical[first], code.physical[first + 1]
            )
            is_marker = length_of(self.function.forms.name(code.form[row])) == 0
            if not (code.flags[row] & (flags.IDENTITY | EMITS_NOTHING) or is_in_place or is_marker):
                yield InstructionView(self.function, code, row, block, frequency)
            row = code.following(row)
