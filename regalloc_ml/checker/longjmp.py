"""What a call that returns twice asks of the code that follows it.

A longjmp restores the registers that the call preserves, but leaves the slots as they are. So once a variable
is needed from a slot after the call, every later write to that slot must store that variable. If the input has
changed the variable by then, the slot may get the new value: C makes such a variable indeterminate.
"""

from regalloc_ml.checker.errors import inherited, quote, rejection
from regalloc_ml.checker.steps import (
    KIND,
    KIND_BITS,
    LOW_HALF,
    OVERWRITE,
    RESUME,
    SLOT,
    STEP,
    TRANSFER,
    USE,
    Steps,
    place_of,
)
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import Block
from regalloc_ml.machine.printer import format_virtual


def with_longjmp_demands(function: Function, steps: Steps, resumed: set[tuple[int, int, int]]) -> Steps:
    """A copy of the steps, in which each call reads its slots again after every write that can follow it."""
    readers: dict[int, list[tuple[int, int]]] = {}
    later_blocks: dict[int, set[int]] = {}
    for call, slot, variable in sorted(resumed):
        readers.setdefault(place_of(SLOT, slot), []).append((call, variable))
        if call not in later_blocks:
            later_blocks[call] = _blocks_after(function, function.code.block[call])

    words, extended = steps.words, Steps(len(steps.start), len(function.code.form))
    for block in function.blocks.layout:
        extended.start[block] = len(extended.words)
        passed: set[int] = set()
        written: list[int] = []
        for at in range(steps.start[block], steps.end[block], STEP):
            kind, row, first = words[at] & KIND, words[at] >> KIND_BITS, words[at + 1] >> 32
            extended.add(row, kind, first, words[at + 1] & LOW_HALF)
            if kind == RESUME:
                passed.add(row)
            elif kind in (OVERWRITE, TRANSFER) and first in readers:
                written.append(first)
            # A fold defines its variable in a later step than the one that writes the slot.
            while written and (at + STEP == steps.end[block] or words[at + STEP] >> KIND_BITS != row):
                place = written.pop()
                for call, variable in readers[place]:
                    if call in passed or block in later_blocks[call]:
                        extended.add(call, USE, variable, place)
        extended.end[block] = len(extended.words)
    return extended


def require_unchanged_slots(function: Function, code: Code, resumed: set[tuple[int, int, int]]) -> None:
    """No variable that a longjmp finds in a slot may change later, for it may stand for a C variable that does not.

    After `saved = x; setjmp(...)` in a loop, the input has only `x`, and the next round defines it again.
    """
    source = function.code
    for call, slot, variable in sorted(resumed):
        block = source.block[call]
        later_blocks = _blocks_after(function, block)
        for row in range(function.row_count):
            is_later = source.block[row] in later_blocks or (source.block[row] == block and row > call)
            if is_later and source.writes(row, variable):
                name, writer = format_virtual(function, variable), quote(function, code, row)
                problem = (
                    f"needs {name} from %stack.{slot} if a longjmp comes back, but {writer} may change it"
                )
                fault = "does not know that a longjmp restores registers and leaves slots as they are"
                raise inherited(rejection(function, code, call, problem), fault)


def _blocks_after(function: Function, block: Block) -> set[int]:
    found: set[int] = set()
    waiting: list[int] = [block]
    while waiting:
        for successor in function.blocks.successors[waiting.pop()]:
            if successor not in found:
                found.add(successor)
                waiting.append(successor)
    return found
