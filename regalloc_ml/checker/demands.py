"""Demands, and the set of those that are open at one point of a block.

A demand says that a place must hold a variable's present value. Each has one number throughout the function.
The first numbers, one for each register unit, say instead that the unit must hold what it holds in the input.

An open demand is listed under every cell whose change concerns it: the cells of its register, its slot, or
the variables that its rematerialization reads. Closing it leaves it in those lists, where it is skipped.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.checker.steps import REGISTER, RESULT, SLOT, TAG
from regalloc_ml.checker.tables import RegisterTables
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, VirtReg, filled

# The fields of an entry in a cell's list.
ENTRY_DEMAND: Final = 0
ENTRY_NEXT: Final = 1
_ENTRY_CELL: Final = 2
_ENTRY_FIELDS: Final = 3


@final
class Demands:
    def __init__(self, function: Function, tables: RegisterTables, slot_count: i64) -> None:
        self.source = function.code
        self.tables = tables
        units, variables = function.registers.unit_count, len(function.code.register_class)
        # By demand.
        self.variable = filled(units, NONE)
        self.place = filled(units, NONE)
        self.next_of_variable = filled(units, NONE)
        # The row that needs it, or NONE while it is closed.
        self.reader = filled(units, NONE)
        self._stamp = filled(units, 0)
        self._last_stamp: i64 = 0

        self.first_of_variable = filled(variables, NONE)
        self.first_slot_cell: i64 = units
        self.first_variable_cell: i64 = units + slot_count
        # For the demands that no change concerns.
        self._quiet_cell: i64 = units + slot_count + variables
        self.first_entry = filled(self._quiet_cell + 1, NONE)
        self.entries = filled(64 * _ENTRY_FIELDS, 0)
        self._entries_end: i64 = 0

    def find(self, variable: VirtReg, place: i64) -> i64:
        demand = self.first_of_variable[variable]
        while demand != NONE:
            if self.place[demand] == place:
                return demand
            demand = self.next_of_variable[demand]
        demand = len(self.place)
        self.variable = append(self.variable, variable)
        self.place = append(self.place, place)
        self.next_of_variable = append(self.next_of_variable, self.first_of_variable[variable])
        self.reader = append(self.reader, NONE)
        self._stamp = append(self._stamp, 0)
        self.first_of_variable[variable] = demand
        return demand

    def open(self, demand: i64, reader: i64) -> None:
        was_open = self.reader[demand] != NONE
        self.reader[demand] = reader
        if was_open:
            return
        place = self.place[demand]
        tag, number = place & TAG, place >> 2
        if tag == REGISTER:
            tables = self.tables
            for at in range(tables.first_cell[number], tables.first_cell[number + 1]):
                self._list(demand, tables.cells[at])
        elif tag == SLOT:
            self._list(demand, self.first_slot_cell + number)
        else:
            self._list(demand, self._quiet_cell)
            if tag == RESULT:
                source = self.source
                for operand in range(source.first_operand[number], source.operand_end[number]):
                    if source.virtual[operand] != NONE and source.operand_reads(operand):
                        self._list(demand, self.first_variable_cell + source.virtual[operand])

    def _list(self, demand: i64, cell: i64) -> None:
        entry = self._entries_end
        if entry == len(self.entries):
            for _ in range(entry):
                self.entries = append(self.entries, 0)
        self.entries[entry + ENTRY_DEMAND] = demand
        self.entries[entry + ENTRY_NEXT] = self.first_entry[cell]
        self.entries[entry + _ENTRY_CELL] = cell
        self.first_entry[cell] = entry
        self._entries_end = entry + _ENTRY_FIELDS

    def drain(self, known: vec[i64]) -> vec[i64]:
        """Close every demand, and append those that `known` lacks, each with its reader in the low half."""
        self._last_stamp += 1
        stamp, stamps, entries, readers = self._last_stamp, self._stamp, self.entries, self.reader
        for packed in known:
            stamps[packed >> 32] = stamp
        for entry in range(0, self._entries_end, _ENTRY_FIELDS):
            demand = entries[entry + ENTRY_DEMAND]
            self.first_entry[entries[entry + _ENTRY_CELL]] = NONE
            if readers[demand] != NONE:
                if stamps[demand] != stamp:
                    known = append(known, demand << 32 | readers[demand])
                readers[demand] = NONE
        self._entries_end = 0
        return known
