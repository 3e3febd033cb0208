"""Improve a finished allocation by taking values out of it, and putting them back on cheaper routes.

A value is a virtual register of the input. At each point it is in at most one register, and perhaps in its slot too.
Its route says where, and so which copies, spills, reloads, rematerializations and folds it needs. With all other
routes fixed, the cheapest route for one value is nearly a shortest path, and can be found outright:

1. Within a block, a sweep carries the cheapest price and the set of registers that have it (sweep.py).
2. That prices each block for a few choices of place at its two ends. No instruction can stand on an edge, so what a
   block needs must be on offer at the end of all its predecessors. Variable elimination finds the best choices
   over the whole graph, loops included (router.py, elimination.py).

Greedy never looks back like this. It cut each range while others were still to come, and took callee-saved registers
to be free. So the first pass reroutes each value that costs something, the dearest first, and then tries to vacate
callee-saved registers and to let the prologue sink (search.py, trimming.py).

That ends where no value can gain alone. The search then draws an instruction by its cost, and lets its value claim an
occupied register in the loop or the few blocks around. Those that it displaces are rerouted, only there, and one of
them may displace others in its turn. The ledger keeps the exact cost, the prologue's included, and takes back the
whole attempt unless it is about as cheap as before (attempt.py, keeper.py). In the end the best allocation counts.

It ends because every attempt spends steps of a budget, which is the function's length times the effort. Nothing rests
on its being right: the result must pass the checker and cost less under the model itself, or the input is returned.
"""

from collections.abc import Callable
from typing import Final, NamedTuple

from librt.vecs import extend, vec
from mypy_extensions import i64

from regalloc_ml.checker.errors import CheckError
from regalloc_ml.checker.proof import check
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import VirtReg
from regalloc_ml.refine.adoption import Adoption
from regalloc_ml.refine.homes import homes_of
from regalloc_ml.refine.keeper import Keeper
from regalloc_ml.refine.ledger import Ledger
from regalloc_ml.refine.moves import Move
from regalloc_ml.refine.odds import Odds
from regalloc_ml.refine.pinning import Pinning, why_left_alone
from regalloc_ml.refine.prices import Prices
from regalloc_ml.refine.prologue import Prologue
from regalloc_ml.refine.rewriting import Rewriting, RewritingError
from regalloc_ml.refine.search import Search
from regalloc_ml.refine.timeline import Timeline
from regalloc_ml.refine.values import Values
from regalloc_ml.scoring.models import price
from regalloc_ml.scoring.score import ScoreWeights
from regalloc_ml.scoring.work import WorkWeights
from regalloc_ml.support.errors import RegallocError

DEFAULT_EFFORT: Final = 8
MAX_EFFORT: Final = 1_000_000

# Each start pins the values that the one before could not describe.
_MAX_STARTS: Final = 5
# Budgets, in steps for each instruction: a pass over the values, one over the prologue, and a unit of effort.
_PASS_STEPS: Final = 60
_TRIMMING_STEPS: Final = 10
_SEARCH_STEPS: Final = 50
# A function counts as so much longer, since the shortest still need a few attempts.
_EXTRA_LENGTH: Final = 60
_LEAST_PATIENCE: Final = 12.0


class Refinement(NamedTuple):
    """What `refine` found.

    Attributes:
        code: Rewritten code. It is the very one that was given, if nothing cheaper was found.
        before, after: The two costs, under the weights.
        moves: What led from one to the other, in order.
        steps: The work that it took, in the units of its budget.
        note: Why the function was left alone or the result discarded, or "".
    """

    code: Code
    before: float
    after: float
    moves: tuple[Move, ...]
    steps: int
    note: str


def refine(
    function: Function,
    allocated: Code,
    weights: ScoreWeights | WorkWeights,
    effort: int = DEFAULT_EFFORT,
    *,
    keep_size: bool | None = None,
) -> Refinement:
    """An allocation that costs no more. The same arguments always give the same one.

    Args:
        function: The input.
        allocated: A rewritten copy of its code, such as `Outcome.code`. It is left unchanged.
        weights: The cost model.
        effort: 1 is one pass over the values that cost something. Each further unit adds as much search.
        keep_size: Make no move that is estimated to lengthen the code. By default, under -Os and -Oz.
    """
    if not 1 <= effort <= MAX_EFFORT:
        raise RegallocError(f"the effort of refining must be from 1 to {MAX_EFFORT:,}, not {effort}")
    if len(allocated.assignment) != len(allocated.register_class):
        raise RegallocError(f"{function.name} is not allocated, so there is nothing to refine")
    keeps_size = function.optimizes_for_size if keep_size is None else keep_size
    return refine_by(function, allocated, weights, keeps_size, lambda search: _improve(search, effort))


def refine_by(
    function: Function,
    allocated: Code,
    weights: ScoreWeights | WorkWeights,
    keeps_size: bool,
    improve: Callable[[Search], bool],
) -> Refinement:
    """`improve` makes the moves, or returns False to leave the allocation as it is."""
    before = price(function, allocated, weights).score
    note, prices = why_left_alone(function), Prices(function, weights)
    pinned = vec[VirtReg]()
    for _ in range(0 if note else _MAX_STARTS):
        pinning = Pinning(function, allocated, homes_of(function.registers))
        if not pinning.survey(pinned):
            break
        timeline = Timeline(pinning)
        values = Values(pinning, timeline, prices)
        values.describe()
        adoption = Adoption(Ledger(values, Prologue(timeline, prices)))
        misfits = adoption.adopt()
        if not len(misfits):
            search = Search(Keeper(adoption.ledger, keeps_size))
            misfits = search.replace_stand_ins(adoption.provisional)
            if not len(misfits):
                if not improve(search):
                    return Refinement(allocated, before, before, (), search.keeper.steps(), "")
                return _conclude(adoption, search.keeper, weights, before)
        pinned = extend(pinned, misfits)
    return Refinement(
        allocated, before, before, (), 0, note or "its allocation cannot be described by routes"
    )


def _length(search: Search) -> i64:
    return len(search.ledger.timeline.row) + _EXTRA_LENGTH


def pass_budget(search: Search) -> i64:
    return _length(search) * _PASS_STEPS


def first_pass(search: Search) -> None:
    keeper = search.keeper
    keeper.grant(pass_budget(search))
    search.descend(True)
    keeper.grant(keeper.budget() + _length(search) * _TRIMMING_STEPS)
    search.trimming.run_pass()


def explore(search: Search, units: i64, odds: Odds) -> None:
    search.keeper.grant(_length(search) * units * _SEARCH_STEPS)
    search.explore(odds)


def last_pass(search: Search) -> None:
    search.keeper.grant(pass_budget(search))
    search.descend(False)


def _improve(search: Search, effort: i64) -> bool:
    first_pass(search)
    if effort > 1:
        explore(search, effort - 1, Odds(_LEAST_PATIENCE + 2.0 * float(effort), search.keeper.rounding))
        last_pass(search)
    return True


def _conclude(
    adoption: Adoption, keeper: Keeper, weights: ScoreWeights | WorkWeights, before: float
) -> Refinement:
    function, note = adoption.values.function, ""
    try:
        code = Rewriting(adoption, keeper.is_routed).rewrite() if keeper.moves else adoption.code
        after = price(function, code, weights).score if keeper.moves else before
        if after < before:
            check(function, code, cautious=True)
            calls = float(function.entry_count or 1) if isinstance(weights, WorkWeights) else 1.0
            moves = [Move(move.kind, move.values, move.register, calls * move.saved) for move in keeper.moves]
            return Refinement(code, before, after, tuple(moves), keeper.steps(), "")
    except (CheckError, RewritingError) as error:
        note = f"the refined allocation was rejected: {error}"
    return Refinement(adoption.code, before, before, (), keeper.steps(), note)
