"""Which value each part of an allocation belongs to, and which values and functions are better left alone.

A value is a virtual register of the input. A pinned one keeps the registers, the slot and the instructions that it has.
"""

from typing import Final, final

from librt.vecs import append, vec

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    ASM_GOTO,
    CALL,
    CONSTANT,
    COPY,
    DEAD,
    DEF,
    DELETABLE,
    IMPLICIT,
    IN_FRAME,
    IN_SLOT,
    INLINE_ASM,
    KILL,
    LABEL,
    REMATERIALIZABLE,
    REMATERIALIZABLE_ONCE_SPLIT,
    RETURNS_TWICE,
    STACK_MAP,
    SUBREG_TO_REG,
    TERMINATOR,
    UNDEF,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, ClassId, Form, Row, VirtReg, filled
from regalloc_ml.refine.model.colors import Colors

# Exclusive accesses, changes of the streaming mode, and AMX's configuration: all mind where spill code stands.
_DELICATE_OPCODES: Final = ("LDXR", "LDAXR", "LDXP", "LDAXP", "MSRpstate", "PLDTILECFG")


def why_left_alone(function: Function) -> str:
    """Empty if the function can be refined."""
    if function.tracks_lanes:
        return "LLVM tracks the parts of its registers apart"
    source = function.code
    for row in range(function.row_count):
        flags = source.flags[row]
        if flags & (RETURNS_TWICE | STACK_MAP | ASM_GOTO):
            return "it has a call that returns twice, a stack map or an `asm goto`"
        if source.form[row] != NONE and function.target == "x86-64" and _loads_stack_pointer(function, row):
            return "it leaves its frame, as `__builtin_longjmp` does"
    for name in function.forms.opcode_names:
        if name.startswith(_DELICATE_OPCODES):
            return f"it has {name}, around which spill code is unsafe"
    return ""


def _loads_stack_pointer(function: Function, row: Row) -> bool:
    source, first = function.code, function.code.first_operand[row]
    return (
        first < source.operand_end[row]
        and source.virtual[first] == NONE
        and source.operand_flags[first] & (DEF | IMPLICIT) == DEF
        and not source.flags[row] & COPY
        and function.forms.name(row) in ("MOV64rm", "MOV32rm")
        and function.registers.names[source.physical[first]] in ("rsp", "esp")
    )


def is_repeatable(function: Function, row: Row) -> bool:
    """Whether an input instruction gives its value anywhere, since it reads no register that can change."""
    source = function.code
    flags, first, end = source.flags[row], source.first_operand[row], source.operand_end[row]
    if (
        not flags & (REMATERIALIZABLE | REMATERIALIZABLE_ONCE_SPLIT)
        or flags & (DELETABLE | COPY) != DELETABLE
    ):
        return False
    if first == end or source.virtual[first] == NONE or source.operand_reads(first):
        return False
    for operand in range(first + 1, end):
        operand_flags = source.operand_flags[operand]
        if source.virtual[operand] != NONE:
            return False
        if operand_flags & DEF:
            if not operand_flags & DEAD or function.forms.fallback[row] == NONE:
                return False
        elif not operand_flags & (UNDEF | CONSTANT):
            return False
    return source.operand_flags[first] & DEF != 0


@final
class Pinning:
    def __init__(self, function: Function, code: Code, colors: Colors) -> None:
        self.function, self.code, self.colors = function, code, colors
        count = len(function.code.register_class)
        # By value.
        self.is_pinned = filled(count, 0)
        self.widest_class = filled(count, NONE)
        # By class.
        self.spill_form = filled(len(function.registers.classes), NONE)
        self.reload_form = filled(len(function.registers.classes), NONE)
        # By the allocation's virtual register, slot and row. A row's is the value that it moves or has folded.
        self.value_of_register = filled(len(code.register_class), NONE)
        self.value_of_slot = filled(len(code.slot_size), NONE)
        self.value_of_row = filled(len(code.form), NONE)
        self._folded_rows = vec[Row]()

    def survey(self, pinned: vec[VirtReg]) -> bool:
        """Pin these values and all that need it. False if some part of the allocation belongs to no value."""
        for value in pinned:
            self.is_pinned[value] = 1
        self._widen_classes()
        if not self._find_values():
            return False
        function, code = self.function, self.code
        for row in range(function.row_count):
            if function.code.form[row] != NONE:
                self._survey_input(row)
        for row in range(len(function.code.form), len(code.form)):
            if code.form[row] != NONE:
                self._survey_added(row)
        self._spread()
        return True

    def _spread(self) -> None:
        """An instruction with a pinned operand keeps its form, so what it has folded is pinned too."""
        source = self.function.code
        has_changed = True
        while has_changed:
            has_changed = False
            for row in self._folded_rows:
                pinned = free = False
                for operand in range(source.first_operand[row], source.operand_end[row]):
                    if source.virtual[operand] != NONE:
                        pinned = pinned or self.is_pinned[source.virtual[operand]] != 0
                        free = free or not self.is_pinned[source.virtual[operand]]
                if pinned and free:
                    self._pin_row(row)
                    has_changed = True

    def _widen_classes(self) -> None:
        function, classes = self.function, self.function.registers.classes
        table = function.forms.spill_code
        for at in range(0, len(table), 3):
            self.spill_form[table[at]], self.reload_form[table[at]] = table[at + 1], table[at + 2]
        for value in range(len(self.is_pinned)):
            own = function.code.register_class[value]
            widest: ClassId = classes[own].inflated
            if self.spill_form[widest] == NONE or classes[widest].spill_size != classes[own].spill_size:
                widest = own
            self.widest_class[value] = widest
            if self.spill_form[widest] == NONE or not self.colors.of_class(widest):
                self.is_pinned[value] = 1

    def _find_values(self) -> bool:
        """Greedy makes new originals where a range falls apart. Their operands tell which value they are of."""
        source, code, values = self.function.code, self.code, self.value_of_register
        for register in range(len(values)):
            original = code.original[register]
            if original < len(self.is_pinned):
                values[original] = original
                continue
            for operand in code.operands_of(register):
                if code.operand_origin[operand] != NONE:
                    values[original] = source.virtual[code.operand_origin[operand]]
        for register in range(len(values)):
            values[register] = values[code.original[register]]
            if values[register] == NONE and code.first_use[register] != NONE:
                return False
        for slot in range(len(code.slot_size)):
            self.value_of_slot[slot] = values[code.slot_owner[slot]]
            if self.value_of_slot[slot] == NONE:
                return False
        return True

    def _survey_input(self, row: Row) -> None:
        function, source, code = self.function, self.function.code, self.code
        flags, first = source.flags[row], source.first_operand[row]
        form: Form = code.form[row]
        must_pin = flags & (INLINE_ASM | KILL | LABEL) != 0
        if flags & (COPY | SUBREG_TO_REG):
            must_pin = (
                source.operand_end[row] < first + 2 or source.virtual[first] == source.virtual[first + 1]
            )
        if form == NONE:
            must_pin = must_pin or not is_repeatable(function, row)
        elif code.slot[row] != NONE:
            self.value_of_row[row] = self.value_of_slot[code.slot[row]]
        elif code.folded_load[row] != NONE:
            self.value_of_row[row] = source.virtual[source.first_operand[code.folded_load[row]]]
            if not is_repeatable(function, code.folded_load[row]):
                self._pin_row(code.folded_load[row])
        elif form != row:
            must_pin = True
        if self.value_of_row[row] != NONE:
            self._folded_rows = append(self._folded_rows, row)
        for operand in range(code.first_operand[row], code.operand_end[row]):
            operand_flags = code.operand_flags[operand]
            if (
                operand_flags & (IN_SLOT | IN_FRAME)
                or self.colors.is_high_byte(code.physical[operand])
                or (flags & (CALL | TERMINATOR) and operand_flags & DEF and code.virtual[operand] != NONE)
            ):
                must_pin = True
        if must_pin:
            self._pin_row(row)

    def _survey_added(self, row: Row) -> None:
        function, code, origin = self.function, self.code, self.code.origin[row]
        value: VirtReg = NONE if code.slot[row] == NONE else self.value_of_slot[code.slot[row]]
        must_pin = code.form[row] == function.forms.kill or code.folded_load[row] != NONE
        must_pin = must_pin or (origin != NONE and not is_repeatable(function, origin))
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.virtual[operand] != NONE:
                own = self.value_of_register[code.virtual[operand]]
                value = own if value == NONE else value
                must_pin = (
                    must_pin
                    or own != value
                    or self.colors.of_register[code.assignment[code.virtual[operand]]] == NONE
                )
        self.value_of_row[row] = value
        if must_pin and value != NONE:
            self.is_pinned[value] = 1
            for operand in range(code.first_operand[row], code.operand_end[row]):
                if code.virtual[operand] != NONE:
                    self.is_pinned[self.value_of_register[code.virtual[operand]]] = 1

    def _pin_row(self, row: Row) -> None:
        source = self.function.code
        for operand in range(source.first_operand[row], source.operand_end[row]):
            if source.virtual[operand] != NONE:
                self.is_pinned[source.virtual[operand]] = 1
