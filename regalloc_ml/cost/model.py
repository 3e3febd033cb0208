"""What every cost model offers. It prices code and tells refining its prices, so no caller asks which one it has."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from regalloc_ml.cost.counts import Counts, ExecutedWork
from regalloc_ml.cost.view import AllocationView
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number

# From an opcode, and whether it reads and writes memory.
PriceOfOpcode: TypeAlias = Callable[[str, bool, bool], float]


class Cost(NamedTuple):
    """A cost, and the parts that it is the sum of. The model names them."""

    score: float
    parts: tuple[float, ...]


class CostModel:
    """Prices an allocation. For a cost of your own, give it a function, or override `evaluate` in a subclass.

    Args:
        function: Takes an `AllocationView`, and returns a number of 0 or more. Lower is better.
        prices: What steers refining: a built-in cost model or its name, or a function of an opcode and of whether it
            reads and writes memory, which gives the price of one execution. By default each built-in model has a turn.
        name: What reports call it; by default the function's or the subclass's name.

    Attributes:
        is_chosen: False for the model that `Settings` has by default, in whose place a search lowers work.
        noun: What reports call its figures.
        part_names: What a cost is the sum of.
        sees_finished_code: Whether it counts what the passes after allocation add, above all the prologue.
        is_for_speed: Whether a search should follow the profile, and keep code under -Os and -Oz from growing.
        counts_bytes: Whether refining prices each instruction by its encoding, however often it runs.
        has_prices: Whether refining knows what lowers it.
        users_model: In `Settings`, the model that a user gave; None for a built-in one.
    """

    function: Callable[[AllocationView], float] | None = None
    prices: "CostModel | str | PriceOfOpcode | None" = None
    name: str = ""
    noun: str = ""
    part_names: tuple[str, ...] = ()
    is_chosen: bool = True
    sees_finished_code: bool = True
    is_for_speed: bool = True
    counts_bytes: bool = False
    has_prices: bool = True
    users_model: "CostModel | None" = None

    def __init__(
        self,
        function: Callable[[AllocationView], float] | None = None,
        prices: "CostModel | str | PriceOfOpcode | None" = None,
        name: str | None = None,
    ) -> None:
        # A subclass may have these as attributes of its own.
        given = {"function": function, "prices": prices, "name": name}
        vars(self).update({key: value for key, value in given.items() if value is not None})

    def evaluate(self, allocation: AllocationView) -> float:
        """The cost of `allocation`."""
        if self.function is None:
            raise RegallocError("a CostModel needs a function, or a subclass with the method `evaluate`")
        return self.function(allocation)

    def price(self, function: Function, code: Code, counts: Counts | None = None) -> Cost:
        """Of `code`, a rewritten copy of `function`'s. `counts` saves a pass where the caller has them already."""
        cost = self.evaluate(AllocationView(function, code))
        return Cost(cost, (cost,))

    def by_name(self) -> dict[str, float]:
        """Its weights."""
        return {}

    def price_compiled(
        self, counts: Counts, final: ExecutedWork, size: float, entry_count: int | None
    ) -> Cost:
        """From what LLVM counted: `counts` after the rewrite; `final`, for one of `entry_count` calls, and `size`."""
        raise RegallocError(f"LLVM cannot count the cost {self.name}; leave out `--backend llvm`")

    def final_weights(self) -> tuple[float, ...]:
        """The prices of an instruction, a read, a write and a byte in finished code, if a compiler can judge so."""
        return ()

    def calls(self, entry_count: int | None) -> float:
        """How many calls its cost stands for, in a function with this `entry_count`."""
        return 1.0

    def steering(self) -> "tuple[CostModel, ...]":
        """The models whose prices refining follows, in turn."""
        return (self,)

    def price_instruction(self, kind: int, reads: bool, writes: bool) -> float:
        """One execution of an instruction with this `kind`, a `KIND` flag, that `reads` and `writes` memory or not."""
        raise NotImplementedError

    def price_forms(self, function: Function) -> Sequence[float]:
        """The same for each of `function`'s forms, or nothing if the kind and the accesses say it all."""
        return ()


@dataclasses.dataclass(frozen=True)
class Weights(CostModel):
    """A built-in model. Its fields are all that sets it apart from another of its class."""

    is_chosen: bool = dataclasses.field(default=True, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name, weight in self.by_name().items():
            check_number(f"{type(self).__name__}.{name}", weight, high=2**31)
            # Plans and logs record a model as its text, which 3 and 3.0 must share.
            object.__setattr__(self, name, float(weight))
        if self.by_name() and not any(self.by_name().values()):
            raise RegallocError(f"{type(self).__name__} are all 0, so every allocation would score 0")

    def by_name(self) -> dict[str, float]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.compare}
