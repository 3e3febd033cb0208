"""A function as greedy receives it. Allocation works on a copy of its code and leaves all of this unchanged."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import NONE, Form, Hint, PhysReg, Value
from regalloc_ml.machine.registers import RegisterFile

# The fields of one entry in a list of folds.
FOLD_POSITIONS: Final = 0  # The operands that go to memory, as bits by position.
FOLD_LOAD: Final = 1  # The form of the load that replaces them, or NONE for a spill slot.
FOLD_TEMPLATE: Final = 2  # The result, or NONE if the target refuses, with these two side effects:
FOLD_MOVED: Final = 3  # the operands that it moved to the end of their use lists, as bits,
FOLD_NARROWED: Final = 4  # and the class that it narrowed the register to, or NONE.
FOLD_FIELDS: Final = 5

# The opcodes that gather an SME tuple from the parts of others start with this.
TRANSPOSITION: Final = "FORM_TRANSPOSED_REG_TUPLE"


@final
class Forms:
    """What never changes about an instruction. A form has the number of the row that it was captured in.

    The forms after the function's own rows are templates for what the allocator may build. In a template's
    operand, `virtual` is a position in the instruction that it replaces, followed by the folded load's.
    """

    def __init__(self) -> None:
        self.opcode_names: list[str] = []
        self.opcode = vec[i64]()
        self.kind = vec[i64]()
        # A number in `Function.masks`, or NONE.
        self.mask = vec[i64]()
        # Bytes of its spill slot that the instruction accesses.
        self.width = vec[i64]()
        self.line = vec[i64]()
        # A number in `fold_lists`, or NONE.
        self.folds = vec[i64]()
        self.fold_lists = vec[vec[i64]]()
        # The template to rematerialize instead where a register that the instruction clobbers is live.
        self.fallback = vec[Form]()
        # By form: a number in the three columns that follow, or NONE. encodings.py explains them.
        self.encoding = vec[i64]()
        self.encoding_size = vec[i64]()
        self.encoding_penalty = vec[i64]()
        self.encoding_marks = vec[i64]()
        # Triples of a class and the templates that spill and reload it.
        self.spill_code = vec[i64]()
        # Whether any operand has partners, or any instruction may fuse.
        self.has_partners = False
        # Whether any result would like to reuse an operand's register.
        self.has_reuses = False
        # Whether any instruction gathers an SME tuple from the parts of others.
        self.has_transpositions = False
        self.has_labels = False
        self.copy: Form = NONE
        self.kill: Form = NONE

    def name(self, form: Form) -> str:
        return self.opcode_names[self.opcode[form]]


@final
class Liveness:
    """Live ranges as LLVM hands them over; recomputing them could order their values differently.

    A slot is 4 * row + 0..3 (block, early clobber, register, dead). A segment is three slots: its start, its
    end and the definition of its value. The allocator computes the ranges that a hand-made function lacks.
    """

    def __init__(self) -> None:
        # By virtual register.
        self.segments = vec[vec[i64]]()
        self.values = vec[vec[Value]]()
        self.unspillable = vec[i64]()
        # Best first.
        self.hints = vec[vec[Hint]]()
        # A physical register where an earlier run of greedy chose one, else NO_REGISTER.
        self.assigned = vec[PhysReg]()

        self.fixed_units = vec[i64]()
        self.fixed_segments = vec[vec[i64]]()
        # Pairs of a slot and the mask that clobbers registers there.
        self.clobbers = vec[i64]()


@final
class Function:
    """One machine function, ready to be allocated any number of times.

    Attributes:
        name, target: Its symbol, and such as `x86-64`.
        registers, blocks: The register file and the control flow graph.
        code, forms, liveness: The instructions before allocation, their fixed properties, and the live ranges.
        entry_count: How often the profile saw it called, or None.
        digest: A hash of all that an allocation depends on, by which an edit list or a plan finds its function.
        stored: The record that it was decoded from, in which form it is written and travels to workers.
    """

    def __init__(self, name: str, registers: RegisterFile) -> None:
        self.name = name
        self.registers = registers
        self.blocks = Blocks()
        self.code = Code()
        self.forms = Forms()
        self.liveness = Liveness()
        # The rows in the list; templates come after them.
        self.row_count: i64 = 0
        # LLVM's number for each virtual register.
        self.register_numbers = vec[i64]()
        # In 32-bit words, a bit for each physical register that survives.
        self.masks = vec[vec[i64]]()
        self.optimizes_for_size = False
        # The flags of a function.
        self.follows_earlier_run = False
        self.tracks_lanes = False
        self.has_win64_unwinder = False
        self.entry_count: int | None = None
        self.digest = b""
        self.stored: object = None

    def __repr__(self) -> str:
        size = f"{self.code.count_instructions()} instructions in {len(self.blocks.layout)} blocks"
        return f"<Function {self.name!r} for {self.target}: {size}>"

    @property
    def target(self) -> str:
        return self.registers.target

    def preserves(self, mask: i64, register: PhysReg) -> bool:
        return (self.masks[mask][register >> 5] >> (register & 31)) & 1 != 0
