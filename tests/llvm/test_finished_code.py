"""A function whose finished code fails the check gets LLVM's own allocation on every route, or the compile stops."""

import os
import re
from pathlib import Path

import pytest
from cc_runs import cc, run
from hazard_samples import BUSY, X86

import regalloc_ml as ra

pytestmark = pytest.mark.llvm

# With as many values as caller-saved registers, `search` keeps one in r11 up to the late prologue, whose loop of
# probes counts in r11.
PROBED = """
int printf(const char *, ...);
volatile long seed = 7, zero, sink;
__attribute__((weak)) long touch(char *bytes, long x) { return bytes[x] = x; }
"""
PROBED += "".join(
    f"""
__attribute__((weak)) long probed{number}(long a, long b) {{
  long kept = seed, c = zero, d = zero, e = zero, f = zero, g = zero, h = zero;
  if (__builtin_expect(!a, 1)) return sink = c, sink = d, sink = e, sink = f, sink = g, sink = h, kept ^ b;
  char bytes[{70000 + number}];
  touch(bytes, kept + a - b);
  sink = c, sink = d, sink = e, sink = f, sink = g, sink = h;
  return kept * a - b + c + d + e + f + g + h;
}}"""
    for number in range(2)
)
PROBED += f"""{BUSY}
__attribute__((weak)) long other(long x) {{ return x; }}
int main(void) {{ printf("%ld %ld\\n", probed0(3, 4), probed1(5, 6)); }}
"""
RIGHT = "17 29\n"
FLAGS = ["-O2", "-fstack-clash-protection"]
UNCHECKED = ["-Xclang", "-mllvm", "-Xclang", "-regalloc-ml-unchecked"]
CAUSE = r"probed\d.*after LLVM's pass `Prologue/Epilogue Insertion[^`]*`, \w+ does not find its value in R11"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("probed.c").write_text(PROBED)


def tuned(*command):
    """A plugin with the allocations that `search` gives the command's functions; the flags that make lld load it."""
    assert ra.launch(list(map(str, command)), capture="traces") == 0
    ra.tune(["traces"], "plan", 0, workers=1)
    return ra.plugin("plan", "plan.so")


def output_of(clang, *objects):
    run(clang, *objects, "-o", "program", check=True)
    return run("./program").stdout


def test_cc_compiles_again_and_counts_the_functions(llvm):
    command = [llvm.clang, *FLAGS, "-Wall", "-c", "probed.c"]
    alone, stock = run(*command), Path("probed.o").read_bytes()
    cc("search", *command, *UNCHECKED, check=True)
    assert output_of(llvm.clang, "probed.o") != RIGHT
    *messages, note = cc("search", *command, check=True).stderr.splitlines(keepends=True)
    assert "".join(messages) == alone.stderr != ""
    assert re.search(f"in 2 of 6 functions: {CAUSE}", note)
    assert output_of(llvm.clang, "probed.o") == RIGHT and Path("probed.o").read_bytes() != stock


def test_cc_needs_no_files_for_that(llvm):
    streamed = cc("search", llvm.clang, *FLAGS, "-S", "-xc", "-", "-o", "-", input=PROBED, check=True)
    Path("probed.s").write_text(streamed.stdout)
    assert output_of(llvm.clang, "probed.s") == RIGHT


def test_strict_refuses_and_writes_nothing(llvm):
    result = cc("search", llvm.clang, *FLAGS, "-c", "probed.c", flags=["--strict"])
    assert result.returncode != 0 and re.search(f"--strict.*{CAUSE}", result.stderr)
    assert os.listdir() == ["probed.c"]


@pytest.mark.parametrize("more", [[], ["-mllvm", "-verify-machineinstrs"], ["-fno-integrated-cc1"]])
def test_a_plugin_compiles_again_by_itself_and_gives_the_same_object(llvm, more):
    command = [llvm.clang, *FLAGS, *more, "-c", "probed.c"]
    tuned(*command)
    cc("plan", *command, check=True)
    expected, files = Path("probed.o").read_bytes(), sorted(os.listdir())
    os.remove("probed.o")
    result = run(*command, "-fplugin=./plan.so", env={}, check=True)
    assert len(re.findall(f"note: {CAUSE}", result.stderr)) == len(result.stderr.splitlines()) == 2
    assert (Path("probed.o").read_bytes(), sorted(os.listdir())) == (expected, files)
    assert output_of(llvm.clang, "probed.o") == RIGHT


@pytest.mark.parametrize("streams", ["-c -xc - -o out", "-S probed.c -o -", "@arguments"])
def test_a_plugin_that_cannot_compile_again_stops_and_names_the_function(llvm, streams):
    tuned(llvm.clang, *FLAGS, "-c", "probed.c")
    Path("arguments").write_text("-S probed.c -o /dev/stdout")
    command = [llvm.clang, *FLAGS, "-fno-crash-diagnostics", "-fplugin=./plan.so", *streams.split()]
    result = run(*command, input=PROBED)
    assert result.returncode != 0 and re.search(f"{CAUSE}.*is a stream", result.stderr)
    assert "probed0:" not in result.stdout and not list(Path().glob("out*"))


@pytest.mark.needs("ld.lld-22")
@pytest.mark.parametrize("kind", ["thin", "full"])
def test_the_linker_links_again(llvm, kind):
    run(llvm.clang, *FLAGS, f"-flto={kind}", "-c", "probed.c", check=True)
    link = [llvm.clang, "-O2", f"-flto={kind}", "-fuse-ld=lld", "-rdynamic", "probed.o", "-o", "program"]
    loading = tuned(*link)
    link.append("-Wl,--thinlto-cache-dir=cache")
    assert re.search(CAUSE, cc("plan", *link, check=True).stderr)
    expected = Path("program").read_bytes()
    assert re.search(CAUSE, run(*link, *loading, check=True).stderr)
    assert Path("program").read_bytes() == expected and run("./program").stdout == RIGHT
    # What the first link left in the cache is right too.
    run(*link, *loading, check=True)
    assert Path("program").read_bytes() == expected


def test_a_function_of_the_same_name_in_another_source_keeps_the_policy(llvm):
    Path("same.c").write_text(BUSY.replace("busy", "probed0"))
    result = cc("search", llvm.clang, *FLAGS, "-c", "probed.c", "same.c", check=True)
    assert "in 2 of 7 functions" in result.stderr


def test_compare_prices_what_a_build_would_get(llvm):
    ra.capture(["probed.c"], "traces", FLAGS, workers=1)
    rows = ra.compare(["traces"], ["search"], backend="llvm", workers=1).dataframe()
    scores = rows[rows["function"] == "probed0"]["score"]
    assert len(scores) == 2 and scores.nunique() == 1


@pytest.mark.parametrize("route", ["apply", "channel"])
def test_the_note_gives_the_compilers_own_error(llvm, route):
    Path("busy.c").write_text(BUSY)
    command = [llvm.clang, X86, "-O2", "-c", "busy.c", "-Wframe-larger-than=1", "-fcolor-diagnostics"]

    def frame(result):
        return int(re.search(r"frame size \((\d+)\)", result.stderr)[1])

    limit = frame(run(*command))
    policy = next(f"random:{n}" for n in range(20) if frame(cc(f"random:{n}", *command)) > limit)
    result = cc(policy, *command, f"-Wframe-larger-than={limit}", "-Werror", flags=[f"--route={route}"])
    assert result.returncode == 0 and "registers run out" not in result.stderr
    assert re.search(r"failed under the policy, with: busy.c:\d+:\d+: error: stack frame size", result.stderr)


def test_hardened_loads_are_no_false_alarm(llvm):
    Path("busy.c").write_text(BUSY)
    command = [
        llvm.clang,
        "--target=aarch64-linux-gnu",
        "-O2",
        "-mspeculative-load-hardening",
        "-S",
        "busy.c",
    ]
    assert "x16" in cc("random", *command, "-o", "-", flags=["--strict"], check=True).stdout


def test_a_function_whose_callers_may_rely_on_an_unused_parameter_keeps_llvms_allocation(llvm):
    Path("keeps.c").write_text(
        "__attribute__((regcall)) long keeps(long a, int unused) { return a * a + 1; }"
    )
    result = cc("random", llvm.clang, X86, "-O2", "-c", "keeps.c", check=True)
    assert "keeps: it has an unused argument" in result.stderr
