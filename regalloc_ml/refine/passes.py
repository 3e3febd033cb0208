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
from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import VirtReg
from regalloc_ml.refine.model.adoption import Adoption
from regalloc_ml.refine.model.homes import homes_of
from regalloc_ml.refine.model.ledger import Ledger
from regalloc_ml.refine.model.pinning import Pinning, why_left_alone
from regalloc_ml.refine.model.prices import Prices
from regalloc_ml.refine.model.prologue import Prologue
from regalloc_ml.refine.model.rewriting import Rewriting, RewritingError
from regalloc_ml.refine.model.timeline import Timeline
from regalloc_ml.refine.model.values import Values
from regalloc_ml.refine.move import Move
from regalloc_ml.refine.moves.keeper import Keeper
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.refine.moves.sampler import Sampler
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
    weights: CostModel,
    effort: int = DEFAULT_EFFORT,
    *,
    keep_size: bool | None = None,
    seed: int = 0,
) -> Refinement:
    """An allocation that costs no more. The same arguments always give the same one.

    Args:
        function: The input.
        allocated: A rewritten copy of its code, such as `Outcome.code`. It is left unchanged.
        weights: The cost model.
        effort: 1 is one pass over the values that cost something. Each further unit adds as much search.
        keep_size: Make no move that is estimated to lengthen the code. By default, under -Os and -Oz.
        seed: Another one makes the search try other moves.
    """
    if not 1 <= effort <= MAX_EFFORT:
        raise RegallocError(f"the effort of refining must be from 1 to {MAX_EFFORT:,}, not {effort}")
    if len(allocated.assignment) != len(allocated.register_class):
        raise RegallocError(f"{function.name} is not allocated, so there is nothing to refine")
    keeps_size = function.optimizes_for_size if keep_size is None else keep_size
    return refine_by(function, allocated, weights, keeps_size, lambda search: improve(search, effort), seed)


def refine_by(
    function: Function,
    allocated: Code,
    weights: CostModel,
    keeps_size: bool,
    lead: Callable[[Refiner], bool],
    seed: int = 0,
) -> Refinement:
    """`lead` makes the moves, or returns False to leave the allocation as it is."""
    before = weights.price(function, allocated).score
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
            search = Refiner(Keeper(adoption.ledger, keeps_size, seed))
            misfits = search.replace_stand_ins(adoption.provisional)
            if not len(misfits):
                if not lead(search):
                    return Refinement(allocated, before, before, (), search.keeper.steps(), "")
                return _conclude(adoption, search.keeper, weights, before)
        pinned = extend(pinned, misfits)
    return Refinement(
        allocated, before, before, (), 0, note or "its allocation cannot be described by routes"
    )


def _length(search: Refiner) -> i64:
    return len(search.ledger.timeline.row) + _EXTRA_LENGTH


def pass_budget(search: Refiner) -> i64:
    return _length(search) * _PASS_STEPS


def first_pass(search: Refiner) -> None:
    keeper = search.keeper
    keeper.grant(pass_budget(search))
    search.descend(True)
    keeper.grant(keeper.budget() + _length(search) * _TRIMMING_STEPS)
    search.trimming.run_pass()


def explore(search: Refiner, units: i64, odds: Sampler) -> None:
    search.keeper.grant(_length(search) * units * _SEARCH_STEPS)
    search.explore(odds)


def last_pass(search: Refiner) -> None:
    search.keeper.grant(pass_budget(search))
    search.descend(False)


def improve(search: Refiner, effort: i64) -> bool:
    first_pass(search)
    if effort > 1:
        explore(search, effort - 1, Sampler(_LEAST_PATIENCE + 2.0 * float(effort), search.keeper.rounding))
        last_pass(search)
    return True


def _conclude(adoption: Adoption, keeper: Keeper, weights: CostModel, before: float) -> Refinement:
    function, note = adoption.values.function, ""
    try:
        code = Rewriting(adoption, keeper.is_routed).rewrite() if keeper.moves else adoption.code
        after = weights.price(function, code).score if keeper.moves else before
        if after < before:
            check(function, code, cautious=True)
            calls = weights.calls(function.entry_count)
            moves = [Move(move.kind, move.values, move.register, calls * move.saved) for move in keeper.moves]
            return Refinement(code, before, after, tuple(moves), keeper.steps(), "")
    except (CheckError, RewritingError) as error:
        note = f"the refined allocation was rejected: {error}"
    return Refinement(adoption.code, before, before, (), keeper.steps(), note)
