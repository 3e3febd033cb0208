"""What `explain` says happened, against what did."""

import collections
import json
import random

import pytest
from episode_samples import ROOT, allocation, crowded, network, write_module
from random_functions import random_function, tight_function

from regalloc_ml import (
    Advisor,
    Agent,
    Episode,
    Options,
    Settings,
    explain,
    read_trace,
    resolve_policy,
    run_episode,
)
from regalloc_ml.commands.explain import history as kinds
from regalloc_ml.commands.explain.names import Names
from regalloc_ml.commands.explain.observer import observe
from regalloc_ml.commands.tune import tune
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.events import HINT
from regalloc_ml.machine import flags
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.builder import FunctionBuilder
from regalloc_ml.trace.files import write_trace
from regalloc_ml.trace.module import Trace

HASH = ROOT / "traces" / "x86-64" / "hash.trace"


def check_history(function, agent):
    """Returns the kinds of things that it saw."""
    start = prepare(function, agent.settings.options)
    history = kinds.History("policy", agent, Names(function, None))
    observe(start, history)
    assert allocation(history.outcome) == allocation(run_episode(start, agent))
    assert len(history.evictions) == history.outcome.decisions

    code, given = history.outcome.code, function.code
    rows = [row for row in range(len(code.form)) if code.is_instruction(row)]
    assert {each.row for each in history.added} == {
        row
        for row in rows
        if (row >= len(given.form) or code.slot[row] != NONE or code.folded_load[row] != NONE)
        and not code.flags[row] & (flags.KILL | flags.IDENTITY)
    }
    for row in rows:
        for operand in range(code.first_operand[row], code.operand_end[row]):
            origin = code.operand_origin[operand]
            if origin != NONE and code.virtual[operand] != NONE:
                assert history.roots[code.virtual[operand]] == given.virtual[origin]
    for added in history.added:
        if added.kind in (kinds.SPILL, kinds.RELOAD):
            assert code.flags[added.row] & (flags.MAY_STORE if added.kind == kinds.SPILL else flags.MAY_LOAD)
            assert added.event.kind == kinds.SPILLED
        if added.kind == kinds.COPY:
            assert added.event.kind == kinds.SPLIT
        if added.kind != kinds.REMAT:
            assert history.roots[added.event.register] == added.root

    seen = {(each.kind, each.is_folded, each.is_hoisted) for each in history.added}
    if len(history.priorities) > sum(turn.eviction is None for turn in history.turns):
        seen.add("priorities outside the queue")
    for event in history.events:
        seen.add("caused" if event.cause() is not None else "uncaused")
        for step in event.chain():
            seen.add((step.kind, step.reason))
            assert history.roots[step.register] == history.roots[event.register]
            if step.decision is not None:
                decision = history.evictions[step.decision]
                assert step.register in (decision.victims if decision.physical else [decision.register])
    return seen


def test_all_spill_code_of_real_functions_is_traced():
    seen = set()
    for target, module, policy, limit in [
        ("x86-64", "dense", "heuristic", 0),
        ("x86-64", "parser", "x86-64", 0),
        ("aarch64", "compressor", "random", 6),
        ("riscv64", "interpreter", "linear", 8),
    ]:
        agent = Agent(resolve_policy(policy), Settings(Options(register_limit=limit)))
        for function in read_trace(ROOT / "traces" / target / f"{module}.trace"):
            seen |= check_history(function, agent)
    assert seen >= {(kind, False, False) for kind in kinds.ADDED_KINDS}
    assert seen >= {(kinds.RELOAD, True, False), (kinds.SPILL, True, False), (kinds.SPILL, False, True)}
    assert seen >= {"caused", "uncaused", (kinds.SPLIT, HINT)}


def test_all_spill_code_of_random_functions_is_traced():
    seen = set()
    for seed in range(60):
        seen |= check_history(
            random_function(seed), Agent(resolve_policy(f"random:{seed}" if seed % 2 else "heuristic"))
        )
    assert {(kinds.EVICTED, HINT), (kinds.REMAT, True, False)} <= seen


def test_all_spill_code_is_traced_through_recoloring():
    seen = set()
    for seed in range(15):
        seen |= check_history(tight_function(seed), Agent(resolve_policy(f"random:{seed}")))
    assert "priorities outside the queue" in seen


def test_a_spill_is_traced_to_the_decision_that_evicted_its_range(tmp_path):
    builder = FunctionBuilder("f", registers=2)
    entry = builder.block("entry", to="loop")
    loop = builder.block("loop", frequency=50, to="loop, exit")
    last = builder.block("exit")
    entry.load("cold")
    entry.load("warm")
    loop.load("hot")
    loop.op("USE", uses="hot, warm", side_effects=True)
    loop.branch("")
    last.store("cold")
    last.ret("")
    (record,) = explain(write_module(tmp_path / "m.trace", builder), "f", "heuristic").records()
    first = record["evictions"][0]
    assert (first["original"], [each["original"] for each in first["evicted"]]) == ("%2", ["%0"])
    assert [
        (each["kind"], each["original"], each["block"], each["decision"]) for each in record["added"]
    ] == [
        ("spill", "%0", 0, 0),
        ("reload", "%0", 2, 0),
    ]
    assert "to %2 in decision 0" in record["events"][record["added"][0]["event"]]["story"]


def test_a_spill_that_no_decision_caused_says_so(tmp_path):
    builder = FunctionBuilder("f", registers=2, callee_saved=0)
    entry = builder.block("entry")
    entry.load("kept")
    entry.call()
    entry.store("kept")
    entry.ret("")
    explanation = explain(write_module(tmp_path / "m.trace", builder), "f", "heuristic")
    (record,) = explanation.records()
    assert [(each["kind"], each["decision"]) for each in record["added"]] == [
        ("spill", None),
        ("reload", None),
    ]
    assert "No eviction decision: could evict nothing" in str(explanation)
    assert "meets no eviction decision" in str(explanation)
    assert "reload of %0, no decision" in explanation.code("heuristic")


class _Overridden(Runner):
    """A runner that gives one other answer."""

    def __init__(self, runner, ordinal, column):
        self.runner, self.wanted, self.column = runner, ordinal, column

    def begin_function(self, name):
        self.count = 0
        if self.runner:
            self.runner.begin_function(name)

    def choose(self, observation):
        own = self.runner and self.runner.choose(observation)
        self.count += 1
        return self.column if self.count - 1 == self.wanted else own


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    stored = [each for each in read_trace(HASH).stored if each.name == "cut_chunks"]
    write_trace(Trace("hash", {}, stored), folder / "one.trace")
    tune(folder / "one.trace", folder / "plan", 16, workers=1)
    return folder / "plan"


@pytest.mark.parametrize("kind", ["heuristic", "random", "network", "python", "plan"])
def test_each_other_answer_scores_what_a_whole_episode_with_it_does(kind, request):
    makers = {
        "network": network,
        "python": lambda: Advisor(lambda seen: seen.legal[-1] if seen.ordinal % 2 else None),
        "plan": lambda: resolve_policy(request.getfixturevalue("plan")),
    }
    policy = makers[kind]() if kind in makers else resolve_policy(kind)
    (record,) = explain(HASH, "cut_chunks", policy, budget=80).records()
    function, agent = read_trace(HASH).function("cut_chunks"), Agent(policy)
    assert record["score"] == run_episode(function, agent).score
    own, scores = agent.runners.get("evict"), set()
    for decision in filter(lambda each: each["tried"], record["evictions"]):
        for candidate in decision["candidates"]:
            other = agent.with_runners({"evict": _Overridden(own, decision["decision"], candidate["column"])})
            assert candidate["score"] == Episode(function, other, ()).finish().score
            scores.add(candidate["score"])
    assert len(scores) > 2
    assert any("is a plan" in note for note in record["notes"]) == (kind == "plan")


def test_a_function_that_the_plan_lacks_is_called_so(plan):
    policy = resolve_policy(plan)
    for name, fits in (("cut_chunks", True), ("grow", False), ("cut_chunks", True)):
        (note,) = (note for note in explain(HASH, name, policy).notes if "is a plan" in note)
        assert ("does not fit" not in note) == fits


def test_a_policy_that_never_repeats_itself_is_retraced(tmp_path):
    generator = random.Random(0)
    policy = Advisor(lambda seen: generator.choice(seen.legal), lambda seen: generator.random() * 1000)
    (record,) = explain(write_module(tmp_path / "m.trace", crowded()), "crowded", policy).records()
    candidates = [each for decision in record["evictions"] for each in decision["candidates"]]
    assert len(candidates) > 20 and all(each["score"] and not each["error"] for each in candidates)


def test_the_features_are_those_that_the_policy_saw():
    seen = []

    def first(observation):
        seen.append(observation)
        return observation.legal[0]

    (record,) = explain(HASH, "cut_chunks", Advisor(first, features=["loop_depth"]), budget=0).records()
    json.dumps(record, allow_nan=False)
    assert len(seen) == record["decisions"] > 0
    for observation, decision in zip(seen, record["evictions"], strict=True):
        assert [each["column"] for each in decision["candidates"]] == observation.legal
        assert [each["given"] for each in decision["candidates"]].index(True) == 0
        for name in ("liverange_size", "loop_depth"):
            shown = [each["features"][name] for each in decision["candidates"]]
            assert shown == observation[name][observation.legal].tolist()


def test_the_budget_bounds_the_episodes_and_says_so():
    (record,) = explain(HASH, "permute", "heuristic", budget=30, decisions=[5]).records()
    tried = [each for each in record["evictions"] if each["tried"]]
    episodes = [len(each["candidates"]) - 1 for each in tried]
    assert 30 <= sum(episodes) < 30 + max(episodes) and record["evictions"][5] in tried
    assert f"tried at {len(tried)} of {record['decisions']} decisions" in record["notes"][0]
    untried = [each for each in record["evictions"] if not each["tried"]]
    assert untried and not any(each["score"] for decision in untried for each in decision["candidates"])
    assert not explain(HASH, "cut_chunks", "heuristic").notes


def test_two_policies_part_at_their_first_different_eviction():
    later = Advisor(lambda seen: seen.legal[0] if seen.ordinal == 6 else None)
    ours, theirs = explain(HASH, "cut_chunks", ["heuristic", later], budget=1).records()
    assert (ours["parting"]["kind"], ours["parting"]["decisions"]) == ("evict", [6, 6])
    assert ours["evictions"][6]["candidates"][0]["score"] == theirs["score"]


def test_priorities_part_only_where_the_order_changes():
    def by_size(factor):
        return Advisor(priority=lambda seen: factor * seen["li_size"] + 1e6)

    same = explain(HASH, "cut_chunks", [by_size(1), by_size(2)], budget=0)
    assert same.records()[0]["parting"] is None and "never part" in str(same)
    assert same.policies == ("<lambda>", "<lambda> (2)")
    opposite = explain(HASH, "cut_chunks", [by_size(1), by_size(-1)], budget=0)
    ours, theirs = opposite.records()
    assert (ours["parting"]["kind"], ours["parting"]["served"]) == ("priority", 0)
    first_round = [each["features"]["li_size"] for each in ours["priorities"][: len(ours["ranges"])]]
    taken = zip((ours, theirs), ours["parting"]["decisions"], strict=True)
    assert [record["priorities"][at]["features"]["li_size"] for record, at in taken] == [
        max(first_round),
        min(first_round),
    ]


def test_ranges_and_code_carry_the_sources_names():
    explanation = explain(HASH, "cut_chunks", "heuristic", budget=0)
    (record,) = explanation.records()
    variables = {each["range"]: each["variables"] for each in record["ranges"]}
    reloads = collections.Counter(
        variables[each["original"]][0] for each in record["added"] if each["kind"] == "reload"
    )
    assert reloads == {"digests": 1, "size": 1, "mask": 1}
    source = (ROOT / "traces" / "src" / "hash.c").read_text().splitlines()
    for each in record["ranges"]:
        if each["variables"] == ["mask"]:
            assert "mask" in source[int(each["defined"].removeprefix("hash.c:")) - 1]
    assert "; digests" in record["before"] and "reload of %18 digests, decision 2" in record["after"]
