"""Where things go in the picture: rows along it, and registers down it."""

import bisect
import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Final

from regalloc_ml.commands.explain.history import History, burden
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import BOUNDARY
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.support.errors import RegallocError

# The most instructions at which names and single reloads can still be made out.
CLOSE_UP: Final = 240


def input_rows(function: Function) -> list[int]:
    """The instructions and block boundaries of the input: each gets the same width."""
    code = function.code
    return [
        row for row in range(function.row_count) if code.is_instruction(row) or code.flags[row] & BOUNDARY
    ]


class Axis:
    """Rows as pixels. Every allocation of the function has its input instructions in the same places."""

    def __init__(self, function: Function, rows: tuple[int, int] | None, left: float, right: float) -> None:
        self.rows = input_rows(function)
        self.left, self.right = left, right
        first, last = rows or (0, function.row_count - 1)
        self.first = bisect.bisect_left(self.rows, first)
        self.last = bisect.bisect_right(self.rows, last) - 1
        if self.first >= self.last:
            raise RegallocError(
                f"rows {first} to {last} hold nothing to draw; the function has rows 0 to {function.row_count - 1}"
            )
        self.pitch = (right - left) / (self.last - self.first)
        # Then single instructions cannot be told apart, and the picture leaves out calls and fixed uses.
        self.is_crowded = self.pitch < 1

    def places(self, code: Code) -> dict[int, float]:
        """The allocator's rows share the gaps between the input's."""
        places: dict[int, float] = {}
        for number, (row, following) in enumerate(itertools.pairwise([*self.rows, NONE])):
            gap = [row]
            while code.next[gap[-1]] != following:
                gap.append(code.next[gap[-1]])
            for offset, each in enumerate(gap):
                places[each] = self.left + (number - self.first + offset / len(gap)) * self.pitch
        return places

    def clip(self, start: float, end: float) -> tuple[float, float] | None:
        return (
            None if end < self.left or start > self.right else (max(start, self.left), min(end, self.right))
        )

    def shows(self, x: float) -> bool:
        return self.left <= x <= self.right + 1e-6


def busiest_rows(function: Function, histories: Sequence[History]) -> tuple[int, int] | None:
    """The `CLOSE_UP` instructions with the costliest spill code; None if the whole function is hardly longer."""
    rows = input_rows(function)
    if len(rows) < 2 * CLOSE_UP or not any(history.added for history in histories):
        return None
    axis, loads = Axis(function, None, 0, len(rows) - 1), [0.0] * len(rows)
    for history in histories:
        places = axis.places(history.outcome.code)
        for added in history.added:
            loads[int(places[added.row])] += burden([added])
    sums = [0.0, *itertools.accumulate(loads)]
    windows = [sums[at + CLOSE_UP] - sums[at] for at in range(len(rows) - CLOSE_UP + 1)]
    # Of the windows that are nearly as good as the best, the middle one leaves room on both sides.
    low = high = best = max(range(len(windows)), key=windows.__getitem__)
    while low and windows[low - 1] >= 0.9 * windows[best]:
        low -= 1
    while high + 1 < len(windows) and windows[high + 1] >= 0.9 * windows[best]:
        high += 1
    start = (low + high) // 2
    return rows[start], rows[start + CLOSE_UP - 1]


class Lanes:
    """A lane for each register in use. Its parts share it, and a tuple of registers takes several."""

    def __init__(self, function: Function, used: Iterable[int]) -> None:
        self._registers = registers = function.registers
        sizes: dict[int, int] = {}
        for described in registers.classes:
            for register in described.order:
                sizes[register] = max(sizes.get(register, 0), described.spill_size)
        # The units in the allocation order of the function's commonest class, then of the next.
        classes = collections.Counter(
            registers.classes[each].inflated for each in function.code.register_class
        )
        orders = (each for number, _ in classes.most_common() for each in registers.classes[number].order)
        units = dict.fromkeys(unit for register in orders for unit in registers.units[register])
        ranks = {unit: rank for rank, unit in enumerate(units)}

        singles = {part for register in used for part in self._singles(register)}
        widest_first = sorted(
            singles, key=lambda each: (-len(registers.units[each]), -sizes.get(each, 0), each)
        )
        self._by_unit: dict[int, int] = {}
        for register in widest_first:
            if not any(unit in self._by_unit for unit in registers.units[register]):
                self._by_unit.update(dict.fromkeys(registers.units[register], register))
        self.registers = sorted(
            set(self._by_unit.values()),
            key=lambda each: (min(ranks.get(unit, len(ranks)) for unit in registers.units[each]), each),
        )

    def of(self, physical: int) -> list[int]:
        units = self._registers.units[physical]
        return list(dict.fromkeys(self._by_unit[unit] for unit in units if unit in self._by_unit))

    def _singles(self, register: int) -> list[int]:
        """LLVM names a tuple after its parts, with underscores between them."""
        names, parts = self._registers.names, list(self._registers.subregisters[register])[1::2]
        if "_" not in names[register]:
            return [register]
        return [part for part in parts if names[part] in names[register].split("_")] or [register]
