"""`Offline` learns from stored regrets without episodes, a teacher is replayed once, and heat weighs functions."""

import collections
import math

import numpy as np
import pytest
from toy_functions import crowded
from training_samples import FEW, last_checkpoint, rounds_of, run

import regalloc_ml as ra
from regalloc_ml.logs.regrets import read_part
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.local import InlinePool
from regalloc_ml.training import tasks
from regalloc_ml.training.corpus import load_corpora
from regalloc_ml.training.demonstrations import Demonstrations
from regalloc_ml.training.network import new_model
from regalloc_ml.training.seen import seen_by
from regalloc_ml.training.stored_regrets import StoredRegrets

pytestmark = pytest.mark.needs("import pyarrow")

TOYS = [crowded("f", values, frequency) for values in (7, 8) for frequency in (2, 200)]


@pytest.fixture(scope="module")
def toy_regrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regrets")
    settings = ra.Settings(features=["loop_depth"], decisions=["spill_weight"])
    ra.collect_regrets(TOYS, folder, "heuristic", samples=20, settings=settings, workers=1)
    return folder


def corpus_of(data=None, settings=None, **options):
    return load_corpora(
        data or ra.Data(TOYS, TOYS), InlinePool(), settings or ra.Settings(), Reporter(), **options
    )[0]


def test_it_learns_without_episodes_and_resumes_to_the_same_policy(tmp_path, monkeypatch):
    ra.collect_regrets(FEW, tmp_path / "regrets", "heuristic", decisions="evict", answers=4, workers=1)
    stage = ra.Offline(
        regrets=tmp_path / "regrets",
        rounds=2,
        validate_every=1,
        steps=60,
        batch_size=64,
        learning_rate=0.02,
        temperature=0.02,
    )
    data = ra.Data(FEW)
    stopped = rounds_of(tmp_path / "resumed", stage, data=data)
    next(stopped), next(stopped)
    stopped.close()

    episodes, start = collections.Counter(), tasks.Task.start
    monkeypatch.setattr(
        tasks.Task, "start", lambda task, *given: episodes.update([type(task)]) or start(task, *given)
    )
    monkeypatch.setattr(tasks, "Forker", None)
    monkeypatch.setattr(tasks.Teach, "_episode", None)
    run(tmp_path / "whole", stage, data=data)
    assert set(episodes) == {tasks.Score}

    # So few rows teach nothing about other functions, but on them it must beat the policy that was forked.
    stored = StoredRegrets("evict", corpus_of(data), [tmp_path / "regrets"])
    records, _, costs = stored.read(np.arange(len(stored)))
    runner = ra.Agent(load_policy(last_checkpoint(tmp_path / "whole"))).runners["evict"]
    logits = np.where(np.isfinite(costs), [runner.outputs(record.tobytes()) for record in records], -np.inf)
    assert costs[np.arange(len(costs)), logits.argmax(axis=1)].sum() < np.nanmin(costs, axis=1).sum() / 2 < 0

    assert [each.number for each in run(tmp_path / "resumed", stage, data=data)] == [2]
    whole, resumed = (load_policy(last_checkpoint(tmp_path / name)) for name in ("whole", "resumed"))
    assert whole.models == resumed.models and whole.trained_for == "x86-64"
    ra.collect_regrets(TOYS, tmp_path / "regrets", "heuristic", decisions="evict", answers=4, workers=1)
    with pytest.raises(ra.RegallocError, match="stage 1's regrets has changed"):
        run(tmp_path / "resumed", stage, data=data)


def test_a_number_moves_to_the_answers_that_gain(tmp_path, toy_regrets):
    stage = ra.Offline(
        ("spill_weight",), regrets=toy_regrets, rounds=2, steps=80, batch_size=32, learning_rate=0.03
    )
    other = crowded("other", 8, 30)
    _, one, two = run(tmp_path, stage, data=ra.Data(validation=other))
    assert two.metrics["spill_weight/loss"] < one.metrics["spill_weight/loss"]
    policy = load_policy(last_checkpoint(tmp_path))
    seen = seen_by(policy)
    assert (
        policy.trained_for == "toy"
        and seen.training.has(TOYS[3].digest)
        and not seen.training.has(other.digest)
    )

    settings = ra.Settings(decisions=["spill_weight"])
    stored = StoredRegrets("spill_weight", corpus_of(settings=settings), [toy_regrets])
    records, answers, costs = stored.read(np.arange(len(stored)))
    runner, pulls = (
        ra.Agent(policy).runners["spill_weight"],
        np.nan_to_num(np.nanmax(costs, 1)[:, None] - costs),
    )
    given = np.array([runner.choose(record.tobytes()) for record in records])
    assert (pulls * (given[:, None] - answers) ** 2).sum() < (pulls * answers**2).sum()


def test_heat_weighs_rows_draws_and_validation(toy_regrets):
    even, hot = corpus_of(), corpus_of(heat_power=1.0)
    heats = {each.function.identity: each.heat for each in hot.members}
    work = ra.allocate(TOYS, "heuristic", settings=ra.Settings(cost="work"), workers=1)
    assert heats == {toy.digest: each.score for toy, each in zip(TOYS, work, strict=True)}
    drawn = [each.heat for each in hot.draw(500, np.random.default_rng(0))]
    assert np.mean(np.array(drawn) > 1000) > 0.9

    records = Demonstrations("evict", even).sample(4, np.random.default_rng(0))
    models = {
        "evict": new_model("evict", even.settings.signature("evict"), records, (4,), np.random.default_rng(1))
    }
    costs = [hot.cost(models, [each]) for each in hot.deciding]
    assert hot.cost(models) == pytest.approx(np.average(costs, weights=[each.heat for each in hot.deciding]))
    assert even.cost(models) == pytest.approx(np.mean(costs)) != hot.cost(models)

    def likeliest_half(corpus):
        stored = StoredRegrets("evict", corpus, [toy_regrets])
        counts = np.bincount(stored.choose(20_000, np.random.default_rng(0)), minlength=len(stored))
        return np.sort(counts)[len(counts) // 2 :].sum() / counts.sum()

    assert likeliest_half(even) < 0.6 and likeliest_half(hot) > 0.8


def test_validation_functions_and_repeats_are_left_out(tmp_path, toy_regrets):
    stored = StoredRegrets("evict", corpus_of(ra.Data(TOYS[:3], TOYS[2:])), [toy_regrets])
    assert TOYS[2].digest in stored.identities and TOYS[3].digest not in stored.identities
    counts = []
    for copies in (1, 2):
        ra.collect_regrets([crowded("f", 8) for _ in range(copies)], tmp_path, "heuristic", workers=1)
        counts.append(len(StoredRegrets("evict", corpus_of(), [tmp_path])))
    assert counts[0] == counts[1] and len(list(tmp_path.glob("evict/*"))) == 2


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("evict", ra.Settings(cost="work"), "give both one --cost"),
        ("evict", ra.Settings(features=["calls_crossed"]), "has no feature 'calls_crossed'"),
        ("evict", ra.Settings(columns=40), "has no feature 'mask'"),
        ("priority", ra.Settings(), "only from a network's regrets"),
        ("split", ra.Settings(), "no regrets of split decisions"),
    ],
)
def test_regrets_that_do_not_fit_are_refused_before_anything_is_written(
    tmp_path, toy_regrets, kind, settings, cause
):
    with pytest.raises(ra.RegallocError, match=cause):
        run(tmp_path / "run", ra.Offline((kind,), regrets=toy_regrets), settings=settings, data=ra.Data(TOYS))
    assert not (tmp_path / "run").exists()


def test_the_test_split_is_refused(tmp_path):
    (folder := tmp_path / "x86-64-O2/test/toys").mkdir(parents=True)
    ra.write_trace(TOYS, folder / "toys.trace")
    ra.collect_regrets(folder, tmp_path / "regrets", "heuristic", decisions="evict", workers=1)
    with pytest.raises(ra.RegallocError, match="from the test split"):
        StoredRegrets("evict", corpus_of(), [tmp_path / "regrets"])


@pytest.mark.parametrize(
    ("column", "value"), [("answers", [31]), ("costs", [math.nan]), ("feature_mask", [1])]
)
def test_an_edited_row_is_refused(tmp_path, toy_regrets, column, value):
    import pyarrow.parquet

    path = min((toy_regrets / "evict").iterdir())
    table, metadata = pyarrow.parquet.read_table(path), pyarrow.parquet.read_metadata(path).metadata
    row = table.to_pylist()[0]
    row |= {"answers": row["answers"][:1], "costs": [1.0], column: value}
    edited = pyarrow.Table.from_pylist([row]).replace_schema_metadata(
        {b"regalloc-ml": metadata[b"regalloc-ml"]}
    )
    pyarrow.parquet.write_table(edited, tmp_path / "edited.parquet")
    with pytest.raises(ra.RegallocError, match=r"edited\.parquet: .*(not legal|wrong length)"):
        StoredRegrets("evict", corpus_of(), [tmp_path])


def test_a_teacher_is_replayed_once_for_all_rounds_and_kinds(monkeypatch):
    replays, episode = collections.Counter(), tasks.Teach._episode

    def counted(task, resident, *given):
        replays[resident.stored.identity] += 1
        return episode(task, resident, *given)

    monkeypatch.setattr(tasks.Teach, "_episode", counted)
    corpus, stage = corpus_of(), ra.Cloning(("evict", "priority"), teacher="linear")
    for seed, kind in enumerate(stage.decisions * 2):
        assert len(Demonstrations(kind, corpus, stage).sample(8, np.random.default_rng(seed)))
    assert replays == dict.fromkeys((toy.digest for toy in TOYS), 1)


def test_tables_are_stored_as_lists_and_a_graph_network_learns_from_them(tmp_path):
    import pandas

    tables = ra.Settings(features=["live_ranges", "range_uses", "interference_edges", "column_ranges"])
    ra.collect_regrets(
        TOYS[3], tmp_path / "regrets", "heuristic", decisions="evict", settings=tables, workers=1
    )
    rows, seen = pandas.read_parquet(tmp_path / "regrets/evict"), []
    ra.run_episode(
        TOYS[3], ra.Agent(None, tables), lambda kind, *heard: kind == "evict" and seen.append(heard[0])
    )
    (path,) = (tmp_path / "regrets/evict").iterdir()
    for row in read_part(path, ["ordinal"], tables.signature("evict")):
        assert row["observation"] == seen[row["ordinal"]]
    edges = ra.Episode(TOYS[3], ra.Agent(None, tables)).features()["interference_edges"]
    assert len(edges) and (rows.feature_interference_edges[0].reshape(edges.shape) == edges).all()

    stage = ra.Offline(regrets=tmp_path / "regrets", rounds=1, steps=2, batch_size=4)
    options = {"data": ra.Data(validation=TOYS[0]), "networks": ra.Networks(ra.graph_network)}
    assert run(tmp_path / "run", stage, settings=tables, **options)[-1].metrics["evict/entropy"] > 0


def test_regrets_under_an_edited_cost_are_refused(tmp_path):
    before, after = (ra.Settings(cost=each) for each in (lambda seen: seen.size, lambda seen: seen.size + 1))
    ra.collect_regrets(TOYS, tmp_path, "heuristic", decisions="evict", settings=before, workers=1)
    assert len(StoredRegrets("evict", corpus_of(settings=before), [str(tmp_path)]))
    with pytest.raises(ra.RegallocError, match=r"the code of the cost .* has changed"):
        StoredRegrets("evict", corpus_of(settings=after), [str(tmp_path)])
