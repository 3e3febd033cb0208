"""Match one allocated instruction with the input instruction that it is, or that it rematerializes.

Flags, constraints and the correspondence of operands all come from the trace. Of the allocation only the
form, the physical registers, the slot and the folded load are read, and each is checked.
"""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.checker.errors import CheckError, rejection
from regalloc_ml.checker.in_memory import place_in_memory
from regalloc_ml.checker.spill_code import has_format_of, is_reload, is_spill_code
from regalloc_ml.checker.steps import (
    CLOBBER,
    DEFINE,
    DEFINE_FIXED,
    NOWHERE,
    OMIT_FIXED,
    OVERWRITE,
    REGISTER,
    RESULT,
    SLOT,
    TAG,
    TRANSFER,
    UNDEFINE,
    USE,
    USE_FIXED,
    Steps,
    place_of,
)
from regalloc_ml.checker.tables import RegisterTables
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    CONSTANT,
    COPY,
    DEAD,
    DEF,
    EARLY_CLOBBER,
    IMPLICIT_DEF,
    IN_FRAME,
    IN_SLOT,
    LIVE_THROUGH,
    MOVABLE,
    REMATERIALIZABLE,
    REMATERIALIZABLE_ONCE_SPLIT,
    RESERVED,
    STATEPOINT,
    SUBREG_TO_REG,
    TIED,
    TIED_SHIFT,
    UNDEF,
)
from regalloc_ml.machine.function import FOLD_FIELDS, FOLD_LOAD, FOLD_POSITIONS, FOLD_TEMPLATE, Function
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, ClassId, Form, Operand, PhysReg, Row, VirtReg
from regalloc_ml.machine.printer import format_virtual


def defines_nothing(source: Code, row: Row) -> bool:
    """Whether an input instruction leaves its first operand without a value."""
    first = source.first_operand[row]
    if source.flags[row] & IMPLICIT_DEF:
        return not source.operand_reads(first)
    if source.flags[row] & COPY:
        return source.operand_flags[first + 1] & UNDEF != 0 and not source.operand_reads(first)
    return False


@final
class InstanceMatcher:
    def __init__(self, function: Function, code: Code, tables: RegisterTables, steps: Steps) -> None:
        self.function = function
        self.source = function.code
        self.code = code
        self.tables = tables
        self.steps = steps
        self.row: Row = NONE
        # By position in the instruction: the input operand that it stands for or NONE, its variable or NONE,
        # and its register, which for a variable is the one that holds all of it.
        self._counterpart = vec[Operand]()
        self._variable = vec[VirtReg]()
        self._register = vec[PhysReg]()

    def reject(self, problem: str) -> CheckError:
        return rejection(self.function, self.code, self.row, problem)

    def match(self, row: Row, origin: Row) -> None:
        source, code = self.source, self.code
        self.row = row
        form = code.form[row]
        count = source.operand_end[form] - source.first_operand[form]
        if code.operand_end[row] - code.first_operand[row] != count:
            raise self.reject("has the wrong number of operands")
        while len(self._counterpart) < count:
            self._counterpart = append(self._counterpart, NONE)
            self._variable = append(self._variable, NONE)
            self._register = append(self._register, NO_REGISTER)

        folded: Operand = NONE
        if form == origin and code.slot[row] == NONE and code.folded_load[row] == NONE:
            first = source.first_operand[origin]
            for position in range(count):
                self._counterpart[position] = first + position
        else:
            folded = self._match_template(origin, form, count)
        if row != origin:
            self._require_repeatable(origin, source.flags[origin] | source.flags[form], 0)

        emits_nothing = self._emits_nothing(form)
        self._read_operands(origin, form, count, emits_nothing)
        if form != origin:
            self._add_missing_operands(origin, count, folded)
        mask = self.function.forms.mask[form]
        if mask != NONE:
            self.steps.add(row, CLOBBER, mask, 0)
            if source.flags[origin] & STATEPOINT:
                self._read_during_call(origin, count)
        self._write_operands(origin, form, count, emits_nothing)

    def require_slot(self, width: i64) -> i64:
        slot = self.code.slot[self.row]
        if slot < 0 or slot >= len(self.code.slot_size):
            raise self.reject("has no spill slot")
        if width > self.code.slot_size[slot]:
            raise self.reject(f"accesses {width} bytes of a slot of {self.code.slot_size[slot]}")
        return place_of(SLOT, slot)

    def require_register(self, operand: Operand, constraint: ClassId) -> PhysReg:
        register = self.code.physical[operand]
        if register <= 0 or register >= self.tables.count:
            raise self.reject("has an operand without a register")
        if constraint != NONE and not self.tables.contains(constraint, register):
            registers = self.function.registers
            raise self.reject(
                f"needs a {registers.classes[constraint].name}, not ${registers.names[register]}"
            )
        return register

    # Which input operand each operand stands for.

    def _match_template(self, origin: Row, form: Form, count: i64) -> Operand:
        """Returns one of the input operands that went to memory, or NONE."""
        source, forms = self.source, self.function.forms
        slot, load = self.code.slot[self.row], self.code.folded_load[self.row]
        fallback = forms.fallback[origin]
        if slot == NONE and load == NONE and form == fallback:
            for position in range(count):
                self._counterpart[position] = self._operand_at(origin, fallback, position)
            return NONE
        if (slot == NONE) == (load == NONE):
            raise self.reject("is not the instruction that the input has")

        base = origin
        positions = self._folded_positions(origin, form, load)
        if not positions and fallback != NONE:
            base = fallback
            positions = self._folded_positions(fallback, form, load)
        if not positions:
            return self._match_folded_copy(origin, form, count)
        if load != NONE:
            self._require_repeatable(load, source.flags[load], MOVABLE)
        base_count = source.operand_end[base] - source.first_operand[base]
        for position in range(count):
            taken = source.virtual[source.first_operand[form] + position]
            if taken >= base_count:
                self._counterpart[position] = source.first_operand[load] + taken - base_count
            else:
                self._counterpart[position] = NONE if taken == NONE else self._operand_at(origin, base, taken)
        lowest: i64 = 0
        while not (positions >> lowest) & 1:
            lowest += 1
        return self._operand_at(origin, base, lowest)

    def _operand_at(self, origin: Row, base: Form, position: i64) -> Operand:
        """The input operand behind a position of `base`, which is the input instruction or its fallback."""
        source = self.source
        if base != origin:
            position = source.virtual[source.first_operand[base] + position]
        return NONE if position == NONE else source.first_operand[origin] + position

    def _folded_positions(self, base: Form, template: Form, load: Row) -> i64:
        forms = self.function.forms
        if forms.folds[base] != NONE:
            folds = forms.fold_lists[forms.folds[base]]
            for at in range(0, len(folds), FOLD_FIELDS):
                if folds[at + FOLD_TEMPLATE] == template and folds[at + FOLD_LOAD] == load:
                    return folds[at + FOLD_POSITIONS]
        return 0

    def _match_folded_copy(self, origin: Row, form: Form, count: i64) -> Operand:
        """Any whole-register COPY may become a spill of its source or a reload of its destination."""
        source = self.source
        first = source.first_operand[origin]
        is_copy = source.flags[origin] & COPY != 0 and source.operand_end[origin] == first + 2
        if not (is_copy and source.is_full_move(origin) and is_spill_code(self.function, form)):
            raise self.reject("is not a fold that the target offers")
        folded = first + 1 if is_reload(source, form) else first
        variable = source.virtual[folded]
        if variable == NONE or self.code.slot[self.row] == NONE:
            raise self.reject("is not a fold that the target offers")
        if self.function.forms.width[form] < self._size_of(variable):
            raise self.reject(f"is too narrow for {format_virtual(self.function, variable)}")
        # Between two classes of one size, a copy keeps the bits, so the spill code of either will do.
        other = source.virtual[2 * first + 1 - folded]
        if not has_format_of(self.function, self.tables, form, variable) and not (
            other != NONE
            and self._size_of(other) == self._size_of(variable)
            and has_format_of(self.function, self.tables, form, other)
        ):
            raise self.reject(f"is not in the spill format of {format_virtual(self.function, variable)}")
        for position in range(count):
            is_own = source.virtual[source.first_operand[form] + position] == NONE
            self._counterpart[position] = NONE if is_own else 2 * first + 1 - folded
        return folded

    def _size_of(self, variable: VirtReg) -> i64:
        return self.function.registers.classes[self.source.register_class[variable]].spill_size

    def _require_repeatable(self, origin: Row, flags: i64, also_allowed: i64) -> None:
        """Running the input instruction later must give the same result, as long as its variables stay."""
        source = self.source
        first = source.first_operand[origin]
        if not flags & (REMATERIALIZABLE | REMATERIALIZABLE_ONCE_SPLIT | also_allowed):
            raise self.reject(f"repeats row {origin}, which cannot be rematerialized")
        if first == source.operand_end[origin] or source.virtual[first] == NONE:
            raise self.reject(f"repeats row {origin}, which defines no virtual register")
        if source.reads(origin, source.virtual[first]):
            raise self.reject(f"repeats row {origin}, which overwrites its own input")
        for operand in range(first, source.operand_end[origin]):
            if source.virtual[operand] == NONE and not source.operand_flags[operand] & (
                DEF | UNDEF | CONSTANT
            ):
                raise self.reject(f"repeats row {origin}, which reads a physical register that may change")

    # Constraints and steps.

    def _emits_nothing(self, form: Form) -> bool:
        """A copy within one register leaves it as it is, so that source and destination may both live on."""
        flags = self.source.flags[form]
        first = self.code.first_operand[self.row]
        if not flags & (COPY | SUBREG_TO_REG) or self.code.operand_end[self.row] < first + 2:
            return False
        destination, origin = self.require_register(first, NONE), self.require_register(first + 1, NONE)
        return destination == origin or (
            flags & SUBREG_TO_REG != 0 and self.tables.overlap(destination, origin)
        )

    def _read_operands(self, origin: Row, form: Form, count: i64, emits_nothing: bool) -> None:
        source, code, row = self.source, self.code, self.row
        first, first_model = code.first_operand[row], source.first_operand[form]
        definitions: i64 = 0
        all_flags: i64 = 0
        for position in range(count):
            operand, model = first + position, first_model + position
            counterpart = self._counterpart[position]
            flags = source.operand_flags[model]
            all_flags |= flags
            definitions += flags & DEF
            if code.operand_flags[operand] & (IN_SLOT | IN_FRAME):
                self._read_in_memory(origin, position)
                continue
            register = self.require_register(operand, NONE)
            constraint = source.constraint[model]
            if constraint != NONE and not self.tables.contains(constraint, register):
                self._require_exempt(operand, model, form == origin)
            if flags & TIED and code.physical[first + (flags >> TIED_SHIFT)] != register:
                raise self.reject("has tied operands in different registers")
            variable = NONE if counterpart == NONE else source.virtual[counterpart]
            self._variable[position] = variable
            if variable == NONE:
                self._register[position] = register
                self._read_fixed(model, counterpart, register)
                continue

            whole = self._whole(operand, source.subregister[model], source.register_class[variable])
            if not whole:
                name = self.function.registers.names[register]
                raise self.reject(
                    f"has {format_virtual(self.function, variable)} in ${name}, which cannot hold it"
                )
            self._register[position] = whole
            if source.operand_reads(counterpart) and (not flags & DEF or self._keeps_rest(origin, variable)):
                # An allocator that calls a value undefined must be right about that.
                is_marked_undef = code.operand_flags[operand] & UNDEF != 0 and not flags & UNDEF
                self.steps.add(row, USE, variable, place_of(NOWHERE, row) if is_marked_undef else whole << 2)
        if (definitions > 1 and not emits_nothing) or all_flags & EARLY_CLOBBER:
            self._require_apart(first_model, count)

    def _read_in_memory(self, origin: Row, position: i64) -> None:
        source = self.source
        place = place_in_memory(self.function, self.code, self.row, position)
        if place & TAG == RESULT:
            self._require_repeatable(place >> 2, source.flags[place >> 2], MOVABLE)
        model = source.first_operand[origin] + position
        # NO_REGISTER overlaps no other.
        self._variable[position], self._register[position] = source.virtual[model], NO_REGISTER
        if source.operand_reads(model):
            self.steps.add(self.row, USE, source.virtual[model], place)

    def _require_exempt(self, operand: Operand, model: Operand, is_input: bool) -> None:
        """A register outside an operand's constraint is wrong, unless the input's own class allows it.

        With APX, LLVM gives pseudo-instructions a constraint that it does not hold their registers to.
        """
        source, registers = self.source, self.function.registers
        variable, index = source.virtual[model], source.subregister[model]
        if not (
            is_input
            and variable != NONE
            and registers.superregister(self.code.physical[operand], index, source.register_class[variable])
        ):
            self.require_register(operand, source.constraint[model])

    def _whole(self, operand: Operand, index: i64, register_class: ClassId) -> PhysReg:
        """The register that holds all of an operand's variable, or NO_REGISTER.

        SME's strided and contiguous tuples share their parts, so the allocation may have to say which it means.
        Any that fits will do for the proof, which fails unless the value is really there.
        """
        code, part = self.code, self.code.physical[operand]
        if index and 0 <= code.virtual[operand] < len(code.assignment):
            claimed = code.assignment[code.virtual[operand]]
            if (
                0 < claimed < self.tables.count
                and self.tables.can_hold(register_class, claimed)
                and self.function.registers.subregister(claimed, index) == part
            ):
                return claimed
        return self.tables.whole(part, index, register_class)

    def _read_fixed(self, model: Operand, counterpart: Operand, register: PhysReg) -> None:
        source, registers = self.source, self.function.registers
        expected = source.physical[model if counterpart == NONE else counterpart]
        if counterpart != NONE and counterpart != model:
            expected = registers.subregister(expected, source.subregister[model])
        if register != expected:
            raise self.reject(f"has ${registers.names[register]} in place of ${registers.names[expected]}")
        if not source.operand_flags[model] & (DEF | UNDEF) and not registers.flags[register] & RESERVED:
            self.steps.add(self.row, USE_FIXED, register, 0)

    def _keeps_rest(self, origin: Row, variable: VirtReg) -> bool:
        """A partial definition reads the other parts, unless another operand gives them up."""
        source = self.source
        for operand in range(source.first_operand[origin], source.operand_end[origin]):
            is_definition = source.virtual[operand] == variable and source.operand_flags[operand] & DEF != 0
            if is_definition and not source.operand_reads(operand):
                return False
        return True

    def _require_apart(self, first_model: Operand, count: i64) -> None:
        """Results overlap neither each other nor, if they are written early, what the instruction reads."""
        operand_flags = self.source.operand_flags
        for position in range(count):
            flags = operand_flags[first_model + position]
            if not flags & DEF:
                continue
            variable, register = self._variable[position], self._register[position]
            for other in range(count):
                other_flags = operand_flags[first_model + other]
                if self._variable[other] == variable:
                    if variable != NONE and other_flags & DEF and self._register[other] != register:
                        raise self.reject("defines parts of one value in different registers")
                    # After the two-address pass a tied use has its definition's variable.
                    if variable == NONE or other_flags & DEF or flags & TIED:
                        continue
                if other_flags & DEF:
                    if other > position and self.tables.overlap(register, self._register[other]):
                        raise self.reject("writes two results to one register")
                    continue
                is_exempt = other_flags & UNDEF != 0 or (flags & TIED != 0 and flags >> TIED_SHIFT == other)
                if (
                    flags & EARLY_CLOBBER
                    and not is_exempt
                    and self.tables.overlap(register, self._register[other])
                ):
                    raise self.reject("has an early-clobber result in a register that it reads")

    def _read_during_call(self, origin: Row, count: i64) -> None:
        for position in range(count):
            flags = self.source.operand_flags[self.source.first_operand[origin] + position]
            if flags & (LIVE_THROUGH | UNDEF) == LIVE_THROUGH and self._register[position]:
                self.steps.add(
                    self.row, USE, self._variable[position], place_of(REGISTER, self._register[position])
                )

    def _add_missing_operands(self, origin: Row, count: i64, folded: Operand) -> None:
        """The steps of the input operands that a template has no operand for."""
        source, steps, row = self.source, self.steps, self.row
        variable = NONE if folded == NONE else source.virtual[folded]
        memory = place_of(NOWHERE, row)
        if self.code.folded_load[row] != NONE:
            memory = place_of(RESULT, self.code.folded_load[row])
        elif variable != NONE:
            width = self.function.forms.width[self.code.form[row]]
            memory = self.require_slot(max(width, self._size_of(variable)))
        first, end = source.first_operand[origin], source.operand_end[origin]
        for operand in range(first, end):
            is_folded = variable != NONE and source.virtual[operand] == variable
            if is_folded and source.operand_reads(operand) and not self._is_kept(operand, count):
                steps.add(row, USE, variable, memory)
        for operand in range(first, end):
            if not source.operand_flags[operand] & DEF or self._is_kept(operand, count):
                continue
            defined = source.virtual[operand]
            is_stored = defined != NONE and defined == variable and source.operand_flags[folded] & DEF != 0
            if row != origin:
                if is_stored:
                    steps.add(row, TRANSFER, memory, place_of(RESULT, origin))
            elif defined == NONE:
                steps.add(row, OMIT_FIXED, source.physical[operand], 0)
            elif is_stored:
                steps.add(row, OVERWRITE, memory, 0)
                steps.add(row, UNDEFINE if defines_nothing(source, origin) else DEFINE, defined, memory)
            else:
                steps.add(row, DEFINE, defined, place_of(NOWHERE, row))

    def _is_kept(self, operand: Operand, count: i64) -> bool:
        for position in range(count):
            if self._counterpart[position] == operand:
                return True
        return False

    def _place(self, position: i64) -> i64:
        if self._register[position]:
            return place_of(REGISTER, self._register[position])
        return place_in_memory(self.function, self.code, self.row, position)

    def _write_operands(self, origin: Row, form: Form, count: i64, emits_nothing: bool) -> None:
        source, steps, row = self.source, self.steps, self.row
        first_model = source.first_operand[form]
        for position in range(count):
            if not source.operand_flags[first_model + position] & DEF:
                continue
            variable, place = self._variable[position], self._place(position)
            is_repeated = row != origin and variable == source.virtual[source.first_operand[origin]]
            if is_repeated and not self.code.operand_flags[self.code.first_operand[row] + position] & DEAD:
                steps.add(row, TRANSFER, place, place_of(RESULT, origin))
            elif not emits_nothing:
                steps.add(row, OVERWRITE, place, 0)
        if row != origin:
            return
        for position in range(count):
            if not source.operand_flags[first_model + position] & DEF:
                continue
            variable, register = self._variable[position], self._register[position]
            counterpart = self._counterpart[position]
            if counterpart == NONE:
                continue
            # Later passes may delete a definition that the allocator calls dead.
            flags = self.code.operand_flags[self.code.first_operand[row] + position]
            is_marked_dead = flags & DEAD != 0 and not source.operand_flags[counterpart] & DEAD
            if variable == NONE:
                steps.add(row, OMIT_FIXED if is_marked_dead else DEFINE_FIXED, register, 0)
            else:
                kind = UNDEFINE if position == 0 and defines_nothing(source, origin) else DEFINE
                place = place_of(NOWHERE, row) if is_marked_dead else self._place(position)
                steps.add(row, kind, variable, place)
