"""Choose the rules for a function's target."""

from regalloc_ml.greedy.targets.aarch64 import AArch64Rules
from regalloc_ml.greedy.targets.riscv import RiscVRules
from regalloc_ml.greedy.targets.rules import TargetRules
from regalloc_ml.greedy.targets.x86 import X86Rules
from regalloc_ml.machine.function import Function


def rules_for(function: Function) -> TargetRules:
    if function.target == "x86-64":
        return X86Rules(function)
    if function.target == "aarch64":
        return AArch64Rules(function)
    if function.target == "riscv64":
        return RiscVRules(function)
    return TargetRules(function)
