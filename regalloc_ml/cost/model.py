"""What every cost model offers. It prices code and tells refining its prices, so no caller asks which one it has."""

import dataclasses
from typing import ClassVar, NamedTuple

from regalloc_ml.cost.counts import Counts, ExecutedWork
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number


class Cost(NamedTuple):
    """A cost, and the parts that it is the sum of. The model names them."""

    score: float
    parts: tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class CostModel:
    """Prices an allocation. `ScoreWeights` and `WorkWeights` are the two that there are.

    Attributes:
        is_chosen: False for the model that `Settings` has by default, in whose place a search lowers work.
        name: What `--cost` calls it.
        noun: What reports call its figures.
        part_names: What a cost is the sum of.
        sees_finished_code: Whether it counts what the passes after allocation add, above all the prologue.
    """

    is_chosen: bool = dataclasses.field(default=True, compare=False, repr=False, kw_only=True)
    name: ClassVar[str]
    noun: ClassVar[str]
    part_names: ClassVar[tuple[str, ...]]
    sees_finished_code: ClassVar[bool]

    def __post_init__(self) -> None:
        for name, weight in self.by_name().items():
            check_number(f"{type(self).__name__}.{name}", weight, high=2**31)
            # Plans and logs record a model as its text, which 3 and 3.0 must share.
            object.__setattr__(self, name, float(weight))
        if not any(self.by_name().values()):
            raise RegallocError(f"{type(self).__name__} are all 0, so every allocation would score 0")

    def by_name(self) -> dict[str, float]:
        """Its weights."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.compare}

    def price(self, function: Function, code: Code, counts: Counts | None = None) -> Cost:
        """Of rewritten code. `counts` saves a pass where the caller has them already."""
        raise NotImplementedError

    def price_compiled(self, counts: Counts, final: ExecutedWork, entry_count: int | None) -> Cost:
        """From what LLVM counted for one call: after the rewrite, and in the finished code."""
        raise NotImplementedError

    def price_instruction(self, kind: int, reads: bool, writes: bool) -> float:
        """One execution of an instruction that has this `KIND` flag and these accesses to memory."""
        raise NotImplementedError

    def calls(self, entry_count: int | None) -> float:
        """How many calls of a function its cost stands for."""
        return 1.0

    def final_weights(self) -> tuple[float, ...]:
        """The prices of an instruction, a read and a write in finished code, if a compiler can judge by those."""
        return ()
