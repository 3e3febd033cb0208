"""Physical registers and their classes."""

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import ALLOCATABLE
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, ClassId, PhysReg


@final
class RegisterClass:
    """A set of interchangeable registers."""

    def __init__(
        self, number: ClassId, name: str, members: vec[PhysReg], order: vec[PhysReg], subclasses: vec[ClassId]
    ) -> None:
        self.number = number
        self.name = name
        self.members = members
        # Without the reserved registers, and with the callee-saved ones last.
        self.order = order
        # Itself included, and the largest first.
        self.subclasses = subclasses
        self.spill_size: i64 = 0
        # The largest class that a register of this one may move to once its constraints are gone.
        self.inflated: ClassId = number
        self.priority: i64 = 0
        self.has_global_priority = False
        self.copy_cost: i64 = 1
        self.weight_scale = 1.0


@final
class RegisterFile:
    """A target's registers, as one subtarget and one set of reserved registers have them."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.names: list[str] = []
        self.flags = vec[i64]()
        self.costs = vec[i64]()
        # Two registers overlap exactly if they share a unit.
        self.units = vec[vec[i64]]()
        self.unit_count: i64 = 0
        # By unit: one that every allocatable register with this unit has too, and so can stand in for it.
        self.cover = vec[i64]()
        # By register: those of its units that are their own cover.
        self.covering_units = vec[vec[i64]]()
        # For each register, pairs of a subregister index and the register that it selects.
        self.subregisters = vec[vec[i64]]()
        # By subregister index; 0 is the whole register. Offsets are in bits, and negative if unknown.
        self.subregister_names: list[str] = []
        self.subregister_offsets = vec[i64]()
        self.classes: list[RegisterClass] = []

        self.callee_saved_cost: i64 = 0
        self.reassigns_locally = False
        self.reverses_local_order = False
        self.class_outranks_globalness = False
        self.folds_subregisters = False
        # Those of greedy's options that the compiler was given, by LLVM's names.
        self.llvm_options: dict[str, int] = {}
        self._constrained: dict[int, int] = {}

    def llvm_option(self, name: str, default: i64) -> i64:
        return i64(self.llvm_options.get(name, default))

    def find_covers(self) -> None:
        """Most units only mark the upper bits of a register. Tracking their covers alone saves most of the work."""
        owners: list[set[int]] = [set() for _ in range(self.unit_count)]
        for register in range(len(self.units)):
            if self.flags[register] & ALLOCATABLE:
                for unit in self.units[register]:
                    owners[unit].add(register)
        self.cover = vec[i64]([unit for unit in range(self.unit_count)])
        for unit in range(self.unit_count):
            own = owners[unit]
            for other in self.units[min(own) if own else NO_REGISTER]:
                size, best = len(owners[other]), self.cover[unit]
                is_better = size > len(owners[best]) or (size == len(owners[best]) and other < best)
                if is_better and own <= owners[other]:
                    self.cover[unit] = other
        self.covering_units = vec[vec[i64]](
            [vec[i64]([unit for unit in units if self.cover[unit] == unit]) for units in self.units]
        )

    def subregister(self, register: PhysReg, index: i64) -> PhysReg:
        """The part of `register` that `index` selects, or NO_REGISTER."""
        if index == 0:
            return register
        parts = self.subregisters[register]
        for position in range(0, len(parts), 2):
            if parts[position] == index:
                return parts[position + 1]
        return NO_REGISTER

    def superregister(self, part: PhysReg, index: i64, register_class: ClassId) -> PhysReg:
        """The register of a class whose subregister `index` is `part`, or NO_REGISTER."""
        for register in self.classes[register_class].members:
            if self.subregister(register, index) == part:
                return register
        return NO_REGISTER

    def overlap(self, first: PhysReg, second: PhysReg) -> bool:
        theirs = self.units[second]
        for unit in self.units[first]:
            if unit in theirs:
                return True
        return False

    def constrain(self, register_class: ClassId, constraint: ClassId, index: i64) -> ClassId:
        """The largest subclass whose subregisters `index` exist and lie in class `constraint`, or NONE."""
        if index == 0 and (constraint == NONE or constraint == register_class):
            return register_class
        key = (register_class << 32) | ((constraint + 1) << 16) | index
        known = self._constrained.get(key)
        if known is not None:
            return known
        result: ClassId = NONE
        for candidate in self.classes[register_class].subclasses:
            if self._satisfies(candidate, constraint, index):
                result = candidate
                break
        self._constrained[key] = result
        return result

    def _satisfies(self, register_class: ClassId, constraint: ClassId, index: i64) -> bool:
        if index == 0:
            return register_class in self.classes[constraint].subclasses
        for register in self.classes[register_class].members:
            part = self.subregister(register, index)
            if not part or (constraint != NONE and part not in self.classes[constraint].members):
                return False
        return True
