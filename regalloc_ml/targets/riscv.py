"""RISC-V: most compressed instructions reach only x8 to x15, so hints toward them hold only there."""

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.function import Function
from regalloc_ml.targets.rules import TargetRules


@final
class RiscVRules(TargetRules):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.compressible = vec[i64]()
        for register_class in function.registers.classes:
            if register_class.name == "GPRC":
                self.compressible = register_class.members
                break

    def favours(self, physical: i64) -> bool:
        return physical in self.compressible
