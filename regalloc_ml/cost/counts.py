"""What the cost models count."""

from typing import NamedTuple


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


class ExecutedWork(NamedTuple):
    instructions: float
    reads: float
    writes: float

    def times(self, calls: float) -> "ExecutedWork":
        return ExecutedWork(calls * self.instructions, calls * self.reads, calls * self.writes)
