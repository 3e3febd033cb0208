"""A user's own cost: in every form that it is typed, in every command, and when it is wrong or has changed."""

import dataclasses
import json
import math
import os
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from absl.flags import FlagValues
from episode_samples import PARSER, crowded, write_module

import regalloc_ml as ra
from regalloc_ml.cli.flags import define_settings_flags
from regalloc_ml.cli.gin_training import configure
from regalloc_ml.cli.main import main
from regalloc_ml.commands.cc.identity import cache_identity
from regalloc_ml.cost.named import find_cost
from regalloc_ml.llvm.launch.route import APPLY
from regalloc_ml.plan.storage import load_plan
from regalloc_ml.refine import refine
from regalloc_ml.search.registry import resolve_allocator
from regalloc_ml.support.workers.shipping import pack_task, unpack_task
from regalloc_ml.trace.files import write_trace

MINE = """
import dataclasses

import regalloc_ml as ra
from weight import RELOAD


def plain(allocation):
    return 1 + RELOAD * sum(each.frequency for each in allocation.instructions if each.is_reload)


class Subclass(ra.CostModel):
    def evaluate(self, allocation):
        return plain(allocation)


@dataclasses.dataclass
class Data(ra.CostModel):
    times: int = 1

    def evaluate(self, allocation):
        return self.times * plain(allocation)


instance, data, size = ra.CostModel(plain, prices="work"), Data(), lambda allocation: plain(allocation)
number = 3
"""


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("regalloc_ml.support.user_imports._last_resort.folders", [])
    Path("own").mkdir()
    Path("own/mine.py").write_bytes(b"\xef\xbb\xbf" + MINE.replace("\n", "\r\n").encode())
    set_weight(3)
    return write_module(tmp_path / "toy.trace", crowded("f"), crowded("g", 9))


def set_weight(weight):
    Path("own/weight.py").write_text(f"RELOAD = {weight}")
    os.utime("own/weight.py", (weight, weight))


def score(cost, function=None):
    return ra.run_episode(function or crowded().build(), ra.Agent(None, ra.Settings(cost=cost))).score


def reloads(allocation):
    return sum(each.frequency for each in allocation.instructions if each.is_reload)


def test_the_view_shows_the_code():
    builder = ra.FunctionBuilder("total", registers=3, callee_saved=1)
    entry = builder.block("entry", to="loop")
    entry.copy("count", "$r0")
    entry.constant("sum")
    loop = builder.block("loop", frequency=8, to="loop, done")
    loop.call("$r0")
    loop.op("ADD", "sum", "sum, $r0", tied=True)
    loop.op("DECREMENT", "count, $flags", "count", tied=True)
    loop.branch("$flags")
    done = builder.block("done")
    done.copy("$r0", "sum")
    done.ret("$r0")
    function = builder.build()
    seen = ra.AllocationView(function, ra.run_episode(function).code)
    assert [block[:5] for block in seen.blocks] == [
        (0, 1, 0, (), (1,)),
        (1, 8, 1, (0, 1), (1, 2)),
        (2, 1, 0, (1,), ()),
    ]
    opcodes = "CONST SPILL CALL ADD RELOAD DECREMENT BRANCH COPY RET"
    assert [each.opcode for each in seen.instructions] == opcodes.split()
    _, spill, call, add, reload, *_, copy, _ = seen.instructions
    assert (spill.is_spill, spill.is_reload, reload.is_reload, reload.slot, add.slot) == (
        True,
        False,
        True,
        0,
        None,
    )
    assert (add.defs, add.uses, add.frequency, add.size) == (("r2",), ("r2", "r0"), 8, 4)
    assert call.is_call and copy.is_copy and not any(each.is_remat for each in seen.instructions)
    assert (seen.slots, seen.saved_registers, seen.calls, seen.counts.loads) == ({0: 8}, ("r2",), 1, 8)


@pytest.mark.parametrize("name", ["plain", "Subclass", "Data", "instance", "data", "size"])
def test_every_form_in_a_file_gives_the_same_cost(name):
    assert score(f"own/mine.py:{name}") == 1 + 3 * score(reloads) > 1
    assert find_cost(f"own/mine.py:{name}").name == ("own size" if name == "size" else name)


def test_a_subclass_of_a_built_in_model_is_a_users_own():
    @dataclasses.dataclass(frozen=True)
    class Doubled(ra.WorkWeights):
        def price(self, function, code, counts=None):
            cost = super().price(function, code, counts)
            return cost._replace(score=2 * cost.score)

    assert score(Doubled()) == 2 * score("work") and find_cost(Doubled).name == "Doubled"


@pytest.mark.parametrize("result", [None, math.nan, -1, math.inf, "3", [1, 2], 10**400])
def test_a_result_that_is_no_cost_is_an_error(result):
    with pytest.raises(
        ra.RegallocError, match=r"gave .* for crowded; it must be a finite number of 0 or more"
    ):
        score(lambda allocation: result)


def test_a_view_is_freed_at_once():
    views = []
    score(lambda allocation: views.append(weakref.ref(allocation)) or len(allocation.instructions))
    assert [each() for each in views] == [None]


def test_numpys_numbers_are_costs():
    assert score(lambda allocation: np.float32(2)) == score(lambda allocation: np.array(2)) == 2


@pytest.mark.parametrize(
    ("cost", "cause"),
    [
        (lambda allocation: 1 / 0, r"failed for crowded: ZeroDivisionError: .*test_own.py, line \d+"),
        (lambda: 1, "failed for crowded: TypeError"),
        ("own/mine.py:number", "must be a function or a CostModel, not 3"),
        ("own/mine.py:missing", "does not define missing"),
        ("own/mine.py", "must be score, work, size, FILE.py:NAME"),
        (ra.CostModel(), "needs a function"),
        (ra.CostModel(reloads, prices="time"), "the prices of reloads must be"),
    ],
)
def test_a_mistake_is_named(cost, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        score(cost)


def test_prices_steer_refining_and_the_cost_has_the_last_word():
    function = ra.read_trace(PARSER).function("main")
    code = ra.run_episode(function).code

    def work(allocation):
        return ra.WorkWeights().of_work(allocation.executed).score

    def prices(opcode, reads, writes):
        return 1 + 2 * reads + 2 * writes

    usual = refine(function, code, "work", 2)
    assert usual.after < usual.before
    for given in ("work", prices):
        assert refine(function, code, ra.CostModel(work, given), 2).after == usual.after
    assert refine(function, code, work, 2).after <= usual.after
    assert refine(function, code, ra.CostModel(lambda seen: 1e12 - work(seen), "work"), 2).code is code
    with pytest.raises(ra.RegallocError, match=r"the prices of work.* gave -1 for the opcode"):
        refine(function, code, ra.CostModel(work, lambda *_: -1, "work of mine"))


@pytest.mark.parametrize("seed", range(3))
def test_a_search_follows_a_cost_that_no_built_in_model_agrees_with(seed):
    trace = ra.read_trace(PARSER)
    busy = [each for each in trace.stored if each.name == "main"]
    write_trace(dataclasses.replace(trace, stored=busy), "main.trace")
    settings = ra.Settings(cost=lambda allocation: 1e9 - allocation.counts.loads)
    # Only the race follows such a cost, and with a few episodes it finds a gain by luck alone.
    (entry,) = ra.tune(["main.trace"], "plan", 64, seed=seed, settings=settings, workers=1).entries
    assert entry.score < entry.heuristic_score


def test_closures_that_look_alike_are_not_mistaken_for_each_other(toy):
    def scaled(by):
        hidden = pickle.PickleBuffer(bytes([by]))
        return ra.Settings(cost=lambda allocation: hidden.raw()[0] * reloads(allocation))

    once, twice = (ra.tune([toy], "plan", 2, settings=scaled(by), workers=1).entries for by in (1, 2))
    assert [2 * each.heuristic_score for each in once] == [each.heuristic_score for each in twice]
    assert all(
        2 * first.score >= second.score > first.score for first, second in zip(once, twice, strict=True)
    )


def test_the_commands_take_it(toy, capsys):
    def rows(*words):
        assert main([*words, str(toy), "--cost=own/mine.py:plain", "--json"]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    expected = [score("own/mine.py:plain", function) for function in ra.read_trace(toy)]
    allocated = rows("allocate", "--policy=heuristic", "--workers=2")
    assert [(row["cost"], row["score"]) for row in allocated] == [("plain", each) for each in expected]
    compared = rows("compare", "--policy=random", "--workers=1")
    assert sum(expected) in [row["score"] for row in compared if row["policy"] == "heuristic"]
    rows("collect", "--policy=heuristic", "--output=logs", "--workers=1")
    assert [each.score for each in ra.Reader("logs/toy.evict.log")] == expected


def test_the_flag_replaces_the_cost_of_a_gin_file(toy, capsys):
    def scores(*flags):
        assert main(["allocate", str(toy), "--policy", "heuristic", "--workers", "1", "--json", *flags]) == 0
        return [json.loads(line).get("score") for line in capsys.readouterr().out.splitlines()]

    Path("own/other.py").write_text("def plain(allocation): return 7")
    Path("other.gin").write_text("Settings.weights = 'own/other.py:plain'")
    assert scores("--gin_file", "other.gin")[:2] == [7, 7]
    for file in ("work", "other.gin"):
        for cost in ("size", "own/mine.py:plain"):
            assert scores("--gin_file", file, "--cost", cost) == scores("--cost", cost)
    binding = "--gin_param=Settings.weights='own/other.py:plain'"
    assert main(["allocate", str(toy), binding, "--cost", "own/mine.py:plain"]) != 0
    assert "contradicts" in capsys.readouterr().err


def test_a_runs_config_has_only_the_cost_that_replaced_the_files():
    def configured(*words):
        define_settings_flags(flags := FlagValues())
        flags(["train", *words])
        return configure(flags, print)

    _, settings, text = configured("--gin_file=offline", "--cost=own/mine.py:plain")
    Path("config.gin").write_text(text)
    assert repr(configured("--gin_file=config.gin")[1].weights) == repr(settings.weights)


def test_an_environment_rewards_by_it(toy):
    environment = ra.EvictionEnv([toy], settings=ra.Settings(cost=lambda allocation: 7))
    observation, _ = environment.reset(seed=0)
    is_over = False
    while not is_over:
        observation, reward, is_over, _, info = environment.step(int(np.flatnonzero(observation["mask"])[-1]))
    assert (reward, info["score"]) == (0, 7)


def test_a_node_without_the_files_gets_it():
    settings, expected = ra.Settings(cost="own/mine.py:Data"), score("own/mine.py:Data")
    packed = pack_task(settings, with_modules=True)
    Path("own").rename("gone")
    arrived = unpack_task(packed).weights
    assert (repr(arrived), score(arrived)) == (repr(settings.weights), expected)


def test_a_plan_notices_a_changed_helper(toy):
    def tuned(cost):
        notes = []
        return ra.tune(
            [toy], "plan", 4, settings=ra.Settings(cost=cost), workers=1, on_note=notes.append
        ), notes

    first, _ = tuned("own/mine.py:plain")
    Path("own/mine.py").write_text("# A comment.\n" + MINE)
    again, notes = tuned("own/mine.py:plain")
    assert ([each.score for each in again.entries], notes) == ([each.score for each in first.entries], [])
    set_weight(5)
    changed, notes = tuned("own/mine.py:plain")
    assert notes == ["the code of the cost plain has changed, so 2 functions are searched again"]
    assert changed.entries[0].heuristic_score - 1 == (first.entries[0].heuristic_score - 1) / 3 * 5
    before = load_plan(Path("plan"))
    with pytest.raises(ra.RegallocError, match=r"your own cost plain.*--cost"):
        tuned(None)
    assert list(load_plan(Path("plan"))) == list(before)


def test_a_plan_notices_data_that_changes_under_the_same_settings(toy):
    weights, notes = {"reload": 1}, []
    settings = ra.Settings(cost=lambda allocation: weights["reload"] * reloads(allocation))
    ra.tune([toy], "plan", 1, settings=settings, workers=1)
    weights["reload"] = 2
    ra.tune([toy], "plan", 1, settings=settings, workers=1, on_note=notes.append)
    assert "has changed" in notes[0]


@pytest.mark.parametrize(
    "collect", [ra.collect, pytest.param(ra.collect_regrets, marks=pytest.mark.needs("import pyarrow"))]
)
def test_collecting_notices_data_that_changes_under_the_same_settings(toy, collect):
    weights = {"reload": 1}
    settings = ra.Settings(cost=lambda allocation: weights["reload"] * reloads(allocation))
    skips = [collect(toy, "data", settings=settings, workers=1)[0].skipped for _ in range(2)]
    assert skips == [False, True]
    weights["reload"] = 2
    with pytest.raises(ra.RegallocError, match="pass --overwrite"):
        collect(toy, "data", settings=settings, workers=1)


@pytest.mark.parametrize("name", ["table", "advisor"])
def test_logs_notice_a_changed_helper_of_a_table_or_an_advisor(toy, name):
    Path("own/seen.py").write_text(
        "import regalloc_ml as ra, weight\n"
        "table = ra.feature('weighted', fields=['value'])(lambda column: [weight.RELOAD])\n"
        "advisor = ra.Advisor(priority=lambda seen: weight.RELOAD)\n"
    )

    def is_skipped():
        policy, features = (
            ("heuristic", ["own/seen.py:table"]) if name == "table" else ("own/seen.py:advisor", [])
        )
        return ra.collect(toy, "logs", policy, settings=ra.Settings(features=features), workers=1)[0].skipped

    assert [is_skipped(), is_skipped()] == [False, True]
    set_weight(5)
    with pytest.raises(ra.RegallocError, match="pass --overwrite"):
        is_skipped()


def test_a_cache_of_objects_knows_it_by_its_code():
    def identity(cost="own/mine.py:plain"):
        return cache_identity(resolve_allocator("search", None), ra.Settings(cost=cost), None, APPLY)

    first = identity()
    assert identity() == first
    set_weight(5)
    assert identity() != first
    Path("own/loading.py").write_text(
        "from regalloc_ml.cost.named import find_cost\n"
        "def cost(seen): return find_cost('own/mine.py:plain').price(seen.function, seen.code).score"
    )
    assert identity("own/loading.py:cost") != identity("own/loading.py:cost")


@pytest.mark.needs("import tensorflow")
def test_a_run_lowers_it_and_is_not_resumed_after_a_change():
    from training_samples import run

    def train(rounds):
        stage = ra.Evolution(rounds=rounds, perturbations=2)
        return run(Path("run"), stage, settings=ra.Settings(cost="own/mine.py:plain"))

    assert train(1) and '"plain"' in Path("run/run.json").read_text()
    set_weight(5)
    with pytest.raises(ra.RegallocError, match="the code of the cost"):
        train(2)


def test_cc_searches_under_it(llvm):
    Path("own/count.py").write_text("def cost(allocation): return len(allocation.instructions)")
    source = str(PARSER.parents[1] / "src" / "hash.c")
    compiling = [str(llvm.clang), "-O2", "-S", source, "-o"]
    for policy in ("heuristic", "search:1"):
        settings = ra.Settings(cost="own/count.py:cost")
        assert ra.launch([*compiling, f"{policy}.s"], policy, settings=settings, strict=True) == 0
    assert Path("search:1.s").read_text().count("\n") < Path("heuristic.s").read_text().count("\n")


def test_a_dependency_file_names_the_cost_and_its_helper(llvm):
    Path("a.c").write_text("int f(int a) { return a + 1; }")
    command = [str(llvm.clang), "-O2", "-MD", "-c", "a.c"]
    assert ra.launch(command, "search:1", settings=ra.Settings(cost="own/mine.py:plain")) == 0
    assert {str(Path(f"own/{name}.py").resolve()) for name in ("mine", "weight")} <= {
        *Path("a.d").read_text().split()
    }
