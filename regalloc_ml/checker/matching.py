"""Walk the allocated code beside the input, check all that needs no dataflow, and write down the steps."""

from typing import final

from mypy_extensions import i64

from regalloc_ml.checker.encoding import require_encodable
from regalloc_ml.checker.errors import rejection
from regalloc_ml.checker.exits import early_exits
from regalloc_ml.checker.instances import InstanceMatcher, defines_nothing
from regalloc_ml.checker.spill_code import is_reload, is_spill_code
from regalloc_ml.checker.steps import (
    CLOBBER,
    DEFINE,
    LEAVE,
    NOWHERE,
    OMIT_FIXED,
    OVERWRITE,
    REGISTER,
    RESUME,
    TRANSFER,
    UNDEFINE,
    USE,
    Steps,
    place_of,
)
from regalloc_ml.checker.tables import RegisterTables
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    ALLOCATABLE,
    BOUNDARY,
    COPY,
    DEAD,
    DEF,
    DELETABLE,
    IDENTITY,
    LABEL,
    LANDING_PAD,
    MOVE,
    RESERVED,
    RETURNS_TWICE,
    TERMINATOR,
    UNDEF,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Form, PhysReg, Row, filled


@final
class Matcher:
    def __init__(self, function: Function, code: Code, tables: RegisterTables) -> None:
        self.function = function
        self.source = function.code
        self.code = code
        self.tables = tables
        self.steps = Steps(len(function.blocks.start), len(code.form))
        self._instances = InstanceMatcher(function, code, tables, self.steps)
        self._rows_left = len(code.form)
        # By row: a mask that is no operand of the instruction, as where a Windows funclet returns; or NONE.
        self._further_mask = filled(function.row_count, NONE)
        clobbers = function.liveness.clobbers
        for at in range(0, len(clobbers), 2):
            row = clobbers[at] >> 2
            is_instruction = 0 <= row < function.row_count and not self.source.flags[row] & BOUNDARY
            if is_instruction and clobbers[at + 1] != function.forms.mask[row]:
                self._further_mask[row] = clobbers[at + 1]

    def match(self) -> Steps:
        for register_class in self.source.register_class:
            self.tables.prepare(register_class)
        for block in self.function.blocks.layout:
            self._match_block(block)
        return self.steps

    def _match_block(self, block: Block) -> None:
        """The input's rows must all be there, in order; the allocator's own may stand between them."""
        function, source, code, steps = self.function, self.source, self.code, self.steps
        blocks = function.blocks
        exits = early_exits(function, block)
        awaits_label = (
            blocks.flags[block] & LANDING_PAD != 0
            and source.flags[source.following(blocks.start[block])] & LABEL != 0
        )
        has_ended = False

        steps.start[block] = len(steps.words)
        row = blocks.start[block]
        expected, end = row + 1, blocks.end[block]
        if code.form[row] != NONE:
            raise rejection(function, code, row, "stands on a block boundary")
        while True:
            row = code.next[row]
            self._rows_left -= 1
            if row == expected:
                if row == end:
                    break
                expected += 1
            elif row < len(source.form) or row >= len(code.form) or self._rows_left < 0:
                raise rejection(function, code, expected, "is missing or out of order")

            if row < function.row_count and source.form[row] != NONE:
                self._match_input(row)
                awaits_label = False
                has_ended = has_ended or source.flags[row] & TERMINATOR != 0
                if self._further_mask[row] != NONE:
                    steps.add(row, CLOBBER, self._further_mask[row], 0)
                if source.flags[row] & RETURNS_TWICE:
                    steps.add(row, RESUME, 0, 0)
                if row in exits:
                    steps.add(row, LEAVE, 0, 0)
            elif code.form[row] != NONE and code.form[row] != function.forms.kill:
                if has_ended or awaits_label:
                    where = "after a terminator" if has_ended else "before the label of a landing pad"
                    raise rejection(function, code, row, f"stands {where}")
                if code.block[row] != block:
                    raise rejection(function, code, row, f"stands in bb.{block}")
                self._match_added(row)
            if code.flags[row] & IDENTITY:
                self._require_identity(row)
            if len(self.tables.encodings):
                require_encodable(function, code, self.tables.encodings, row)
        steps.end[block] = len(steps.words)

    def _require_identity(self, row: Row) -> None:
        code = self.code
        form, first = code.form[row], code.first_operand[row]
        if form == NONE or form == self.function.forms.kill:
            return
        is_copy = form == self.function.forms.copy or self.source.flags[form] & COPY != 0
        if not is_copy or code.physical[first] != code.physical[first + 1]:
            raise rejection(self.function, code, row, "is left out as an identity copy, but is none")

    def _match_input(self, row: Row) -> None:
        source, form = self.source, self.code.form[row]
        if form == NONE or form == self.function.forms.kill:
            self._match_erased(row)
        elif self._is_self_move(row) and form == row:
            self._match_copy(row, source.move_source(row) - source.first_operand[row], row)
        elif self._is_self_move(row) and is_spill_code(self.function, form):
            self._match_slot_access(row)
        else:
            self._match_instance(row, row)

    def _is_self_move(self, row: Row) -> bool:
        """An input move of a variable to itself is no different from the allocator's own copies."""
        source = self.source
        if not source.flags[row] & MOVE:
            return False
        first, origin = source.first_operand[row], source.move_source(row)
        return (
            source.virtual[first] == source.virtual[origin]
            and source.virtual[first] != NONE
            and source.operand_end[row] == origin + 1
            and source.is_full_move(row)
            and not source.operand_flags[origin] & UNDEF
        )

    def _match_instance(self, row: Row, origin: Row) -> None:
        form = self.code.form[row]
        if form < 0 or form >= len(self.source.form):
            raise rejection(self.function, self.code, row, "is not the instruction that the input has")
        self._instances.match(row, origin)

    def _match_erased(self, row: Row) -> None:
        """Whoever needs a result of an erased instruction must get it from a rematerialization or a fold."""
        source, code, steps = self.source, self.code, self.steps
        if not source.flags[row] & DELETABLE:
            raise rejection(self.function, code, row, "was erased, but has side effects")
        if self._is_self_move(row):
            return
        first = source.first_operand[row]
        is_undefined = defines_nothing(source, row)
        if source.flags[row] & COPY and not is_undefined and self._has_undef_source(row):
            steps.add(row, USE, source.virtual[first + 1], place_of(NOWHERE, row))
            is_undefined = True
        for operand in range(first, source.operand_end[row]):
            if not source.operand_flags[operand] & DEF:
                continue
            if source.virtual[operand] == NONE:
                # Nobody is seen to read a reserved register.
                register, registers = source.physical[operand], self.function.registers
                if registers.flags[register] & RESERVED and not source.operand_flags[operand] & DEAD:
                    problem = f"was erased, but sets the reserved ${registers.names[register]}"
                    raise rejection(self.function, code, row, problem)
                steps.add(row, OMIT_FIXED, source.physical[operand], 0)
            else:
                kind = UNDEFINE if is_undefined and operand == first else DEFINE
                steps.add(row, kind, source.virtual[operand], place_of(NOWHERE, row))

    def _has_undef_source(self, row: Row) -> bool:
        """Whether a COPY became a KILL because the allocator found its source undefined."""
        source, code = self.source, self.code
        kept = code.first_operand[row]
        return (
            code.operand_end[row] == kept + 1
            and code.operand_flags[kept] & UNDEF != 0
            and source.is_full_move(row)
            and source.virtual[source.move_source(row)] != NONE
        )

    def _match_added(self, row: Row) -> None:
        function, code = self.function, self.code
        origin = code.origin[row]
        if origin != NONE:
            if origin < 0 or origin >= function.row_count or self.source.form[origin] == NONE:
                raise rejection(function, code, row, "repeats no instruction of the input")
            self._match_instance(row, origin)
        elif code.form[row] == function.forms.copy:
            self._match_copy(row, 1, NONE)
        else:
            self._match_slot_access(row)

    def _match_copy(self, row: Row, source_position: i64, form: Form) -> None:
        """A move whose operands have the constraints of `form`, if there is one."""
        source, code, instances = self.source, self.code, self._instances
        instances.row = row
        first = code.first_operand[row]
        if code.operand_end[row] != first + source_position + 1:
            raise instances.reject("has the wrong number of operands")
        for position in range(source_position + 1):
            constraint = NONE if form == NONE else source.constraint[source.first_operand[form] + position]
            instances.require_register(first + position, constraint)
        destination, origin = code.physical[first], code.physical[first + source_position]
        if destination != origin:
            self._require_allocatable(destination)
            if form == NONE and not self.tables.can_copy(destination, origin):
                raise instances.reject("copies between registers that share no class")
        elif not code.operand_flags[first + source_position] & UNDEF:
            return
        self._transfer(row, place_of(REGISTER, destination), place_of(REGISTER, origin))

    def _transfer(self, row: Row, destination: i64, origin: i64) -> None:
        """Later passes may drop a move whose source the allocator calls undefined, or whose result dead."""
        code = self.code
        for operand in range(code.first_operand[row], code.operand_end[row]):
            flags = code.operand_flags[operand]
            is_moved = code.physical[operand] << 2 == (destination if flags & DEF else origin)
            if is_moved and flags & (DEAD if flags & DEF else UNDEF):
                self.steps.add(row, OVERWRITE, destination, 0)
                return
        self.steps.add(row, TRANSFER, destination, origin)

    def _match_slot_access(self, row: Row) -> None:
        source, code, instances = self.source, self.code, self._instances
        instances.row = row
        form = code.form[row]
        if not is_spill_code(self.function, form):
            raise instances.reject("is no copy, spill, reload or rematerialization")
        first_model = source.first_operand[form]
        count = source.operand_end[form] - first_model
        if code.operand_end[row] - code.first_operand[row] != count:
            raise instances.reject("has the wrong number of operands")
        for position in range(count):
            model = first_model + position
            register = instances.require_register(
                code.first_operand[row] + position, source.constraint[model]
            )
            if source.virtual[model] != NONE:
                continue
            if register != source.physical[model]:
                raise instances.reject("is not the spill code of its register")
            if source.operand_flags[model] & DEF:
                self.steps.add(row, OVERWRITE, place_of(REGISTER, register), 0)
        slot = instances.require_slot(self.function.forms.width[form])
        register = self._accessed_register(row, form)
        if not is_reload(source, form):
            self._transfer(row, slot, place_of(REGISTER, register))
        else:
            self._require_allocatable(register)
            self._transfer(row, place_of(REGISTER, register), slot)

    def _accessed_register(self, row: Row, form: Form) -> PhysReg:
        """The one register that a spill or reload names, perhaps part by part."""
        source, code, registers = self.source, self.code, self.function.registers
        first, first_model = code.first_operand[row], source.first_operand[form]
        table = self.function.forms.spill_code
        for at in range(0, len(table), 3):
            if table[at + 1] != form and table[at + 2] != form:
                continue
            whole, index = code.physical[first], source.subregister[first_model]
            if index:
                whole = registers.superregister(whole, index, table[at])
            fits = self.tables.contains(table[at], whole)
            for model in range(first_model, source.operand_end[form]):
                if fits and source.virtual[model] != NONE:
                    part = registers.subregister(whole, source.subregister[model])
                    fits = code.physical[first + model - first_model] == part
            if fits:
                return whole
        raise self._instances.reject("is not the spill code of its register")

    def _require_allocatable(self, register: PhysReg) -> None:
        registers = self.function.registers
        if registers.flags[register] & (RESERVED | ALLOCATABLE) != ALLOCATABLE:
            kind = "reserved" if registers.flags[register] & RESERVED else "unallocatable"
            raise self._instances.reject(f"writes the {kind} ${registers.names[register]}")
