"""Generated programs compute the same under a policy. `tools/check_execution.py` makes longer runs."""

import itertools
import random
import shlex
import sys

import check_execution
import pytest
from episode_samples import ROOT
from execution.builds import BROKEN, RIGHT, STOCK_IS_WRONG, Builds
from execution.cases import ROUTES, Case
from execution.kinds import KINDS
from execution.platforms import Platform
from execution.policies import draw_for_plugin, draw_network, shipped_for
from execution.program import PRELUDE, Program

from regalloc_ml.llvm.toolchain import TARGET_FLAGS

REFINING = f"{ROOT / 'tests/helpers/refining.py'}:POLICY"


def case_for(llvm, target, kind, seed=0):
    case = Case(Platform(str(llvm.clang), target), kind, seed)
    if missing := case.missing_part():
        pytest.skip(missing)
    return case


def sample():
    """Every kind for every target, on two routes that take turns."""
    routes = itertools.cycle(ROUTES)
    return [(target, kind, next(routes), next(routes)) for kind in KINDS for target in TARGET_FLAGS]


@pytest.mark.needs("libclang-rt")
@pytest.mark.parametrize(("target", "kind", "first", "second"), sample())
def test_no_drawn_build_is_broken(llvm, target, kind, first, second):
    builds = case_for(llvm, target, kind).check([first, second])
    assert builds
    assert [build for build in builds if build.result.verdict == BROKEN] == []
    assert all(build.result.served.functions + build.result.served.fell_back for build in builds)


@pytest.mark.parametrize("route", ["apply", "plugin", "channel", "policy-file", "plan-file"])
def test_every_route_serves_a_program_without_hazards(llvm, tmp_path, route):
    builds = case_for(llvm, "x86-64", "early-exits").builds(tmp_path)
    policy = "tune:2" if route == "plan-file" else "untrained:0"
    for flags in [["-O2"]] + [["-O2", "-flto=thin"]] * (route != "channel"):
        verdict, served, _ = builds.check(flags, route, policy)
        assert (verdict, served.functions > 0, served.fell_back) == (RIGHT, True, 0)


@pytest.mark.parametrize("kind", ["csmith", "exceptions"])
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_a_refined_program_computes_the_same(llvm, tmp_path, target, kind):
    verdict, served, _ = case_for(llvm, target, kind).builds(tmp_path).check(["-O2"], "apply", REFINING)
    assert (verdict, served.functions > 0, served.fell_back) == (RIGHT, True, 0)


@pytest.mark.parametrize("target", ["x86-64", "aarch64"])
def test_a_program_computes_the_same_under_a_full_model(llvm, tmp_path, target):
    builds = case_for(llvm, target, "exceptions").builds(tmp_path)
    verdict, served, _ = builds.check(["-O2"], "apply", f"{target}-full")
    assert (verdict, served.functions > 0) == (RIGHT, True)


def test_only_the_targets_own_models_are_drawn():
    assert shipped_for("aarch64") == ["aarch64", "aarch64-full", "densest", "linear"]


def test_a_model_that_needs_the_twin_is_drawn_for_a_plugin_and_never_for_the_channel():
    def shipped(draw):
        return {draw(random.Random(seed), "x86-64") for seed in range(200)} & set(shipped_for("x86-64"))

    assert shipped(draw_network) == {"densest", "linear", "x86-64"}
    assert shipped(draw_for_plugin) >= {"x86-64-full", "x86-64-rule"}


LATE_PASS_FAULTS = [
    # Stack probes overwrite a live register.
    ("x86-64", "large-frames", 0, "-O2 -fstack-clash-protection"),
    ("riscv64", "large-frames", 0, "-O2 -fstack-clash-protection"),
    # An epilogue puts the address that it authenticates with into x16.
    ("aarch64", "early-exits", 0, "-O2 -mbranch-protection=pac-ret+pc"),
    # The reload of a result is taken for that of a fake use, and removed.
    ("x86-64", "floats", 21, "-Og -mavx2"),
]


@pytest.mark.parametrize(("is_unchecked", "verdict"), [(True, BROKEN), (False, RIGHT)])
@pytest.mark.parametrize(("target", "kind", "seed", "flags"), LATE_PASS_FAULTS)
def test_only_the_check_keeps_a_late_pass_from_breaking_it(
    llvm, tmp_path, target, kind, seed, flags, is_unchecked, verdict
):
    case = case_for(llvm, target, kind, seed)
    if not case.where.has_extensions_for(flags):
        pytest.skip(f"this processor cannot run code for {flags}")
    result = case.builds(tmp_path).check(flags.split(), "apply", "search", is_unchecked)
    assert (result.verdict, result.served.status) == (verdict, 0)
    assert result.served.functions > 0


@pytest.mark.parametrize(
    ("target", "kind", "seed", "policy"),
    [
        ("x86-64", "asm-goto", 3, "random:1"),
        ("aarch64", "asm-goto", 2, "random:1"),
        ("riscv64", "asm-goto", 0, "random:1"),
        ("x86-64", "setjmp", 31, "densest"),
    ],
)
def test_only_the_guard_keeps_a_policy_from_breaking_it(llvm, tmp_path, target, kind, seed, policy):
    builds = case_for(llvm, target, kind, seed).builds(tmp_path)
    assert builds.check(["-O2"], "channel", policy, is_unchecked=True).verdict == BROKEN
    for route in ["channel", "apply", *(["plugin"] if policy == "densest" else [])]:
        assert builds.check(["-O2"], route, policy).verdict == RIGHT


def test_what_stock_gets_wrong_or_refuses_is_not_broken(llvm, tmp_path):
    text = "int run(void) {\n#ifdef PORTABLE\nreport(0, 1);\n#endif\nreturn 0;\n}\n"
    builds = Builds(case_for(llvm, "x86-64", "early-exits").where, Program(PRELUDE + text), tmp_path)
    assert builds.check(["-O2"], "apply", "random:1").verdict == STOCK_IS_WRONG
    assert builds.check(["-O2", "-fno-such-flag"], "apply", "random:1") is None


def test_a_broken_build_is_printed_with_a_command_that_repeats_it(llvm, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["check_execution.py", *arguments])
        return check_execution.main(), capsys.readouterr().out.splitlines()

    case_for(llvm, "riscv64", "asm-goto")
    monkeypatch.chdir(tmp_path)
    arguments = "--targets riscv64 --kinds asm-goto --routes channel --builds 6 --unchecked"
    status, lines = run(*shlex.split(arguments))
    start = next(number for number, line in enumerate(lines) if line.startswith("broken: "))
    report = lines[start : start + 3]
    again, repeated = run(*shlex.split(report[2])[2:])
    assert (status, again, repeated[:3]) == (1, 1, report)
    assert list(tmp_path.glob("kept/*/program.c"))
