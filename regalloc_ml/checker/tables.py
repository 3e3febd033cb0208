"""What the checker asks about a register file, worked out once and shared by its functions."""

import functools
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, u8

from regalloc_ml.checker.encoding import encodings_of
from regalloc_ml.machine.flags import ALLOCATABLE, RESERVED
from regalloc_ml.machine.numbers import NO_REGISTER, ClassId, PhysReg, filled
from regalloc_ml.machine.registers import RegisterFile

_MEMBER: Final[u8] = 1
_CAN_HOLD: Final[u8] = 2
# LLVM's cost of a class that has no copy instruction: -1, in a byte.
_UNCOPYABLE: Final = 255


@final
class RegisterTables:
    def __init__(self, registers: RegisterFile) -> None:
        self.registers = registers
        self.count: i64 = len(registers.names)
        # Register r has the cells from first_cell[r] up to first_cell[r + 1].
        self.first_cell = vec[i64]([0])
        self.cells = vec[i64]()
        self.allocatable_cells = vec[i64]()
        # By class and register.
        self._relation = vec[u8]([0] * (len(registers.classes) * self.count))
        self._is_prepared = filled(len(registers.classes), 0)
        # By class and class.
        self._shares_format = vec[u8]([0] * len(registers.classes) ** 2)
        self._wholes: dict[int, int] = {}
        self._copyable: dict[int, bool] = {}
        self.encodings = encodings_of(registers)
        self._find_cells()
        for described in registers.classes:
            for register in described.members:
                self._relation[described.number * self.count + register] = _MEMBER

    def _find_cells(self) -> None:
        """Cells are the units that tell allocatable registers apart: AL and AH, but not the top of EAX."""
        registers = self.registers
        owners: list[set[int]] = [set() for _ in range(registers.unit_count)]
        for register in range(self.count):
            if registers.flags[register] & ALLOCATABLE:
                for unit in registers.units[register]:
                    owners[unit].add(register)
        cell_of = filled(registers.unit_count, 0)
        for unit in range(registers.unit_count):
            best = unit
            if owners[unit]:
                for other in registers.units[min(owners[unit])]:
                    if owners[other] > owners[best] or (owners[other] == owners[best] and other < best):
                        best = other
                if best not in self.allocatable_cells:
                    self.allocatable_cells = append(self.allocatable_cells, best)
            cell_of[unit] = best
        for register in range(self.count):
            for cell in sorted({cell_of[unit] for unit in registers.units[register]}):
                self.cells = append(self.cells, cell)
            self.first_cell = append(self.first_cell, len(self.cells))

    def prepare(self, register_class: ClassId) -> None:
        """Find the registers that narrowing and inflating a class lead to: all have room for its values.

        Only allocation orders count. A target leaves members out of them that it cannot always encode.
        """
        if self._is_prepared[register_class]:
            return
        classes = self.registers.classes
        size = classes[register_class].spill_size
        reached: set[int] = {register_class}
        waiting: list[int] = [register_class]
        while waiting:
            described = classes[waiting.pop()]
            for register in described.order:
                if self.registers.flags[register] & (RESERVED | ALLOCATABLE) == ALLOCATABLE:
                    self._relation[register_class * self.count + register] |= _CAN_HOLD
            for narrower in described.subclasses:
                if classes[narrower].spill_size != size:
                    continue
                self._shares_format[register_class * len(classes) + narrower] = 1
                wider = classes[narrower].inflated
                if wider not in reached:
                    reached.add(wider)
                    waiting.append(wider)
        self._is_prepared[register_class] = 1

    def contains(self, register_class: ClassId, register: PhysReg) -> bool:
        return self._relation[register_class * self.count + register] & _MEMBER != 0

    def can_hold(self, register_class: ClassId, register: PhysReg) -> bool:
        """Whether the register may be given a whole value of a prepared class."""
        return self._relation[register_class * self.count + register] & _CAN_HOLD != 0

    def shares_format(self, register_class: ClassId, other: ClassId) -> bool:
        """Whether narrowing and inflating a prepared class leads to `other`, which then has its spill format."""
        return self._shares_format[register_class * len(self.registers.classes) + other] != 0

    def can_copy(self, destination: PhysReg, origin: PhysReg) -> bool:
        """Whether the target is sure to have an instruction for the copy: one class has both registers."""
        key = destination << 32 | origin
        known = self._copyable.get(key)
        if known is not None:
            return known
        found = False
        for described in self.registers.classes:
            if 0 <= described.copy_cost < _UNCOPYABLE and self.contains(described.number, destination):
                found = found or self.contains(described.number, origin)
        self._copyable[key] = found
        return found

    def whole(self, part: PhysReg, index: i64, register_class: ClassId) -> PhysReg:
        """The register for a value of a prepared class whose subregister `index` is `part`, or NO_REGISTER."""
        if index == 0:
            return part if self.can_hold(register_class, part) else NO_REGISTER
        key = (register_class << 32) | (index << 16) | part
        known = self._wholes.get(key)
        if known is not None:
            return known
        found: PhysReg = NO_REGISTER
        for register in range(1, self.count):
            if (
                self.can_hold(register_class, register)
                and self.registers.subregister(register, index) == part
            ):
                found = register
                if self.contains(register_class, register):
                    break
        self._wholes[key] = found
        return found

    def overlap(self, first: PhysReg, second: PhysReg) -> bool:
        for mine in range(self.first_cell[first], self.first_cell[first + 1]):
            for theirs in range(self.first_cell[second], self.first_cell[second + 1]):
                if self.cells[mine] == self.cells[theirs]:
                    return True
        return False


@functools.lru_cache(maxsize=32)
def tables_for(registers: RegisterFile) -> RegisterTables:
    return RegisterTables(registers)
