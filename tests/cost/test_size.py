"""Code size: the recorded encodings are the assembler's, and lowering it shrinks real objects."""

import re
import subprocess

import pytest
from episode_samples import ROOT, crowded

import regalloc_ml as ra
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.machine import encodings
from regalloc_ml.plan.storage import trace_keys
from regalloc_ml.refine import refine

FIXTURES = ROOT / "tests" / "fixtures"
HASH = ROOT / "traces" / "src" / "hash.c"
SIZE = ra.Settings(cost="size")

# Straight code that needs more registers than have short encodings, with bytes, addresses and immediates.
BUSY = "\n".join(
    [
        "void busy(volatile int *p, volatile char *c, volatile int *q, volatile int *r, volatile int *s) {",
        *(f"int x{n} = p[{n}]; char c{n} = c[{n}];" for n in range(4)),
        *(
            f"*q = x{n} ^ x{(n + 1) % 4}; *r = x{n} & {77 << 4 * n}; *s = x{n} - *q; *c = c{n};"
            for n in range(4)
        ),
        "}",
    ]
)


def text_bytes(llvm, path):
    listing = subprocess.check_output(
        [llvm.llc.with_name("llvm-nm"), "-S", "--defined-only", path], text=True
    )
    return {name: int(size, 16) for size, name in re.findall(r" (\w+) [tT] (\w+)$", listing, re.M)}


def test_the_fourth_version_has_encodings_and_the_same_functions():
    old, new = (ra.read_trace(FIXTURES / f"trace-v{version}.trace") for version in (3, 4))
    assert [(each.identity, each.digest) for each in old.stored] == [
        (each.identity, each.digest) for each in new.stored
    ]
    sizes = {}
    for function in new:
        for each in ra.AllocationView(function, ra.run_episode(function).code).instructions:
            sizes[each.opcode, *each.defs[:1]] = each.size
    assert (sizes["MOV32r0", "eax"], sizes["MOV32r0", "r8d"], sizes["CALL64pcrel32", "rsp"]) == (2, 3, 5)


def test_an_older_trace_is_to_be_captured_again():
    function = next(iter(ra.read_trace(FIXTURES / "trace-v3.trace")))
    with pytest.raises(ra.RegallocError, match="capture it again"):
        ra.run_episode(function, ra.Agent(None, SIZE))
    # A cost without prices tries those of size only where it can.
    assert refine(function, ra.run_episode(function).code, lambda allocation: 1, 1).after == 1


def test_frequencies_and_profiles_do_not_count():
    def searched(frequency, calls):
        function = crowded(values=4, frequency=frequency).build()
        function.entry_count = calls
        return ra.run_episode(function, ra.Agent(ra.resolve_policy("heuristic"), SIZE)).score

    assert searched(2, None) == searched(1000, 50) > 0
    function = ra.read_trace(FIXTURES / "trace-v4.trace").function("main")
    agent = ra.Agent(ra.resolve_policy("search:2"), SIZE)
    usual, function.entry_count = ra.run_episode(function, agent).score, 0
    assert (
        ra.run_episode(function, agent).score == usual < ra.run_episode(function, ra.Agent(None, SIZE)).score
    )


def test_runs_and_old_plans_still_know_a_function_that_is_captured_again():
    old, new = (ra.read_trace(FIXTURES / f"trace-v{version}.trace").stored for version in (3, 4))
    assert [each.body for each in old] == [each.body_without_encodings for each in new]
    assert list(map(trace_keys, old)) == list(map(trace_keys, new)) and old[0].body != new[0].body


def test_the_plugin_has_the_same_marks():
    header = (ROOT / "regalloc_ml" / "llvm" / "cpp" / "Size.h").read_text()
    marks = re.findall(r"^  ([A-Z_]+) = (.*),$", header, re.M)
    assert len(marks) == 8 and all(getattr(encodings, name) == eval(value) for name, value in marks)


@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_the_size_is_the_assemblers_under_any_registers(llvm, tmp_path, target):
    (source := tmp_path / "busy.c").write_text(BUSY)
    flags, output = [*TARGET_FLAGS[target], "-O2"], tmp_path / "busy.o"
    (captured,) = ra.capture([source], tmp_path, flags, workers=1, progress=False)
    tuning = ra.tune([captured.trace], tmp_path / "plan", 8, settings=SIZE, workers=1)
    for policy, size in (("heuristic", "heuristic_score"), (tmp_path / "plan", "score")):
        assert ra.launch([str(llvm.clang), *flags, "-c", str(source), "-o", str(output)], str(policy)) == 0
        assert text_bytes(llvm, output)["busy"] == getattr(tuning.entries[0], size)
    assert tuning.gain > 0 or target == "aarch64"


def test_the_compiler_takes_only_what_is_smaller_and_the_program_runs(llvm, tmp_path):
    programs = {policy: tmp_path / policy for policy in ("heuristic", "search")}
    for policy, program in programs.items():
        command = [
            str(llvm.clang),
            "-O2",
            "-fno-align-functions",
            "-falign-loops=1",
            str(HASH),
            "-o",
            str(program),
        ]
        assert ra.launch(command, policy, settings=SIZE, strict=True) == 0
    stock, searched = (text_bytes(llvm, program) for program in programs.values())
    assert all(searched[name] <= stock[name] for name in stock) and searched != stock
    assert len({subprocess.check_output([program]) for program in programs.values()}) == 1


def test_llvm_counts_the_finished_code(llvm):
    trace = ROOT / "traces" / "aarch64" / "hash.trace"
    twin, real = (
        sum(ra.compare([trace], ["linear"], settings=SIZE, backend=backend, workers=1).scores("heuristic"))
        for backend in ("twin", "llvm")
    )
    assert real % 4 == 0 and twin == pytest.approx(real, rel=0.1)
