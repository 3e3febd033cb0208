"""Trace the allocator's registers to the input's, and its instructions to the splits and spills that made them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.commands.explain.history import COPY, RELOAD, REMAT, SPILL, Added, Event
from regalloc_ml.greedy.state import State
from regalloc_ml.machine import flags
from regalloc_ml.machine.numbers import NONE


class Provenance:
    def __init__(self, state: State) -> None:
        self.state = state
        self.code = state.code
        self.input = state.function.code
        # By register: its ancestor in the input and, if it was cut off another, that one.
        self.roots = list(range(len(state.intervals.all)))
        self.wholes: dict[int, int] = {}
        # By row: the last split or spill to change it.
        self._events: dict[int, Event] = {}
        self._hoisted: set[int] = set()
        self._forms = self._copy_forms()

    def add_roots(self) -> None:
        """For the registers made since the last call."""
        for interval in self.state.intervals.all[len(self.roots) :]:
            self.roots.append(self.roots[self.wholes.get(interval.register, interval.original)])

    def blame(self, event: Event) -> None:
        """Call right after each split and spill."""
        self.add_roots()
        self._events.update(dict.fromkeys(self._changed_rows(), event))

    def blame_hoisting(self, spills: list[int]) -> None:
        """A hoisted spill has the cause of the hottest one that it replaces."""
        code, blocks = self.code, self.state.blocks
        for row in self._changed_rows():
            if code.is_instruction(row) and code.slot[row] != NONE and row not in self._events:
                replaced = max(
                    spills,
                    key=lambda other: (
                        not code.is_instruction(other)
                        and blocks.dominates(code.block[row], code.block[other]),
                        self._frequency(other),
                    ),
                )
                self._events[row] = self._events[replaced]
                self._hoisted.add(row)

    def _copy_forms(self) -> NDArray[np.int64]:
        column: Any = self.code.form
        return np.array(memoryview(column))

    def _changed_rows(self) -> list[int]:
        """The instructions that were made, folded or deleted since the last call."""
        before, self._forms = self._forms, self._copy_forms()
        changed: list[int] = np.flatnonzero(before != self._forms[: len(before)]).tolist()
        return changed + list(range(len(before), len(self._forms)))

    def added(self) -> list[Added]:
        """In the order of the code."""
        code, found = self.code, []
        slot_roots = {each.slot: self.roots[each.register] for each in self.state.intervals.all}
        for row in sorted(self._events, key=lambda row: self.state.indexes.base[row]):
            is_plain = self._only_moves(row)
            for kind, root in self._kinds(row, slot_roots):
                is_folded = code.folded_load[row] != NONE if kind == REMAT else kind != COPY and not is_plain
                event = self._events[row]
                found.append(
                    Added(kind, row, root, self._frequency(row), event, is_folded, row in self._hoisted)
                )
        return found

    def _frequency(self, row: int) -> float:
        return self.state.blocks.relative_frequency[self.code.block[row]]

    def _only_moves(self, row: int) -> bool:
        """Whether a row with a stack slot is a plain spill or reload. LLVM does not flag those of tuples."""
        origin = self.code.origin[row]
        is_flagged = self.code.flags[row] & (flags.SPILL | flags.RELOAD) != 0
        return is_flagged or origin == NONE or self.input.flags[origin] & flags.COPY != 0

    def _kinds(self, row: int, slot_roots: dict[int, int]) -> Iterator[tuple[str, int]]:
        """What the row does for the allocator, and for which root. A copy that costs nothing does nothing."""
        code = self.code
        if not code.is_instruction(row) or code.flags[row] & (flags.KILL | flags.IDENTITY):
            return
        is_new = row >= len(self.input.form)
        if code.slot[row] != NONE:
            root = slot_roots[code.slot[row]]
            yield from ((kind, root) for kind in self._slot_accesses(row, root))
        elif is_new and code.origin[row] == NONE:
            yield COPY, self.roots[code.virtual[code.first_operand[row]]]
        elif is_new:
            yield REMAT, self.input.virtual[self.input.first_operand[code.origin[row]]]
        elif code.folded_load[row] != NONE:
            yield REMAT, self.input.virtual[self.input.first_operand[code.folded_load[row]]]

    def _slot_accesses(self, row: int, root: int) -> list[str]:
        """A folded instruction reloads and spills what the operands that it lost read and wrote."""
        code, origin = self.code, self.code.origin[row]
        if self._only_moves(row):
            return [SPILL if code.flags[row] & flags.MAY_STORE else RELOAD]
        kept = {code.operand_origin[each] for each in range(code.first_operand[row], code.operand_end[row])}
        lost = {
            SPILL if self.input.operand_flags[each] & flags.DEF else RELOAD
            for each in range(self.input.first_operand[origin], self.input.operand_end[origin])
            if each not in kept
            and self.input.virtual[each] == root
            and not self.input.operand_flags[each] & flags.IMPLICIT
        }
        return sorted(lost)
