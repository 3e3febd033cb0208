# LLVM's counterpart: getRegAllocationHints in RISCVRegisterInfo.cpp.
"""RISC-V: most compressed instructions reach only x8 to x15, so hints toward them hold only there."""

from typing import final

from librt.vecs import vec

from regalloc_ml.greedy.targets.rules import TargetRules
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import PhysReg


@final
class RiscVRules(TargetRules):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.compressible = vec[PhysReg]()
        for register_class in function.registers.classes:
            if register_class.name == "GPRC":
                self.compressible = register_class.members
                break

    def favours(self, physical: PhysReg) -> bool:
        return physical in self.compressible
