# LLVM's counterpart: foldMemoryOperandImpl in AArch64InstrInfo.cpp.
"""AArch64: a COPY becomes a spill or a reload whatever the classes on its two sides."""

from typing import final

from regalloc_ml.greedy.targets.rules import TargetRules
from regalloc_ml.machine.numbers import ClassId


@final
class AArch64Rules(TargetRules):
    def class_to_fold_copy(self, folded_class: ClassId, other_class: ClassId) -> ClassId:
        return other_class
