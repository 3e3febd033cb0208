"""A user's cost as the rest of the package holds it: checked, named, and known by a digest of its code."""

import functools
import math
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Final

from regalloc_ml.cost.counts import Counts
from regalloc_ml.cost.model import Cost, CostModel, PriceOfOpcode
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import MAY_LOAD, MAY_STORE
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.user_imports import is_users

_RECORD: Final = re.compile(r"CostModel\((.*), code=\S+\)", re.DOTALL)


def recorded_name(text: str) -> str | None:
    """The name in the `repr` of a user's cost. Nothing is ever loaded by a name that a file gives."""
    found = _RECORD.fullmatch(text)
    return found[1] if found else None


def _checked(what: str, subject: str, compute: Callable[[], Any]) -> float:
    """Costs are compared as ratios and averaged geometrically, which no negative number allows."""
    try:
        given = compute()
    except Exception as error:  # The user's code may raise anything.
        frames = [each for each in traceback.extract_tb(error.__traceback__) if is_users(each.filename)]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise RegallocError(f"{what} failed for {subject}: {type(error).__name__}: {error}{place}") from error
    try:
        number = math.nan if isinstance(given, str | bytes) else float(given)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise RegallocError(
            f"{what} gave {given!r:.80} for {subject}; it must be a finite number of 0 or more"
        )
    return number


class OpcodePrices(CostModel):
    """A user's function that prices one execution. The prologue's instructions have the opcode ""."""

    def __init__(self, price: PriceOfOpcode, owner: str) -> None:
        self._price, self._owner = price, owner

    def _of(self, opcode: str, reads: bool, writes: bool) -> float:
        subject = f"the opcode {opcode!r}"
        return _checked(f"the prices of {self._owner}", subject, lambda: self._price(opcode, reads, writes))

    def price_instruction(self, kind: int, reads: bool, writes: bool) -> float:
        return self._of("", reads, writes)

    def price_forms(self, function: Function) -> Sequence[float]:
        forms, price = function.forms, functools.cache(self._of)
        # The allocator's own forms come last, and have no row.
        flags = [*function.code.flags, *[0] * (len(forms.opcode) - len(function.code.flags))]
        return [
            0.0 if opcode == NONE else price(forms.name(form), bool(own & MAY_LOAD), bool(own & MAY_STORE))
            for form, (opcode, own) in enumerate(zip(forms.opcode, flags, strict=True))
        ]


class OwnCost(CostModel):
    """Its `repr` is what a plan records. It equals only itself, since a digest cannot see into a library's objects."""

    is_for_speed = False
    users_model: CostModel

    def __init__(self, name: str, digest: str, model: CostModel, steering: Sequence[CostModel]) -> None:
        self.name = self.noun = name
        self.part_names = (name,)
        self.users_model, self._digest, self._steering = model, digest, tuple(steering)
        self.has_prices = len(steering) == 1

    def __repr__(self) -> str:
        return f"CostModel({self.name}, code={self._digest})"

    def price(self, function: Function, code: Code, counts: Counts | None = None) -> Cost:
        model = self.users_model
        cost = _checked(
            f"the cost {self.name}", function.name, lambda: model.price(function, code, counts).score
        )
        return Cost(cost, (cost,))

    def steering(self) -> tuple[CostModel, ...]:
        return self._steering
