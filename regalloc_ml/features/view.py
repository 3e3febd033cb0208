"""The allocation at a decision as NumPy arrays, for models that read more than the features."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, START, LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine import flags
from regalloc_ml.machine.numbers import NONE

Table = NDArray[np.void]
Numbers = NDArray[np.int64]

# An instruction has four points: before it, for early clobbers, for its definitions, and after it.
_POINTS: Final = 4
_INSTRUCTION_FLAGS: Final = {
    "is_copy": flags.MOVE,
    "is_call": flags.CALL,
    "is_terminator": flags.TERMINATOR,
    "may_load": flags.MAY_LOAD,
    "may_store": flags.MAY_STORE,
    "is_spill": flags.SPILL,
    "is_reload": flags.RELOAD,
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class View:
    """A function in mid-allocation. It is a copy, and its arrays are read-only.

    The tables are structured arrays, whose fields docs/features.md lists. They refer to each other by position, and -1
    stands for none.

    Attributes:
        instructions: In the order of the code.
        operands: Those that name a register, in the same order.
        blocks: In the order of the code.
        edges: Of the control flow graph: a row of two blocks for each.
        ranges: The live range of each virtual register that is in use.
        segments: Where the ranges are live.
        subject: The range that the decision is about.
        column_registers: At an eviction, the physical register of each column, from the first on.
        opcode_names, register_names, class_names: What the numbers in the tables stand for.
    """

    instructions: Table
    operands: Table
    blocks: Table
    edges: Numbers
    ranges: Table
    segments: Table
    subject: int
    column_registers: Numbers
    opcode_names: tuple[str, ...]
    register_names: tuple[str, ...]
    class_names: tuple[str, ...]
    # By two classes: whether any of their registers overlap.
    _compete: NDArray[np.bool_]

    @functools.cached_property
    def interference(self) -> Numbers:
        """A row for each two ranges, the lower first, that are live at once and could take the same register."""
        segments = np.sort(self.segments, order="start")
        # A segment meets the later ones that start before it ends.
        own = np.arange(len(segments))
        counts = np.searchsorted(segments["start"], segments["end"]) - own - 1
        counts = np.maximum(counts, 0)
        earlier = np.repeat(own, counts)
        later = earlier + 1 + np.arange(len(earlier)) - np.repeat(np.cumsum(counts) - counts, counts)
        first, second = np.sort([segments["range"][earlier], segments["range"][later]], axis=0)
        classes, count = self.ranges["register_class"], len(self.ranges)
        kept = (first != second) & self._compete[classes[first], classes[second]]
        return _fixed(
            np.stack(np.divmod(np.unique(first[kept] * count + second[kept]), max(count, 1)), axis=1)
        )

    def __repr__(self) -> str:
        sizes = (f"{len(getattr(self, name))} {name}" for name in ("instructions", "blocks", "ranges"))
        return f"<View of {', '.join(sizes)}; about range {self.subject}>"


class _TablePositions(NamedTuple):
    """Positions in a view's tables. Each array has one more entry, so that NONE leads to -1."""

    # By row: how many instructions come before it.
    instruction: Numbers
    block: Numbers
    range: Numbers


def view_of(state: State, subject: int, column_registers: list[int]) -> View:
    # Refining starts from rewritten code, and its values are the input's. A copy, since ranges are computed on demand.
    state = prepare(state.function, state.options) if len(state.code.assignment) else state.copy()
    code, registers = state.code, state.registers
    intervals = [
        state.intervals.get(each) for each in range(len(state.intervals.all)) if not state.is_unused(each)
    ]
    listed = np.array(list(_listed_rows(state)))
    is_instruction = _numbers(code.form)[listed] != NONE
    rows, before = listed[is_instruction], np.full(len(code.form), NONE)
    before[listed] = np.cumsum(is_instruction) - is_instruction
    places = _TablePositions(
        before,
        _positions(_numbers(state.blocks.layout), len(state.blocks.start)),
        _positions(_numbers([each.register for each in intervals]), len(state.intervals.all)),
    )
    edges = [
        (block, successor) for block in state.blocks.layout for successor in state.blocks.successors[block]
    ]
    units = [
        {unit for physical in each.order for unit in registers.units[physical]} for each in registers.classes
    ]
    used = {code.register_class[each.register] for each in intervals}
    compete = np.zeros((len(units), len(units)), np.bool_)
    for first in used:
        compete[first, list(used)] = [not units[first].isdisjoint(units[second]) for second in used]
    return View(
        _instructions(state, rows, places),
        _operands(state, rows, places),
        _blocks(state, places),
        _fixed(places.block[_numbers(edges).reshape(-1, 2)]),
        _ranges(state, intervals),
        _segments(state, intervals, places),
        int(places.range[subject]),
        _fixed(_numbers(column_registers)),
        tuple(state.forms.opcode_names),
        tuple(registers.names),
        tuple(each.name for each in registers.classes),
        _fixed(compete),
    )


def _listed_rows(state: State) -> Iterable[int]:
    following, row = list(state.code.next), 0
    while row != NONE:
        yield row
        row = following[row]


def _instructions(state: State, rows: Numbers, places: _TablePositions) -> Table:
    code = state.code
    bits = _numbers(code.flags)[rows]
    return _table(
        opcode=_numbers(state.forms.opcode)[_numbers(code.form)[rows]],
        block=places.block[_numbers(code.block)[rows]],
        **{name: bits & flag != 0 for name, flag in _INSTRUCTION_FLAGS.items()},
    )


def _operands(state: State, rows: Numbers, places: _TablePositions) -> Table:
    code = state.code
    first = _numbers(code.first_operand)[rows]
    counts = _numbers(code.operand_end)[rows] - first
    operands = np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    bits = _numbers(code.operand_flags)[operands]
    writes = bits & flags.DEF != 0
    table = _table(
        instruction=np.repeat(np.arange(len(rows)), counts),
        range=places.range[_numbers(code.virtual)[operands]],
        register=_numbers(code.physical)[operands],
        reads=(bits & flags.UNDEF == 0) & (~writes | (_numbers(code.subregister)[operands] != 0)),
        writes=writes,
    )
    return _fixed(table[bits & (flags.IN_SLOT | flags.IN_FRAME) == 0])


def _blocks(state: State, places: _TablePositions) -> Table:
    blocks = state.blocks
    layout = _numbers(blocks.layout)
    return _table(
        start=places.instruction[_numbers(blocks.start)[layout]],
        end=places.instruction[_numbers(blocks.end)[layout]],
        frequency=np.array(blocks.relative_frequency, np.float32)[layout],
        loop_depth=_numbers(blocks.loop_depth)[layout],
        dominator=places.block[_numbers(blocks.immediate_dominator)[layout]],
    )


def _ranges(state: State, intervals: list[LiveInterval]) -> Table:
    return _table(
        virtual=_numbers([each.register for each in intervals]),
        original=_numbers([each.original for each in intervals]),
        register_class=_numbers([state.code.register_class[each.register] for each in intervals]),
        register=_numbers([each.physical for each in intervals]),
        hint=_numbers([state.resolve_hint(each.hints[0]) if len(each.hints) else 0 for each in intervals]),
        stage=_numbers([each.stage for each in intervals]),
        weight=np.array([each.weight if each.is_spillable() else 0 for each in intervals], np.float32),
        is_spillable=np.array([each.is_spillable() for each in intervals], np.bool_),
    )


def _segments(state: State, intervals: list[LiveInterval], places: _TablePositions) -> Table:
    slots = _numbers([index for each in intervals for index in each.segments]).reshape(-1, SEGMENT)
    is_instruction = _numbers(state.code.form) != NONE

    def points(indexes: Numbers) -> Numbers:
        rows = _numbers([row_of(index) for index in indexes.tolist()])
        return _POINTS * places.instruction[rows] + np.where(is_instruction[rows], indexes % _POINTS, 0)

    owners = np.repeat(np.arange(len(intervals)), [len(each.segments) // SEGMENT for each in intervals])
    table = _table(range=owners, start=points(slots[:, START]), end=points(slots[:, END]))
    return _fixed(table[table["start"] < table["end"]])


def _positions(members: Numbers, count: int) -> Numbers:
    positions = np.full(count + 1, NONE)
    positions[members] = np.arange(len(members))
    return positions


def _numbers(values: Any) -> Numbers:
    return np.array(values, np.int64)


def _table(**columns: NDArray[Any]) -> Table:
    table = np.empty(
        len(next(iter(columns.values()))), [(name, each.dtype) for name, each in columns.items()]
    )
    for name, column in columns.items():
        table[name] = column
    return _fixed(table)


def _fixed(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
