# LLVM's counterpart: RegAllocScore in RegAllocScore.cpp.
"""LLVM's register allocation score: each instruction's weight times its block's frequency. Lower is better."""

from dataclasses import dataclass

from regalloc_ml.cost.counts import Counts, ExecutedWork
from regalloc_ml.cost.estimate.instructions import count_instructions
from regalloc_ml.cost.model import Cost, Weights
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function


@dataclass(frozen=True)
class ScoreWeights(Weights):
    """What each kind of instruction adds to the score. The defaults are LLVM's.

    Attributes:
        copy: A COPY that the rewrite left.
        load, store: One that reads or writes memory. One that does both pays for both.
        cheap_remat, expensive_remat: A rematerializable one that is as cheap as a move, or is not.
    """

    copy: float = 0.2
    load: float = 4.0
    store: float = 1.0
    cheap_remat: float = 0.2
    expensive_remat: float = 1.0

    name, noun = "score", "LLVM's score"
    part_names = ("loads", "stores", "copies", "remats")
    sees_finished_code = False

    def of_counts(self, counts: Counts) -> Cost:
        # The sum is in LLVM's order, so that it rounds alike.
        score = (
            self.copy * counts.copies
            + self.load * counts.loads
            + self.store * counts.stores
            + (self.load + self.store) * counts.load_stores
            + self.cheap_remat * counts.cheap_remats
            + self.expensive_remat * counts.expensive_remats
        )
        parts = (
            self.load * (counts.loads + counts.load_stores),
            self.store * (counts.stores + counts.load_stores),
            self.copy * counts.copies,
            self.cheap_remat * counts.cheap_remats + self.expensive_remat * counts.expensive_remats,
        )
        return Cost(score, parts)

    def price(self, function: Function, code: Code, counts: Counts | None = None) -> Cost:
        return self.of_counts(counts or count_instructions(function, code))

    def price_compiled(
        self, counts: Counts, final: ExecutedWork, size: float, entry_count: int | None
    ) -> Cost:
        return self.of_counts(counts)

    def price_instruction(self, kind: int, reads: bool, writes: bool) -> float:
        # In the order of the KIND flags.
        both = self.load + self.store
        return (0.0, self.copy, self.load, self.store, both, self.cheap_remat, self.expensive_remat)[kind]
