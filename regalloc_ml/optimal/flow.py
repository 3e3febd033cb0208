"""What holds for a function's values under every allocation: where they live, and what may be erased or repeated.

A variable is a virtual register, or a physical one with all its parts. Sets of them are integers, in which the colors
come first and then the virtual registers.
"""

import collections
import enum
from collections.abc import Callable
from typing import Final, NamedTuple, TypeAlias

from regalloc_ml.checker.instances import defines_nothing
from regalloc_ml.machine.flags import (
    COPY,
    DEAD,
    DEF,
    DELETABLE,
    INLINE_ASM,
    LANDING_PAD,
    REMATERIALIZABLE,
    REMATERIALIZABLE_ONCE_SPLIT,
    RESERVED,
    STACK_MAP,
    SUBREG_TO_REG,
)
from regalloc_ml.machine.function import FOLD_FIELDS, FOLD_LOAD, FOLD_POSITIONS, FOLD_TEMPLATE, Function
from regalloc_ml.machine.numbers import NONE, Block, Form, Operand, Row
from regalloc_ml.optimal.frames import ColorSet, members
from regalloc_ml.refine.model.colors import MAX_COLORS, colors_of

Name: TypeAlias = int  # Of a variable.
Names: TypeAlias = int  # A set of them.

FIRST_VIRTUAL: Final = MAX_COLORS
PHYSICAL: Final[Names] = (1 << FIRST_VIRTUAL) - 1


class Role(enum.Enum):
    PLAIN = enum.auto()
    # Both sides are one value from here on, and need a copy only where they must be in two registers.
    ALIAS = enum.auto()
    # A copy whose sides stay two values, since the cost model sees no later pass that could join them.
    COPY = enum.auto()
    # A copy of a reserved register, such as zero. Later passes may sink it.
    CONSTANT = enum.auto()
    # What the model does not follow. It needs no operand, and its results can be anywhere at no cost.
    OPAQUE = enum.auto()


class Fold(NamedTuple):
    positions: int
    load: Row
    template: Form


class Effect(NamedTuple):
    """Of one instruction. `lost` are the colors that its mask destroys."""

    role: Role
    reads: Names
    writes: Names
    lost: ColorSet
    is_deletable: bool
    folds: list[Fold]


class Flow:
    """With `sees_finished_code`, it allows for the passes that remove copies.

    Attributes:
        live: By row, what is live before it. A block's exit has `live_out`.
        erasable: The rows that some allocation might leave out.
        repeated: Those of them that their own block must then compute in another place.
    """

    def __init__(self, function: Function, sees_finished_code: bool) -> None:
        self.function, self._sees_finished_code = function, sees_finished_code
        self.colors, code, blocks = colors_of(function.registers), function.code, function.blocks
        self.lost = [self._lost_to(mask) for mask in range(len(function.masks))]
        self.rows = {
            block: [
                row for row in range(blocks.start[block] + 1, blocks.end[block]) if code.form[row] != NONE
            ]
            for block in blocks.layout
        }
        self.effects = {row: self._effect(row) for rows in self.rows.values() for row in rows}
        self._folded_loads = {fold.load for effect in self.effects.values() for fold in effect.folds}
        self.live: dict[Row, Names] = {}
        self.live_in, self.live_out = self._backward(self._live_before)
        self._sources = {row for block in self.rows for row in self._sources_in(block)}
        self.erasable: set[Row] = set()
        self._backward(self._needed_before)
        self.repeated = {row for block in self.rows for row in self._repeated_in(block)}
        self._find_reaching()

    # Instructions.

    def name(self, operand: Operand) -> Name:
        """NONE for what has no color, or several: flags, reserved registers, tuples, masks and x87's stack."""
        code = self.function.code
        if (virtual := code.virtual[operand]) != NONE:
            return FIRST_VIRTUAL + virtual if self.colors.of_class(code.register_class[virtual]) else NONE
        overlapped = int(self.colors.overlapped[code.physical[operand]])
        return overlapped.bit_length() - 1 if overlapped.bit_count() == 1 else NONE

    def _lost_to(self, mask: int) -> ColorSet:
        """A color counts as kept if any part of it is, as D8 is of Q8."""
        kept = 0
        for register, color in enumerate(self.colors.of_register):
            if color != NONE and self.function.preserves(mask, register):
                kept |= 1 << color
        return (1 << len(self.colors.representative)) - 1 & ~kept

    def _effect(self, row: Row) -> Effect:
        code, forms = self.function.code, self.function.forms
        reads = writes = 0
        is_deletable = code.flags[row] & DELETABLE != 0
        lost = 0 if forms.mask[row] == NONE else self.lost[forms.mask[row]]
        for operand in range(code.first_operand[row], code.operand_end[row]):
            name, flags = self.name(operand), code.operand_flags[operand]
            if name != NONE:
                reads |= code.operand_reads(operand) << name
                writes |= (flags & DEF != 0) << name
            elif flags & DEF and code.virtual[operand] == NONE:
                is_deletable = is_deletable and flags & DEAD != 0
                lost |= self.colors.overlapped[code.physical[operand]]
        listed = [] if forms.folds[row] == NONE else list(forms.fold_lists[forms.folds[row]])
        folds = [
            Fold(listed[at + FOLD_POSITIONS], listed[at + FOLD_LOAD], listed[at + FOLD_TEMPLATE])
            for at in range(0, len(listed), FOLD_FIELDS)
            if listed[at + FOLD_TEMPLATE] != NONE
        ]
        return Effect(self._role(row), reads, writes, lost, is_deletable, folds)

    def _role(self, row: Row) -> Role:
        code, first = self.function.code, self.function.code.first_operand[row]
        flags = code.flags[row]
        if code.is_identity_move(row):
            return (
                Role.OPAQUE
                if self.name(first) == NONE or not code.operand_reads(code.move_source(row))
                else Role.ALIAS
            )
        if flags & (INLINE_ASM | STACK_MAP) or defines_nothing(code, row):
            return Role.OPAQUE
        if not flags & (COPY | (SUBREG_TO_REG if self._sees_finished_code else 0)):
            return Role.PLAIN
        if code.operand_end[row] != first + 2 or self.name(first) == NONE or code.operand_reads(first):
            return Role.OPAQUE
        if self.name(first + 1) != NONE and code.operand_reads(first + 1):
            is_physical = min(self.name(first), self.name(first + 1)) < FIRST_VIRTUAL
            return Role.ALIAS if self._sees_finished_code or is_physical else Role.COPY
        if flags & COPY and self.function.registers.flags[code.physical[first + 1]] & RESERVED:
            return Role.CONSTANT if self._sees_finished_code else Role.COPY
        return Role.OPAQUE

    def can_repeat(self, row: Row) -> bool:
        flags = self.function.code.flags[row]
        return flags & (REMATERIALIZABLE | REMATERIALIZABLE_ONCE_SPLIT) != 0

    def _sources_in(self, block: Block) -> list[Row]:
        """The instructions that may be repeated or folded. Greedy does so only while their operands are live."""
        code, rows, found = self.function.code, self.rows[block], []
        after = [self.live[row] for row in rows[1:]] + [self.live_out[block]]
        for row, live in zip(rows, after, strict=False):
            effect = self.effects[row]
            is_movable = effect.role is not Role.OPAQUE and (
                self.can_repeat(row) or effect.role is Role.CONSTANT or row in self._folded_loads
            )
            has_result = (
                code.operand_end[row] > code.first_operand[row]
                and code.virtual[code.first_operand[row]] != NONE
            )
            if (
                is_movable
                and (has_result or effect.role is Role.CONSTANT)
                and not effect.reads & (effect.writes | ~live)
            ):
                found.append(row)
        return found

    def is_source(self, row: Row) -> bool:
        return row in self._sources

    # Backward.

    def _backward(
        self, before: Callable[[Row, Names], Names]
    ) -> tuple[dict[Block, Names], dict[Block, Names]]:
        blocks = self.function.blocks
        entering, leaving = dict.fromkeys(self.rows, 0), dict.fromkeys(self.rows, NONE)
        has_grown = True
        while has_grown:
            has_grown = False
            for block in reversed(self.rows):
                names = 0
                for successor in blocks.successors[block]:
                    # The unwinder defines a landing pad's physical registers.
                    names |= entering[successor] & ~(PHYSICAL if blocks.flags[successor] & LANDING_PAD else 0)
                if names != leaving[block]:
                    leaving[block], has_grown = names, True
                    for row in reversed(self.rows[block]):
                        names = before(row, names)
                    entering[block] = names
        return entering, leaving

    def _live_before(self, row: Row, after: Names) -> Names:
        effect = self.effects[row]
        self.live[row] = after & ~(effect.writes | effect.lost) | effect.reads
        return self.live[row]

    def _needed_before(self, row: Row, after: Names) -> Names:
        """What an instruction reads that cannot be erased. The last visit of a row has the last word."""
        effect = self.effects[row]
        if effect.is_deletable and (row in self._sources or not effect.writes & after):
            self.erasable.add(row)
            return after & ~effect.writes
        self.erasable.discard(row)
        return after & ~(effect.writes | effect.lost) | effect.reads

    def _repeated_in(self, block: Block) -> list[Row]:
        found, needed = [], 0
        for row in reversed(self.rows[block]):
            effect = self.effects[row]
            is_needed = effect.writes & needed
            needed &= ~(effect.writes | effect.lost)
            if row in self.erasable:
                found += [row] if is_needed and row not in self._folded_loads else []
            elif is_needed if effect.role in (Role.ALIAS, Role.COPY) else effect.role is Role.PLAIN:
                needed |= effect.reads
        return found

    # Forward.

    def _find_reaching(self) -> None:
        """Reaching definitions, as sets of positions in `_defining`. Those that give no value are left out."""
        blocks = self.function.blocks
        self._defining: list[Row] = []
        self._definitions: dict[Name, int] = collections.defaultdict(int)
        last: dict[Block, dict[Name, int]] = {block: {} for block in self.rows}
        for block, rows in self.rows.items():
            for row in rows:
                for name in members(self.effects[row].writes & ~PHYSICAL):
                    last[block][name] = (self.effects[row].role is not Role.OPAQUE) << len(self._defining)
                    self._definitions[name] |= last[block][name]
                    self._defining.append(row)
        made = {block: sum(own.values()) for block, own in last.items()}
        killed = {block: sum(self._definitions[name] for name in own) for block, own in last.items()}
        self._reaching = dict.fromkeys(self.rows, 0)
        has_grown = True
        while has_grown:
            has_grown = False
            for block in self.rows:
                reaching = 0
                for earlier in blocks.predecessors[block]:
                    reaching |= made[earlier] | self._reaching[earlier] & ~killed[earlier]
                has_grown = has_grown or reaching != self._reaching[block]
                self._reaching[block] = reaching

    def reaching(self, block: Block, name: Name) -> list[Row]:
        """The definitions that give a virtual register a value at the block's entry."""
        return [self._defining[at] for at in members(self._definitions[name] & self._reaching[block])]
