"""`--policy optimal` in the commands, and the child that keeps its limits."""

import json
import sys
import time

import pytest
from cc_runs import cc, run

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.commands.compare.gap import GapEnds, measure_gap
from regalloc_ml.optimal import solve as solving
from regalloc_ml.optimal.child import MAX_BYTES, yielded_until
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.builder import FunctionBuilder

needs_solver = pytest.mark.needs("import highspy")
# Its limit is never reached, so that no test depends on the clock.
OPTIMAL = "optimal:600"
WORK = ra.Settings(cost="work")


@pytest.fixture(scope="module")
def function():
    """The optimum keeps `a` in two registers, which the search cannot."""
    builder = FunctionBuilder("twice", registers=4, callee_saved=0)
    entry, loop = builder.block("entry", to="loop"), builder.block("loop", frequency=100, to="loop, exit")
    last = builder.block("exit")
    entry.load("a")
    for register in ("$r2", "$r3"):
        loop.copy(register, "a")
    loop.op("USE", uses="$r2, $r3")
    last.ret()
    return builder.build()


@needs_solver
@pytest.mark.parametrize("cost", [None, "work", "score"])
def test_allocate_gives_the_bound_of_the_cost_that_it_reports(function, cost):
    found, searched = (
        next(ra.allocate([function], name, settings=ra.Settings(cost=cost), workers=1)).record()
        for name in (OPTIMAL, "search")
    )
    assert found["valid"] and found["proved"]
    assert found["bound"] == found["score"] == pytest.approx(105 if cost == "work" else 4.2)
    assert found["score"] < searched["score"]
    assert (searched["bound"], searched["proved"]) == (None, False)


@needs_solver
def test_a_users_cost_is_lowered_and_has_no_bound(function):
    work = ra.WorkWeights()
    cost = ra.CostModel(
        lambda allocation: work.price(allocation.function, allocation.code).score, prices="work"
    )
    (found,) = ra.allocate([function], OPTIMAL, settings=ra.Settings(cost=cost), workers=1)
    assert (found.score, found.bound, found.proved) == (105, None, False)


@needs_solver
def test_without_time_it_is_the_search_with_a_floor():
    trace = bundled("traces") / "x86-64" / "hash.trace"
    hurried, searched = (
        list(ra.allocate([trace], name, settings=WORK, workers=1)) for name in ("optimal:0.000001", "search")
    )
    assert [each.score for each in hurried] == [each.score for each in searched]
    assert all(0 < each.bound <= each.score for each in hurried)


@needs_solver
def test_compare_shows_the_gap_in_tables_markdown_and_json(function, tmp_path):
    comparison = ra.compare([function], ["search", OPTIMAL], bound=600, workers=1)
    rows = {each["policy"]: each for each in comparison.records() if each["scope"] == "all"}
    assert rows["heuristic"]["gap_closed"] == 0 and rows["heuristic"]["proved"] == 0
    assert rows[OPTIMAL]["gap_closed"] == rows[OPTIMAL]["work_gap_closed_by_heat"] == pytest.approx(1)
    assert rows["search"]["work_bound"] == 105
    comparison.write_markdown(tmp_path / "gap.md")
    assert "100.0%" in (tmp_path / "gap.md").read_text() and "Gap closed" in str(comparison)
    assert json.dumps(rows) and ra.compare([function], ["search"], workers=1).records()[0]["bound"] is None


def test_the_gap_by_heat_follows_the_hot_function():
    gap = measure_gap(0, [GapEnds(100, 50, [50]), GapEnds(1000, 900, [1000])], heats=[1, 9])
    assert gap == pytest.approx((950, 0.3, 0.14, 5 / 6, 5 / 14, 1))
    assert measure_gap(0, [GapEnds(7, 7, [7])], [1]).gap_closed is None


@needs_solver
def test_a_plan_keeps_the_solvers_allocation(function, tmp_path):
    (plain,) = ra.tune([function], tmp_path / "plan", 0, workers=1).entries
    (entry,) = ra.tune([function], tmp_path / "plan", 0, solve=600, workers=1).searched
    (replayed,) = ra.allocate([function], tmp_path / "plan", settings=WORK, workers=1)
    assert plain.score > entry.score == replayed.score == 105 and replayed.valid


@needs_solver
def test_explain_names_the_solvers_move(function):
    assert "solved" in str(ra.explain([function], policies=[OPTIMAL], settings=WORK))


def test_without_the_extra_the_error_names_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "highspy", None)
    assert main(["allocate", "--policy", "optimal"]) != 0
    assert "'.[optimal]'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["optimal:0", "optimal:-1", "optimal:", "optimal:nan", "optimal:99999999"])
def test_bad_seconds_are_refused(name):
    with pytest.raises(RegallocError, match=r"seconds must be|optimal:SECONDS"):
        ra.resolve_policy(name)


def test_a_child_that_outlasts_its_time_is_ended():
    def produce():
        time.sleep(3600)
        yield 1

    assert yielded_until(time.monotonic() + 0.01, produce) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")
def test_a_child_that_runs_out_of_memory_keeps_what_it_had():
    def produce():
        yield 1
        yield len(bytes(2 * MAX_BYTES))

    assert yielded_until(time.monotonic() + 600, produce) == [1]


def test_a_fault_in_the_child_is_an_error():
    with pytest.raises(RegallocError, match="ZeroDivisionError"):
        yielded_until(time.monotonic() + 600, lambda: iter([1 / 0]))


@pytest.mark.needs("llvm", "import highspy")
def test_a_program_that_it_compiles_runs_right(tmp_path):
    (tmp_path / "a.c").write_text(
        """
        __attribute__((noinline)) long step(long x) { return 3 * x + 1; }
        __attribute__((noinline)) long walk(long *p, long n) {
          if (!p[0]) return n;
          long a = step(p[1]);
          return a + step(n) + p[2];
        }
        int main(void) { long p[] = {1, 2, 3}; return walk(p, 4); }
        """
    )
    built = cc(OPTIMAL, "clang-22", "-O2", "a.c", "-o", "a", cwd=tmp_path)
    assert (built.returncode, built.stderr) == (0, "")
    assert run(tmp_path / "a").returncode == 23


@needs_solver
def test_a_hurried_policy_does_not_weaken_the_bound_of_compare(function):
    comparison = ra.compare([function], ["optimal:0.000001"], settings=WORK, bound=600, workers=1)
    assert comparison.gap("optimal:0.000001").bound == 105


@needs_solver
def test_a_function_too_large_for_whole_numbers_is_bounded_in_fractions(function, monkeypatch):
    code, cost = ra.run_episode(function).code, ra.WorkWeights()
    floor = solving.solve(function, code, cost, 600, spent=600).bound
    monkeypatch.setattr(solving, "_WHOLE_SIZE", 0)
    assert floor < solving.solve(function, code, cost, 600, improves=False).bound <= 105
