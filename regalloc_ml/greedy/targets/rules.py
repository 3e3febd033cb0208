# LLVM's counterpart: canFoldCopy and the default hooks in TargetInstrInfo.cpp.
"""What a target may answer differently, depending on the allocator's state. The defaults are LLVM's."""

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, ClassId, PhysReg, Row


class TargetRules:
    def __init__(self, function: Function) -> None:
        self.function = function

    def needs_fallback(self, code: Code, source: Row, before: Row) -> bool:
        """Whether rematerializing `source` in front of row `before` would clobber a live register."""
        return False

    def favours(self, physical: PhysReg) -> bool:
        """Whether the register is in the subset that some partner hints are limited to."""
        return True

    def class_to_fold_copy(self, folded_class: ClassId, other_class: ClassId) -> ClassId:
        """The class whose spill code replaces a COPY between two virtual registers, or NONE."""
        return (
            folded_class if other_class in self.function.registers.classes[folded_class].subclasses else NONE
        )
