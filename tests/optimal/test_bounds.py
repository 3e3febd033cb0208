"""No allocation costs less than its function's bound, and on small functions the solver's meets it."""

import random

import pytest
from exhaustive import allocations, tiny_function
from librt.vecs import vec
from mypy_extensions import i64
from random_functions import random_function, tight_function

import regalloc_ml as ra
from regalloc_ml.checker import check
from regalloc_ml.cost.estimate.frame import Frame
from regalloc_ml.episode.work import Resident
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.optimal import solve as solving
from regalloc_ml.optimal.frames import FrameChoices, members
from regalloc_ml.optimal.solve import TOLERANCE, is_proved, solve
from regalloc_ml.refine import refine
from regalloc_ml.refine.model.colors import colors_of
from regalloc_ml.search.tuning import TuningTask
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.builder import FunctionBuilder

pytestmark = pytest.mark.needs("import highspy")

WORK, SCORE = ra.WorkWeights(), ra.ScoreWeights()
# Never reached, so that no test depends on the clock.
LONG = 600


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr(solving, "yielded_until", lambda deadline, produce: list(produce()))


def solved(function, cost):
    code, bound = solve(function, ra.run_episode(function).code, cost, LONG)
    check(function, code, cautious=True)
    return cost.price(function, code).score, bound


def bound_in_fractions(function, cost, blocks=None):
    relaxation = solving.Relaxation(function, cost)
    chosen = set(list(relaxation.flow.rows)[:blocks])
    program = solving.AllocationModel(relaxation.problem(chosen, solving.Naming.FIXED)).program
    optimum = program.minimize(float("inf"), relaxation.floor(), is_whole=False)
    assert optimum.is_finished
    return optimum.bound + relaxation.floor(without=chosen)


def rivals(function, cost):
    names = ("heuristic", "random:1", "random:2", "search")
    agents = [ra.Agent(ra.resolve_policy(name), ra.Settings(cost=cost)) for name in names]
    return [refine(function, ra.run_episode(function, agent).code, cost).after for agent in agents]


def test_on_tiny_functions_exhaustive_search_finds_nothing_cheaper():
    met = 0
    for seed in range(12):
        function = tiny_function(seed)
        codes = list(allocations(function, most_added=3))
        for cost in (WORK, SCORE) if codes else ():
            least = min(cost.price(function, code).score for code in codes)
            own, bound = solved(function, cost)
            assert bound <= own <= least * (1 + TOLERANCE), (seed, cost.name)
            met += is_proved(least, bound)
    assert met >= 12


@pytest.mark.parametrize(
    "cost", [WORK, SCORE, ra.WorkWeights(1, 0, 7), ra.ScoreWeights(copy=3, load=0.5)], ids=repr
)
def test_no_allocation_of_a_random_function_is_below_the_bound(cost):
    for function in [tight_function(0), *(random_function(seed, seed % 3 + 1, 4) for seed in range(4))]:
        assert 0 < bound_in_fractions(function, cost) <= min(rivals(function, cost)) * (1 + TOLERANCE)


@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_no_allocation_of_a_bundled_function_is_below_the_bound(target):
    stored = [
        each for path in ra.find_traces([bundled("traces") / target]) for each in ra.read_trace(path).stored
    ]
    for each in sorted(stored, key=lambda each: each.rows)[:12:2]:
        function = each.decode()
        for cost in (WORK, SCORE):
            tuned = TuningTask(ra.Settings(cost=cost), 0)(Resident(each), (None, 16)).score
            least = min(tuned, *rivals(function, cost)) * (1 + TOLERANCE)
            assert bound_in_fractions(function, cost) <= least
            assert bound_in_fractions(function, cost, blocks=2) <= least


@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_no_frame_is_cheaper_than_the_choice_that_stands_for_it(target):
    """This ties the bound to the estimate of shrink-wrapping, which it cannot see into."""
    rng, wrapped = random.Random(0), 0
    for function in (
        each for path in ra.find_traces([bundled("traces") / target]) for each in ra.read_trace(path)
    ):
        frames, frame = FrameChoices(function, WORK, 0, 0, errs_low=True), Frame(function)
        layout, registers = list(function.blocks.layout), colors_of(function.registers).representative
        optional = [frame.saves(registers[color]) for color in members(frames.optional & frames.banks[0])]
        choices = list(frames.choices(set(frames.runs.values()), (True, False)))
        for _ in range(20):
            blocks = rng.sample(layout, min(len(layout), rng.randint(1, 3)))
            count, size = rng.randrange(4), rng.choice([0, 4, 8, 16, 100, 1000])
            runs = max(frames.runs[block] for block in blocks)
            fitting = [
                each
                for each in choices
                if (each.runs, each.counts[0]) == (runs, count) and each.slot_bytes <= size
            ]
            instructions, reads, writes = frame.work(sum(optional[:count]), size, vec[i64](blocks))
            assert fitting[-1].price <= (instructions + 2 * reads + 2 * writes) * (1 + TOLERANCE)
            wrapped += runs < 1
    assert wrapped


def test_a_value_is_in_two_registers_at_once():
    builder = FunctionBuilder("twice", registers=4, callee_saved=1)
    entry, loop = builder.block("entry", to="loop"), builder.block("loop", frequency=100, to="loop, exit")
    last = builder.block("exit")
    entry.load("a")
    # The loop needs it in the lower half of the registers and in the last one, which no one register is.
    loop.op("USE", uses="a:low")
    loop.copy("$r3", "a")
    loop.op("USE", uses="$r3")
    last.ret()
    function = builder.build()
    own, bound = solved(function, SCORE)
    assert bound <= own == pytest.approx(SCORE.load + SCORE.copy)
    assert own < min(rivals(function, SCORE))


def test_the_floor_proves_a_function_without_the_solver(monkeypatch):
    monkeypatch.delattr(solving, "yielded_until")
    builder = FunctionBuilder("small")
    entry = builder.block("entry")
    entry.copy("a", "$r0")
    entry.constant("b")
    entry.store("a, b")
    entry.ret()
    assert solved(builder.build(), WORK) == (5.0, 5.0)
