"""Which registers a landing pad finds as they were at the throw.

The unwinder restores what the platform's C convention preserves. Its own code overwrites the rest, whatever the mask
of the call that threw has promised, and inline assembly has no mask at all. LLVM knows this only on AArch64 Linux.
"""

import functools
import re
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import CALL_PRESERVED
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import PhysReg, filled
from regalloc_ml.machine.registers import RegisterFile

# No link register is among them, since the jump to the pad goes through it.
_RESTORED: Final = {
    "x86-64": r"rbx|rbp|r1[2-5]",
    "aarch64": r"x19|x2[0-8]|fp|d[89]|d1[0-5]",
    "riscv64": r"x([89]|1[89]|2[0-7])|f([89]|1[89]|2[0-7])_d",
}
_RESTORED_ON_WINDOWS: Final = r"rbx|rbp|rsi|rdi|r1[2-5]|xmm([6-9]|1[0-5])"


def is_restored(function: Function, register: PhysReg) -> bool:
    registers = function.registers
    pattern = _RESTORED_ON_WINDOWS if function.has_win64_unwinder else _RESTORED.get(registers.target, "")
    is_preserved = registers.flags[register] & CALL_PRESERVED != 0
    if not pattern:
        return is_preserved
    if not _named_registers(registers, pattern)[register]:
        return False
    # RISC-V's ABIs preserve different parts of that list, and only the conventions in use show which one this is.
    for mask in range(len(function.masks)):
        is_preserved = is_preserved or function.preserves(mask, register)
    return is_preserved


@functools.lru_cache(maxsize=32)
def _named_registers(registers: RegisterFile, pattern: str) -> vec[i64]:
    """By register: whether it is one of those named, a part of one, or a tuple of them such as D8_D9."""
    names: set[str] = set()
    for register in range(len(registers.names)):
        if re.fullmatch(pattern, registers.names[register]):
            names.add(registers.names[register])
            parts = registers.subregisters[register]
            for at in range(1, len(parts), 2):
                names.add(registers.names[parts[at]])
    found = filled(len(registers.names), 0)
    for register in range(len(registers.names)):
        name = registers.names[register]
        found[register] = i64(name in names or names.issuperset(name.split("_")))
    return found
