"""Instructions and operands, as columns, so that copying a function in mid-allocation is a few memcpys.

Rows form one linked list through all blocks. It mirrors LLVM's slot index list: it has a row for each block
boundary, and a deleted instruction keeps its row, because distances are measured in rows. Templates (see
`Forms`) have rows too, outside the list.

Only operands that name a register are kept. Each virtual register has a list of its operands in LLVM's order,
definitions first, because sums and ties in the allocator follow that order.
"""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import BOUNDARY, COPY, DEAD, DEF, IDENTITY, LABEL, MOVE, MOVE_FROM_THIRD, UNDEF
from regalloc_ml.machine.numbers import NONE, Block, ClassId, Form, Operand, PhysReg, Row, SpillSlot, VirtReg
from regalloc_ml.machine.registers import RegisterFile


@final
class Code:
    """A function's instructions, before, during or after allocation. `format_function` prints them.

    Each attribute is a column, indexed by row, operand, virtual register or spill slot, as grouped below.
    """

    def __init__(self) -> None:
        # By row. `form` is NONE for a boundary or a deleted instruction.
        self.form = vec[Form]()
        self.flags = vec[i64]()
        self.block = vec[Block]()
        self.next = vec[Row]()
        self.previous = vec[Row]()
        self.first_operand = vec[Operand]()
        self.operand_end = vec[Operand]()
        # The spill slot that the instruction accesses, or NONE.
        self.slot = vec[SpillSlot]()
        # The input row that it is or that it rematerializes; NONE for a copy, spill or reload of ours.
        self.origin = vec[Row]()
        # The input row of the load that took the place of an operand, or NONE.
        self.folded_load = vec[Row]()

        # By operand. Before the rewrite one of `virtual` and `physical` is set; after it `physical` always is.
        self.row = vec[Row]()
        self.virtual = vec[VirtReg]()
        self.physical = vec[PhysReg]()
        self.operand_flags = vec[i64]()
        self.subregister = vec[i64]()
        self.constraint = vec[ClassId]()
        # The input operand that it stands for, or NONE.
        self.operand_origin = vec[Operand]()
        self.next_use = vec[Operand]()
        self.previous_use = vec[Operand]()

        # By virtual register.
        self.register_class = vec[ClassId]()
        self.first_use = vec[Operand]()
        self.last_use = vec[Operand]()
        # The whole physical register, once the code is rewritten; empty before.
        self.assignment = vec[PhysReg]()
        # The register that it was split from, or itself; likewise.
        self.original = vec[VirtReg]()
        # Greedy's own live ranges, which may be longer than the operands need, and which LLVM's later passes see
        # through its kill flags. They hold only for the code as greedy left it, so a copy has none.
        self.live_segments = vec[vec[i64]]()

        # By spill slot: its bytes, and the original register whose pieces it holds.
        self.slot_size = vec[i64]()
        self.slot_owner = vec[VirtReg]()
        # Where LLVM takes the slots to be live, which decides which of them share memory: triples of a slot, a
        # start and an end, each 4 * row + 0..3. They are in no order, and may overlap.
        self.slot_segments = vec[i64]()

    def __repr__(self) -> str:
        stage = "allocated" if len(self.assignment) else "not allocated"
        return f"<Code of {self.count_instructions()} instructions, {stage}; format_function prints it>"

    def count_instructions(self) -> i64:
        count: i64 = 0
        row: Row = 0 if len(self.form) else NONE
        while row != NONE:
            count += 1 if self.is_instruction(row) else 0
            row = self.next[row]
        return count

    def copy(self) -> "Code":
        clone = Code()
        clone.form = self.form[:]
        clone.flags = self.flags[:]
        clone.block = self.block[:]
        clone.next = self.next[:]
        clone.previous = self.previous[:]
        clone.first_operand = self.first_operand[:]
        clone.operand_end = self.operand_end[:]
        clone.slot = self.slot[:]
        clone.origin = self.origin[:]
        clone.folded_load = self.folded_load[:]
        clone.row = self.row[:]
        clone.virtual = self.virtual[:]
        clone.physical = self.physical[:]
        clone.operand_flags = self.operand_flags[:]
        clone.subregister = self.subregister[:]
        clone.constraint = self.constraint[:]
        clone.operand_origin = self.operand_origin[:]
        clone.next_use = self.next_use[:]
        clone.previous_use = self.previous_use[:]
        clone.register_class = self.register_class[:]
        clone.first_use = self.first_use[:]
        clone.last_use = self.last_use[:]
        clone.assignment = self.assignment[:]
        clone.original = self.original[:]
        clone.slot_size = self.slot_size[:]
        clone.slot_owner = self.slot_owner[:]
        clone.slot_segments = self.slot_segments[:]
        return clone

    # Walking.

    def is_instruction(self, row: Row) -> bool:
        return self.form[row] != NONE

    def following(self, row: Row) -> Row:
        """The next instruction, or else the boundary that ends the block."""
        row = self.next[row]
        while self.form[row] == NONE and not self.flags[row] & BOUNDARY:
            row = self.next[row]
        return row

    def preceding(self, row: Row) -> Row:
        """The previous instruction, or else the boundary that starts the block."""
        row = self.previous[row]
        while self.form[row] == NONE and not self.flags[row] & BOUNDARY:
            row = self.previous[row]
        return row

    def after_labels(self, boundary: Row) -> Row:
        """The first row of a block before which code may be inserted."""
        row = self.following(boundary)
        while self.flags[row] & LABEL:
            row = self.following(row)
        return row

    def operands_of(self, register: VirtReg) -> vec[Operand]:
        """A copy of the use list. The hottest loops, and those that must see it change, follow `next_use`."""
        operands = vec[Operand](capacity=8)
        operand = self.first_use[register]
        while operand != NONE:
            operands = append(operands, operand)
            operand = self.next_use[operand]
        return operands

    def next_user(self, operand: Operand) -> Operand:
        """The next operand in the use list that belongs to another instruction than `operand` does."""
        row = self.row[operand]
        operand = self.next_use[operand]
        while operand != NONE and self.row[operand] == row:
            operand = self.next_use[operand]
        return operand

    # Questions.

    def operand_reads(self, operand: Operand) -> bool:
        """A use, or a definition of a part that keeps the rest."""
        flags = self.operand_flags[operand]
        return not flags & UNDEF and (not flags & DEF or self.subregister[operand] != 0)

    def reads(self, row: Row, register: VirtReg) -> bool:
        keeps_rest = replaces = False
        for operand in range(self.first_operand[row], self.operand_end[row]):
            if self.virtual[operand] != register:
                continue
            if not self.operand_flags[operand] & DEF:
                if not self.operand_flags[operand] & UNDEF:
                    return True
            elif self.operand_reads(operand):
                keeps_rest = True
            else:
                replaces = True
        return keeps_rest and not replaces

    def writes(self, row: Row, register: VirtReg) -> bool:
        return self.has_operand(row, register, DEF)

    def has_operand(self, row: Row, register: VirtReg, flag: i64) -> bool:
        for operand in range(self.first_operand[row], self.operand_end[row]):
            if self.virtual[operand] == register and self.operand_flags[operand] & flag:
                return True
        return False

    def sides_of_copy(self, row: Row, register: VirtReg) -> tuple[Operand, Operand]:
        """A copy's two operands, `register`'s first if it has one."""
        first = self.first_operand[row]
        return (first, first + 1) if self.virtual[first] == register else (first + 1, first)

    def move_source(self, row: Row) -> Operand:
        return self.first_operand[row] + (2 if self.flags[row] & MOVE_FROM_THIRD else 1)

    def is_full_move(self, row: Row) -> bool:
        return (
            self.flags[row] & MOVE != 0
            and self.subregister[self.first_operand[row]] == 0
            and self.subregister[self.move_source(row)] == 0
        )

    def is_identity_move(self, row: Row) -> bool:
        if not self.flags[row] & MOVE:
            return False
        destination, source = self.first_operand[row], self.move_source(row)
        return (
            self.virtual[destination] == self.virtual[source]
            and self.physical[destination] == self.physical[source]
            and self.subregister[destination] == self.subregister[source]
        )

    # Changes.

    def add_register(self, register_class: ClassId) -> VirtReg:
        self.register_class = append(self.register_class, register_class)
        self.first_use = append(self.first_use, NONE)
        self.last_use = append(self.last_use, NONE)
        return len(self.register_class) - 1

    def add_slot(self, size: i64, owner: VirtReg) -> SpillSlot:
        self.slot_size = append(self.slot_size, size)
        self.slot_owner = append(self.slot_owner, owner)
        return len(self.slot_size) - 1

    def add_slot_segment(self, slot: SpillSlot, start: i64, end: i64) -> None:
        self.slot_segments = append(append(append(self.slot_segments, slot), start), end)

    def add_row(self, after: Row, form: Form, flags: i64, origin: Row, slot: SpillSlot) -> Row:
        """Link in an instruction. Its operands must be added before any other instruction's."""
        row = len(self.form)
        before = self.next[after]
        self.form = append(self.form, form)
        self.flags = append(self.flags, flags)
        self.block = append(self.block, self.block[after])
        self.next = append(self.next, before)
        self.previous = append(self.previous, after)
        self.first_operand = append(self.first_operand, len(self.row))
        self.operand_end = append(self.operand_end, len(self.row))
        self.slot = append(self.slot, slot)
        self.origin = append(self.origin, origin)
        self.folded_load = append(self.folded_load, NONE)
        self.next[after] = row
        self.previous[before] = row
        return row

    def add_operand(
        self,
        row: Row,
        virtual: VirtReg,
        physical: PhysReg,
        flags: i64,
        subregister: i64,
        constraint: ClassId,
        origin: Operand,
    ) -> None:
        operand = len(self.row)
        self.row = append(self.row, row)
        self.virtual = append(self.virtual, virtual)
        self.physical = append(self.physical, physical)
        self.operand_flags = append(self.operand_flags, flags)
        self.subregister = append(self.subregister, subregister)
        self.constraint = append(self.constraint, constraint)
        self.operand_origin = append(self.operand_origin, origin)
        self.next_use = append(self.next_use, NONE)
        self.previous_use = append(self.previous_use, NONE)
        self.operand_end[row] = operand + 1
        if virtual != NONE:
            self.link_use(operand, flags & DEF != 0)

    def drop_operands(self, row: Row) -> None:
        """Take an instruction's operands off their use lists, so that it can be given new ones."""
        for operand in range(self.first_operand[row], self.operand_end[row]):
            if self.virtual[operand] != NONE:
                self._unlink_use(operand)
        self.first_operand[row] = len(self.row)
        self.operand_end[row] = len(self.row)

    def erase(self, row: Row) -> None:
        self.drop_operands(row)
        self.form[row] = NONE
        self.flags[row] = 0

    def set_register(self, operand: Operand, register: VirtReg) -> None:
        if self.virtual[operand] != register:
            self.relink(operand, register)

    def relink(self, operand: Operand, register: VirtReg) -> None:
        """Put the operand where a new one would go in `register`'s use list."""
        self._unlink_use(operand)
        self.virtual[operand] = register
        self.link_use(operand, self.operand_flags[operand] & DEF != 0)

    def mark_dead(self, row: Row, register: VirtReg) -> bool:
        """True if all that the instruction defines is dead now."""
        is_dead = True
        for operand in range(self.first_operand[row], self.operand_end[row]):
            if self.virtual[operand] == register and self.operand_flags[operand] & DEF:
                self.operand_flags[operand] |= DEAD
            is_dead = is_dead and self.operand_flags[operand] & (DEF | DEAD) != DEF
        return is_dead

    def substitute(self, registers: RegisterFile) -> None:
        """Give every operand the physical register that `assignment` says, and mark the copies that this undoes."""
        for register in range(len(self.assignment)):
            operand = self.first_use[register]
            while operand != NONE:
                self.physical[operand] = registers.subregister(
                    self.assignment[register], self.subregister[operand]
                )
                operand = self.next_use[operand]
        for row in range(len(self.form)):
            if self.flags[row] & COPY:
                first = self.first_operand[row]
                if self.physical[first] == self.physical[first + 1]:
                    self.flags[row] |= IDENTITY
                else:
                    self.flags[row] &= ~IDENTITY

    def link_use(self, operand: Operand, at_front: bool) -> None:
        register = self.virtual[operand]
        before = NONE if at_front else self.last_use[register]
        after = self.first_use[register] if at_front else NONE
        self._join(register, before, operand)
        self._join(register, operand, after)

    def _unlink_use(self, operand: Operand) -> None:
        self._join(self.virtual[operand], self.previous_use[operand], self.next_use[operand])

    def _join(self, register: VirtReg, before: Operand, after: Operand) -> None:
        if before == NONE:
            self.first_use[register] = after
        else:
            self.next_use[before] = after
        if after == NONE:
            self.last_use[register] = before
        else:
            self.previous_use[after] = before
