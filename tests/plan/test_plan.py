"""Plans of version 2: their tables, what happens after an edit, and the step from version 1."""

import dataclasses
import pickle
import shutil
from pathlib import Path

import pytest

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.plan.storage import PLAN_FILE, load_plan, open_plan
from regalloc_ml.plan.table import Table, pack_table
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.files import write_trace

FIXTURES = Path(__file__).parents[1] / "fixtures"
SPARSE = bundled("traces") / "x86-64" / "sparse.trace"


def scores(trace, policy):
    return {each.function: each.score for each in ra.allocate([trace], policy, workers=1)}


def edited(path, names):
    """The trace as if these functions had changed in a way that no question of greedy's shows."""
    trace = ra.read_trace(SPARSE)
    trace.stored = [
        dataclasses.replace(each, llvm_digest=each.llvm_digest[::-1]) if each.name in names else each
        for each in trace.stored
    ]
    write_trace(trace, path)
    return path


@pytest.fixture
def plan(tmp_path):
    ra.tune([SPARSE], tmp_path / "plan", 4, settings=ra.Settings(cost="score"), workers=1)
    return tmp_path / "plan"


def test_a_table_finds_exactly_its_keys():
    values = {bytes([number]) * 16: bytes(number) for number in range(0, 200, 2)}
    table = pickle.loads(pickle.dumps(Table(pack_table(values))))
    assert dict(table) == values and not any(bytes([number]) * 16 in table for number in range(1, 255, 2))
    with pytest.raises(ra.RegallocError, match="cut short"):
        Table(pack_table(values)[:100])


def test_an_outdated_entry_shadows_nothing_and_can_be_pruned(plan, tmp_path):
    best = min(load_plan(plan), key=lambda entry: entry.score - entry.heuristic_score)
    new = edited(tmp_path / "new.trace", [best.name])
    assert best.score < scores(new, plan)[best.name] == best.heuristic_score

    notes, count = [], len(load_plan(plan))
    reported = ra.tune([new], plan, 16, seed=1, workers=1, on_note=notes.append).entries
    assert scores(new, plan) == pytest.approx({entry.name: entry.score for entry in reported})
    assert scores(SPARSE, plan)[best.name] == pytest.approx(best.score)
    assert len(load_plan(plan)) == count + 1 and "--prune drops them" in notes[0]

    ra.tune([new, tmp_path / "missing.trace"], plan, 0, prune=True, workers=1, on_error=notes.append)
    assert len(load_plan(plan)) == count + 1
    ra.tune([new], plan, 0, prune=True, workers=1)
    assert sorted(load_plan(plan)) == sorted(reported) and len(list(plan.glob("*.table"))) == 2


def test_stale_heat_is_reported_and_fails_the_gate(plan, tmp_path, capsys):
    work = ra.Settings(weights=ra.WorkWeights())
    heat = {
        each.function: each.score for each in ra.allocate([SPARSE], "heuristic", settings=work, workers=1)
    }
    hottest = max(heat, key=heat.get)
    new = edited(tmp_path / "new.trace", [hottest])
    comparison = ra.compare([new], [plan], workers=1)
    assert comparison.stale_share(str(plan)) == pytest.approx(heat[hottest] / sum(heat.values()))
    assert "of the heat is stale" in str(comparison)

    def status(trace, *flags):
        return main(["compare", str(trace), "--policy", str(plan), "--workers=1", *flags])

    assert [status(SPARSE, "--min_gain=0"), status(new), status(new, "--min_gain=0", "--max_stale=100")] == [
        0,
        0,
        0,
    ]
    assert [status(new, "--min_gain=0"), status(new, "--max_stale=1")] == [1, 1]
    assert "stale, more than 1%" in capsys.readouterr().err


def test_an_unchanged_plan_keeps_its_time(plan):
    before = (plan / PLAN_FILE).stat().st_mtime_ns
    ra.tune([SPARSE], plan, 4, workers=1)
    assert (plan / PLAN_FILE).stat().st_mtime_ns == before


@pytest.mark.parametrize("table", ["allocations", "search"])
def test_a_damaged_table_is_named_and_left_alone(plan, table):
    (path,) = plan.glob(f"{table}-*.table")
    damaged = path.read_bytes()[:-9] + b"different"
    path.write_bytes(damaged)
    with pytest.raises(ra.RegallocError, match="tables are damaged"):
        ra.tune([SPARSE], plan, 8, workers=1)
    assert path.read_bytes() == damaged
    path.unlink()
    with pytest.raises(ra.RegallocError, match=f"{path.name}: No such file"):
        ra.resolve_policy(plan)


def test_tuning_turns_the_first_version_into_allocations_and_loses_nothing(tmp_path):
    shutil.copy(FIXTURES / "plan-v1" / PLAN_FILE, tmp_path)
    old, trace = load_plan(tmp_path), FIXTURES / "trace-v1.trace"
    ra.tune([SPARSE], tmp_path, 0, workers=1)
    assert all(entry in load_plan(tmp_path) for entry in old) and open_plan(tmp_path).has_answers_only
    assert scores(trace, tmp_path) == pytest.approx({entry.name: entry.score for entry in old})
    ra.tune([trace], tmp_path, 0, workers=1)
    assert not open_plan(tmp_path).has_answers_only
    assert len(load_plan(tmp_path)) == len(old) + len(ra.read_trace(SPARSE))
    after = scores(trace, tmp_path)
    assert all(after[entry.name] <= entry.score * (1 + 1e-12) for entry in old)


def test_the_second_version_still_opens():
    entries = load_plan(FIXTURES / "plan-v2")
    assert any(entry.edits for entry in entries)
    expected = {entry.name: entry.score for entry in entries}
    assert scores(FIXTURES / "trace-v3.trace", FIXTURES / "plan-v2") == pytest.approx(expected)
    assert all(len(each.llvm_digest) == 16 for each in ra.read_trace(FIXTURES / "trace-v3.trace").stored)
