"""Improve a finished allocation by local search: unassign a few values, and place them again more cheaply.

A value is a virtual register of the input. At each point it is in at most one register, and perhaps in its spill slot
too. Its placement says where, and so which copies, spills, reloads, rematerializations and folds it needs. model/ holds
a placement for every value, with their exact cost. A register with all its parts is called a color there.

While all other values stay, the cheapest placement for one is nearly a shortest path. placement/ finds it outright:

1. Within a block, a forward sweep carries the least price and the set of colors that have it (sweep.py).
2. That prices each block for a few locations at its entry and its exit. No instruction can stand on an edge, so what a
   block needs must be there at the end of all its predecessors. Variable elimination finds the best locations over
   the whole graph, loops included (placer.py, elimination.py).
3. Walking back through each block writes down the instructions that give that price (backtrace.py).

moves/ chooses whom to place again. Greedy split each range while others were still to come, and took callee-saved
registers to be free. So the first pass reassigns each value that costs something, the dearest first (refiner.py). Then
it tries to vacate callee-saved registers and to let the prologue sink (prologue_moves.py).

That ends where no value can gain alone, and exploring goes on by simulated annealing. It draws a costly instruction
(sites.py), and lets its value claim an occupied color in the loop or the few blocks around. The values that it evicts
are reassigned, only there, and one of them may evict others in its turn (transaction.py). The whole attempt is undone
unless it is about as cheap as before, and in the end the best solution counts (annealer.py). A last pass reassigns
each costly value once more.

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
from regalloc_ml.cost.named import CostChoice, find_cost
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.encodings import has_encodings
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import VirtReg
from regalloc_ml.refine.model.colors import colors_of
from regalloc_ml.refine.model.importer import Importer
from regalloc_ml.refine.model.pinning import Pinning, why_left_alone
from regalloc_ml.refine.model.prices import Prices
from regalloc_ml.refine.model.prologue import Prologue
from regalloc_ml.refine.model.rewriter import Rewriter, RewriterError
from regalloc_ml.refine.model.solution import Solution
from regalloc_ml.refine.model.timeline import Timeline
from regalloc_ml.refine.model.values import Values
from regalloc_ml.refine.move import Move
from regalloc_ml.refine.moves.annealer import Annealer
from regalloc_ml.refine.moves.refiner import Refiner
from regalloc_ml.support.errors import RegallocError

DEFAULT_EFFORT: Final = 8
MAX_EFFORT: Final = 1_000_000

# Each start pins the values that the one before could not describe.
_MAX_STARTS: Final = 5
# Budgets, in steps for each instruction: a pass over the values, one over the prologue, and a unit of effort.
_PASS_STEPS: Final = 60
_PROLOGUE_STEPS: Final = 10
_EXPLORING_STEPS: Final = 50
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
    weights: CostChoice,
    effort: int = DEFAULT_EFFORT,
    *,
    keep_size: bool | None = None,
    seed: int = 0,
) -> Refinement:
    """An allocation that costs no more. The same arguments always give the same one.

    Args:
        function: The input.
        allocated: A rewritten copy of its code, such as `Outcome.code`. It is left unchanged.
        weights: The cost model, as `Settings` takes it.
        effort: 1 is one pass over the values that cost something. Each further unit adds as much search.
        keep_size: Make no move that is estimated to lengthen the code. By default, under -Os and -Oz, if the cost
            is work or the score.
        seed: Another one makes the search try other moves.
    """
    if not 1 <= effort <= MAX_EFFORT:
        raise RegallocError(f"the effort of refining must be from 1 to {MAX_EFFORT:,}, not {effort}")
    if len(allocated.assignment) != len(allocated.register_class):
        raise RegallocError(f"{function.name} is not allocated, so there is nothing to refine")
    cost = find_cost(weights)
    keeps_size = function.optimizes_for_size and cost.is_for_speed if keep_size is None else keep_size
    rounds: list[Refinement] = []
    for steering in cost.steering():
        # A cost without prices of its own must not fail for those of size.
        if cost.has_prices or not steering.counts_bytes or has_encodings(function):
            code = rounds[-1].code if rounds else allocated
            rounds.append(
                refine_by(function, code, cost, keeps_size, lambda own: improve(own, effort), seed, steering)
            )
    moves = tuple([move for each in rounds for move in each.moves])
    steps, note = sum([each.steps for each in rounds]), "" if moves else rounds[0].note
    return Refinement(rounds[-1].code, rounds[0].before, rounds[-1].after, moves, steps, note)


def refine_by(
    function: Function,
    allocated: Code,
    weights: CostModel,
    keeps_size: bool,
    make_moves: Callable[[Refiner], bool],
    seed: int = 0,
    steering: CostModel | None = None,
) -> Refinement:
    """`make_moves` makes the moves, or returns False to leave the allocation as it is.

    They follow the prices of `steering`, by default the first that `weights` names, and `weights` has the last word.
    """
    before = weights.price(function, allocated).score
    note, prices = why_left_alone(function), Prices(function, steering or weights.steering()[0])
    pinned = vec[VirtReg]()
    for _ in range(0 if note else _MAX_STARTS):
        pinning = Pinning(function, allocated, colors_of(function.registers))
        if not pinning.survey(pinned):
            break
        timeline = Timeline(pinning)
        values = Values(pinning, timeline, prices)
        values.describe()
        importer = Importer(Solution(values, Prologue(timeline, prices)))
        to_pin = importer.run()
        if not len(to_pin):
            refiner = Refiner(
                Annealer(importer.solution, keeps_size, seed), before / weights.calls(function.entry_count)
            )
            to_pin = refiner.replace_placeholders(importer.placeholders)
            if not len(to_pin):
                if not make_moves(refiner):
                    return Refinement(allocated, before, before, (), refiner.annealer.steps(), "")
                return _conclude(importer, refiner.annealer, weights, before)
        pinned = extend(pinned, to_pin)
    return Refinement(allocated, before, before, (), 0, note or "refining cannot describe its allocation")


def _length(refiner: Refiner) -> i64:
    return len(refiner.solution.timeline.row) + _EXTRA_LENGTH


def pass_budget(refiner: Refiner) -> i64:
    return _length(refiner) * _PASS_STEPS


def first_pass(refiner: Refiner) -> None:
    annealer = refiner.annealer
    annealer.set_budget(pass_budget(refiner))
    refiner.descend(True)
    annealer.set_budget(annealer.budget() + _length(refiner) * _PROLOGUE_STEPS)
    refiner.prologue_moves.run_pass()


def anneal(refiner: Refiner, units: i64) -> None:
    """Exploring, and the last pass."""
    annealer = refiner.annealer
    annealer.set_budget(_length(refiner) * units * _EXPLORING_STEPS)
    refiner.explore(_LEAST_PATIENCE + 2.0 * float(units + 1))
    annealer.set_budget(pass_budget(refiner))
    refiner.descend(False)


def improve(refiner: Refiner, effort: i64) -> bool:
    first_pass(refiner)
    if effort > 1:
        anneal(refiner, effort - 1)
    return True


def _conclude(importer: Importer, annealer: Annealer, weights: CostModel, before: float) -> Refinement:
    function, note = importer.values.function, ""
    try:
        code = Rewriter(importer, annealer.is_reassigned).rewrite() if annealer.moves else importer.code
        after = weights.price(function, code).score if annealer.moves else before
        if after < before:
            check(function, code, cautious=True)
            scale = weights.calls(function.entry_count)
            if weights not in weights.steering():
                # The moves were priced in another unit, so they share out what the whole saves.
                scale = (before - after) / (sum([move.saved for move in annealer.moves]) or 1.0)
            moves = [
                Move(move.kind, move.values, move.register, scale * move.saved) for move in annealer.moves
            ]
            return Refinement(code, before, after, tuple(moves), annealer.steps(), "")
    except (CheckError, RewriterError) as error:
        note = f"the refined allocation was rejected: {error}"
    return Refinement(importer.code, before, before, (), annealer.steps(), note)
