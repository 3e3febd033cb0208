"""Development mode."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from episode_samples import PARSER, ROOT, allocation, crowded, network, toy_corpus, transcript, write_module
from random_functions import random_function

from regalloc_ml import (
    EVICT,
    PRIORITY,
    Advisor,
    Agent,
    Reader,
    RegallocError,
    Sampling,
    Settings,
    capture,
    collect,
    find_traces,
    read_trace,
    run_episode,
)
from regalloc_ml.cli.main import main
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.recording import Recorder
from regalloc_ml.greedy.state import EVICTION_CAP
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.policy.policy import Policy
from regalloc_ml.trace.files import write_trace

COMMAND = [sys.executable, "-m", "regalloc_ml.cli", "collect"]


@pytest.fixture
def corpus(tmp_path):
    return toy_corpus(tmp_path / "traces")


def contents(folder, pattern="*"):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()
    }


@pytest.mark.parametrize("path", find_traces(), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_development_and_release_mode_allocate_alike(path, tmp_path):
    agent = Agent(network())
    [result] = collect(path, tmp_path, agent.policy, workers=1)
    logs = zip(read_trace(path), Reader(result.evict_log), Reader(result.priority_log), strict=True)
    for function, evictions, priorities in logs:
        released = run_episode(function, agent)
        assert allocation(transcript(function, agent)[0]) == allocation(released)
        assert (evictions.name, evictions.decisions) == (function.name, released.decisions)
        assert {evictions.score, priorities.score} <= {None, float(np.float32(released.score))}
        records = evictions.records
        assert (records["logits"].argmax(axis=2) == records["index_to_evict"]).all()
        assert (np.isfinite(records["logits"]) == records["mask"]).all()
        assert (priorities.records["priority_mean"] == priorities.records["priority"]).all()


def test_the_heuristics_logs_teach_its_allocation(tmp_path):
    [result] = collect(PARSER, tmp_path, "heuristic", workers=1)
    assert result.evict_log == tmp_path / "parser.evict.log" and result.evict_decisions > 50
    logs = {function.name: function.records for function in Reader(result.evict_log)}
    assert "logits" not in logs["main"].dtype.names
    imitator = Advisor(lambda seen: logs[seen.function]["index_to_evict"][seen.ordinal, 0])
    for function in read_trace(PARSER):
        assert allocation(run_episode(function, imitator)) == allocation(run_episode(function))


def test_a_masked_choice_of_the_heuristic_is_carried_out_but_not_logged(monkeypatch):
    """Such choices are rare, so each eviction is counted often enough to reach the cap."""

    def counting_episode(*arguments, listener):
        def count(kind, observation, answer):
            for _ in range(EVICTION_CAP if kind == EVICT else 0):
                episode.greedy.advisors.eviction.observer.record_answer(answer)
            listener(kind, observation, answer)

        episode = Episode(*arguments, listener=count)
        return episode

    monkeypatch.setattr("regalloc_ml.episode.recording.Episode", counting_episode)
    recorder = Recorder(Policy(), Settings())
    masked = 0
    for function in map(random_function, range(8)):
        recording, outcome = recorder.run(function), run_episode(function)
        assert recording.score == outcome.score
        assert len(recording.records[EVICT]) + recording.masked == outcome.decisions
        for record in recording.records[EVICT]:
            assert np.frombuffer(record, np.int64, 33)[np.frombuffer(record[-8:], np.int64)[0]] == 1
        masked += recording.masked
    assert masked


def test_every_module_gets_both_logs(corpus, tmp_path, capsys):
    assert main(["collect", str(corpus), "--output", str(tmp_path / "logs"), "--json", "--workers=1"]) == 0
    assert [json.loads(line)["functions"] for line in capsys.readouterr().out.splitlines()] == [0, 3, 2, 0]
    modules = ("a/empty", "a/one", "b/one", "b/void")
    assert set(contents(tmp_path / "logs", "*.log")) == {
        f"{module}.{decision}.log" for module in modules for decision in (EVICT, PRIORITY)
    }
    reader = Reader(tmp_path / "logs" / "a" / "one.evict.log")
    assert [function.name for function in reader] == ["f", "easy", "g"]
    assert reader.functions_without_decisions == 1


def test_the_seed_alone_decides_the_bytes(corpus, tmp_path):
    save_policy(network(), tmp_path / "policy")

    def sampled(seed, workers, hash_seed):
        output = tmp_path / f"{seed}-{workers}"
        flags = [f"--policy={tmp_path}/policy", "--sample", f"--seed={seed}", f"--workers={workers}"]
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        subprocess.run([*COMMAND, corpus, "--output", output, *flags], env=environment, check=True)
        return contents(output)

    first, other = sampled(1, 1, "1"), sampled(2, 1, "1")
    assert first == sampled(1, 3, "2")
    assert all(first[name] != other[name] for name in ("a/one.evict.log", "a/one.priority.log"))
    records = np.concatenate([function.records for function in Reader(tmp_path / "1-1/a/one.evict.log")])
    assert (records["logits"].argmax(axis=2) != records["index_to_evict"]).any()


def test_a_killed_run_leaves_no_partial_log_and_is_resumed(corpus, tmp_path):
    (tmp_path / "advisor.py").write_text(
        "import os, regalloc_ml\n"
        "def evict(seen):\n"
        "    if seen.function == 'hot' and 'DIE' in os.environ:\n"
        "        os.kill(os.getpid(), 9)\n"
        "mine = regalloc_ml.Advisor(evict)\n"
    )
    command = [*COMMAND, corpus, f"--policy={tmp_path}/advisor.py:mine", "--workers=1", "--json", "--output"]
    killed = subprocess.run([*command, tmp_path / "logs"], env={**os.environ, "DIE": "1"})
    assert killed.returncode == -signal.SIGKILL
    assert contents(tmp_path / "logs" / "b") and not contents(tmp_path / "logs" / "b", "*.log")
    resumed = subprocess.run([*command, tmp_path / "logs"], check=True, capture_output=True)
    assert [json.loads(line)["skipped"] for line in resumed.stdout.splitlines()] == [True, True, False, False]
    subprocess.run([*command, tmp_path / "whole"], check=True)
    assert contents(tmp_path / "logs") == contents(tmp_path / "whole")


def test_a_rerun_redoes_what_changed_and_protects_other_logs(corpus, tmp_path):
    logs = tmp_path / "logs"

    def skipped(policy="linear", **options):
        return [result.skipped for result in collect(corpus, logs, policy, workers=1, **options)]

    assert skipped() == [False] * 4
    write_module(corpus / "a" / "one.trace", crowded("new"))
    (logs / "b" / "void.priority.log").unlink()
    with (logs / ".collect.jsonl").open("a") as journal:
        journal.write('\n7\n[]\n[[], 1]\n["b/one", "cut')
    assert skipped() == [True, False, True, False]
    before = contents(logs)
    for other in ({"policy": "random"}, {"sampling": Sampling()}, {"settings": Settings(columns=40)}):
        with pytest.raises(
            RegallocError, match=r"a/empty\.evict\.log was not collected with this.*--overwrite"
        ):
            skipped(**other)
    assert contents(logs) == before
    assert skipped("random", overwrite=True) == [False] * 4
    assert skipped("random") == [True] * 4


def test_bad_traces_and_functions_are_named_and_tried_again(corpus, tmp_path):
    (corpus / "a" / "cut.trace").write_bytes((corpus / "a" / "one.trace").read_bytes()[:-5])
    (corpus / "a" / "foreign.trace").write_text("not a trace at all")
    advisor, errors = Advisor(lambda seen: 20 if seen.function == "g" else None), []
    results = collect(corpus, tmp_path / "logs", advisor, workers=2, on_error=errors.append)
    assert [(result.functions, result.left_out) for result in results] == [(0, 0), (2, 1), (2, 0), (0, 0)]
    for error, cause in zip(errors, ["foreign.trace", "cut.trace", "evict decision 0 of g"], strict=True):
        assert cause in error
    again = collect(corpus, tmp_path / "logs", advisor, workers=1, on_error=errors.append)
    assert [result.skipped for result in again] == [True, False, True, True]


def test_a_modules_name_cannot_steer_a_path(tmp_path):
    trace = read_trace(write_module(tmp_path / "plain.trace", crowded()))
    trace.module = "../outside"
    write_trace(trace, tmp_path / "plain.trace")
    [result] = collect(tmp_path / "plain.trace", tmp_path / "logs", workers=1)
    assert result.evict_log == tmp_path / "logs" / "plain.evict.log"


def test_memory_does_not_grow_with_the_corpus(tmp_path):
    def peak(modules):
        for number in range(modules):
            write_module(tmp_path / str(modules) / f"{number}.trace", crowded(values=9))
        tracemalloc.start()
        try:
            collect(tmp_path / str(modules), tmp_path / f"logs{modules}", workers=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(2)
    growth = peak(22) - small
    assert growth < sum(map(len, contents(tmp_path / "logs22").values())) / 2


@pytest.mark.llvm
@pytest.mark.parametrize("name", ["heuristic", "linear", "sampled"])
def test_the_compiler_gives_the_twins_logs(name, tmp_path):
    policy, sampling = (network(), Sampling(5)) if name == "sampled" else (name, None)
    for backend in ("twin", "llvm"):
        [result] = collect(PARSER, tmp_path / backend, policy, sampling=sampling, backend=backend, workers=1)
        assert (result.functions, result.left_out) == (8, 0)
    assert contents(tmp_path / "llvm", "*.log") == contents(tmp_path / "twin", "*.log")


@pytest.mark.llvm
def test_a_function_that_the_compiler_does_not_confirm_is_left_out(tmp_path):
    """The trace is of -O2, but claims a command that allocates differently."""
    trace = read_trace(PARSER)
    trace.origin["directory"] = str(ROOT / "traces")
    trace.origin["flags"] = [*trace.origin["flags"], "-fno-omit-frame-pointer"]
    write_trace(trace, tmp_path / "parser.trace")
    notes = []
    [result] = collect(
        tmp_path, tmp_path / "logs", "heuristic", backend="llvm", workers=1, on_note=notes.append
    )
    assert result.left_out == sum("is left out" in note for note in notes) > 0
    assert len(list(Reader(result.evict_log))) == 8 - result.left_out


@pytest.mark.llvm
@pytest.mark.parametrize(("kind", "message"), [(EVICT, "not a column"), (PRIORITY, "not a priority")])
def test_the_compiler_cannot_defer_to_its_heuristic(kind, message, tmp_path):
    with pytest.raises(RegallocError, match=f"{kind} decision 0 of .*{message}"):
        collect(PARSER, tmp_path, Advisor(**{kind: lambda seen: None}), backend="llvm", workers=1)
    assert not contents(tmp_path)


@pytest.mark.llvm
@pytest.mark.parametrize("policy", ["heuristic", "x86-64"])
def test_the_compiler_logs_functions_with_odd_names_or_none(policy, tmp_path):
    capture([ROOT / "tests" / "programs" / "symbols.ll"], tmp_path / "traces", ["-mtriple=x86_64"])
    own, real = (
        collect(tmp_path / "traces", tmp_path / backend, policy, backend=backend, workers=1)[0]
        for backend in ("twin", "llvm")
    )
    assert len(list(Reader(real.priority_log))) == 6
    assert real.priority_log.read_bytes() == own.priority_log.read_bytes()
