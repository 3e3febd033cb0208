"""Tables: their values, and their way through logs, advisors, environments and models from elsewhere."""

import copy
import itertools
import pickle
import struct
import zlib

import numpy as np
import pytest
from episode_samples import PARSER, ROOT, allocation, crowded, toy_corpus, write_module

import regalloc_ml as ra
from regalloc_ml.commands.log import log_lines
from regalloc_ml.decisions.extra_features import shipped_features
from regalloc_ml.features.graph import _around
from regalloc_ml.features.records import as_bytes, as_records
from regalloc_ml.features.tensor_spec import FLOAT, INT64, TensorSpec, narrowing
from regalloc_ml.greedy.liveness.unions import overlaps
from regalloc_ml.logs.reader import LogError
from regalloc_ml.logs.writer import write_log

FUNCTION = ra.read_trace(PARSER).function("nearest_key")
KINDS = ["evict", "priority", "spill_weight", "split", "callee_saved", "hint_split", "refine"]
TABLES = [name for name, each in shipped_features().items() if each.is_table]


@ra.feature("victim_stages", fields=["stage"])
def victim_stages(column):
    return [each.stage for each in column.ranges]


@ra.feature("column_sizes", fields=["number", "ranges"], per_column=False)
def column_sizes(column):
    return [(each.number, len(each.ranges)) for each in column.legal_columns()]


def named(seen, table):
    return dict(zip(ra.table_fields(table), seen[table].T, strict=True))


def observations(agent, function=FUNCTION):
    heard = []
    ra.run_episode(function, agent, lambda kind, seen, _: kind == ra.EVICT and heard.append(seen))
    return heard


def check_against_the_view(seen):
    view, ranges, uses = seen.view(), named(seen, "live_ranges"), named(seen, "range_uses")
    if view.subject < 0:
        assert not any(len(seen[name]) for name in TABLES)
        return
    own = view.ranges[view.subject]
    assert (ranges["weight"][0], ranges["stage"][0]) == (own["weight"], own["stage"])

    pairs = view.interference[(view.interference == view.subject).any(axis=1)]
    others = view.ranges[np.setdiff1d(pairs, view.subject)]
    others = others[others["register"] != 0]
    shown = list(zip(ranges["register"][1:], ranges["weight"][1:], strict=True))
    assert set(shown) <= set(zip(others["register"], others["weight"], strict=True))
    first, second = seen["interference_edges"].astype(int).T
    assert second[first == 0].tolist() == list(range(1, len(shown) + 1)) and (first < second).all()
    assert (ranges["register"][first] != ranges["register"][second]).all()
    assert (ranges["start"][first] <= ranges["end"][second]).all()

    operands = view.operands[view.operands["range"] == view.subject]
    instructions = view.instructions[np.unique(operands["instruction"])]
    is_own, blocks = uses["range"] == 0, named(seen, "basic_blocks")
    opcodes = [zlib.crc32(view.opcode_names[each].encode()) % 2**16 for each in instructions["opcode"]]
    assert uses["opcode"][is_own].tolist() == opcodes
    for field in ("reads", "writes"):
        assert uses[field][is_own].sum() == len(np.unique(operands["instruction"][operands[field]]))
    assert (uses["frequency"][is_own] == view.blocks["frequency"][instructions["block"]]).all()
    assert (blocks["frequency"][uses["block"].astype(int)] == uses["frequency"]).all()
    assert (blocks["start"][uses["block"].astype(int)] < uses["position"]).all()
    assert (np.diff(uses["position"])[np.diff(uses["range"]) == 0] > 0).all()
    assert set(uses["range"]) == set(named(seen, "column_ranges")["range"]) | {0}
    assert (seen["block_edges"] < len(seen["basic_blocks"])).all()


def test_the_edges_are_exactly_the_ranges_that_overlap():
    def pairs(column):
        around = _around(column)
        around.add_interferences()
        ranges = list(enumerate(around.ranges))
        return [
            (first, second)
            for (first, one), (second, other) in itertools.combinations(ranges, 2)
            if overlaps(one.segments, other.segments)
        ]

    def compare(seen):
        assert seen["interference_edges"].tolist() == seen["overlapping"].tolist()
        counts.append(len(seen["overlapping"]))

    counts, plain = [], ra.feature("overlapping", fields=["first", "second"], per_column=False)(pairs)
    for function in ra.read_trace(PARSER):
        ra.run_episode(function, ra.Advisor(compare, compare, features=[plain, "interference_edges"]))
    assert sum(counts) > 1000


@pytest.mark.parametrize("kind", KINDS)
def test_the_shipped_tables_agree_with_the_view_and_change_nothing(kind):
    checked = []

    def look(seen):
        if seen.ordinal % 9 == 0:
            checked.append(check_against_the_view(seen))

    for function in ra.read_trace(PARSER):
        observed = ra.run_episode(function, ra.Advisor(**{kind: look}, features=TABLES))
        assert allocation(observed) == allocation(ra.run_episode(function))
    assert checked


def test_the_graph_of_a_crowded_loop():
    seen = ra.Episode(crowded().build(), ra.Agent(None, ra.Settings(features=TABLES))).features()
    # All four registers are taken by values that are live throughout the loop.
    assert len(seen["live_ranges"]) == 5 and len(seen["interference_edges"]) == 10
    columns = named(seen, "column_ranges")
    assert columns["column"].tolist() == seen.legal and columns["range"][-1] == 0
    assert named(seen, "basic_blocks")["frequency"][:2].tolist() == [1, 8]
    assert seen["block_edges"].tolist()[0] == [0, 1] and [1, 1] in seen["block_edges"].tolist()


def test_pauses_and_forks_show_the_same_tables_whichever_others_are_on():
    agent = ra.Agent(None, ra.Settings(features=TABLES))
    episode, paused = ra.Episode(FUNCTION, agent), []
    while episode.decision:
        paused.append(episode.decision.observation)
        episode.fork().answer(episode.legal_columns()[0])
        episode.answer()
    assert paused == observations(agent)
    for name in TABLES:
        alone = ra.Settings(features=[name])
        narrow = narrowing(agent.settings.signature(ra.EVICT), alone.signature(ra.EVICT))
        assert list(map(narrow, paused)) == observations(ra.Agent(None, alone))


def test_a_users_tables_come_last_and_number_their_columns():
    settings = ra.Settings(features=[victim_stages, "spill_cost", column_sizes])
    seen = ra.Episode(FUNCTION, ra.Agent(None, settings)).features()
    assert list(seen)[-3:] == ["spill_cost", "victim_stages", "column_sizes"]
    assert ra.table_fields(victim_stages) == ("column", "stage")
    numbers, counts = seen["column_sizes"].astype(int).T
    assert numbers.tolist() == seen.legal
    assert seen["victim_stages"][:, 0].tolist() == np.repeat(numbers, counts).tolist()
    queued = ra.Episode(FUNCTION, ra.Agent(None, settings), [ra.PRIORITY]).features()
    assert queued["victim_stages"].tolist() == [[0, queued["stage"]]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"shape": (None, 2)}, "give the feature 'odd' `fields`"),
        ({"fields": "size"}, "a list of names"),
        ({"fields": ["column"]}, "a field twice"),
        ({"fields": ["size"], "shape": (2,)}, "not both"),
        ({"per_column": False}, "only a table"),
    ],
)
def test_a_bad_declaration_is_refused(arguments, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        ra.feature("odd", **arguments)


@pytest.mark.parametrize("value", [[1, 2], [[1, 2, 3]], [[1, 2], [3]], None, 7])
def test_rows_of_another_width_are_named(value):
    wrong = ra.feature("wrong", fields=["left", "right"])(lambda column: value)
    with pytest.raises(ra.RegallocError, match="'wrong' must give a list of rows of left, right"):
        ra.run_episode(FUNCTION, ra.Advisor(lambda seen: None, features=[wrong]))


def test_records_keep_the_tables_and_flatten_them():
    settings = ra.Settings(features=TABLES)
    heard = observations(ra.Agent(None, settings))
    records = as_records(b"".join(heard), settings.signature(ra.EVICT))
    assert as_bytes(records[[3, 1]]) == heard[3] + heard[1]
    flat, taken = ra.Ragged.of(records["range_uses"]), np.array([5, 0, 5])
    np.testing.assert_equal(flat.values[flat.offsets[2] : flat.offsets[3]], records["range_uses"][2])
    np.testing.assert_equal(flat.take(taken), ra.Ragged.of(records["range_uses"][taken]))
    with pytest.raises(ra.RegallocError, match="ends inside the table"):
        as_records(heard[0][:-1], settings.signature(ra.EVICT))


@pytest.mark.parametrize("engine", ["", "numpy"])
def test_a_dense_network_passes_them_by_and_they_reach_its_log(tmp_path, monkeypatch, engine):
    monkeypatch.setenv("REGALLOC_ML_RUNNER", engine)
    trace = write_module(tmp_path / "one.trace", crowded())
    settings = ra.Settings(features=[*TABLES, victim_stages])
    ra.collect(trace, tmp_path / "plain", "linear", workers=1)
    ra.collect(trace, tmp_path / "logs", "linear", settings=settings, workers=1)
    (plain,), (logged,) = (ra.Reader(tmp_path / each / "one.evict.log") for each in ("plain", "logs"))
    for name in plain.records.dtype.names:
        np.testing.assert_equal(logged.records[name], plain.records[name])
    seen = ra.Episode(crowded().build(), ra.Agent(ra.resolve_policy("linear"), settings)).features()
    frame, by_column = (ra.read_dataframe(tmp_path / "logs", by_column=each) for each in (False, True))
    for name in [*TABLES, "victim_stages"]:
        for found in (logged.records[name][0], frame[name][0], by_column[name][1]):
            np.testing.assert_equal(found, seen[name])
    printed = [line.split() for line in log_lines(tmp_path / "logs" / "one.evict.log")]
    assert ["live_ranges:", "5", "rows"] in printed and ["row", "first", "second"] in printed


def test_explain_and_importance_take_a_policy_that_reads_them(tmp_path):
    trace = write_module(tmp_path / "one.trace", crowded())
    advisor = ra.Advisor(lambda seen: int(seen["column_ranges"][0, 0]), features=["column_ranges"])
    assert "crowded" in str(ra.explain(trace, "crowded", [advisor]))
    assert {each.changed for each in ra.feature_importance(trace, advisor, workers=1).features} == {0}


STORED = ROOT / "tests/fixtures/log-v2.evict.log"
STORED_FEATURES = [TensorSpec("pairs", FLOAT, (-1, 2)), TensorSpec("index_to_evict", INT64, (1,))]
STORED_RECORDS = [struct.pack("=q4fq", 2, 1, 2, 3, 4, 7), struct.pack("=qq", 0, 10)]


def test_a_stored_log_with_a_table_is_what_is_written_and_read(tmp_path):
    with write_log(tmp_path / "new.log", STORED_FEATURES) as writer:
        writer.write_function("main", STORED_RECORDS, 1.5)
        writer.begin_function("idle")
        with pytest.raises(ValueError, match="has 17 bytes, but the header says 16"):
            writer.write_observation(STORED_RECORDS[1], b"!")
    assert (tmp_path / "new.log").read_bytes() == STORED.read_bytes()
    main, idle = ra.Reader(STORED)
    values, offsets = ra.Ragged.of(main.records["pairs"])
    assert (values.tolist(), offsets.tolist(), main.score) == ([[1, 2], [3, 4]], [0, 2, 2], 1.5)
    assert main.records["index_to_evict"].ravel().tolist() == [7, 10] and idle.decisions == 0
    assert ["row", "0", "1"] in [line.split() for line in log_lines(STORED)]


@pytest.mark.parametrize(
    ("count", "cause"),
    [
        (-1, "cannot have -1 rows"),
        (2**60, "cannot have"),
        (1, "line break"),
        (99, "ends inside observation 0"),
    ],
)
def test_a_damaged_number_of_rows_is_named(tmp_path, count, cause):
    record = STORED_RECORDS[0]
    (tmp_path / "bad.log").write_bytes(
        STORED.read_bytes().replace(record, struct.pack("=q", count) + record[8:])
    )
    with pytest.raises(LogError, match=cause):
        list(ra.Reader(tmp_path / "bad.log"))


@pytest.mark.needs("import gymnasium")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Eviction", "Priority", "Split"])
def test_gymnasiums_checker_accepts_them(name):
    import gymnasium
    from gymnasium.utils.env_checker import check_env

    assert ra.DecisionEnv
    env = gymnasium.make(
        f"Regalloc{name}-v1", traces=[PARSER], settings=ra.Settings(features=TABLES)
    ).unwrapped
    check_env(env)
    env.reset(seed=0)
    expected = env.episode.features().arrays()
    for each in (copy.copy(env), pickle.loads(pickle.dumps(env))):
        np.testing.assert_equal(each.episode.features().arrays(), expected)


@pytest.mark.needs("import gymnasium")
@pytest.mark.parametrize(("mode", "options"), [("sync", {}), ("async", {"shared_memory": False})])
def test_a_vector_environment_gives_an_array_for_each(tmp_path, mode, options):
    import gymnasium

    assert ra.DecisionEnv
    arguments = {"traces": toy_corpus(tmp_path), "settings": ra.Settings(features=TABLES)}
    envs = gymnasium.make_vec("RegallocEviction-v1", 2, mode, options, **arguments)
    seen, _ = envs.reset(seed=0)
    for _ in range(20):
        assert seen in envs.observation_space
        values, offsets = ra.Ragged.of(seen["column_ranges"])
        seen, _, _, _, info = envs.step(values[offsets[:-1], 0].astype(int))
        assert not info.get("masked_action", np.zeros(1)).any()
    envs.close()


@pytest.mark.needs("import onnx", "import onnxruntime")
def test_an_onnx_model_takes_a_table_by_a_free_extent(tmp_path):
    import onnx

    def policy(shape):
        # The column in the table's first row.
        text = f"""<ir_version: 8, opset_import: ["": 17]>
        first (int64[1, 33] mask, float[{shape}] column_ranges) => (int64[1] action) {{
            flat = Constant<value_ints = [-1]>()
            zero = Constant<value_ints = [0]>()
            numbers = Reshape(column_ranges, flat)
            column = Gather(numbers, zero)
            action = Cast<to = 7>(column)
        }}"""
        onnx.save(onnx.parser.parse_model(text), tmp_path / "first.onnx")
        return ra.resolve_policy(str(tmp_path / "first.onnx"))

    by_hand = ra.Advisor(lambda seen: int(seen["column_ranges"][0, 0]), features=["column_ranges"])
    for shape in ("n, 2", "1, n, 2", "batch, n, 2"):
        assert allocation(ra.run_episode(FUNCTION, policy(shape))) == allocation(
            ra.run_episode(FUNCTION, by_hand)
        )
    with pytest.raises(ra.RegallocError, match=r"is float32\[5, 2\] in the model but float32\[\?, 2\]"):
        ra.run_episode(FUNCTION, policy("5, 2"))


def test_the_manual_lists_the_fields():
    text = (ROOT / "docs" / "graphs.md").read_text()
    for name in TABLES:
        (line,) = (each for each in text.splitlines() if each.startswith(f"| `{name}` |"))
        assert tuple(line.split(" | ")[-1].split("`")[1::2]) == ra.table_fields(name)
