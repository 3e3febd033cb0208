"""Carry each use's demand backward, through copies, spills and reloads, to the definitions that must meet it.

Demands do not interact, so a block is run again only for those that are new at its end. There are finitely
many, and the set at a block's start only grows, so the search ends.
"""

from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from regalloc_ml.checker.demands import ENTRY_DEMAND, ENTRY_NEXT, Demands
from regalloc_ml.checker.errors import CheckError, quote, rejection
from regalloc_ml.checker.exits import is_early_target, is_unwinding_assembly, last_definition
from regalloc_ml.checker.spill_code import has_format_of
from regalloc_ml.checker.steps import (
    CLOBBER,
    DEFINE,
    DEFINE_FIXED,
    KIND,
    KIND_BITS,
    LEAVE,
    LOW_HALF,
    NOWHERE,
    OMIT_FIXED,
    OVERWRITE,
    REGISTER,
    RESULT,
    RESUME,
    SLOT,
    STEP,
    TAG,
    TRANSFER,
    USE,
    USE_FIXED,
    Steps,
    place_of,
)
from regalloc_ml.checker.tables import RegisterTables
from regalloc_ml.checker.unwinder import is_restored
from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import BOUNDARY, LANDING_PAD
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, PhysReg, Row, VirtReg, filled
from regalloc_ml.machine.printer import format_virtual

# The faults of LLVM's that a solution may excuse, as bits.
LATE_OUTPUTS: Final = 1  # What an early exit itself defines is in place only at its block's end.
UNSEEN_UNWINDING: Final = 2  # So is what a landing pad needs after inline assembly.
TRUSTED_UNWINDER: Final = 4  # A landing pad needs a register that the unwinder does not restore.

# In place of a call's mask.
_UNWINDER: Final = -2


def _postorder(blocks: Blocks) -> vec[Block]:
    order = vec[Block](capacity=len(blocks.layout))
    # How many successors have been tried, or NONE before the block is found.
    tried = filled(len(blocks.start), NONE)
    path = vec[Block]()
    for root in blocks.layout:
        if tried[root] == NONE:
            tried[root] = 0
            path = append(path, root)
        while len(path):
            block = path[len(path) - 1]
            successors = blocks.successors[block]
            if tried[block] == len(successors):
                order = append(order, block)
                path = pop(path)[0]
                continue
            successor = successors[tried[block]]
            tried[block] += 1
            if tried[successor] == NONE:
                tried[successor] = 0
                path = append(path, successor)
    return order


@final
class Dataflow:
    """`excused` has the faults of LLVM's to pass over."""

    def __init__(
        self, function: Function, code: Code, tables: RegisterTables, steps: Steps, excused: i64
    ) -> None:
        self.function = function
        self.source = function.code
        self.code = code
        self.tables = tables
        self.steps = steps
        self._excused = excused
        # The row of a call that returns twice, a slot, and the variable that is needed from it afterwards.
        self.resumed: set[tuple[int, int, int]] = set()
        self.demands = Demands(function, tables, len(code.slot_size))
        count = len(function.blocks.start)
        # By block: the demands at its start, as `Demands.drain` packs them.
        self._incoming = vec[vec[i64]]([vec[i64]()] * count)
        self._has_run = filled(count, 0)
        self._is_stale = filled(count, 1)
        # By edge: how many of the successor's demands the block has taken.
        self._first_edge = filled(count, 0)
        edges: i64 = 0
        for block in range(count):
            self._first_edge[block] = edges
            edges += len(function.blocks.successors[block])
        self._taken = filled(edges, 0)
        # Demands on their way from one place to another, each with its reader in the low half.
        self._moving = vec[i64]()

    def solve(self) -> None:
        """What is still demanded at the function's entry is an argument, or undefined in the input too."""
        order = _postorder(self.function.blocks)
        has_changed = True
        while has_changed:
            has_changed = False
            for block in order:
                if self._is_stale[block]:
                    self._is_stale[block] = 0
                    self._run_block(block)
                    has_changed = True

    def _run_block(self, block: Block) -> None:
        blocks, steps, demands = self.function.blocks, self.steps, self.demands
        is_first = not self._has_run[block]
        self._has_run[block] = 1
        successors, first_edge = blocks.successors[block], self._first_edge[block]
        for number in range(len(successors)):
            wanted = self._incoming[successors[number]]
            for at in range(self._taken[first_edge + number], len(wanted)):
                demands.open(wanted[at] >> 32, wanted[at] & LOW_HALF)
        self._run(steps.start[block], steps.end[block], is_first)
        if blocks.flags[block] & LANDING_PAD:
            self._enter_landing_pad(block)
        for number in range(len(successors)):
            self._taken[first_edge + number] = len(self._incoming[successors[number]])

        known = len(self._incoming[block])
        self._incoming[block] = demands.drain(self._incoming[block])
        if len(self._incoming[block]) > known:
            for predecessor in blocks.predecessors[block]:
                self._is_stale[predecessor] = 1

    def _leave(self, exit_row: Row) -> None:
        """A throw or an `asm goto` skips the rest of the block, so its target's values must be in place.

        They are demanded at the block's end as well, because LLVM's later passes take the edge to leave there.
        """
        function, demands, block = self.function, self.demands, self.source.block[exit_row]
        if self._excused & UNSEEN_UNWINDING and is_unwinding_assembly(function, exit_row):
            return
        successors = function.blocks.successors[block]
        first_excused = exit_row if self._excused & LATE_OUTPUTS else exit_row + 1
        for number in range(len(successors)):
            if not is_early_target(function, exit_row, number):
                continue
            wanted = self._incoming[successors[number]]
            for at in range(self._taken[self._first_edge[block] + number], len(wanted)):
                variable = demands.variable[wanted[at] >> 32]
                # The input gives the target a value from after the exit only where any value will do.
                if variable == NONE or last_definition(function, exit_row, variable) < first_excused:
                    demands.open(wanted[at] >> 32, wanted[at] & LOW_HALF)

    def _resume(self, row: Row) -> None:
        demands = self.demands
        for slot in range(len(self.code.slot_size)):
            entry = demands.first_entry[demands.first_slot_cell + slot]
            while entry != NONE:
                demand = demands.entries[entry + ENTRY_DEMAND]
                if demands.reader[demand] != NONE:
                    self.resumed.add((row, slot, demands.variable[demand]))
                entry = demands.entries[entry + ENTRY_NEXT]

    def _enter_landing_pad(self, block: Block) -> None:
        """The unwinder defines the live-in registers, and destroys those that it does not restore."""
        blocks, clobbers = self.function.blocks, self.function.liveness.clobbers
        start = blocks.start[block]
        for register in blocks.live_in_registers[block]:
            self._define_fixed(register)
            self._overwrite(start, place_of(REGISTER, register), NONE)
        low: i64 = 0
        high = len(clobbers) // 2
        while low < high:
            middle = (low + high) // 2
            if clobbers[2 * middle] < 4 * start:
                low = middle + 1
            else:
                high = middle
        while 2 * low < len(clobbers) and clobbers[2 * low] == 4 * start:
            self._clobber(start, clobbers[2 * low + 1])
            low += 1
        if not self._excused & TRUSTED_UNWINDER:
            self._clobber(start, _UNWINDER)

    def _run(self, start: i64, end: i64, is_first: bool) -> None:
        words, demands, tables = self.steps.words, self.demands, self.tables
        at = end
        while at > start:
            at -= STEP
            kind, row = words[at] & KIND, words[at] >> KIND_BITS
            first, second = words[at + 1] >> 32, words[at + 1] & LOW_HALF
            if kind == USE:
                if is_first:
                    demands.open(demands.find(first, second), row)
            elif kind == OVERWRITE:
                self._overwrite(row, first, NONE)
            elif kind == DEFINE:
                self._define(row, first, second)
            elif kind == DEFINE_FIXED:
                self._define_fixed(first)
            elif kind == USE_FIXED:
                if is_first:
                    for cell in range(tables.first_cell[first], tables.first_cell[first + 1]):
                        demands.open(tables.cells[cell], row)
            elif kind == TRANSFER:
                self._overwrite(row, first, second)
            elif kind == CLOBBER:
                self._clobber(row, first)
            elif kind == OMIT_FIXED:
                self._require_unneeded(row, first, "no longer defines")
            elif kind == RESUME:
                self._resume(row)
            elif kind == LEAVE:
                self._leave(row)
            else:
                self._define(row, first, NONE)

    def _define(self, row: Row, variable: VirtReg, place: i64) -> None:
        """Every open demand for the variable ends here. With place NONE, the value meets them all."""
        source, demands = self.source, self.demands
        demand = demands.first_of_variable[variable]
        while demand != NONE:
            if demands.reader[demand] != NONE:
                wanted = demands.place[demand]
                if place != NONE and (wanted != place or wanted & TAG == NOWHERE):
                    is_result = source.virtual[source.first_operand[row]] == variable
                    if wanted != place_of(RESULT, row) or not is_result:
                        raise self._unmet(demand, row, place)
                demands.reader[demand] = NONE
            demand = demands.next_of_variable[demand]
        cell = demands.first_variable_cell + variable
        if demands.first_entry[cell] != NONE:
            self._redirect(row, cell, NONE, NONE)

    def _define_fixed(self, register: PhysReg) -> None:
        tables = self.tables
        for at in range(tables.first_cell[register], tables.first_cell[register + 1]):
            self.demands.reader[tables.cells[at]] = NONE

    def _require_unneeded(self, row: Row, register: PhysReg, verb: str) -> None:
        tables = self.tables
        for at in range(tables.first_cell[register], tables.first_cell[register + 1]):
            reader = self.demands.reader[tables.cells[at]]
            if reader != NONE:
                name, user = self.function.registers.names[register], quote(self.function, self.code, reader)
                raise rejection(self.function, self.code, row, f"{verb} ${name}, which {user} reads")

    def _overwrite(self, row: Row, place: i64, origin: i64) -> None:
        """The instruction fills `place` from `origin`, or with something else if that is NONE."""
        demands, tables = self.demands, self.tables
        number = place >> 2
        if place & TAG == SLOT:
            self._redirect(row, demands.first_slot_cell + number, place, origin)
            return
        # A demand that moves to a register that overlaps this one must not be seen twice, so it waits.
        moved: i64 = 0
        for at in range(tables.first_cell[number], tables.first_cell[number + 1]):
            cell = tables.cells[at]
            if demands.reader[cell] != NONE:
                self._require_unneeded(row, number, "overwrites")
            if demands.first_entry[cell] != NONE:
                moved = self._collect(cell, moved)
        if moved:
            self._reopen(row, moved, place, origin)

    def _redirect(self, row: Row, cell: i64, place: i64, origin: i64) -> None:
        self._reopen(row, self._collect(cell, 0), place, origin)

    def _collect(self, cell: i64, count: i64) -> i64:
        """Close a cell's demands and put them in `_moving` after the first `count`. Returns the count."""
        demands = self.demands
        entry = demands.first_entry[cell]
        demands.first_entry[cell] = NONE
        while entry != NONE:
            demand = demands.entries[entry + ENTRY_DEMAND]
            if demands.reader[demand] != NONE:
                if count == len(self._moving):
                    self._moving = append(self._moving, 0)
                self._moving[count] = demand << 32 | demands.reader[demand]
                demands.reader[demand] = NONE
                count += 1
            entry = demands.entries[entry + ENTRY_NEXT]
        return count

    def _reopen(self, row: Row, count: i64, place: i64, origin: i64) -> None:
        """Demands for exactly `place` pass to `origin` if all of the value does. The others are lost."""
        demands = self.demands
        for at in range(count):
            demand, reader = self._moving[at] >> 32, self._moving[at] & LOW_HALF
            variable = demands.variable[demand]
            passes = (
                origin != NONE and demands.place[demand] == place and self._carries(row, origin, variable)
            )
            demands.open(demands.find(variable, origin if passes else place_of(NOWHERE, row)), reader)

    def _carries(self, row: Row, origin: i64, variable: VirtReg) -> bool:
        register_class = self.source.register_class[variable]
        if origin & TAG == RESULT:
            return True
        if origin & TAG == REGISTER and not self.tables.can_hold(register_class, origin >> 2):
            return False
        forms = self.function.forms
        form = self.code.form[row]
        if form == forms.copy or form == row:
            return True
        return has_format_of(self.function, self.tables, form, variable)

    def _clobber(self, row: Row, mask: i64) -> None:
        function, demands = self.function, self.demands
        for cell in self.tables.allocatable_cells:
            if demands.first_entry[cell] == NONE:
                continue
            for at in range(self._collect(cell, 0)):
                demand, reader = self._moving[at] >> 32, self._moving[at] & LOW_HALF
                register = demands.place[demand] >> 2
                if not (
                    is_restored(function, register)
                    if mask == _UNWINDER
                    else function.preserves(mask, register)
                ):
                    demand = demands.find(demands.variable[demand], place_of(NOWHERE, row))
                demands.open(demand, reader)

    def _unmet(self, demand: i64, row: Row, place: i64) -> CheckError:
        function, code = self.function, self.code
        wanted = self.demands.place[demand]
        reader = self.demands.reader[demand]
        if wanted == place_of(NOWHERE, reader) and place & TAG != NOWHERE:
            problem = f"it is lost there, though {quote(function, code, row)} defines it"
        elif wanted & TAG == NOWHERE and code.flags[wanted >> 2] & BOUNDARY:
            problem = f"the unwinder loses it on the way to bb.{code.block[wanted >> 2]}"
        elif wanted & TAG == NOWHERE:
            problem = f"{quote(function, code, wanted >> 2)} loses it on the way"
        else:
            if place & TAG != NOWHERE:
                outcome = f"leaves it in {self._name(place)}"
            else:
                outcome = "was erased" if code.form[row] in (NONE, function.forms.kill) else "discards it"
            problem = f"it is taken from {self._name(wanted)}, and {quote(function, code, row)} {outcome}"
        variable = format_virtual(function, self.demands.variable[demand])
        return rejection(function, code, reader, f"does not get {variable}: {problem}")

    def _name(self, place: i64) -> str:
        if place & TAG == REGISTER:
            return f"${self.function.registers.names[place >> 2]}"
        return f"%stack.{place >> 2}" if place & TAG == SLOT else f"a repetition of row {place >> 2}"
