"""The toy target's registers.

    w0   w1   w2   w3     word, 4 bytes: subregister `w` of
    r0   r1   r2   r3     gpr, 8 bytes; the first half of them are also `low`
    r0_r1     r2_r3       pair, 16 bytes, with subregisters `lo` and `hi`

Beside these stand `flags`, which is never allocated, and the reserved `sp`.
"""

import functools
from dataclasses import dataclass
from typing import Final

from regalloc_ml.machine.flags import ALLOCATABLE, CALL_PRESERVED, CALLEE_SAVED_ALIAS, RESERVED
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.columns import ColumnWriter

TARGET: Final = "toy"
CLASSES: Final = ("gpr", "low", "word", "pair")
GPR, LOW, WORD, PAIR = range(4)
SPILL_SIZES: Final = (8, 8, 4, 16)
SUBREGISTERS: Final = ("", "w", "lo", "hi")
# By subregister index: the class that has it, and the class of the part.
SUBREGISTER_CLASSES: Final = {1: (GPR, WORD), 2: (PAIR, GPR), 3: (PAIR, GPR)}
MAX_COUNT: Final = 64


class BuildError(RegallocError):
    """A hand-made function that makes no sense."""


@dataclass(frozen=True)
class ToyRegisters:
    """`count` general registers, of which calls preserve the last `callee_saved`."""

    count: int = 4
    callee_saved: int = 1

    def __post_init__(self) -> None:
        if not 2 <= self.count <= MAX_COUNT:
            raise BuildError(f"the toy target has 2 to {MAX_COUNT} registers, not {self.count}")
        if not 0 <= self.callee_saved <= self.count:
            raise BuildError(f"{self.callee_saved} of {self.count} registers cannot be callee-saved")

    @functools.cached_property
    def units(self) -> dict[str, tuple[int, ...]]:
        """Each register's units by name, in the order of the registers' numbers."""
        units: dict[str, tuple[int, ...]] = {"noreg": ()}
        units |= {f"{kind}{unit}": (unit,) for kind in "rw" for unit in range(self.count)}
        units |= {f"r{unit}_r{unit + 1}": (unit, unit + 1) for unit in range(0, self.count - 1, 2)}
        return units | {"flags": (self.count,), "sp": (self.count + 1,)}

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.units)}

    def survives_calls(self, unit: int) -> bool:
        return self.count - self.callee_saved <= unit < self.count or unit == self.count + 1

    def call_mask(self) -> list[int]:
        """A bit for each register that calls preserve, in 32-bit words."""
        bits = sum(
            1 << self.numbers[name]
            for name, units in self.units.items()
            if units and all(map(self.survives_calls, units))
        )
        return [bits >> shift & 0xFFFF_FFFF for shift in range(0, len(self.units), 32)]

    def class_of(self, name: str) -> int | None:
        """The widest class of a physical register; None for `flags` and `sp`."""
        return next((kind for kind in (GPR, WORD, PAIR) if self.numbers[name] in self._members()[kind]), None)

    def encode(self) -> bytes:
        """The register file's record."""
        writer = ColumnWriter()
        writer.text(TARGET)
        writer.numbers([self.count + 2, 0, 0, 0, 0, 0])
        writer.text("\n".join(self.units))
        writer.numbers([self._flags(name) for name in self.units])
        writer.numbers([0] * len(self.units))
        writer.lists(list(self.units.values()))
        writer.lists([self._subregisters(name) for name in self.units])
        writer.text("\n".join(SUBREGISTERS))
        writer.numbers([0, 0, 0, 64])
        writer.numbers([0, 32, 64, 64])

        writer.text("\n".join(CLASSES))
        # The callee-saved registers come last already, so the allocation orders are the members.
        writer.lists(self._members())
        writer.lists(self._members())
        writer.lists([[GPR, LOW], [LOW], [WORD], [PAIR]])
        writer.numbers(SPILL_SIZES)
        writer.numbers([GPR, GPR, WORD, PAIR])
        for value in (0, 0, 1, 1024):  # Priority, global priority, copy cost and weight scale.
            writer.numbers([value] * len(CLASSES))
        return bytes(writer.body)

    def _members(self) -> list[list[int]]:
        general = list(range(1, 1 + self.count))
        words = [register + self.count for register in general]
        pairs = list(range(1 + 2 * self.count, self.numbers["flags"]))
        return [general, general[: (self.count + 1) // 2], words, pairs]

    def _flags(self, name: str) -> int:
        if self.class_of(name) is None:
            return RESERVED if name == "sp" else 0
        saved = [self.survives_calls(unit) for unit in self.units[name]]
        return ALLOCATABLE | any(saved) * CALLEE_SAVED_ALIAS | all(saved) * CALL_PRESERVED

    def _subregisters(self, name: str) -> list[int]:
        kind, units = self.class_of(name), self.units[name]
        if kind == PAIR:
            return [2, self.numbers[f"r{units[0]}"], 3, self.numbers[f"r{units[1]}"]]
        return [1, self.numbers[f"w{units[0]}"]] if kind == GPR else []
