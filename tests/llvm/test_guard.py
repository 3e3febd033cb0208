"""Where a policy could break a function, `cc` gives what the compiler alone gives, and says so once."""

import functools
import os
import subprocess
from pathlib import Path

import cc_runs
import pytest
from cc_runs import outcome, run
from hazard_samples import BUSY, HEADER, RISKY, X86, crowded_assembly

from regalloc_ml import RegallocError, fidelity
from regalloc_ml.commands.cc.launch import launch
from regalloc_ml.llvm.channel.hazards import find_hazards

NOTE = "note: the module gets LLVM's own allocation instead of the policy random"

cc = functools.partial(cc_runs.cc, flags=["--route=channel"])


def launcher(policy):
    return cc_runs.launcher(policy, "--route=channel")


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    """Every test runs in its own folder, and must leave no temporary file."""
    scratch, work = tmp_path / 'scratch "space"', tmp_path / "work"
    for folder in (scratch, work):
        folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.chdir(work)
    Path("hop.h").write_text(HEADER)
    Path("risky.c").write_text(f'#include "hop.h"\n{RISKY}')
    Path("busy.c").write_text(BUSY)
    yield
    assert not list(scratch.iterdir())


@pytest.fixture(params=["22", pytest.param("19", marks=pytest.mark.needs("clang-19"))])
def clang(request, llvm):
    return llvm.clang if request.param == "22" else "clang-19"


def effects(runner, *command, **options):
    """The outcome, and the files that were written, which are then removed."""
    before = set(Path().iterdir())
    result = runner(*command, **options)
    files = {path.name: path.read_bytes() for path in set(Path().iterdir()) - before}
    for name in files:
        os.remove(name)
    return result, files


def assert_falls_back(command, cause="risky has an `asm goto` with outputs", policy="random", **options):
    alone, expected = effects(run, *command, **options)
    guarded, files = effects(cc, policy, *command, **options)
    *messages, note = guarded.stderr.splitlines(keepends=True)
    assert (guarded.returncode, guarded.stdout, "".join(messages)) == (0, alone.stdout, alone.stderr)
    assert files == expected and (files or alone.stdout)
    assert NOTE in note and cause in note


@pytest.mark.parametrize(
    "arguments",
    [
        "-c risky.c -Wall -g -MD",
        "-c risky.c -save-temps -gsplit-dwarf -g",
        "-S risky.c -o - -MD -MF -",
        "-S -x c - -o -",
        "@arguments",
        "-c risky.c -flto -ffat-lto-objects -frecord-command-line",
    ],
)
def test_clang_falls_back(clang, arguments):
    Path("arguments").write_text("-c risky.c -o 'an object'")
    assert_falls_back([clang, X86, "-O2", *arguments.split()], input=Path("risky.c").read_text())


def test_the_front_end_alone_falls_back(clang):
    command = [clang, "-cc1", "-triple", "x86_64-linux-gnu", "-O2", "-I.", "-S", "-o", "-"]
    assert_falls_back([*command, "risky.c"])
    assert_falls_back(command, input=Path("risky.c").read_text())


def test_precompiled_headers_and_modules_hide_nothing(clang, tmp_path):
    Path("bare.c").write_text(RISKY)
    run(clang, "-O2", "hop.h", "-o", "hop.pch", check=True)
    assert_falls_back([clang, "-O2", "-c", "bare.c", "-include-pch", "hop.pch"])
    Path("module.modulemap").write_text('module hop { header "hop.h" }')
    assert_falls_back(
        [clang, "-O2", "-c", "risky.c", "-fmodules", f"-fmodules-cache-path={tmp_path}/modules"]
    )


@pytest.mark.needs("ccache")
def test_behind_ccache(llvm, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("CCACHE_TEMPDIR", str(tmp_path / "ccache"))
    assert_falls_back(["ccache", llvm.clang, "-O2", "-c", "risky.c", "-Wall"])
    assert outcome(cc("random", "ccache", llvm.clang, "-O2", "-c", "busy.c")) == (0, "", "")


@pytest.mark.parametrize("form", ["ll", "bc", "o", "mir", "standard input"])
def test_llc_falls_back(llvm, form):
    for name in ("risky", "busy"):
        for action in ("-S", "-c"):
            run(llvm.clang, X86, "-O2", "-emit-llvm", action, f"{name}.c", check=True)
        run(llvm.clang, X86, "-O2", "-flto", "-c", f"{name}.c", check=True)
        run(llvm.llc, f"{name}.ll", "-stop-before=machine-scheduler", "-o", f"{name}.mir", check=True)
    command = [llvm.llc, "-mtriple", "x86_64-linux-gnu", "-o", "-"]
    command += ["-start-before=machine-scheduler"] if form == "mir" else []
    inputs = {name: [] if form == "standard input" else [f"{name}.{form}"] for name in ("risky", "busy")}
    assert_falls_back([*command, *inputs["risky"]], input=Path("risky.ll").read_text())
    steered = cc("random", *command, *inputs["busy"], input=Path("busy.ll").read_text())
    assert (steered.returncode, steered.stderr) == (0, "")
    assert steered.stdout not in (
        "",
        run(*command, *inputs["busy"], input=Path("busy.ll").read_text()).stdout,
    )


def test_of_several_sources_only_the_unsafe_one_falls_back(clang):
    Path("last.c").write_text(BUSY)
    command = [clang, "-O2", "-Wall", "-c", "busy.c", "risky.c", "last.c"]
    alone, stock = effects(run, *command)
    guarded, files = effects(cc, "random", *command)
    assert guarded.stderr.startswith(alone.stderr) and guarded.stderr.count(NOTE) == 1
    assert files["risky.o"] == stock["risky.o"]
    for name in ("busy", "last"):
        _, single = effects(cc, "random", clang, "-O2", "-c", f"{name}.c")
        assert files[f"{name}.o"] == single[f"{name}.o"] != stock[f"{name}.o"]


def test_compiling_and_linking_from_python(llvm):
    Path("main.c").write_text("long other(long x) { return x; }\nint main(void) { return 7; }")
    notes = []
    command = [str(llvm.clang), "-O2", "main.c", "risky.c", "-o", "program"]
    assert launch(command, "random", note=notes.append, route="channel") == 0
    assert len(notes) == 1 and "risky has an `asm goto`" in notes[0]
    assert run("./program").returncode == 7


@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("int setjmp(void *); int risky(void *p) { return setjmp(p) + 1; }", "-fbuiltin"),
        ("int setjmp(void *); int risky(void *p) { return setjmp(p) + 1; }", "-ffreestanding"),
        ("int risky(void **p) { return __builtin_setjmp(p) + 1; }", "-fbuiltin"),
        ("int vfork(void); int risky(void) { return vfork() + 1; }", "-fbuiltin"),
        ("__attribute__((returns_twice)) int own(void); int risky(void) { return own() + 1; }", "-fbuiltin"),
        ("void f(); int risky(int x) { try { f(); } catch (...) { return x; } return 1; }", "-xc++"),
    ],
)
def test_a_call_that_returns_twice(llvm, code, flags):
    Path("twice.c").write_text(code)
    command = [llvm.clang, X86, "-O2", "-w", "-fsjlj-exceptions", flags, "-c", "twice.c"]
    assert_falls_back(command, "has a call that returns twice")


def test_what_only_looks_unsafe_keeps_the_policy(clang):
    Path("safe.c").write_text(
        f'#include "hop.h"\n{BUSY}int setjmp(void *);\nconst char *text = "%1 = callbr @setjmp( returns_twice";\n'
        'int jump(int x) { __asm__ goto("" : : "r"(x) : : away); return 1; away: return x; }\n'
    )
    command = [clang, "-O2", "-w", "-S", "safe.c", "-o", "-"]
    steered = cc("random", *command)
    assert (steered.returncode, steered.stderr) == (0, "")
    assert steered.stdout not in ("", run(*command).stdout)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-Xclang -disable-llvm-passes", "did not show its IR"),
        ("-mllvm -filter-print-funcs=busy", "the IR cannot be checked"),
        ("--config=./hiding.cfg", "did not show its IR"),
    ],
)
def test_ir_that_cannot_be_seen_is_not_trusted(llvm, flags, cause):
    Path("hiding.cfg").write_text("-mllvm -filter-print-funcs=busy")
    assert_falls_back([llvm.clang, "-O2", "-c", "risky.c", *flags.split()], cause)


@pytest.mark.needs("bash")
def test_a_source_in_a_pipe_is_not_used_up(llvm):
    script = '"$@" -O2 -I. -S -x c <(cat risky.c) -o -'
    guarded = run("bash", "-c", script, "bash", *launcher("random"), llvm.clang)
    assert guarded.stdout == run("bash", "-c", script, "bash", llvm.clang).stdout != ""
    assert "is a pipe" in guarded.stderr


def test_answers_that_never_end(llvm):
    command = [llvm.clang, *crowded_assembly("rQrrrQRrRrRRrrQ")]
    assert_falls_back(command, "crowded was still not allocated", "random:2")
    with pytest.raises(RegallocError, match="crowded was still not allocated"):
        list(fidelity(["crowded.c"], ["random:2"], command[1:4], workers=1))


@pytest.mark.parametrize(
    ("update", "flag", "falls_back"),
    [
        ("__atomic_fetch_add(p, 1, 5)", "-mno-outline-atomics", True),
        ("__atomic_fetch_add(p, 1, 5)", "-moutline-atomics", False),
        ("__atomic_fetch_nand(p, 1, 5)", "-moutline-atomics", True),
        ("__atomic_fetch_nand(p, 1, 5)", "-march=armv8.1-a", False),
        ("__builtin_arm_strex(__builtin_arm_ldrex(p), p)", "-march=armv8.1-a", True),
    ],
)
def test_exactly_the_modules_with_an_exclusive_store_fall_back(llvm, update, flag, falls_back):
    Path("atomic.c").write_text(f"{BUSY}long update(long *p) {{ return {update}; }}")
    result = cc("random", llvm.clang, "--target=aarch64-linux-gnu", flag, "-O2", "-S", "atomic.c", "-o", "-")
    assert ("xr\t" in result.stdout, "update has an exclusive" in result.stderr) == (falls_back, falls_back)


@pytest.mark.parametrize("flag", ["-mtriple=aarch64-linux-gnu", "-march=aarch64"])
def test_llcs_target_counts_and_not_that_of_its_input(llvm, flag):
    Path("atomic.ll").write_text(
        'target triple = "x86_64-unknown-linux-gnu"\n'
        "define i64 @update(ptr %p) {\n  %old = atomicrmw add ptr %p, i64 1 seq_cst\n  ret i64 %old\n}\n"
    )
    assert_falls_back([llvm.llc, flag, "atomic.ll", "-o", "-"], "update has an exclusive load and store")


def test_a_compile_that_fails_only_under_the_policy(llvm):
    command = [llvm.clang, *crowded_assembly("QQrrRrRRrrrrRrR"), "-mllvm", "-lcr-max-depth=0"]
    assert_falls_back(command, "the compiler failed under the policy", "random:1")


def test_a_failure_of_the_compilers_own_is_shown_once(llvm):
    Path("bad.c").write_text(f'{BUSY}void bad(void) {{ __asm__("no_such_instruction"); }}')
    command = [llvm.clang, "-O2", "-c", "bad.c"]
    assert outcome(cc("random", *command)) == outcome(run(*command))


def test_messages_keep_their_colour_on_a_terminal(llvm):
    reader, terminal = os.openpty()
    command = [*launcher("random"), llvm.clang, "-O2", "-Wall", "-c", "busy.c"]
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {
        "TERM": "xterm"
    }
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb") as stream:
        subprocess.run(command, stderr=stream, env=environment, check=True)
        assert b"\x1b[" in screen.read(4096)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('%r = callbr i32 asm "", "=r,!i"() to label %a [label %b]', "`asm goto`"),
        ('callbr void asm "", "!i"() to label %a [label %b]', None),
        ("%t = invoke token (i64, ...) @llvm.experimental.gc.statepoint.p0(i64 0)", "statepoint"),
        ("%t = call token (i64, ...) @llvm.experimental.gc.statepoint.p0(i64 0)", None),
        ("%r = call i32 %pointer() #1", "returns twice"),
        ("%r = call i32 @setjmp_like() #10", None),
    ],
)
def test_hazards_in_printed_ir(call, expected):
    module = (
        f'define void @"caf\\E9\\0A"() {{\n  {call}\n}}\n\nattributes #1 = {{ nounwind returns_twice }}\n'
    )
    found = list(map(str, find_hazards(module.encode())))
    assert [text.startswith(r"caf\xe9\x0a has") and expected in text for text in found] == [True] * bool(
        expected
    )
