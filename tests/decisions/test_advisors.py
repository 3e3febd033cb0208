"""Advisors written in Python, hostile ones above all, and the what-if settings."""

import json
import math

import numpy as np
import pytest
from episode_samples import PARSER, ROOT, allocation, crowded, toy_corpus, transcript
from random_functions import random_function

from regalloc_ml import (
    EVICT,
    PRIORITY,
    Advisor,
    Agent,
    Episode,
    RegallocError,
    Settings,
    run_episode,
)
from regalloc_ml.checker import check
from regalloc_ml.cli.main import main
from regalloc_ml.decisions.answers import ModelError
from regalloc_ml.decisions.extra_features import feature
from regalloc_ml.decisions.kinds.priority import MAX_PRIORITY
from regalloc_ml.greedy.eviction import is_urgent
from regalloc_ml.greedy.state import EVICTION_CAP
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.trace.builder import FunctionBuilder


@pytest.fixture(autouse=True)
def _clear_gin():
    import gin

    yield
    gin.clear_config()


def test_an_advisor_that_always_defers_is_the_heuristic():
    function = random_function(1)
    deferring = Advisor(lambda seen: None, lambda seen: None)
    assert allocation(run_episode(function, deferring)) == allocation(run_episode(function))


def test_an_observation_shows_the_tensors_by_name():
    seen = []
    _, heard = transcript(crowded().build(), Advisor(evict=seen.append))
    assert b"".join(seen[0][name].tobytes() for name in seen[0]) == next(o for k, o, _ in heard if k == EVICT)
    assert (seen[0].function, seen[1].ordinal, seen[0].candidate) == ("crowded", 1, 32)
    assert seen[0]["mask"].shape == (33,) and seen[0]["progress"].shape == ()
    with pytest.raises(KeyError, match="loop_depth"):
        seen[0]["loop_depth"]


@pytest.mark.parametrize("position", [0, -1], ids=["always", "never"])
def test_always_or_never_evicting_ends_in_valid_code(position):
    for seed in range(8):
        function = random_function(seed)
        check(function, run_episode(function, Advisor(lambda seen: np.int64(seen.legal[position]))).code)


def always_evict(function, times):
    """Count each eviction so many times. Says for each later offer of a victim whether it was urgent."""
    victims, offers, columns = set(), [], []

    @feature("watch", decisions=[EVICT])
    def watch(column):
        columns.append(column)
        again = [each for each in column.ranges if column.register and each.register in victims]
        offers.extend(is_urgent(column.state, column.candidate, each) for each in again)
        return 0

    def answer(observation):
        victims.update(each.register for each in columns[0].ranges)
        columns.clear()
        observer = episode.greedy.advisors.eviction.observer
        for _ in range(times - 1):
            observer.record_answer(observer.legal[0])
        return observer.legal[0]

    episode = Episode(function, Advisor(answer, features=[watch]), ())
    check(function, episode.finish().code)
    return offers


def test_the_cap_masks_a_range_unless_the_eviction_is_urgent():
    functions = [random_function(seed) for seed in range(8)]
    assert {urgent for each in functions for urgent in always_evict(each, 1)} == {False, True}
    assert {urgent for each in functions for urgent in always_evict(each, EVICTION_CAP + 1)} == {True}


@pytest.mark.parametrize("answer", [20, 33, -1, 2**70, 1.0, "0"])
def test_an_illegal_column_names_the_function_and_the_decision(answer):
    advisor = Advisor(lambda seen: answer if seen.ordinal == 2 else seen.legal[0])
    with pytest.raises(
        ModelError, match=r"evict decision 2 of crowded: .*(masked or out of range|not a column)"
    ):
        run_episode(crowded().build(), advisor)


@pytest.mark.parametrize(
    ("given", "used"),
    [
        (-1, 0),
        (-math.inf, 0),
        (1e20, MAX_PRIORITY),
        (math.inf, MAX_PRIORITY),
        (10**400, MAX_PRIORITY),
        (2.0**32 - 1, MAX_PRIORITY),
        (2.0**24 + 1, 2**24),
        (np.float32(7), 7),
    ],
    ids=range(8),
)
def test_priorities_saturate(given, used):
    function = crowded().build()
    outcome, heard = transcript(function, Advisor(priority=lambda seen: given if seen.ordinal % 2 else 5))
    assert {answer for kind, _, answer in heard if kind == PRIORITY} == {5, used}
    assert 0 <= used < 2**32
    check(function, outcome.code)


@pytest.mark.parametrize("answer", [math.nan, np.float32("nan"), "high", np.zeros(2)])
def test_a_priority_that_is_no_number_is_a_model_error(answer):
    with pytest.raises(ModelError, match=r"priority decision 0 of crowded: .*(NaN|not a priority)"):
        run_episode(crowded().build(), Advisor(priority=lambda seen: answer))


def test_repeated_hints_do_not_lengthen_the_order():
    builder = FunctionBuilder("hinted", registers=4, callee_saved=0)
    block = builder.block("entry")
    block.load("x")
    for number in range(40):
        block.copy(f"y{number}", "x")
    for number in range(40):
        block.copy("x", f"y{number}")
        block.store("x")
    block.ret("")
    registers = {}

    @feature("register_of_column", decisions=[EVICT])
    def register_of_column(column):
        registers[len(column.candidate.hints)] = None
        return column.register

    def evict(seen):
        named = [seen["register_of_column"][column] for column in seen.legal]
        assert len(set(named)) == len(named)
        return seen.legal[0]

    function = builder.build()
    advisor = Advisor(evict, lambda seen: -seen["li_size"] + 10**6, features=[register_of_column])
    check(function, run_episode(function, Agent(advisor, Settings(columns=5))).code)
    assert max(registers) > 33


def test_a_class_is_never_cut_off_silently():
    function, linear = crowded(values=44, registers=40).build(), resolve_policy("linear")
    with pytest.raises(RegallocError, match="class gpr has 40 registers, but an observation has 33 columns"):
        run_episode(function, linear)
    episode = Episode(function, Agent(linear, Settings(columns=41)))
    assert episode.legal_columns()[-2:] == [39, 40]
    check(function, episode.finish().code)


def allocated(capsys, *words):
    import gin

    gin.clear_config()
    assert main(["allocate", str(PARSER), "--json", "--workers=1", "--policy=linear", *words]) == 0
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert all(result["valid"] for result in results)
    return results


def test_the_what_if_files(capsys):
    plain = allocated(capsys)
    results = {
        path.stem: allocated(capsys, f"--gin_file=what-if/{path.stem}")
        for path in (ROOT / "configs" / "what-if").glob("*.gin")
    }
    scores = {name: [result["score"] for result in each] for name, each in results.items()}
    assert scores["wide_tensor"] == scores["extra_features"] == [result["score"] for result in plain]
    assert sum(scores["fewer_registers"]) > 1.1 * sum(scores["wide_tensor"])
    for before, after in zip(plain, scores["costly_stores"], strict=True):
        counts = before["counts"]
        change = 3 * (counts["stores"] + counts["load_stores"]) - 0.2 * counts["copies"]
        assert after == pytest.approx(before["score"] + change)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Settings.columns = 1", "must be from 2 to 4096"),
        ("Settings.features = 'loop_depth'", "must be a list"),
        ("Settings.features = ['depth']", "the known ones are basic_blocks"),
        ("Settings.features = ['loop_depth', 'loop_depth']", "twice"),
        ("Settings.features = ['absent.py:depth']", "cannot load absent.py:depth"),
        ("Options.register_limit = 1", "ran out of"),
    ],
)
def test_a_bad_setting_is_one_message(binding, message, capsys):
    assert main(["allocate", str(PARSER), "--workers=1", "--gin_param", binding]) == 1
    error = capsys.readouterr().err
    assert message in error and "Traceback" not in error


@pytest.mark.parametrize(
    ("name", "message"),
    [("plain", "is not a policy"), ("absent", "does not define absent"), ("masked", "evict decision 0 of f")],
)
def test_a_bad_advisor_on_the_command_line(name, message, tmp_path, capsys):
    source = tmp_path / "my advisors.py"
    source.write_text("import regalloc_ml as ra\nplain = len\nmasked = ra.Advisor(lambda seen: 20)\n")
    assert main(["allocate", str(toy_corpus(tmp_path)), "--workers=2", f"--policy={source}:{name}"]) == 1
    error = capsys.readouterr().err
    assert message in error and "Traceback" not in error
