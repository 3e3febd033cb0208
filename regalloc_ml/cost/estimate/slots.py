# LLVM's counterpart: StackSlotColoring.cpp.
"""Predict how much of the frame the spill slots take, once those that are never live together share their memory."""

from typing import Final

from mypy_extensions import i64

from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import SPILL
from regalloc_ml.machine.numbers import NONE, filled

_ONE: Final[i64] = 1
# Sets of slots are the bits of one integer.
_MAX_SLOTS: Final = 63


def shared_bytes(blocks: Blocks, code: Code) -> i64:
    """The most that are live at once. Of very many slots, all."""
    if len(code.slot_size) > _MAX_SLOTS:
        return sum([size for size in code.slot_size])
    live_in = filled(len(blocks.start), 0)
    most: i64 = 0
    has_grown = True
    while has_grown:
        has_grown = False
        for position in range(len(blocks.layout) - 1, -1, -1):
            block = blocks.layout[position]
            live: i64 = 0
            for successor in blocks.successors[block]:
                live |= live_in[successor]
            row = code.previous[blocks.end[block]]
            while row != blocks.start[block]:
                if code.slot[row] != NONE and code.form[row] != NONE:
                    bit = _ONE << code.slot[row]
                    most = max(most, _bytes_of(code, live | bit))
                    live = live & ~bit if code.flags[row] & SPILL else live | bit
                row = code.previous[row]
            has_grown = has_grown or live != live_in[block]
            live_in[block] = live
    return most


def _bytes_of(code: Code, slots: i64) -> i64:
    total: i64 = 0
    for slot in range(len(code.slot_size)):
        if (slots >> slot) & 1:
            total += code.slot_size[slot]
    return total
