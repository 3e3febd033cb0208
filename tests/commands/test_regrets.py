"""`collect --regrets` stores true costs, the same for any workers, and loses nothing."""

import gc
import itertools
import json
import math
import shutil

import pytest
from episode_samples import ROOT
from rehome import REHOME
from toy_functions import crowded

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.decisions.registry import BUILT_IN, OPTIONAL
from regalloc_ml.episode import forks
from regalloc_ml.logs import regrets
from regalloc_ml.trace.module import Trace

pytestmark = pytest.mark.needs("import pyarrow", "import pandas")

FIXTURE = ROOT / "tests" / "fixtures" / "regrets-v1"
TRACES = [ra.read_trace(ROOT / f"traces/x86-64/{name}.trace") for name in ("compressor", "sparse", "graph")]
SMALL = (each for trace in TRACES for each in trace.stored if each.rows < 220 and each.name != "main")
STORED = [each for each in SMALL if ra.run_episode(each.decode()).decisions][:8]
MODULE = Trace("module", {}, STORED)
FUNCTIONS = {each.name: each.decode() for each in STORED}
TOYS = [crowded("f", values) for values in (5, 6, 7)]
WORK = ra.Settings(cost="work")


def frame(folder):
    import pandas

    return pandas.read_parquet(folder)


def collect(traces, folder, policy="heuristic", **options):
    return ra.collect_regrets(traces, folder, policy, **{"workers": 1, "samples": 2, "answers": 3, **options})


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


@pytest.mark.parametrize("kind", [*BUILT_IN, *OPTIONAL, REHOME], ids=lambda kind: getattr(kind, "name", kind))
def test_a_cost_is_that_of_a_whole_episode_with_one_answer_changed(tmp_path, kind):
    # Few ranges have another home.
    collect(MODULE, tmp_path, decisions=[kind], settings=WORK, samples=20 if kind is REHOME else 2)
    name = getattr(kind, "name", kind)
    settings = ra.Settings(cost="work", decisions=[] if name in BUILT_IN else [kind])
    rows = frame(tmp_path / name)
    assert any(len(set(costs)) > 1 for costs in rows.costs)
    for row in rows.itertuples():
        function = FUNCTIONS[row.function]
        assert row.cost == row.costs[0] == row.heuristic_cost == row.heat
        assert row.answer == row.answers[0] and row.regret == row.cost - min(row.costs)
        assert len(set(row.answers)) == len(row.costs) <= 3
        episode = ra.Episode(function, ra.Agent(None, settings), pause=[name])
        while episode.decision.ordinal < row.ordinal:
            episode.answer()
        for feature, values in episode.features().items():
            assert getattr(row, f"feature_{feature}") == pytest.approx(values, nan_ok=True, rel=0, abs=0)
        assert [episode.fork().finish(answer).score for answer in row.answers.tolist()] == list(row.costs)


@pytest.mark.parametrize(
    "policy",
    [
        "x86-64-full",
        "random:3",
        "fixed",
        "search",
        ra.Advisor(evict=lambda seen: seen.legal[0], name="first"),
    ],
    ids=lambda policy: getattr(policy, "name", policy),
)
def test_under_any_policy_its_own_answer_has_its_own_cost(tmp_path, policy):
    kinds = ["evict", "priority", *OPTIONAL]
    collect(MODULE, tmp_path, policy, decisions=kinds, samples=1, answers=2, settings=WORK)
    own = {each.function: each.score for each in ra.allocate(MODULE, policy, settings=WORK, workers=1)}
    rows = [row for kind in kinds for row in frame(tmp_path / kind).itertuples()]
    assert len({row.kind for row in rows}) >= 5
    if policy == "search":
        assert sum(row.cost for row in rows) < sum(row.heuristic_cost for row in rows)
    else:
        assert all(row.cost == own[row.function] for row in rows)


def test_decisions_that_no_listener_hears_are_passed_over(tmp_path, monkeypatch):
    """As the heuristic's masked evictions are, which are rare."""

    def hearing_odd_ones(*arguments, listener, **options):
        calls = itertools.count()
        odd = listener and (lambda *heard: next(calls) % 2 and listener(*heard))
        return ra.Episode(*arguments, listener=odd, **options)

    collect(TOYS[2], tmp_path / "all", decisions="evict", samples=99, answers=None)
    monkeypatch.setattr(forks, "Episode", hearing_odd_ones)
    collect(TOYS[2], tmp_path / "odd", decisions="evict", samples=2, answers=None)
    every, odd = frame(tmp_path / "all/evict"), frame(tmp_path / "odd/evict")
    assert [ordinal % 2 for ordinal in odd.ordinal] == [1, 1]
    for row in odd.itertuples():
        same = every.iloc[row.ordinal]
        assert dict(zip(row.answers, row.costs, strict=True)) == dict(
            zip(same.answers, same.costs, strict=True)
        )


def test_a_plan_and_a_sampling_model_answer_too(tmp_path):
    ra.tune(TOYS, tmp_path / "plan", 8, workers=1)
    assert sum(each.forks for each in collect(TOYS, tmp_path / "planned", tmp_path / "plan"))
    collect(MODULE, tmp_path / "greedy", "linear", decisions="evict", samples=1, answers=2)
    hot = ra.Sampling(temperature=100)
    collect(MODULE, tmp_path / "hot", "linear", decisions="evict", samples=1, answers=2, sampling=hot)
    assert list(frame(tmp_path / "greedy/evict").answer) != list(frame(tmp_path / "hot/evict").answer)


def test_the_files_depend_on_neither_workers_nor_order_nor_interruptions(tmp_path):
    traces = [MODULE, *(Trace(f"toy{at}", {}, [each.stored]) for at, each in enumerate(TOYS))]
    collect(traces, tmp_path / "whole", workers=2)
    collect(traces[:1:-1], tmp_path / "pieces", decisions="priority")
    calls = itertools.count()

    def stop(trace):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return table(*trace)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        table = regrets._table
        patch.setattr(regrets, "_table", lambda *given: stop(given))
        collect(traces, tmp_path / "pieces")
    whole = contents(tmp_path / "whole")
    assert contents(tmp_path / "pieces").items() < whole.items()
    assert not all(each.skipped for each in collect(traces, tmp_path / "pieces"))
    assert contents(tmp_path / "pieces") == whole
    assert all(each.skipped for each in collect(traces, tmp_path / "pieces"))
    collect(traces, tmp_path / "seeded", seed=1)
    assert list(frame(tmp_path / "seeded/priority").ordinal) != list(
        frame(tmp_path / "whole/priority").ordinal
    )


def test_rows_are_written_as_they_come(tmp_path, monkeypatch):
    import pyarrow.parquet

    collect(MODULE, tmp_path / "one", decisions="evict")
    monkeypatch.setattr(regrets, "_GROUP_BYTES", 1)
    (result,) = collect(MODULE, tmp_path / "many", decisions="evict")
    assert pyarrow.parquet.read_metadata(result.files["evict"]).num_row_groups == result.rows["evict"] > 1
    assert frame(tmp_path / "many/evict").to_json() == frame(tmp_path / "one/evict").to_json()


def test_no_function_waits_for_the_garbage_collector(tmp_path):
    """The command runs it rarely, so memory would grow with the number of functions."""

    def episodes():
        return sum(type(each) is ra.Episode for each in gc.get_objects())

    gc.disable()
    try:
        before = episodes()
        collect(TOYS, tmp_path)
        assert episodes() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "other",
    [{"policy": "random"}, {"seed": 1}, {"samples": 3}, {"settings": WORK}],
    ids=lambda each: min(each),
)
def test_another_recipe_is_refused_unless_it_may_overwrite(tmp_path, other):
    collect(TOYS[:2], tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ra.RegallocError, match="pass --overwrite"):
        collect(TOYS[2], tmp_path, **other)
    assert contents(tmp_path) == before
    collect(TOYS[2], tmp_path, overwrite=True, **other)
    assert len(contents(tmp_path)) == 2


def test_a_changed_trace_replaces_its_own_rows_and_no_others(tmp_path):
    def after(folder, function, module="a"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        ra.write_trace(Trace(module, {}, [crowded(function).stored]), tmp_path / folder / "a.trace")
        notes.clear()
        collect(tmp_path / folder, tmp_path / "data", decisions="evict", on_note=notes.append)
        return set(frame(tmp_path / "data/evict").function)

    notes = []
    assert after("O2/project", "old") == {"old"}
    assert after("Os/project", "small") == {"old", "small"}
    assert after("O2/project", "new") == {"new", "small"}
    assert notes[1:] == [
        "removed 1 of the data set's files, whose traces have changed",
        "1 of the data set's files are of other traces, and stay; --overwrite removes them",
    ]
    assert after("O2/project", "next", module="b") == {"new", "small", "next"}


def test_an_edited_feature_is_another_recipe(tmp_path):
    collect(TOYS, tmp_path, settings=ra.Settings(features=[ra.feature("edited", "")(lambda column: 1.0)]))
    with pytest.raises(ra.RegallocError, match="pass --overwrite"):
        collect(TOYS, tmp_path, settings=ra.Settings(features=[ra.feature("edited", "")(lambda column: 2.0)]))


def test_a_failing_function_is_left_out_and_tried_again(tmp_path):
    def answer(seen):
        return -1 if seen.function == "g" and not (tmp_path / "mended").exists() else None

    module, errors = Trace("both", {}, [TOYS[0].stored, crowded("g").stored]), []
    policy = ra.Advisor(evict=answer)
    (result,) = collect(module, tmp_path / "data", policy, on_error=errors.append)
    assert result.left_out == len(errors) == 1 and set(frame(tmp_path / "data/evict").function) == {"f"}
    (tmp_path / "mended").touch()
    collect(module, tmp_path / "data", policy)
    assert set(frame(tmp_path / "data/evict").function) == {"f", "g"}


def test_a_policy_that_does_not_repeat_itself_is_refused(tmp_path):
    calls = itertools.count()
    drifting = ra.Advisor(evict=lambda seen: seen.legal[-(next(calls) > 2)])
    with pytest.raises(ra.RegallocError, match="two episodes have different costs"):
        collect(TOYS[2], tmp_path, drifting, decisions="evict")
    assert not contents(tmp_path)


def test_an_allocator_without_answers_is_refused(tmp_path):
    class Whole(ra.Allocator):
        def allocate(self, function, settings, greedy):
            return greedy()

    with pytest.raises(ra.RegallocError, match="no answers to fork"):
        collect(TOYS, tmp_path, Whole(name="whole"))


def test_odd_names_and_empty_modules_reach_pandas(tmp_path):
    for name, function in (("_hidden", crowded("caf\udce9")), ("a=b", crowded("few", 1))):
        ra.write_trace(function, tmp_path / f"{name}.trace")
    collect(tmp_path, tmp_path / "data")
    rows = frame(tmp_path / "data/evict")
    assert set(zip(rows.module, rows.function, strict=True)) == {("_hidden", "caf\\udce9")}


def test_the_command(tmp_path, capsys):
    ra.write_trace(TOYS, tmp_path / "toys.trace")
    command = ["collect", str(tmp_path), "--output", str(tmp_path / "data"), "--workers", "1"]
    assert main([*command, "--regrets", "--decision", "evict", "--samples", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == {"evict": len(frame(tmp_path / "data/evict"))}
    for flags in (["--samples", "1"], ["--regrets", "--backend", "llvm"], ["--regrets", "--decision", "x"]):
        assert main([*command, *flags]) != 0


def test_a_users_kind_reaches_the_workers_from_its_file(tmp_path):
    ra.write_trace(MODULE, tmp_path / "module.trace")
    flags = [
        "--regrets",
        "--decision",
        f"{ROOT}/tests/helpers/rehome.py:REHOME",
        "--samples",
        "1",
        "--workers",
        "2",
    ]
    try:
        assert main(["collect", str(tmp_path), "--output", str(tmp_path / "data"), *flags]) == 0
    finally:
        ra.declare_decision(REHOME)
    assert len(frame(tmp_path / "data/rehome")) == len(STORED)


def test_the_stored_fixture_opens():
    (path,) = (FIXTURE / "evict").iterdir()
    header = regrets.read_part_header(path)
    assert (header.version, header.kind, header.target) == (1, "evict", "toy")
    signature = ra.Settings().signature("evict")
    rows = list(regrets.read_part(path, ["ordinal", "answers", "costs"], signature))
    assert [row["costs"] for row in rows] == list(map(list, frame(path).costs))
    episode = ra.Episode(TOYS[2])
    assert (rows[0]["ordinal"], rows[0]["observation"]) == (0, episode.decision.observation)
    assert math.isclose(rows[0]["costs"][1], episode.finish(rows[0]["answers"][1]).score)


def test_a_damaged_or_newer_file_is_named(tmp_path):
    (path,) = (FIXTURE / "evict").iterdir()
    whole, copy = path.read_bytes(), tmp_path / "evict" / path.name
    shutil.copytree(path.parent, copy.parent)
    for content, cause in (
        (whole[:-9], "Parquet"),
        (whole.replace(b'"version":1', b'"version":7'), "version 7"),
    ):
        copy.write_bytes(content)
        with pytest.raises(ra.RegallocError, match=f"{path.name}: cannot read the regrets: .*{cause}"):
            collect(TOYS, tmp_path)
