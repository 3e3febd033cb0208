"""The routes `apply` and `plugin`, held against stock LLVM and against the channel."""

import json
import os
import re
import subprocess
import threading
import zlib
from pathlib import Path

import pytest
from cc_runs import PROGRAM, SOURCES, cc, outcome, run
from hazard_samples import BUSY, HEADER, RISKY, X86, crowded_assembly

import regalloc_ml as ra
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.plan.storage import load_plan, save_plan
from regalloc_ml.trace.columns import ColumnReader

SPARSE = SOURCES / "sparse.c"
VERIFY = ("-mllvm", "-verify-machineinstrs")

pytestmark = pytest.mark.llvm


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hop.h").write_text(HEADER)
    Path("risky.c").write_text(f'#include "hop.h"\n{RISKY}')
    Path("busy.c").write_text(BUSY)


def compiled(command, policy=None, **options):
    """The object, and the notes. Without a policy, the compiler runs alone."""
    notes, words = [], [*map(str, command), "-o", "out.o"]
    status = ra.launch(words, policy, note=notes.append, **options) if policy else subprocess.call(words)
    assert status == 0
    return Path("out.o").read_bytes(), notes


@pytest.fixture(scope="module")
def module(llvm, tmp_path_factory):
    """For each target, an llc command."""
    folder = tmp_path_factory.mktemp("bitcode")

    def command(target, *flags):
        bitcode = folder / f"{target}{len(flags)}.bc"
        if not bitcode.exists():
            run(
                llvm.clang,
                *TARGET_FLAGS[target],
                "-O2",
                *flags,
                "-c",
                "-emit-llvm",
                SPARSE,
                "-o",
                bitcode,
                check=True,
            )
        return [llvm.llc, "-O2", "-filetype=obj", "-verify-machineinstrs", bitcode]

    return command


@pytest.mark.parametrize(
    "target", [pytest.param(target, marks=pytest.mark.needs(f"{target} headers")) for target in TARGET_FLAGS]
)
def test_all_routes_give_the_same_object(module, target):
    command = module(target)
    stock = compiled(command)
    assert compiled(command, "heuristic", route="apply", strict=True) == stock
    for policy, route in (("random", "apply"), ("x86-64" if target == "x86-64" else "linear", "plugin")):
        ours = compiled(command, policy, route=route, strict=True)
        assert ours == compiled(command, policy, route="channel") != stock


@pytest.mark.parametrize(
    "target",
    [pytest.param(target, marks=pytest.mark.needs(f"{target} headers")) for target in ("x86-64", "aarch64")],
)
def test_debug_information_changes_no_code_and_keeps_its_locations(llvm, module, target):
    def inspect(*arguments, **options):
        compiled(*arguments, **options)
        code = run(llvm.llc.with_name("llvm-objdump"), "-d", "out.o", check=True).stdout
        statistics = json.loads(run(llvm.llc.with_name("llvm-dwarfdump"), "--statistics", "out.o").stdout)
        return code, statistics["sum_all_variables(#bytes in parent scope covered by DW_AT_location)"]

    stock, ours = inspect(module(target, "-g")), inspect(module(target, "-g"), "heuristic", route="apply")
    assert ours[0] == stock[0] and ours[1] >= 0.995 * stock[1] > 0


def test_auto_takes_the_cheapest_route(llvm):
    command = [llvm.clang, "-O2", "-c", "busy.c"]
    for policy, route in (
        ("linear", "plugin"),
        ("random", "plugin"),
        (ra.Advisor(evict=lambda _: None), "apply"),
    ):
        assert compiled(command, policy, verbose=True)[1][-1].startswith(f"route {route}: ")
    assert compiled([*command, "-m32"], "linear", verbose=True)[1][-1].startswith("route channel: ")
    with pytest.raises(ra.RegallocError, match="by channel, it gives whole allocations"):
        compiled(command, "search", route="channel")


def test_nothing_is_twin_only(llvm, module):
    command = module("x86-64")
    stock = compiled(command)
    assert compiled(command, ra.Advisor(evict=lambda _: None, priority=lambda _: None), strict=True) == stock
    deep = ra.Advisor(priority=lambda seen: seen["loop_depth"], features=["loop_depth"])
    assert compiled(command, deep, strict=True)[0] != stock[0]
    flags = ["--strict", "--gin_param", "Options.register_limit = 6"]
    limited = cc(
        "heuristic", llvm.clang, X86, "-O2", "-S", "busy.c", "-o", "-", flags=flags, check=True
    ).stdout
    assert "%r15" in run(llvm.clang, X86, "-O2", "-S", "busy.c", "-o", "-").stdout and "%r15" not in limited


@pytest.mark.parametrize("route", ["apply", "plugin"])
@pytest.mark.parametrize(
    ("code", "flag"),
    [
        ("int risky(void **p) { return __builtin_setjmp(p) + 1; }", "-fbuiltin"),
        (
            'void f(); extern "C" int risky(int x) { try { f(); } catch (...) { return x; } return 1; }',
            "-xc++",
        ),
    ],
)
def test_only_the_unsafe_function_is_left_to_greedy_and_strict_refuses_that(llvm, route, code, flag):
    Path("twice.c").write_text(BUSY + code)
    command = [llvm.clang, X86, "-O2", "-w", "-fsjlj-exceptions", flag, "-c", "twice.c"]
    ours, (note,) = compiled(command, "x86-64", route=route)
    assert "in 1 of 2 functions: risky: " in note and ours != compiled(command)[0]
    os.remove("out.o")
    with pytest.raises(ra.RegallocError, match=r"--strict.*risky"):
        compiled(command, "x86-64", route=route, strict=True)
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(("policy", "route"), [("random:2", "apply"), ("x86-64", "plugin")])
def test_crowded_assembly_compiles(llvm, policy, route):
    command = [llvm.clang, *crowded_assembly("rQrrrQRrRrRRrrQ")]
    ours, (note,) = compiled(command, policy, route=route)
    assert ours == compiled(command)[0] and "in 1 of 1 functions: crowded: " in note


def test_a_plugin_needs_no_python_and_keeps_the_guard(llvm):
    result = run(*PROGRAM, "plugin", "--policy", "x86-64", "--output", "policy.so", check=True)
    assert f"-load={Path('policy.so').absolute()}" in result.stdout
    command = [llvm.clang, X86, "-O2", "-S", "-o", "-"]
    alone = run(*command, "-fplugin=./policy.so", "busy.c", env={})
    assert outcome(alone) == outcome(cc("x86-64", *command, "busy.c", flags=["--route=channel"]))
    assert alone.stdout != run(*command, "busy.c").stdout
    guarded = run(*command, "-fplugin=./policy.so", "risky.c", env={})
    assert "risky gets LLVM's own allocation: it has an `asm goto`" in guarded.stderr
    lock = threading.Lock()
    with pytest.raises(ra.RegallocError, match=r"cannot become a plugin.*pickled"):
        ra.plugin(ra.Advisor(priority=lambda _: lock.locked()), "unpickled.so")


@pytest.fixture(scope="module")
def plan(llvm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    ra.capture([SPARSE], folder / "traces", [X86, "-O2"], workers=1)
    ra.tune([folder / "traces"], folder / "plan", 8, settings=ra.Settings(cost="score"), workers=1)
    return folder / "plan"


def test_the_build_gets_what_tune_reports_by_every_route(llvm, plan):
    reported = {entry.name: entry.score for entry in load_plan(plan)}
    rows = ra.compare([plan.parent / "traces"], [plan], backend="llvm", workers=1).dataframe()
    built = rows[rows["policy"] == str(plan)]
    assert dict(zip(built["function"], built["score"], strict=True)) == pytest.approx(reported)
    command = [llvm.clang, X86, "-O2", *VERIFY, "-c", SPARSE]
    ra.plugin(plan, "plan.so")
    objects = {compiled(command, plan, route=route, strict=True)[0] for route in ("auto", "plugin")}
    (note,) = compiled(command, plan, route="channel")[1]
    assert "only greedy's answers" in note
    assert objects == {compiled([*command, "-fplugin=./plan.so"])[0]} != {compiled(command)[0]}


def test_a_plan_survives_debug_information_and_comments_but_not_a_changed_constant(llvm, plan):
    Path("sparse.c").write_text("// A new line.\n\n" + SPARSE.read_text())
    assert (
        compiled([llvm.clang, X86, "-O2", "-g", f"-I{SOURCES}", "-c", "sparse.c"], plan, strict=True)[1] == []
    )
    Path("busy.c").write_text(BUSY.replace("a * e", "a * 1000"))
    command = [llvm.clang, X86, "-O2", "-c", "busy.c"]
    ra.capture(["busy.c"], "traces", [X86, "-O2"], workers=1)
    ra.tune(["traces"], "own", 4, workers=1)
    assert compiled(command, "own")[1] == []
    Path("busy.c").write_text(BUSY.replace("a * e", "a * 1001"))
    ours, (note,) = compiled(command, "own")
    assert "does not match 1 of these functions (busy)" in note and ours == compiled(command)[0]


def with_column(edits, number, change):
    """The list with one column changed, and a checksum that fits again."""
    reader, columns = ColumnReader(edits), []
    while reader.has_more():
        columns.append(reader.raw())
    columns[number] = change(columns[number])
    body = b"".join(len(column).to_bytes(4, "little") + column for column in columns[:-1])
    return body + (4).to_bytes(4, "little") + zlib.crc32(body).to_bytes(4, "little")


def one_register_for_all(column):
    words = memoryview(bytearray(column)).cast("i")
    first = {}
    for at in range(0, len(words), 3):
        if words[at + 1]:
            words[at + 1] = first.setdefault(words[at], words[at + 1])
    return words.tobytes()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda edits: edits[:99] + bytes([edits[99] ^ 1]) + edits[100:], "is damaged"),
        (lambda edits: edits[: len(edits) // 2], "is damaged"),
        (lambda edits: with_column(edits, 6, lambda column: b"\x7f" * len(column)), "is damaged"),
        (
            lambda edits: with_column(edits, 2, lambda column: re.sub(b"MOV", b"VOM", column)),
            "does not build",
        ),
        (lambda edits: with_column(edits, 3, one_register_for_all), "registers that interfere"),
    ],
)
def test_a_damaged_list_is_refused_and_its_function_gets_greedy(llvm, plan, damage, cause):
    entries = load_plan(plan)
    worst = max(entries, key=lambda entry: len(entry.edits))
    save_plan(
        [entry._replace(edits=damage(entry.edits) if entry is worst else b"") for entry in entries],
        Path("bad"),
    )
    command = [llvm.clang, X86, "-O2", *VERIFY, "-c", SPARSE]
    ours, (note,) = compiled(command, "bad")
    assert f"{worst.name}: " in note and cause in note and ours == compiled(command)[0]


def test_a_dependency_file_names_the_plan(llvm, plan):
    for flags in (["-O2"], ["-O2", "-flto=thin"]):
        compiled([llvm.clang, *flags, "-MD", "-c", "busy.c"], plan)
        assert str(plan / "plan.json") in Path("out.d").read_text()


@pytest.mark.needs("ccache")
def test_ccache_hits_and_misses_when_the_policy_changes(llvm, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    Path("rule.py").write_text("SIGN = 1\n")
    Path("mine.py").write_text(
        "import rule, regalloc_ml as ra\nmine = ra.Advisor(priority=lambda seen: 1e6 + rule.SIGN * seen['li_size'])\n"
    )

    def is_hit(policy):
        run("ccache", "--zero-stats", check=True)
        cc(policy, "ccache", llvm.clang, "-O2", "-c", "busy.c", check=True)
        return bool(re.search(r"(direct|preprocessed)_cache_hit\t1", run("ccache", "--print-stats").stdout))

    policies = ["linear", "random", "random:1", "mine.py:mine"]
    assert [is_hit(policy) for policy in policies * 2] == [False] * 4 + [True] * 4
    Path("rule.py").write_text("SIGN = -1\n")
    assert not is_hit("mine.py:mine")


def test_compare_gives_the_final_work(llvm):
    Path("leaf.c").write_text("long leaf(long *p, long *q) { return *q = *p; }")
    ra.capture(["leaf.c"], "traces", [X86, "-O2"], workers=1)
    comparison = ra.compare(["traces"], ["linear"], backend="llvm", workers=1)
    # A load, a store and the return.
    assert comparison.final_work("linear", "all").score == 3 + 2 * 2
    assert "Final work" in str(comparison) and comparison.records()[-1]["final_work_geomean"] == 0
    work = ra.compare(
        ["traces"], ["linear"], backend="llvm", settings=ra.Settings(weights=ra.WorkWeights(read=5))
    )
    assert work.split("linear", "all") == {"instructions": 3, "reads": 5, "writes": 2}
    assert ra.compare(["traces"], ["linear"], workers=1).final_work("linear") is None
