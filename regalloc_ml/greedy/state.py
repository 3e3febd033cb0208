# LLVM's counterpart: the members of RAGreedy in RegAllocGreedy.h, and VirtRegMap in VirtRegMap.cpp.
"""Everything that changes during one allocation, and the questions that several stages ask of it."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.indexes import SlotIndexes
from regalloc_ml.greedy.liveness.intervals import LiveIntervals
from regalloc_ml.greedy.liveness.matrix import LiveRegisterMatrix
from regalloc_ml.greedy.liveness.ranges import STAGE_NEW, LiveInterval
from regalloc_ml.greedy.options import Options
from regalloc_ml.greedy.targets.rules import TargetRules
from regalloc_ml.greedy.targets.selection import rules_for
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import CALLEE_SAVED_ALIAS
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import (
    NONE,
    ClassId,
    Hint,
    Operand,
    PhysReg,
    Row,
    VirtReg,
    filled,
    hinted_physical,
)
from regalloc_ml.machine.registers import RegisterClass

# A model may not evict a range that has been evicted more often than this, unless the eviction is urgent.
EVICTION_CAP: Final = 100


@final
class State:
    def __init__(
        self,
        function: Function,
        options: Options,
        rules: TargetRules,
        intervals: LiveIntervals,
        matrix: LiveRegisterMatrix,
    ) -> None:
        self.function = function
        self.registers = function.registers
        self.blocks = function.blocks
        self.forms = function.forms
        self.options = options
        self.interference_cutoff: i64 = options.interference_cutoff
        self.register_limit: i64 = options.register_limit
        self.eviction_cap = function.registers.llvm_option("mlregalloc-max-eviction-count", EVICTION_CAP)
        self.rules = rules

        self.code = intervals.code
        self.indexes = intervals.indexes
        self.intervals = intervals
        self.matrix = matrix
        # The ranges that wait for a register, as `WorkQueue` keeps them.
        self.heap = vec[i64]()
        # Registers on their way into the queue, the next one last.
        self.arrivals = vec[VirtReg]()
        # The register that has left the queue and is not dealt with yet, or NONE.
        self.current: VirtReg = NONE
        self.steps: i64 = 0
        self.finished_passes: i64 = 0
        # The result, if refining has had its step. Copies share it, since it is never changed.
        self.refined: Code | None = None
        self.initial_register_count: i64 = 0
        self.next_cascade: i64 = 1
        # LLVM has no stage yet for the registers from this one on, and ignores it when they fall into pieces.
        self.staged_count: i64 = 0
        # The spill weights of the registers before this one have been put to the advisor, if there is one.
        self.advised_count: i64 = 0
        self.missed_hints = vec[VirtReg]()
        # Dead definitions, kept to the end because their siblings may still rematerialize them.
        self.dead_remats = vec[Row]()

        self._row_marks = vec[i64]()
        self._mark: i64 = 0

    @staticmethod
    def initial(function: Function, options: Options) -> "State":
        indexes = SlotIndexes.initial(function.code.copy(), function.blocks)
        intervals = LiveIntervals.inherit(indexes, function.liveness)
        matrix = LiveRegisterMatrix.initial(function, intervals)
        options = options.following(function.registers.llvm_options)
        state = State(function, options, rules_for(function), intervals, matrix)
        for register in range(len(function.liveness.assigned)):
            if not state.is_unused(register):
                state.initial_register_count += 1
                if function.liveness.assigned[register]:
                    matrix.assign(intervals.get(register), function.liveness.assigned[register])
        return state

    def copy(self) -> "State":
        intervals = self.intervals.copy(self.indexes.copy(self.code.copy()))
        clone = State(self.function, self.options, self.rules, intervals, self.matrix.copy(intervals))
        clone.heap = self.heap[:]
        clone.arrivals = self.arrivals[:]
        clone.current = self.current
        clone.steps = self.steps
        clone.finished_passes = self.finished_passes
        clone.refined = self.refined
        clone.initial_register_count = self.initial_register_count
        clone.next_cascade = self.next_cascade
        clone.staged_count = self.staged_count
        clone.advised_count = self.advised_count
        clone.missed_hints = self.missed_hints[:]
        clone.dead_remats = self.dead_remats[:]
        return clone

    def is_unused(self, register: VirtReg) -> bool:
        return self.code.first_use[register] == NONE

    def class_of(self, register: VirtReg) -> RegisterClass:
        return self.registers.classes[self.code.register_class[register]]

    def order_length(self, register_class: ClassId) -> i64:
        length = len(self.registers.classes[register_class].order)
        return min(length, self.register_limit) if self.register_limit else length

    def is_proper_subclass(self, register_class: ClassId) -> bool:
        """Whether inflating the class would offer more registers."""
        return self.order_length(self.registers.classes[register_class].inflated) > self.order_length(
            register_class
        )

    def constrain_class(self, register: VirtReg, constraint: ClassId) -> None:
        narrowed = self.registers.constrain(self.code.register_class[register], constraint, 0)
        if narrowed != NONE:
            self.code.register_class[register] = narrowed

    def class_under(self, row: Row, register: VirtReg, register_class: ClassId) -> ClassId:
        """What an instruction's constraints on `register` leave of a class; NONE if nothing."""
        code = self.code
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.virtual[operand] == register and register_class != NONE:
                register_class = self.registers.constrain(
                    register_class, code.constraint[operand], code.subregister[operand]
                )
        return register_class

    def set_stage(self, interval: LiveInterval, stage: i64) -> None:
        interval.stage = stage
        self.staged_count = max(self.staged_count, interval.register + 1)

    def set_stage_if_new(self, interval: LiveInterval, stage: i64) -> None:
        self.set_stage(interval, stage if interval.stage == STAGE_NEW else interval.stage)

    def resolve_hint(self, hint: Hint) -> PhysReg:
        """The physical register that a hint stands for at present, or NO_REGISTER."""
        physical = hinted_physical(hint)
        return physical if physical else self.intervals.all[hint].physical

    def physical_of(self, operand: Operand) -> PhysReg:
        """The whole register that an operand is assigned at present, or NO_REGISTER."""
        register = self.code.virtual[operand]
        return self.code.physical[operand] if register == NONE else self.intervals.all[register].physical

    def is_at_hint(self, interval: LiveInterval) -> bool:
        """As in LLVM, this also holds for an unassigned range whose best hint is unassigned too."""
        return len(interval.hints) > 0 and self.resolve_hint(interval.hints[0]) == interval.physical

    def note_missed_hint(self, interval: LiveInterval) -> None:
        if not interval.missed_hint:
            interval.missed_hint = True
            self.missed_hints = append(self.missed_hints, interval.register)

    def is_unused_callee_saved(self, physical: PhysReg) -> bool:
        return self.registers.flags[physical] & CALLEE_SAVED_ALIAS != 0 and not self.matrix.is_used(physical)

    def saved_count(self, register: VirtReg) -> i64:
        """How many of the callee-saved registers in its widest class are in use."""
        count: i64 = 0
        for physical in self.registers.classes[self.class_of(register).inflated].order:
            if self.registers.flags[physical] & CALLEE_SAVED_ALIAS and self.matrix.is_used(physical):
                count += 1
        return count

    def clear_marks(self) -> None:
        self._mark += 1
        if len(self._row_marks) < len(self.code.form):
            self._row_marks = filled(2 * len(self.code.form), 0)

    def mark(self, row: Row) -> bool:
        """True the first time that a row is marked after `clear_marks`."""
        is_new = self._row_marks[row] != self._mark
        self._row_marks[row] = self._mark
        return is_new
