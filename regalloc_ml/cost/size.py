"""The bytes of a function's machine code."""

from dataclasses import dataclass

from regalloc_ml.cost.counts import Counts, ExecutedWork
from regalloc_ml.cost.estimate.emitted import estimate_size
from regalloc_ml.cost.model import Cost, Weights
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function


@dataclass(frozen=True)
class CodeSize(Weights):
    """The bytes of the finished machine code, from the target's encodings. How often it runs does not count."""

    name, noun = "size", "code size"
    part_names = ("bytes",)
    is_for_speed = False
    counts_bytes = True

    def price(self, function: Function, code: Code, counts: Counts | None = None) -> Cost:
        size = estimate_size(function, code)
        return Cost(size, (size,))

    def price_compiled(
        self, counts: Counts, final: ExecutedWork, size: float, entry_count: int | None
    ) -> Cost:
        return Cost(size, (size,))

    def price_instruction(self, kind: int, reads: bool, writes: bool) -> float:
        return 1.0

    def final_weights(self) -> tuple[float, ...]:
        return 0.0, 0.0, 0.0, 1.0
