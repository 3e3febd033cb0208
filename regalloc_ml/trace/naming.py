"""Turn a hand-made function's names into virtual registers with classes, and into fixed ranges."""

from regalloc_ml.machine.flags import CALL, DEAD, EARLY_CLOBBER
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.draft import DraftBlock, DraftOperand
from regalloc_ml.trace.graph import ControlFlowGraph
from regalloc_ml.trace.toy import CLASSES, GPR, LOW, SUBREGISTER_CLASSES, BuildError, ToyRegisters

# A value: a name and the row that defines it, or the boundary at which it enters a block.
_Value = tuple[str, int]


def find_classes(blocks: list[DraftBlock]) -> dict[str, int]:
    """Each name's widest class, as its subregisters and constraints imply; `gpr` where nothing does."""
    classes: dict[str, int] = {}
    for block in blocks:
        for instruction in block.instructions:
            for operand in instruction.virtual_operands():
                implied = GPR if operand.constraint == LOW else operand.constraint
                if operand.subregister:
                    implied = SUBREGISTER_CLASSES[operand.subregister][0]
                if implied != NONE and classes.setdefault(operand.name, implied) != implied:
                    raise BuildError(
                        f"{block.describe(instruction)} takes {operand.name} for a {CLASSES[implied]}, "
                        f"but it is a {CLASSES[classes[operand.name]]}"
                    )
    return classes


def _live_names(blocks: list[DraftBlock], graph: ControlFlowGraph) -> list[set[str]]:
    """The names that are live into each block."""
    live: list[set[str]] = [set() for _ in blocks]
    written: list[set[str]] = [set() for _ in blocks]
    for number, block in enumerate(blocks):
        for instruction in block.instructions:
            operands = instruction.virtual_operands()
            live[number] |= {operand.name for operand in operands if operand.reads} - written[number]
            written[number] |= {operand.name for operand in operands if operand.is_definition}
    has_changed = True
    while has_changed:
        has_changed = False
        for number in reversed(graph.order):
            known = len(live[number])
            for successor in graph.successors[number]:
                live[number] |= live[successor] - written[number]
            has_changed |= len(live[number]) > known
    return live


def number_virtual_registers(blocks: list[DraftBlock], graph: ControlFlowGraph) -> list[list[DraftOperand]]:
    """Number the operands, and return each register's. Greedy expects a live range to be connected, so a
    name that is used for unrelated values becomes several registers."""
    live = _live_names(blocks, graph)
    if live[0]:
        raise BuildError(
            f"{min(live[0])} is read on a path that does not define it; use `undefined` if any value will do"
        )
    leaders: dict[_Value, _Value] = {}

    def leader(value: _Value) -> _Value:
        while (parent := leaders.get(value, value)) != value:
            leaders[value] = leaders.get(parent, parent)
            value = leaders[value]
        return value

    def join(first: _Value, second: _Value) -> None:
        first, second = leader(first), leader(second)
        leaders[max(first, second)] = min(first, second)

    values: list[tuple[DraftOperand, _Value]] = []
    for number, block in enumerate(blocks):
        rows: dict[str, int] = {}
        for instruction in block.instructions:
            operands = instruction.virtual_operands()
            defined = {operand.name for operand in operands if operand.is_definition}
            for operand in operands:
                before = operand.name, rows.get(operand.name, block.start)
                after = operand.name, instruction.row
                if operand.reads and operand.name in defined:
                    join(before, after)
                values.append((operand, before if operand.reads else after))
            rows |= dict.fromkeys(defined, instruction.row)
        for successor in graph.successors[number]:
            for name in live[successor]:
                join((name, rows.get(name, block.start)), (name, blocks[successor].start))

    registers: dict[_Value, list[DraftOperand]] = {}
    for operand, value in values:
        registers.setdefault(leader(value), []).append(operand)
    for number, operands in enumerate(registers.values()):
        for operand in operands:
            operand.number = number
    return list(registers.values())


def find_fixed_ranges(blocks: list[DraftBlock], toy: ToyRegisters) -> tuple[dict[int, list[int]], list[int]]:
    """The segments of each allocatable unit, and the function's arguments. Marks dead physical definitions.

    As before greedy in LLVM, a physical register is live within one block.
    """
    segments: dict[int, list[int]] = {}
    arguments: list[int] = []
    for block in blocks:
        # The operand that gave each unit its value; None for an argument.
        holders: dict[int, DraftOperand | None] = {}
        spoiled: set[int] = set()
        for instruction in block.instructions:
            slot = 4 * instruction.row
            fixed = [
                operand for operand in instruction.operands if operand.is_physical and operand.name != "sp"
            ]
            for operand in [operand for operand in fixed if operand.reads]:
                for unit in toy.units[operand.name]:
                    if unit in spoiled or (unit not in holders and block is not blocks[0]):
                        reason = "a call has destroyed" if unit in spoiled else "its block does not define"
                        raise BuildError(
                            f"{block.describe(instruction)} reads ${operand.name}, which {reason}"
                        )
                    if unit not in holders:
                        holders[unit] = None
                        segments[unit] = [0, 0, 0]
                        arguments += [] if -operand.number in arguments else [-operand.number]
                    segments[unit][-2] = slot + 2
                    if holder := holders[unit]:
                        holder.flags &= ~DEAD
            if instruction.flags & CALL:
                spoiled |= {unit for unit in range(toy.count + 1) if not toy.survives_calls(unit)}
            for operand in [operand for operand in fixed if operand.is_definition]:
                operand.flags |= DEAD
                start = slot + (1 if operand.flags & EARLY_CLOBBER else 2)
                for unit in toy.units[operand.name]:
                    if unit in holders and segments[unit][-2] > start:
                        raise BuildError(f"{block.describe(instruction)} has two values in ${operand.name}")
                    holders[unit] = operand
                    spoiled.discard(unit)
                    segments.setdefault(unit, []).extend([start, slot + 3, start])
    return {unit: segments[unit] for unit in sorted(segments) if unit < toy.count}, arguments
