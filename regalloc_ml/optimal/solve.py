"""Close in on the cheapest allocation from both sides, until the two meet or the time is up.

Both sides are the same model (model.py), given two descriptions of the function. The optimum of relaxation.py's is a
bound, and each solution of restriction.py's is an allocation (assignment.py). The cheap attempts come first:

1. The floor needs no solver. It is what the function's own instructions and its smallest frame cost.
2. For a large function, the relaxation is solved in fractions, for more and more of its hottest blocks.
3. It is solved in whole numbers. Most often that meets the cost of the given allocation.
4. Otherwise the restriction looks for a cheaper one.
5. What gap remains may lie in how registers are counted and not named, so the relaxation is solved with each one named.

Nothing rests on the solver's allocation being right: it must pass the checker and cost less under the model itself.
"""

import functools
import time
from collections.abc import Generator, Iterator
from typing import Final, NamedTuple

from regalloc_ml.checker import CheckError, check
from regalloc_ml.cost.estimate.emitted import estimate_size
from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.encodings import has_encodings
from regalloc_ml.machine.function import Function
from regalloc_ml.optimal.assignment import Placements, Webs
from regalloc_ml.optimal.child import yielded_until
from regalloc_ml.optimal.model import AllocationModel
from regalloc_ml.optimal.prices import FormPrices
from regalloc_ml.optimal.relaxation import Naming, Relaxation
from regalloc_ml.optimal.restriction import Restriction, import_allocation
from regalloc_ml.refine.model.rewriter import RewriterError
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require

DEFAULT_SECONDS: Final = 5.0
MAX_SECONDS: Final = 1_000_000

# A cost this close to its bound is proved. The two are sums in different orders, so they round differently too.
TOLERANCE: Final = 1e-9
_ROUNDING: Final = 1e-11

# Sizes, in events. The first relaxation of a large function has so many, and each further one so many times more.
_FIRST_SIZE: Final = 1000
_GROWTH: Final = 2
# For each second, the most that whole numbers are tried on, and that the restriction is, in instructions.
_WHOLE_SIZE: Final = 600
_RESTRICTED_ROWS: Final = 150


class Solved(NamedTuple):
    """The given code unless the solver found cheaper, and a cost that no allocation goes below, if one is known."""

    code: Code
    bound: float | None


def require_solver(seconds: float) -> str:
    """Raise unless it is installed and can be given this long. Returns its version."""
    if not 0 < seconds <= MAX_SECONDS:
        raise RegallocError(
            f"the solver's seconds must be above 0 and at most {MAX_SECONDS:,}, not {seconds:g}"
        )
    require("highspy", "optimal", "the solver")
    import highspy

    return f"{highspy.HIGHS_VERSION_MAJOR}.{highspy.HIGHS_VERSION_MINOR}.{highspy.HIGHS_VERSION_PATCH}"


def has_bound(cost: CostModel) -> bool:
    """Nothing is known of a user's cost, and size falls wherever two blocks happen to end alike."""
    return cost.users_model is None and not cost.counts_bytes


def is_proved(cost: float, bound: float | None) -> bool:
    return bound is not None and cost <= bound * (1 + TOLERANCE)


def solve(
    function: Function,
    allocated: Code,
    cost: CostModel,
    seconds: float,
    spent: float = 0.0,
    improves: bool = True,
) -> Solved:
    """Improve on the allocated code, within the seconds that are not yet `spent`. The floor is found in any case."""
    require_solver(seconds)
    attempts = _Attempts(function, allocated, cost, seconds, time.monotonic() + seconds - spent)
    code, bound = allocated, attempts.bound
    if not attempts.is_over():
        for found in yielded_until(attempts.deadline, functools.partial(attempts.run, improves)):
            if isinstance(found, float):
                bound = found
            else:
                code = attempts.rewritten(found)
    if not has_bound(cost):
        return Solved(code, None)
    score = cost.price(function, code).score
    return Solved(code, score if abs(score - bound) <= _ROUNDING * score else bound)


class _Attempts:
    def __init__(
        self, function: Function, allocated: Code, cost: CostModel, seconds: float, deadline: float
    ) -> None:
        self.function, self.allocated, self.cost = function, allocated, cost
        self.seconds, self.deadline = seconds, deadline
        self.score, self.calls = cost.price(function, allocated).score, cost.calls(function.entry_count)
        self.prices = FormPrices(function, cost.steering()[0])
        self.relaxation = Relaxation(function, cost) if has_bound(cost) else None
        self.bound = (
            self.calls * (self.relaxation.floor() + self.relaxation.least_frame()) if self.relaxation else 0.0
        )

    def is_over(self) -> bool:
        return is_proved(self.score, self.bound) or time.monotonic() >= self.deadline

    def _after(self, share: float) -> float:
        """When this share of the remaining time is up."""
        now = time.monotonic()
        return now + share * (self.deadline - now)

    def run(self, improves: bool) -> Iterator[float | Placements]:
        """Yields each higher bound and each cheaper allocation."""
        improves = improves and int(self.function.row_count) <= _RESTRICTED_ROWS * self.seconds
        relaxation, is_finished = self.relaxation, False
        if relaxation:
            blocks = sorted(relaxation.flow.rows, key=lambda block: -relaxation.prices.frequency[block])
            limit, size = _FIRST_SIZE, 0
            for count, block in enumerate(blocks):
                size += relaxation.size(block)
                if size > limit and count:
                    yield from self._raise_bound(relaxation, blocks[:count], Naming.NONE, 1.0, False)
                    limit = _GROWTH * size
            if size > _FIRST_SIZE:
                yield from self._raise_bound(relaxation, blocks, Naming.NONE, 1.0, False)
            tries_whole = size <= _WHOLE_SIZE * self.seconds
            if size > _FIRST_SIZE / 3 or not tries_whole:
                yield from self._raise_bound(relaxation, blocks, Naming.FIXED, 1.0, False)
            if tries_whole:
                is_finished = yield from self._raise_bound(
                    relaxation, blocks, Naming.FIXED, 0.6 if improves else 0.9
                )
        if improves and not self.is_over():
            yield from self._improve()
        if relaxation and is_finished:
            yield from self._raise_bound(relaxation, blocks, Naming.ALL, 0.9)

    def _raise_bound(
        self, relaxation: Relaxation, blocks: list[int], naming: Naming, share: float, is_whole: bool = True
    ) -> Generator[float, None, bool]:
        if self.is_over():
            return False
        chosen = set(blocks)
        program = AllocationModel(relaxation.problem(chosen, naming)).program
        optimum = program.minimize(self._after(share), self.score / self.calls, is_whole)
        if (bound := self.calls * (optimum.bound + relaxation.floor(without=chosen))) > self.bound:
            self.bound = bound
            yield bound
        return optimum.is_finished

    def _improve(self) -> Iterator[Placements]:
        if not (importer := import_allocation(self.function, self.allocated, self.prices)):
            return
        restriction, steering = Restriction(importer, self.prices), self.prices.cost
        usual = steering.price(self.function, self.allocated).score / steering.calls(
            self.function.entry_count
        )
        for names_registers in (False, True):
            model = AllocationModel(restriction.problem(names_registers))
            values = model.program.minimize(self._after(0.8), usual).values
            if values is None:
                return
            webs = Webs(restriction, model, values)
            placements = webs.placements(self._after(0.5))
            if placements and self._is_better(placements):
                yield placements
            if self.is_over() or webs.is_as_priced:
                return

    def rewritten(self, placements: Placements) -> Code:
        importer = import_allocation(self.function, self.allocated, self.prices)
        assert importer is not None
        return placements.rewrite(importer)

    def _is_better(self, placements: Placements) -> bool:
        function = self.function
        try:
            code = self.rewritten(placements)
            check(function, code, cautious=True)
        except (CheckError, RewriterError):
            return False
        # As in refining, a cost for speed does not lengthen code under -Os and -Oz.
        keeps_size = function.optimizes_for_size and self.cost.is_for_speed
        if keeps_size and not (
            has_encodings(function)
            and estimate_size(function, code) <= estimate_size(function, self.allocated)
        ):
            return False
        score = self.cost.price(function, code).score
        is_better = score < self.score * (1 - _ROUNDING)
        self.score = score if is_better else self.score
        return is_better
