"""Rules: their language, their arithmetic, and their place among the policies."""

import json
import math
import pickle
import random
import re
from pathlib import Path

import pytest
from policy_samples import observation
from rule_samples import names_of, observations_for, random_expression, random_rule

import regalloc_ml as ra
from regalloc_ml.decisions.kinds.priority import MAX_PRIORITY
from regalloc_ml.decisions.registry import BUILT_IN, OPTIONAL
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.network.library import RUNNER_VARIABLE
from regalloc_ml.policy.network.model import FLOAT32_MAX, to_float32
from regalloc_ml.policy.rule.expression import MAX_DEPTH, evaluator
from regalloc_ml.support.errors import RegallocWarning
from regalloc_ml.support.files import bundled
from regalloc_ml.training.export import cpp

PARSER = bundled("traces") / "x86-64" / "parser.trace"
TEXT = "evict = -weighed_reads_by_max - 2 * nr_broken_hints\npriority = li_size\n"
NAN, INF = math.nan, math.inf


@pytest.fixture(params=["native", "numpy"])
def engine(request, monkeypatch):
    if request.param == "native" and ra.Rule(priority="1").engine("priority") != "native":
        pytest.skip("needs a C compiler")
    monkeypatch.setenv(RUNNER_VARIABLE, request.param)


def runner_of(text):
    (model,) = ra.Rule(text).models.values()
    runner = model.runner(model.signature)
    return runner, lambda **features: observation(model.signature, **features)


CORNERS = {
    "1 / 0": INF,
    "-1 / 0": -INF,
    "1 / -0": -INF,
    "0 / 0": NAN,
    "inf - inf": NAN,
    "1e308 * 10": INF,
    "7 / 2": 3.5,
    "-7 // 2": -4,
    "-7 % 3": 2,
    "1 % 0": NAN,
    "-2 ** 2": -4,
    "2 ** 3 ** 2": 512,
    "0 ** -1": INF,
    "(-8) ** 0.5": NAN,
    "(-10) ** 309": -INF,
    "(2 ** 53 + 1) - 2 ** 53": 0,
    "(2 ** 24 + 1) - 2 ** 24": 1,
    "sqrt(-1)": NAN,
    "log(0)": -INF,
    "log(-1)": NAN,
    "log2(8)": 3,
    "exp(1000)": INF,
    "floor(-0.5)": -1,
    "min(0 / 0, 2, 3)": 2,
    "max(2, 0 / 0)": 2,
    "0 / 0 < 1": 0,
    "isnan(0 / 0)": 1,
    "3 if 0 / 0 else 4": 3,
    "(1 < 2) / ((1 < 2) + True)": 0.5,
    "1 < 3 < 2": 0,
    "0 or 5": 5,
    "2 and 3": 3,
    "not 2": 0,
}


@pytest.mark.usefixtures("engine")
def test_the_corners_of_the_arithmetic():
    runner, seen = runner_of(
        "evict = " + "".join(f"({each}) if column == {at} else " for at, each in enumerate(CORNERS)) + "0"
    )
    # A legal column's logit is finite, and NaN is the least.
    wanted = [
        -FLOAT32_MAX if math.isnan(each) else max(-FLOAT32_MAX, min(each, FLOAT32_MAX))
        for each in CORNERS.values()
    ]
    assert dict(zip(CORNERS, runner.outputs(seen(mask=1)), strict=True)) == dict(
        zip(CORNERS, wanted, strict=True)
    )
    for text, value in CORNERS.items():
        assert evaluator(ra.Rule(priority=text).models["priority"].expression, {})([]) == pytest.approx(
            value, nan_ok=True
        )


@pytest.mark.usefixtures("engine")
def test_the_greatest_legal_column_wins_and_ties_go_to_the_lowest():
    runner, seen = runner_of("evict = use_def_density + progress * (max_stage - candidate(max_stage))")
    legal = {3: 1, 5: 1, 32: 1}
    assert runner.choose(seen(mask=legal, use_def_density={0: 9, 5: 1, 32: 1})) == 5
    assert runner.choose(seen(mask=legal, use_def_density={3: NAN, 5: -1e30, 32: -INF})) == 5
    assert runner.choose(seen(mask=legal, use_def_density=NAN)) == 3
    assert runner.choose(seen(mask=legal, progress=-1, max_stage={3: 2, 5: 2, 32: 1})) == 32
    # A difference that a float32 would lose.
    assert runner.choose(seen(mask=legal, use_def_density=1, progress=1e-12, max_stage={5: 1})) == 5
    assert runner.outputs(seen(mask={1: 1}, use_def_density=2))[:2] == [-INF, 2]
    with pytest.raises(ra.RegallocError, match=r"every column .* is masked"):
        runner.choose(seen())
    with pytest.raises(ra.RegallocError, match="has 3 bytes"):
        runner.choose(b"cut")


@pytest.mark.usefixtures("engine")
def test_a_number_saturates_and_nan_is_zero():
    runner, seen = runner_of("priority = li_size * weight")
    answers = [runner.choose(seen(li_size=2**24 + 1, weight=each)) for each in (1, -1, INF, NAN)]
    assert answers == [2**24, 0, MAX_PRIORITY, 0]
    runner, seen = runner_of("spill_weight = use_density")
    assert [runner.choose(seen(use_density=each)) for each in (0.1, -99, NAN)] == [to_float32(0.1), -8, 0]


def test_an_expression_means_what_it_does_in_python_and_is_written_back_unchanged():
    draws, names, compared = random.Random(0), names_of("priority"), 0
    for _ in range(500):
        text = random_expression(names, draws, 3)
        rule = ra.Rule(priority=text)
        model = rule.models["priority"]
        assert ra.Rule(str(rule)).models["priority"].expression == model.expression, text
        values = {name: float(draws.randint(1, 4)) for name in names}
        ours = evaluator(model.expression, {item: names.index(item.feature) for item in model.inputs})
        if not re.search(r"//|%|inf|\*\*|1e", text):
            try:
                wanted = eval(text, dict(vars(math)), values)
            except (ArithmeticError, ValueError):
                continue
            assert ours(list(values.values())) == wanted, text
            compared += 1
    assert compared > 150


@pytest.mark.parametrize("decision", ["evict", "priority", "callee_saved", "spill_weight"])
def test_every_engine_gives_the_same_answers_to_generated_rules(decision, tmp_path):
    rule = ra.Rule(random_rule(decision, seed=len(decision)))
    if rule.engine(decision) != "native" or not cpp.find_compiler():
        pytest.skip("needs a C and a C++ compiler")
    model = rule.models[decision]
    native, interpreter = model.runner(model.signature), model.interpreter(model.signature)
    records = observations_for(model.signature, 150)
    seen = [each.tobytes() for each in records]
    answers = list(map(native.choose, seen))
    assert answers == list(map(interpreter.choose, seen)) and len(set(answers)) > 2
    assert list(map(native.outputs, seen)) == list(map(interpreter.outputs, seen))
    if decision in BUILT_IN:
        cpp.write_cpp(model, tmp_path)
        assert cpp.run_cpp(model, tmp_path, records) == answers


MISTAKES = {
    "evict = use_def_densty": "'use_def_densty' is not a feature of evict; did you mean use_def_density",
    "evict = spil_cost": "did you mean spill_cost",
    "evict = zzz": "there are mask, is_free",
    "evict = saving_work": "not a feature of evict",
    "spill_weight = column": "not a feature of spill_weight",
    "evcit = 1": "'evcit' is not a kind of decision; did you mean evict",
    "priority = 2": "a rule for priority already",
    "evict = sqr(mask)": "did you mean sqrt",
    "evict = min(mask)": "two or more values",
    "evict = abs(mask, 1)": "one value",
    "evict = candidate(mask + 1)": "takes one feature",
    "evict = candidate(progress)": "a value for each column",
    "split = candidate(reloads)": "not a function of split rules",
    "evict = mask[0]": "takes no index",
    "evict = 1 +": "invalid syntax",
    "evict = (1": "never closed",
    "evict = \N{MINUS SIGN}mask": "invalid character",
    "evict = 1\0": "null character",
    "evict == 1": "KIND = EXPRESSION",
    "- mask": "parentheses around an expression of several lines",
    "import os": "KIND = EXPRESSION",
    "evict = open('ran', 'w')": "'open' is not a function",
    "evict = __import__('os').mkdir('ran')": "is not allowed",
    "evict = mask.real": "`mask.real` is not allowed",
    "evict = mask ^ 2": "is not allowed",
    "evict = max(mask, key=1)": "is not allowed",
    "evict = max(*mask, 1)": "is not allowed",
    "evict = 'a'": "is not allowed",
    "evict = 1j": "is not allowed",
    "evict = mask in (1, 2)": "is not allowed",
    "evict = " + "9" * 400: "too large",
    "evict = " + "+".join("1" * 200): "nested 100 deep",
    "evict = " + "+".join("1" * 100_000): "nested 100 deep",
    "evict = " + "-" * 100_000 + "1": "nested 100 deep",
    "evict = max(" + "1," * 200 + ")": "nested 100 deep",
    "evict = " + "(1 < " * 40 + "1" + " < 2)" * 40: "5,000 parts",
}


@pytest.mark.parametrize("number", range(len(MISTAKES)))
def test_a_mistake_names_its_file_and_line(number, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line, message = list(MISTAKES.items())[number]
    Path("my.rule").write_bytes(f"# A comment.\npriority = 1\n\n{line}\n".encode())
    with pytest.raises(ra.RegallocError, match=rf"^my\.rule, line 4: .*{re.escape(message)}"):
        ra.resolve_policy("my.rule")
    assert not Path("ran").exists()


def test_other_mistakes(tmp_path):
    for make, message in (
        (lambda: ra.Rule("evict = (\n  mask\n  + maks\n)"), "rule, line 3: 'maks'"),
        (lambda: ra.Rule("# nothing"), "holds no rule"),
        (lambda: ra.Rule(evict=lambda seen: 0), "make an Advisor"),
        (lambda: ra.resolve_policy(tmp_path / "lost.rule"), "lost.rule: there is no such file"),
        (lambda: ra.Rule(tmp_path), "Is a directory"),
    ):
        with pytest.raises(ra.RegallocError, match=message):
            make()


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").strip().encode(),
        TEXT.replace("\n", "\r").encode(),
        ("\t" + TEXT.replace(" ", "\t").replace("\n", " # caf\xe9\n\n  ")).encode("latin-1"),
        b"priority=li_size\nevict = (\n\t-weighed_reads_by_max  # reads\n\t- 2.0*nr_broken_hints\n)",
        b"priority=li_size\nevict = -weighed_reads_by_max \\ \r\n  - 2 * nr_broken_hints",
    ],
)
def test_a_file_as_users_save_it_is_the_same_rule(saved, tmp_path):
    (path := tmp_path / "My.RULE").write_bytes(saved)
    policy = ra.resolve_policy(str(path))
    assert policy.identity() == ra.Rule(TEXT).identity() != ra.Rule(TEXT.replace("2", "2.001")).identity()
    assert policy.file == path


def test_the_deepest_rule_runs_and_travels():
    rule = pickle.loads(pickle.dumps(ra.Rule(priority="+".join(["li_size"] * MAX_DEPTH))))
    runner, seen = runner_of(str(rule))
    assert runner.choose(seen(li_size=2)) == 2 * MAX_DEPTH


def test_a_rule_allocates_as_the_same_python_advisor_does_also_on_workers():
    def evict(seen):
        return max(
            seen.legal,
            key=lambda at: -float(seen["weighed_reads_by_max"][at]) - 2 * float(seen["nr_broken_hints"][at]),
        )

    advisor = ra.Advisor(evict, lambda seen: seen["li_size"])
    scores = [
        [each.score for each in ra.allocate([PARSER], policy, workers=workers)]
        for policy, workers in ((ra.Rule(TEXT), 2), (advisor, 1), ("heuristic", 1))
    ]
    assert scores[0] == scores[1] != scores[2]


def test_every_kind_takes_a_rule_and_its_extra_features_are_switched_on(monkeypatch):
    monkeypatch.setenv(RUNNER_VARIABLE, "numpy")
    rule = ra.Rule(**dict.fromkeys(OPTIONAL, "0") | {"evict": "-spill_cost", "priority": "li_size"})
    assert rule.twin_only_features == ("spill_cost",) and "eviction: interpreted" in rule.describe()
    asked = set()
    for function in ra.read_trace(PARSER):
        ra.check(function, ra.run_episode(function, rule, lambda kind, *_: asked.add(kind)).code)
    assert asked == {*BUILT_IN, *OPTIONAL}


@pytest.mark.usefixtures("engine")
def test_a_rule_reads_an_element_of_a_users_feature_at_any_width():
    ra.feature("rule_pair", shape=(2,), decisions=["evict"])(lambda column: [0, 0])
    rule = ra.Rule(evict="rule_pair[1] - candidate(rule_pair[0])")
    signature = ra.Settings(columns=3, features=["loop_depth"]).for_policy(rule).signature("evict")
    seen = observation(signature, mask=1, rule_pair=dict(enumerate([1, 2, 3, 40, 5, 6])))
    assert rule.runner("evict", signature).outputs(seen) == [-3, 35, 1]
    for text, message in (
        ("rule_pair", "name one"),
        ("rule_pair[2]", "from 0 to 1"),
        ("rule_pair[-1]", "from 0 to 1"),
    ):
        with pytest.raises(ra.RegallocError, match=message):
            ra.Rule(evict=text)


def test_priorities_that_lose_their_order_are_noticed():
    with pytest.warns(RegallocWarning, match="lose their order"):
        ra.run_episode(ra.read_trace(PARSER).function("main"), ra.Rule(priority="-li_size"))


def test_a_frozen_policy_holds_rules(tmp_path):
    rule = ra.Rule(TEXT)
    save_policy(rule, tmp_path)
    stored = load_policy(Path(__file__).parents[1] / "fixtures" / "policy-v3-rule")
    for each in (stored, load_policy(tmp_path), ra.resolve_policy(tmp_path / "policy.rule")):
        assert each.identity() == rule.identity()
    document = json.loads((tmp_path / "policy.json").read_text())
    assert document["version"] == 3
    document["models"]["evict"] = document["models"]["priority"]
    (tmp_path / "policy.json").write_text(json.dumps(document))
    with pytest.raises(ra.RegallocError, match="must be the one line `evict = EXPRESSION`"):
        load_policy(tmp_path)


def test_only_numbers_that_may_vary_are_weights():
    model = ra.Rule(priority="2 * li_size ** 2 + 0 if stage == 2 else min(weight, inf) > 0.5").models[
        "priority"
    ]
    doubled = ra.Rule(priority="4.00001 + 1").models["priority"].weights
    assert (
        str(model.with_weights(doubled))
        == "priority = 4.0 * li_size ** 2 + 0.0 if stage == 2 else min(weight, inf) > 1.0"
    )


def test_a_rule_is_exported_as_readable_cpp_alone(tmp_path):
    checked = ra.export(ra.Rule(TEXT), tmp_path, traces=[PARSER])
    if cpp.find_compiler():
        assert [(each.artifact, each.differences) for each in checked] == [
            ("evict/model.inc", 0),
            ("priority/model.inc", 0),
        ]
    assert [each.name for each in (tmp_path / "evict").iterdir()] == ["model.inc"]
    source = " ".join((tmp_path / "evict" / "model.inc").read_text().split())
    assert "return -weighed_reads_by_max - 2.0 * nr_broken_hints;" in source
    assert ra.resolve_policy(tmp_path).identity() == ra.Rule(TEXT).identity()


def test_an_export_that_differs_from_its_rule_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cpp, "find_compiler", lambda: "c++")
    monkeypatch.setattr(
        cpp, "run_cpp", lambda model, _, records: [each[0] + 0.01 for each in records["li_size"]]
    )
    with pytest.raises(ra.RegallocError, match="differs from the frozen policy"):
        ra.export(ra.Rule(priority="li_size"), tmp_path / "out", traces=[PARSER])


def test_a_rule_is_logged_sampled_and_explained(tmp_path):
    rule = ra.Rule(evict="-weighed_reads_by_max")
    for name, sampling in (("plain", None), ("sampled", ra.Sampling(temperature=9))):
        ra.collect([PARSER], tmp_path / name, rule, sampling=sampling, logits_name="logits", workers=1)
    plain, sampled = (next((tmp_path / name).rglob("*.evict.log")) for name in ("plain", "sampled"))
    assert b"logits" in plain.read_bytes() != sampled.read_bytes()
    assert "rule" in str(ra.explain([PARSER], "main", rule))
    importance = ra.feature_importance([PARSER], rule, functions=2, workers=1)
    assert [each.feature for each in importance.features if each.changed] == ["weighed_reads_by_max"]


@pytest.mark.needs("import gymnasium")
def test_a_rule_answers_the_other_decisions_of_an_environment(tmp_path):
    (path := tmp_path / "my.rule").write_text("priority = 1e7 - li_size")
    first = [ra.EvictionEnv([PARSER], policy).reset(seed=0)[0] for policy in (str(path), "heuristic")]
    assert str(first[0]) != str(first[1])
