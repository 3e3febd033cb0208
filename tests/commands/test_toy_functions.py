"""A function in memory goes wherever a trace goes, and gives what its file would."""

import pickle

import pytest
from episode_samples import ROOT
from toy_functions import crowded

import regalloc_ml as ra

PARSER = ROOT / "traces" / "x86-64" / "parser.trace"
# The same name and size, and another hot block.
TWINS = [crowded("f", 8, frequency=8), crowded("f", 8, frequency=50)]


def scores(traces, policy=None, workers=1):
    return [each.score for each in ra.allocate(traces, policy, workers=workers)]


@pytest.mark.parametrize("workers", [1, 2])
def test_functions_are_allocated_alone_in_a_list_and_beside_files(workers):
    own = [ra.run_episode(function).score for function in TWINS]
    assert own[0] != own[1]
    assert scores(TWINS[0], workers=workers) == own[:1]
    assert scores(iter(TWINS), workers=workers) == own
    assert scores([TWINS[0], PARSER, TWINS[1]], "heuristic", workers) == [
        own[0],
        *scores(PARSER, "heuristic"),
        own[1],
    ]


def test_a_trace_and_a_captured_function_serve_too():
    trace = ra.read_trace(PARSER)
    assert scores(trace) == scores(list(trace)) == scores(PARSER)


def test_written_functions_are_read_back(tmp_path):
    ra.write_trace(TWINS[0], tmp_path / "one.trace")
    ra.write_trace(TWINS, tmp_path / "two.trace")
    assert [trace.module for trace in map(ra.read_trace, ra.find_traces(tmp_path))] == ["one", "two"]
    assert scores(tmp_path) == scores(TWINS[0]) + scores(TWINS)
    with pytest.raises(ra.RegallocError, match="for one target"):
        ra.write_trace([TWINS[0], next(iter(ra.read_trace(PARSER)))], tmp_path / "mixed.trace")


def test_lists_that_were_found_apart_lose_no_function():
    assert scores(ra.find_traces(TWINS[0]) + ra.find_traces(TWINS[1])) == scores(TWINS)


@pytest.mark.needs("import pandas")
def test_compare_keeps_the_names_of_the_other_projects():
    alone = ra.compare(PARSER, ["random"], workers=1)
    mixed = ra.compare([*TWINS, PARSER], ["random"], workers=1)
    assert mixed.projects == ("<memory>", *alone.projects)
    assert list(mixed.dataframe().module.unique()) == ["f", "f-2", "parser"]
    assert "random" in str(mixed)


def test_logs_are_named_safely_and_resumed(tmp_path):
    functions = [*TWINS, crowded("../out"), crowded("parser")]
    ra.collect([*functions, PARSER], tmp_path / "logs", "heuristic", workers=1)
    names = {path.name.removesuffix(".evict.log") for path in tmp_path.rglob("*.evict.log")}
    assert names == {"f", "f-2", "_._out", "parser", "parser-2"}
    ra.write_trace(TWINS[1], tmp_path / "f-2.trace")
    (from_file,) = ra.collect(tmp_path / "f-2.trace", tmp_path / "other", "heuristic", workers=1)
    assert from_file.evict_decisions
    assert from_file.evict_log.read_bytes() == (tmp_path / "logs" / "f-2.evict.log").read_bytes()
    again = ra.collect([TWINS[0], crowded("f", frequency=3)], tmp_path / "logs", "heuristic", workers=1)
    assert [each.skipped for each in again] == [True, False]


def test_a_plan_serves_functions_that_are_built_again(tmp_path):
    tuning = ra.tune(TWINS, tmp_path, 16, workers=1)
    assert tuning.gain > 0
    rebuilt = [crowded("f", 8, frequency=8), crowded("f", 8, frequency=50)]
    served = list(ra.allocate(rebuilt, tmp_path, settings=ra.Settings(cost="work"), workers=1))
    assert [each.score for each in served] == pytest.approx([entry.score for entry in tuning.entries])
    assert all(each.valid and not each.mismatch for each in served)


def test_explain_needs_a_name_only_among_several(tmp_path):
    ra.write_trace(TWINS[1], tmp_path / "f-2.trace")
    assert str(ra.explain(TWINS, "f", module="f-2")) == str(ra.explain(tmp_path / "f-2.trace", "f"))
    assert str(ra.explain(TWINS[0])) == str(ra.explain(TWINS[0], "f"))
    with pytest.raises(ra.RegallocError, match="several functions; name one"):
        ra.explain(TWINS)
    with pytest.raises(ra.RegallocError, match="2 functions are called 'f'"):
        ra.explain(TWINS, "f")


@pytest.mark.needs("import gymnasium")
def test_an_environment_runs_and_travels():
    env = ra.EvictionEnv(TWINS[0])
    _, info = env.reset(seed=0)
    env, done = pickle.loads(pickle.dumps(env)), False
    while not done:
        _, _, done, _, info = env.step(env.action_space.sample(info["action_mask"]))
    assert info["baseline"] == ra.run_episode(TWINS[0]).score


def test_training_counts_functions_of_one_name_and_size_apart():
    from regalloc_ml.support.reporter import Reporter
    from regalloc_ml.support.workers.local import InlinePool
    from regalloc_ml.training.corpus import load_corpora

    data = ra.Data([*TWINS, crowded("f", 8, frequency=8), PARSER], validation=crowded("g"), target="toy")
    training, validation = load_corpora(data, InlinePool(), ra.Settings(), Reporter())
    assert sorted(each.module for each in training.members) == ["f", "f-2"]
    assert [each.module for each in validation.members] == ["g"]


@pytest.mark.llvm
def test_a_compiler_cannot_take_one():
    with pytest.raises(ra.RegallocError, match="use the twin"):
        ra.compare(TWINS[0], ["heuristic"], backend="llvm", workers=1)


def test_what_is_no_function_is_named():
    with pytest.raises(ra.RegallocError, match="its `build` gives the function"):
        scores(ra.FunctionBuilder("f"))
    with pytest.raises(ra.RegallocError, match="a file, a folder, a Trace or a Function, not 3"):
        scores([3])
    changed = crowded("f")
    changed.entry_count = 5
    with pytest.raises(ra.RegallocError, match="was changed after it was made"):
        scores(changed)
