"""Write a hand-made function as the record that the plugin would write, with the toy target's templates."""

import dataclasses
from typing import Final

from regalloc_ml.machine.flags import (
    CALL,
    CHEAP,
    COPY,
    DEF,
    DELETABLE,
    FOLDABLE_LOAD,
    IMPLICIT,
    IMPLICIT_DEF,
    KIND_LOAD,
    KIND_LOAD_STORE,
    KIND_STORE,
    MAY_LOAD,
    MAY_STORE,
    MOVABLE,
    RELOAD,
    REMATERIALIZABLE,
    SINGLE_DEF,
    SPILL,
    TIED,
    TIED_SHIFT,
    UNDEF,
)
from regalloc_ml.machine.numbers import MAX_FREQUENCY, NONE
from regalloc_ml.trace.columns import ColumnWriter
from regalloc_ml.trace.draft import DraftBlock, DraftInstruction, DraftOperand
from regalloc_ml.trace.graph import ControlFlowGraph
from regalloc_ml.trace.naming import find_classes, find_fixed_ranges, number_virtual_registers
from regalloc_ml.trace.toy import (
    CLASSES,
    GPR,
    LOW,
    SPILL_SIZES,
    SUBREGISTER_CLASSES,
    BuildError,
    ToyRegisters,
)

_ENTRY_FREQUENCY: Final = 1 << 20


class Encoder:
    """Fills in the drafts' rows, numbers and constraints, so it needs drafts of its own."""

    def __init__(self, name: str, toy: ToyRegisters, blocks: list[DraftBlock]) -> None:
        self.name, self.toy, self.blocks = name, toy, blocks
        self.graph = self._connect()
        # None for a boundary. The templates follow the function's own rows.
        self.rows: list[DraftInstruction | None] = []
        for block in blocks:
            block.start = len(self.rows)
            self.rows.append(None)
            for instruction in block.instructions:
                self._add_row(instruction)
            block.end = len(self.rows)
        self.rows.append(None)
        self.row_count = len(self.rows)
        self.instructions = [instruction for instruction in self.rows if instruction]

        self.widest = find_classes(blocks)
        self.operands_by_register = number_virtual_registers(blocks, self.graph)
        self.classes = [self._class_of(operands) for operands in self.operands_by_register]
        self.fixed_segments, self.arguments = find_fixed_ranges(blocks, toy)
        self._constrain()
        self.fold_lists: list[list[int]] = []
        self._add_folds()
        self.spill_code = [number for kind in range(len(CLASSES)) for number in self._add_spill_code(kind)]

    def _connect(self) -> ControlFlowGraph:
        if not self.blocks:
            raise BuildError("it has no block")
        numbers = {block.name: number for number, block in enumerate(self.blocks)}
        for block in self.blocks:
            for name in block.successor_names:
                if not numbers.get(name):
                    reason = "is the entry" if name in numbers else "does not exist"
                    raise BuildError(f"block {block.name} leads to {name}, which {reason}")
        graph = ControlFlowGraph([[numbers[name] for name in block.successor_names] for block in self.blocks])
        if unreachable := set(numbers.values()) - set(graph.order):
            raise BuildError(f"nothing leads from the entry to block {self.blocks[min(unreachable)].name}")
        return graph

    def _add_row(self, instruction: DraftInstruction) -> int:
        instruction.row = len(self.rows)
        self.rows.append(instruction)
        return instruction.row

    def _class_of(self, operands: list[DraftOperand]) -> int:
        is_narrow = any(operand.constraint == LOW for operand in operands)
        return LOW if is_narrow else self.widest.get(operands[0].name, GPR)

    def _part_class(self, operand: DraftOperand) -> int | None:
        if operand.is_physical:
            return self.toy.class_of(operand.name)
        if operand.subregister:
            return SUBREGISTER_CLASSES[operand.subregister][1]
        return self.widest.get(operand.name, GPR)

    def _constrain(self) -> None:
        """Every operand of a real instruction has a class; those of the pseudo-instructions need none."""
        for block in self.blocks:
            for instruction in block.instructions:
                parts = [self._part_class(operand) for operand in instruction.operands]
                if instruction.flags & COPY and (parts[0] != parts[1] or parts[0] is None):
                    raise BuildError(f"{block.describe(instruction)} needs two registers of one size")
                for operand, part in zip(instruction.operands, parts, strict=True):
                    is_open = operand.constraint == NONE and not instruction.flags & (COPY | IMPLICIT_DEF)
                    if is_open and not operand.is_physical and part is not None:
                        operand.constraint = part

    def _add_spill_code(self, kind: int) -> list[int]:
        stored, loaded = DraftOperand("", False, 0, 0, kind), DraftOperand("", False, DEF, 0, kind)
        spill = DraftInstruction("SPILL", [stored], SPILL | MAY_STORE, KIND_STORE)
        reload = DraftInstruction("RELOAD", [loaded], RELOAD | MAY_LOAD | DELETABLE | SINGLE_DEF, KIND_LOAD)
        spill.width = reload.width = SPILL_SIZES[kind]
        return [kind, self._add_row(spill), self._add_row(reload)]

    def _add_folds(self) -> None:
        loads = {
            instruction.operands[0].number: instruction
            for instruction in self.instructions
            if instruction.flags & FOLDABLE_LOAD
            and sum(
                other.is_definition for other in self.operands_by_register[instruction.operands[0].number]
            )
            == 1
        }
        for instruction in self.instructions:
            folds: list[int] = []
            registers = dict.fromkeys(operand.number for operand in instruction.virtual_operands())
            for register in registers if instruction.is_foldable else ():
                for group in _foldable_groups(instruction, register):
                    folds += self._add_fold(instruction, group, None)
                    if register in loads and not instruction.operands[group[0]].is_definition:
                        folds += self._add_fold(instruction, group, loads[register])
            if folds:
                instruction.folds = len(self.fold_lists)
                self.fold_lists.append(folds)

    def _add_fold(
        self, instruction: DraftInstruction, group: list[int], load: DraftInstruction | None
    ) -> list[int]:
        """Add the template in which the operands at the positions `group` are in memory."""
        folded = [instruction.operands[position] for position in group]
        sources = instruction.operands + (load.operands if load else [])
        kept = [position for position in range(len(instruction.operands)) if position not in group]
        kept += [at for at in range(len(instruction.operands), len(sources)) if not sources[at].is_definition]
        operands = [dataclasses.replace(sources[position], number=position) for position in kept]
        for operand in operands:
            if operand.flags & TIED:
                partner = kept.index(operand.flags >> TIED_SHIFT)
                operand.flags = operand.flags & ((1 << TIED_SHIFT) - 1) | partner << TIED_SHIFT

        flags = instruction.flags & ~(REMATERIALIZABLE | CHEAP | FOLDABLE_LOAD | MOVABLE)
        if folded[0].is_definition:
            flags = flags & ~(DELETABLE | SINGLE_DEF) | MAY_STORE
        if not folded[-1].is_definition:
            flags |= MAY_LOAD
        kind = {MAY_LOAD: KIND_LOAD, MAY_STORE: KIND_STORE}.get(
            flags & (MAY_LOAD | MAY_STORE), KIND_LOAD_STORE
        )
        template = DraftInstruction(f"{instruction.opcode}_MEM", operands, flags, kind)
        template.width = 0 if load else SPILL_SIZES[self.classes[folded[0].number]]
        # A tied use goes to memory with its definition, and has no bit.
        positions = sum(1 << at for at in group if sources[at].flags & (DEF | TIED) != TIED)
        return [positions, load.row if load else NONE, self._add_row(template), 0, NONE]

    def encode(self) -> bytes:
        writer = ColumnWriter()
        writer.text(self.name)
        writer.numbers([0, self.row_count, 0, 0, _ENTRY_FREQUENCY, 0, -1, -1])
        self._write_blocks(writer)
        self._write_instructions(writer)
        self._write_virtual_registers(writer)
        writer.numbers(list(self.fixed_segments))
        writer.lists(list(self.fixed_segments.values()))
        calls = [instruction.row for instruction in self.instructions if instruction.flags & CALL]
        writer.numbers([number for row in calls for number in (4 * row + 2, 0)])
        writer.lists([self.toy.call_mask()])
        return bytes(writer.body)

    def _write_blocks(self, writer: ColumnWriter) -> None:
        blocks, graph = self.blocks, self.graph
        headers, depths, loop_flags = graph.loops()
        scaled = [block.frequency / blocks[0].frequency * _ENTRY_FREQUENCY for block in blocks]
        frequencies = [max(1, round(min(frequency, int(MAX_FREQUENCY)))) for frequency in scaled]
        writer.numbers([block.start for block in blocks])
        writer.numbers([block.end for block in blocks])
        writer.numbers([half for frequency in frequencies for half in (frequency, frequency >> 32)])
        writer.numbers([block.flags | flags for block, flags in zip(blocks, loop_flags, strict=True)])
        writer.numbers(graph.immediate_dominators)
        writer.numbers(headers)
        writer.numbers(depths)
        writer.lists(graph.predecessors)
        writer.lists(graph.successors)
        writer.lists([self.arguments] + [[] for _ in blocks[1:]])

    def _write_instructions(self, writer: ColumnWriter) -> None:
        names = dict.fromkeys(instruction.opcode for instruction in self.rows if instruction)
        opcodes = {name: number for number, name in enumerate(names)}
        boundary = DraftInstruction("", [], 0)
        rows = [instruction or boundary for instruction in self.rows]
        writer.text("\n".join(opcodes))
        writer.numbers([opcodes.get(row.opcode, NONE) for row in rows])
        writer.numbers([row.flags for row in rows])
        writer.numbers([row.kind for row in rows])
        writer.numbers([0 if row.flags & CALL else NONE for row in rows])
        writer.numbers([row.width for row in rows])
        writer.numbers([0] * len(rows))
        writer.numbers([row.folds for row in rows])
        writer.numbers([NONE] * len(rows))
        writer.numbers([len(row.operands) for row in rows])
        operands = [operand for row in rows for operand in row.operands]
        writer.numbers([operand.number for operand in operands])
        writer.numbers([operand.flags for operand in operands])
        writer.numbers([operand.subregister for operand in operands])
        writer.numbers([operand.constraint for operand in operands])
        writer.lists(self.fold_lists)
        writer.numbers(self.spill_code)

    def _write_virtual_registers(self, writer: ColumnWriter) -> None:
        count = len(self.classes)
        definitions: list[list[int]] = [[] for _ in range(count)]
        uses: list[list[int]] = [[] for _ in range(count)]
        operands = [operand for instruction in self.instructions for operand in instruction.operands]
        for number, operand in enumerate(operands):
            if not operand.is_physical:
                (definitions if operand.is_definition else uses)[operand.number].append(number)
        nothing: list[list[int]] = [[]] * count
        writer.numbers(range(count))
        writer.numbers(self.classes)
        writer.numbers([0] * count)
        writer.numbers([0] * count)
        writer.lists(nothing)
        # LLVM puts each new definition at the front of its list.
        writer.lists([first[::-1] + second for first, second in zip(definitions, uses, strict=True)])
        writer.lists(nothing)
        writer.lists(nothing)


def _foldable_groups(instruction: DraftInstruction, register: int) -> list[list[int]]:
    """The positions that go to memory together: a register's uses, its definition, or a tied pair."""
    operands = instruction.operands
    own = [
        at for at, operand in enumerate(operands) if not operand.is_physical and operand.number == register
    ]
    if own[-1] > 30 or any(operands[at].subregister or operands[at].flags & (UNDEF | IMPLICIT) for at in own):
        return []
    if operands[own[0]].flags & TIED:
        return [own] if len(own) == 2 else []
    groups = [[at for at in own if operands[at].is_definition == wanted] for wanted in (True, False)]
    return [group for group in groups if group]
