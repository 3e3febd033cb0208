"""A hand-made function between the builder, which collects it, and the encoder, which writes its record."""

from dataclasses import dataclass, field, replace

from regalloc_ml.machine.flags import DEF, KIND_FREE, UNDEF
from regalloc_ml.machine.numbers import NONE


@dataclass
class DraftOperand:
    name: str
    is_physical: bool
    flags: int
    subregister: int = 0
    constraint: int = NONE
    # As the record has it: a virtual register, a physical one negated, or in a template a position.
    number: int = 0

    @property
    def is_definition(self) -> bool:
        return bool(self.flags & DEF)

    @property
    def reads(self) -> bool:
        return not self.flags & UNDEF and (not self.is_definition or self.subregister != 0)


@dataclass
class DraftInstruction:
    opcode: str
    operands: list[DraftOperand]
    flags: int
    kind: int = KIND_FREE
    is_foldable: bool = False
    row: int = NONE
    width: int = 0
    folds: int = NONE

    def copy(self) -> "DraftInstruction":
        return replace(self, operands=[replace(operand) for operand in self.operands])

    def virtual_operands(self) -> list[DraftOperand]:
        return [operand for operand in self.operands if not operand.is_physical]


@dataclass
class DraftBlock:
    name: str
    frequency: float
    successor_names: list[str]
    flags: int
    instructions: list[DraftInstruction] = field(default_factory=list)
    # The boundary rows around it.
    start: int = NONE
    end: int = NONE

    def describe(self, instruction: DraftInstruction) -> str:
        return f"{instruction.opcode} (row {instruction.row}, block {self.name})"
