"""Policies, plans and capture where lld or a distributed ThinLTO job allocates."""

from pathlib import Path

import pytest
from cc_runs import SOURCES, cc, run
from hazard_samples import BUSY

import regalloc_ml as ra

pytestmark = [pytest.mark.llvm, pytest.mark.needs("ld.lld-22")]

OTHER = "long busy(long *);\n__attribute__((noinline)) long other(long x) { return x * 3 + 1; }\n"
OTHER += "long (*volatile kept)(long *) = busy;\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def objects(llvm, mode):
    Path("busy.c").write_text(BUSY)
    Path("other.c").write_text(OTHER)
    run(llvm.clang, "-O2", f"-flto={mode}", "-c", SOURCES / "sparse.c", "busy.c", "other.c", check=True)
    return ["sparse.o", "busy.o", "other.o"]


def linked(command, policy=None, **options):
    """The program, its output and the notes."""
    notes, words = [], [*map(str, command), "-o", "program"]
    status = ra.launch(words, policy or "heuristic", note=notes.append, **options)
    assert status == 0
    return Path("program").read_bytes(), run("./program", check=True).stdout, notes


@pytest.mark.parametrize("mode", ["thin", "full"])
def test_policies_capture_and_plans_reach_the_linker(llvm, mode):
    jobs = "-Wl,--thinlto-jobs=3" if mode == "thin" else "-Wl,--lto-partitions=2"
    command = [
        llvm.clang,
        "-O2",
        f"-flto={mode}",
        "-fuse-ld=lld",
        jobs,
        "-Wl,-u,kept",
        *objects(llvm, mode),
        "-lm",
    ]
    stock = linked(command)
    assert linked(command, "heuristic", route="apply", strict=True) == stock
    model = linked(command, "x86-64", strict=True)
    assert model == linked(command, "x86-64", route="apply", strict=True)
    assert model[0] != stock[0] and model[1:] == stock[1:]

    assert linked(command, capture="traces") == linked(command, capture="traces") == stock
    assert len(list(Path("traces").glob("*.trace"))) == (3 if mode == "thin" else 2)
    assert ra.tune(["traces"], "plan", 6, workers=1).gain > 0
    tuned = linked(command, "plan", strict=True)
    assert tuned[0] != stock[0] and tuned[1:] == stock[1:]
    assert linked([*command, *ra.plugin("plan", "plan.so")]) == tuned


def test_the_thinlto_cache_hits_and_tells_policies_apart(llvm):
    plain = [llvm.clang, "-O2", "-fuse-ld=lld", *objects(llvm, "thin"), "-lm"]
    command = [*plain, "-Wl,--thinlto-cache-dir=cache"]
    first, again = (linked(command, "random", verbose=True) for _ in range(2))
    assert first[0] == again[0] and "served 0 of 0" in again[2][-1] and "served 0" not in first[2][-1]
    assert linked(command, "random:1") == linked(plain, "random:1") != first
    programs = [linked([*command, *ra.plugin(policy, "policy.so")]) for policy in ("linear", "x86-64")]
    assert programs[0] != programs[1] == linked(plain, "x86-64")


@pytest.mark.parametrize("policy", ["random", "x86-64"])
def test_a_distributed_job_gets_the_policy(llvm, policy):
    inputs = objects(llvm, "thin")
    run(llvm.clang, "-O2", "-fuse-ld=lld", "-Wl,--thinlto-index-only", *inputs, "-lm", check=True)
    job = [llvm.clang, "-O2", "-S", "sparse.o", "-fthinlto-index=sparse.o.thinlto.bc", "-o", "-"]
    steered = cc(policy, *job, flags=["--strict"], check=True)
    assert steered.stderr == "" and steered.stdout not in ("", run(*job).stdout)
    run(*job[:2], "-c", *job[3:-1], "native.o", check=True)
    assert ra.launch(list(map(str, [*job[:2], "-c", *job[3:-1], "native.o"])), capture="traces") == 0
    assert all(result.valid for result in ra.allocate(["traces"], workers=1))


def test_another_linker_gets_a_warning_and_strict_refuses_it(llvm):
    Path("linker").write_text("#!/bin/sh\n")
    Path("linker").chmod(0o755)
    command = [llvm.clang, "-O2", "-flto", f"--ld-path={Path('linker').absolute()}", *objects(llvm, "full")]
    result = cc("linear", *command)
    assert result.returncode == 0 and "has no effect" in result.stderr and "-fuse-ld=lld" in result.stderr
    assert cc("linear", *command, flags=["--strict"]).returncode == 1
