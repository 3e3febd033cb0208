"""The instructions, reads and writes that a function executes in its profile's run.

Unlike LLVM's score it counts every instruction, every load alike, the prologue, and how often the function is called.
"""

from dataclasses import dataclass

from regalloc_ml.cost.counts import Counts, ExecutedWork
from regalloc_ml.cost.estimate.executed import estimate_work
from regalloc_ml.cost.model import Cost, Weights
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function


@dataclass(frozen=True)
class WorkWeights(Weights):
    """The prices of executed work.

    Attributes:
        instruction: Of each one executed.
        read, write: On top of that, if it reads or writes memory.
    """

    instruction: float = 1.0
    read: float = 2.0
    write: float = 2.0

    name = noun = "work"
    part_names = ("instructions", "reads", "writes")

    def of_work(self, work: ExecutedWork) -> Cost:
        parts = self.instruction * work.instructions, self.read * work.reads, self.write * work.writes
        return Cost(parts[0] + parts[1] + parts[2], parts)

    def price(self, function: Function, code: Code, counts: Counts | None = None) -> Cost:
        return self.of_work(estimate_work(function, code))

    def price_compiled(
        self, counts: Counts, final: ExecutedWork, size: float, entry_count: int | None
    ) -> Cost:
        return self.of_work(final.times(self.calls(entry_count)))

    def price_instruction(self, kind: int, reads: bool, writes: bool) -> float:
        return self.instruction + self.read * reads + self.write * writes

    def calls(self, entry_count: int | None) -> float:
        return float(entry_count or 1)

    def final_weights(self) -> tuple[float, ...]:
        return self.instruction, self.read, self.write, 0.0
