# LLVM's counterpart: calculateRegAllocScore in RegAllocScore.cpp.
"""LLVM's register allocation score: each instruction's weight times its block's frequency. Lower is better."""

from dataclasses import dataclass
from typing import NamedTuple

from librt.vecs import vec

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    IDENTITY,
    KIND_CHEAP_REMAT,
    KIND_COPY,
    KIND_EXPENSIVE_REMAT,
    KIND_LOAD,
    KIND_LOAD_STORE,
    KIND_STORE,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE


class Cost(NamedTuple):
    """A score under either cost model, and the parts that it is the sum of. The weights name them."""

    score: float
    parts: tuple[float, ...]


@dataclass(frozen=True)
class ScoreWeights:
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

    def part_names(self) -> tuple[str, ...]:
        return "loads", "stores", "copies", "remats"


class Counts(NamedTuple):
    """How often each kind of instruction runs in one call of the function. The program's own count too.

    Attributes:
        copies, loads, stores, cheap_remats, expensive_remats: The kinds that `ScoreWeights` prices.
        load_stores: Those that both read and write memory, which `loads` and `stores` leave out.
    """

    copies: float
    loads: float
    stores: float
    load_stores: float
    cheap_remats: float
    expensive_remats: float

    def score(self, weights: ScoreWeights) -> float:
        return (
            weights.copy * self.copies
            + weights.load * self.loads
            + weights.store * self.stores
            + (weights.load + weights.store) * self.load_stores
            + weights.cheap_remat * self.cheap_remats
            + weights.expensive_remat * self.expensive_remats
        )

    def cost(self, weights: ScoreWeights) -> Cost:
        parts = (
            weights.load * (self.loads + self.load_stores),
            weights.store * (self.stores + self.load_stores),
            weights.copy * self.copies,
            weights.cheap_remat * self.cheap_remats + weights.expensive_remat * self.expensive_remats,
        )
        return Cost(self.score(weights), parts)


def count_instructions(function: Function, code: Code) -> Counts:
    """The scoring pass, over rewritten code."""
    sums = vec[float]([0.0] * (KIND_EXPENSIVE_REMAT + 1))
    kinds, frequencies = function.forms.kind, function.blocks.relative_frequency
    for row in range(len(code.form)):
        if code.form[row] != NONE and code.block[row] != NONE and not code.flags[row] & IDENTITY:
            sums[kinds[code.form[row]]] += frequencies[code.block[row]]
    return Counts(
        sums[KIND_COPY],
        sums[KIND_LOAD],
        sums[KIND_STORE],
        sums[KIND_LOAD_STORE],
        sums[KIND_CHEAP_REMAT],
        sums[KIND_EXPENSIVE_REMAT],
    )
