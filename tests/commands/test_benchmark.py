"""`benchmark`, on tiny programs of a user's own."""

import json
import os
import shutil
import subprocess
import uuid
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.commands.benchmark import builds as building
from regalloc_ml.commands.benchmark import picture, runs
from regalloc_ml.commands.benchmark.benchmark import benchmark
from regalloc_ml.commands.benchmark.builds import CompileTime, ProgramBuild
from regalloc_ml.commands.benchmark.judge import NATIVE_TARGET
from regalloc_ml.commands.benchmark.programs import list_sources, read_programs, select
from regalloc_ml.commands.benchmark.results import Benchmark, Built, JudgedProgram, Setup
from regalloc_ml.commands.benchmark.store import Store
from regalloc_ml.commands.corpus.manifest import read_manifest
from regalloc_ml.commands.measure.measurement import Executed, Interval
from regalloc_ml.commands.optimize.orders import OrderTimes
from regalloc_ml.support.files import bundled
from regalloc_ml.support.reporter import SILENT
from regalloc_ml.trace.corpus_layout import is_for_testing

builds = pytest.mark.needs("llvm", "valgrind", "llvm-size", "ld.lld-22")

# It stores once for each round, and takes the rounds from its argument, from a file or from its input.
SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "step.h"
volatile long sink;
__attribute__((noinline)) void work(long rounds) { while (rounds--) sink = rounds; }
int main(int argc, char **argv) {
  long rounds = argc > 1 ? atol(argv[1]) : 0;
  if (!rounds && fscanf(argc > 1 ? fopen(argv[1], "r") : stdin, "%ld", &rounds) != 1)
    return fputs("no rounds\n", stderr), 3;
  work(rounds * STEP);
  FILE *file = fopen("result", "w");
  EXTRA;
  return printf("%ld %s\n", rounds, __TIME__) < 0;
}
"""


@pytest.fixture
def describe(tmp_path):
    (tmp_path / "main.c").write_text(SOURCE)
    (tmp_path / "step.h").write_text("#define STEP 1\n#ifndef EXTRA\n#define EXTRA\n#endif\n")

    def write(**fields):
        fields = {"sources": ["*.c"], "arguments": ["5000"]} | fields
        lines = ["[programs.tiny]", *(f"{name} = {json.dumps(value)}" for name, value in fields.items())]
        (tmp_path / "programs.toml").write_text("\n".join(lines))
        return tmp_path / "programs.toml"

    return write


@pytest.fixture
def compiles(monkeypatch):
    """Each source that is compiled, with its policy."""
    seen, usual = [], ProgramBuild._compile

    def record(build, source, plugin=None, *rest):
        seen.append((source.path.name, plugin and plugin.name))
        return usual(build, source, plugin, *rest)

    monkeypatch.setattr(ProgramBuild, "_compile", record)
    return seen


def unique_flag():
    """With it, a build finds nothing in the cache, and leaves nothing for another."""
    return f"-DUNIQUE={uuid.uuid4().hex}"


def stores(record, side="stock"):
    (row,) = (each for each in record["programs"][0]["functions"] if each["function"] == "work")
    return pytest.approx(row[f"{side}_accesses"], abs=4)


@builds
def test_policies_run_one_at_a_time_come_together_without_any_work(describe, compiles, tmp_path, capsys):
    common = ["benchmark", f"--manifest={describe(flags=[unique_flag()])}"]
    assert main([*common, "--policy=heuristic", "--orders=2"]) == 0
    assert compiles == [("main.c", None), ("main.c", None), ("main.c", "heuristic")]
    assert "Control" in capsys.readouterr().out
    assert main([*common, "--policy=search:1"]) == 0
    capsys.readouterr()
    compiles.clear()

    outputs = [f"--markdown={tmp_path}/page.md", f"--svg={tmp_path}/gain.svg", "--json"]
    assert main([*common, "--policy=heuristic", "--policy=search:1", *outputs]) == 0
    heuristic, search = map(json.loads, capsys.readouterr().out.splitlines())
    assert compiles == []
    assert heuristic["work"] == heuristic["size"] == 0 and stores(search, "policy") == 5000
    assert 0 < search["host_seconds"] < search["policy_compile_seconds"]
    assert "| heuristic | +0.00% |" in (tmp_path / "page.md").read_text()
    assert "search:1" in (tmp_path / "gain.svg").read_text()


@builds
def test_nothing_of_a_users_is_stale_and_counts_repeat_in_any_environment(describe, tmp_path, monkeypatch):
    def count(**fields):
        return benchmark(manifest=describe(**fields)).records()[0]

    (tmp_path / "rounds.txt").write_text("3000")
    assert stores(count(arguments=["rounds.txt"])) == 3000
    (tmp_path / "rounds.txt").write_text("4000")
    assert stores(count(arguments=["rounds.txt"])) == 4000
    (tmp_path / "step.h").write_text("#define STEP 2\n#define EXTRA\n")
    first = count(arguments=[], stdin="rounds.txt")
    assert stores(first) == 8000 and not (tmp_path / "result").exists()

    monkeypatch.setenv("REGALLOC_ML_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setenv("PADDING", "x" * 37)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    second = count(arguments=[], stdin="rounds.txt")
    assert second["programs"][0]["stock_work"] == first["programs"][0]["stock_work"]


@builds
@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("rounds++", "WRONG RESULT under linear: its standard output differs"),
        ("fputc(1,file)", "WRONG RESULT under linear: its file result differs"),
        ("abort()", r"WRONG RESULT under linear: it ended by a signal \(Aborted\)"),
        ("pause()", "WRONG RESULT: the build under linear did not end"),
    ],
)
def test_a_build_that_does_something_else_gives_no_figure(describe, monkeypatch, extra, cause):
    usual = building.run_tool

    def miscompile(words, *rest, **variables):
        has_plugin = any(str(word).startswith("-fplugin") for word in words)
        return usual([*words, *[f"-DEXTRA={extra}"] * has_plugin], *rest, **variables)

    monkeypatch.setattr(building, "run_tool", miscompile)
    if "pause" in extra:
        monkeypatch.setattr(runs, "PATIENCE_FACTOR", 0)
        monkeypatch.setattr(runs, "PATIENCE_SECONDS", 1.0)
    manifest = describe(flags=[unique_flag()])
    with pytest.raises(ra.RegallocError, match=f"tiny: {cause}"):
        benchmark("linear", manifest=manifest, compile_time=False)


@builds
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"arguments": []}, "stock's build ended with status 3:\nno rounds"),
        ({"flags": ["-DEXTRA=if(fork())wait(0)", "-std=gnu89"]}, "it forks"),
        ({"flags": ["-DEXTRA=rounds=getpid()"]}, "two runs of stock's build differ"),
        ({"flags": ["-DEXTRA=?"]}, "main.c does not compile:\n.*error"),
        ({"libraries": ["-lno-such"]}, "it does not link:\n.*no-such"),
    ],
)
def test_a_program_that_cannot_be_judged_is_an_error(describe, monkeypatch, fields, cause):
    # Builds that are equal would share their run.
    monkeypatch.setattr(runs, "digest", lambda path, usual=runs.digest: usual(path) + path.name)
    with pytest.raises(ra.RegallocError, match=cause):
        benchmark("linear", manifest=describe(**fields), compile_time=False)


@builds
@pytest.mark.needs("llvm-profdata", "libclang-rt")
@pytest.mark.parametrize(
    "target", ["x86-64", pytest.param("aarch64", marks=pytest.mark.needs("qemu-aarch64", "aarch64 headers"))]
)
def test_the_profile_is_of_the_other_input_and_reaches_the_traces(describe, tmp_path, target):
    manifest = describe(profile_arguments=["70"], flags=["-DEXTRA=for(int n=0;n<rounds%100;n++)work(0)"])
    result = benchmark(manifest=manifest, target=target, profile=True, capture=tmp_path / "traces", workers=1)
    assert stores(result.records()[0]) == 5000
    trace = ra.read_trace(tmp_path / "traces" / f"{target}-O2-profile" / "own" / "tiny" / "main.trace")
    assert {each.name: each.entry_count for each in trace} == {"work": 71, "main": 1}
    assert is_for_testing(Path(f"traces/{target}-O2-profile/test/lua/lvm.trace"))


@builds
def test_a_policy_compiles_only_the_sources_of_a_project_that_are_linked(describe, compiles, tmp_path):
    package = read_manifest().packages["lz4"]
    folder = tmp_path / "corpus" / "sources" / f"lz4-{package.version}" / "lz4libs"
    folder.mkdir(parents=True)
    for name in ("used", "unused", "broken"):
        (folder / f"{name}.c").write_text("?" if name == "broken" else f"void {name}(void) {{}}")
    (folder / "used.h").write_text("void used(void);\n#define EXTRA used()\n")
    fields = {
        "projects": ["lz4"],
        "exclude": ["**/broken.c"],
        "flags": ["-I", "lz4libs", "-includeused.h", unique_flag()],
    }
    result = benchmark("linear", manifest=describe(**fields), corpus=tmp_path / "corpus", compile_time=False)
    assert [name for name, policy in compiles if policy] == ["main.c", "used.c"]
    assert "1 validation program" in str(result) and "Compile time" not in str(result)


@builds
def test_a_missing_tool_is_named_before_any_work(describe, compiles, monkeypatch):
    usual = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **rest: usual(name, **rest) if "llvm" in name else None)
    for target, package in (("x86-64", "valgrind"), ("riscv64", "qemu-user")):
        with pytest.raises(ra.RegallocError, match=f"apt install {package}"):
            benchmark("search", manifest=describe(), target=target)
    assert compiles == []


@pytest.mark.parametrize(
    ("fields", "options", "cause"),
    [
        ({"source": []}, {}, r"in \[programs.tiny\]: .* unknown field `source`"),
        ({"flags": ["-DA=1 -DB"]}, {}, "a string of its own"),
        ({"sources": []}, {}, "tiny has no sources"),
        ({"projects": ["lua", "lz4"]}, {}, "different splits"),
        ({"projects": ["nothing"]}, {}, "nothing, which is no project"),
        ({"exclude": ["main.c"]}, {}, "`exclude` is only for"),
        ({"timeout": 0}, {}, "timeout"),
        ({"flags": ["-flto=thin"]}, {}, "has -flto"),
        ({"projects": ["hmmer"]}, {"target": "riscv64"}, "tiny cannot be compiled for riscv64"),
        ({}, {"programs": ["other"]}, "there is no program other; the programs are tiny"),
        ({}, {"splits": ["test"]}, "there is no program in the split test"),
        ({}, {"level": "O0"}, "there is no level 'O0'"),
        ({}, {"orders": 1}, "2 to 1000 link orders"),
        ({}, {"orders": 2, "target": "riscv64"}, "cannot be timed"),
        ({}, {"profile": True}, "needs profile_arguments"),
        ({"stdin": "missing.txt"}, {}, "needs missing.txt"),
        *(({"stdin": name}, {}, "must be one file") for name in (".", "*.[ch]", "/dev/zero", "/dev/stdin")),
    ],
)
def test_a_bad_request_names_its_cause(describe, fields, options, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        benchmark(manifest=describe(**fields), **options)


def test_a_file_saved_on_windows_reads_the_same(describe, tmp_path):
    path, manifest = describe(), read_manifest()
    (clean,) = read_programs(path, manifest)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert select(read_programs(path, manifest), (), ()) == [clean]
    assert [str(each.path) for each in list_sources(clean, manifest, tmp_path, SILENT)] == ["main.c"]


def test_the_overall_figures_and_the_picture(tmp_path):
    def judged(name, work, seconds):
        interval = Interval(0.0, 1 / 1.02 - 1, 0.02)
        stock = Built(Path(), 100, {"_Z1fv": Executed(500, 250)})
        built = Built(
            Path(),
            110,
            {"_Z1fv": Executed(work // 2, work // 4)},
            CompileTime(*seconds),
            OrderTimes(2, *[interval] * 2),
        )
        return JudgedProgram(name, "", "test", stock, {"<b>|": built})

    programs = [judged("a", 640, (1, 3, 0)), judged("b", 1000, (9, 9, 0))]
    result = Benchmark(Setup("x86-64", "O2", False), ["<b>|"], programs)
    (record,) = result.records()
    assert (record["work"], record["size"], record["compile_time"]) == pytest.approx((-0.2, 0.1, 1.2))
    assert (record["worst_program"], record["worst_work"]) == ("b", 0)
    assert record["time_high"] == pytest.approx(1.02**0.5**0.5 - 1)
    assert record["programs"][0]["functions"][0]["function"] == "f()"
    result.write_markdown(tmp_path / "page.md")
    assert r"| \<b\>\| | -20.00% | b +0.00% |" in (tmp_path / "page.md").read_text()
    result.write_svg(tmp_path / "gain.svg")
    assert "<b>| (20.0%)" in ElementTree.parse(tmp_path / "gain.svg").getroot().itertext()


@pytest.mark.parametrize("work", [-0.003, -0.001, 0.0, 0.001])
def test_the_axis_strikes_through_no_label(work):
    policies = [
        {"policy": "search", "compile_time": 1.87, "work": -0.04},
        {"policy": "near", "compile_time": 1.05, "work": work},
    ]
    texts = ElementTree.fromstring(picture.draw("", policies)).iterfind(".//{*}text")
    heights = {each.text.split()[0]: float(each.get("y")) for each in texts}
    assert all(abs(heights[name] - heights["0%"]) > 6 for name in ("stock", "near"))


@builds
@pytest.mark.needs("llvm-profdata", "libclang-rt")
def test_files_of_the_cache_that_are_cut_short_are_made_again(describe, tmp_path, monkeypatch):
    (files := tmp_path / "files").mkdir()
    monkeypatch.setattr(Store, "path", lambda _, key, suffix: files / f"{key}{suffix}")
    options = {"manifest": describe(profile_arguments=["7"]), "profile": True, "compile_time": False}
    first = benchmark("heuristic", **options).records()
    cut = [path for path in files.iterdir() if path.suffix != ".json"]
    assert {path.suffix for path in cut} == {".o", ".program", ".so", ".profdata"}
    for path in cut:
        os.truncate(path, 0 if path.suffix == ".o" else path.stat().st_size - 1)
    assert benchmark("heuristic", **options).records() == first


def workload(manifest):
    (program,) = read_programs(manifest, read_manifest())
    return runs.Workload(Store(), program)


def run_script(manifest, script, tmp_path):
    """A shell script stands in for a build."""
    (binary := tmp_path / "script").write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\nset -e\n{script}\n")
    binary.chmod(0o755)
    (scratch := tmp_path / uuid.uuid4().hex).mkdir()
    ended = workload(manifest)._run(binary, [], {}, scratch)
    assert ended.status == 0, ended.errors
    return ended.outputs


@pytest.mark.parametrize("place", ["data", "../data", "{}/data", "{}/bench/data", "linked"])
@pytest.mark.parametrize("option", ["", "--at="])
def test_a_program_works_on_copies_wherever_its_paths_lead(describe, tmp_path, place, option):
    (home := tmp_path / "bench").mkdir()
    (home / "linked").symlink_to(tmp_path / "data")
    place = place.format(tmp_path)
    (data := (home / place).resolve()).mkdir()
    (data / "in").write_text("1")

    def manifest(*names):
        return describe(arguments=[f"{option}{place}{name}" for name in names]).replace(home / "p.toml")

    script = f'mv "${{1#{option}}}" "${{2#{option}}}"'
    outputs = run_script(manifest("/in", "/out"), script, tmp_path)
    assert [Path(name).name for name in outputs if "file" in name] == ["out"]
    assert [path.name for path in data.iterdir()] == ["in"]
    before = [workload(manifest(name)).key for name in ("", "/in")]
    (data / "in").write_text("2")
    assert not {workload(manifest(name)).key for name in ("", "/in")} & {*before}


def test_listed_folders_come_whole_and_other_arguments_stay_as_they_are(describe, tmp_path):
    for name in ("data/empty", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "elsewhere" / "in").touch()
    (tmp_path / "data" / "linked").symlink_to("../elsewhere")
    (tmp_path / "data" / "around").symlink_to("..")
    words = ["", ".", "..", "/", "/pointer", "/dev/null", "/dev/stdin", "a/b", "n=", "x" * 300]
    manifest = describe(files=["data"], arguments=words)
    script = f'test -d data/empty -a -f data/linked/in; test "$*" = "{" ".join(words)}"'
    assert len(run_script(manifest, script, tmp_path)) == 2


def test_no_input_takes_the_place_of_the_build(describe, tmp_path):
    (tmp_path / "program").touch()
    with pytest.raises(ra.RegallocError, match="can be named program"):
        workload(describe(files=["."]))


@pytest.mark.parametrize("fields", [{"arguments": ["step.h"]}, {"stdin": "step.h"}])
def test_an_input_that_is_edited_meanwhile_is_an_error(describe, tmp_path, fields):
    started = workload(describe(**fields))
    (tmp_path / "step.h").write_text("")
    with pytest.raises(ra.RegallocError, match=r"step\.h has changed"):
        started._fill(tmp_path / "run", tmp_path / "main.c")


def stock_build(manifest, llvm):
    projects = read_manifest()
    (program,) = read_programs(manifest, projects)
    sources = list_sources(program, projects, manifest.parent / "corpus", SILENT)
    return ProgramBuild(Store(), llvm, program, sources, NATIVE_TARGET, ["-O2"])


@builds
def test_a_header_that_is_edited_during_a_build_leaves_nothing_in_the_cache(describe, tmp_path, llvm):
    build = stock_build(describe(flags=[unique_flag()]), llvm)
    (source,) = build.sources
    build._object(source).unlink()
    (tmp_path / "step.h").write_text("#define STEP 2\n#define EXTRA\n")
    with pytest.raises(ra.RegallocError, match=r"main\.c has changed"):
        build._compile(source)
    assert not build._object(source).exists()


@builds
def test_a_users_header_in_a_projects_source_is_not_stale(describe, tmp_path, llvm):
    folder = tmp_path / "corpus" / "sources" / f"lz4-{read_manifest().packages['lz4'].version}" / "lz4libs"
    folder.mkdir(parents=True)
    (folder / "all.c").write_text("int main(void) { return STATUS; }")
    manifest = describe(sources=[], projects=["lz4"], flags=["-include", str(tmp_path / "own.h")])
    for status in (3, 4):
        (tmp_path / "own.h").write_text(f"#define STATUS {status}")
        assert subprocess.run([stock_build(manifest, llvm).program()]).returncode == status


@builds
def test_each_language_gets_its_own_standard(describe, tmp_path, llvm):
    (tmp_path / "ä b.c").write_text("int version(void) { return __STDC_VERSION__ / 100 % 100; }")
    (tmp_path / "b.cpp").write_text(
        'extern "C" int version(); int main() { return version() + __cplusplus / 100 % 100; }'
    )
    manifest = describe(sources=["ä b.c", "b.cpp"], flags=["-std=c11", "-std=c++20", "-MMD"])
    assert subprocess.run([stock_build(manifest, llvm).program()]).returncode == 11 + 20
    assert not list(tmp_path.glob("*.d"))


def test_a_program_that_never_ends_is_an_error(describe, tmp_path):
    with pytest.raises(ra.RegallocError, match=r"stock's build did not end within 0\.01 seconds"):
        run_script(describe(timeout=0.01), "sleep 3600", tmp_path)


def test_standard_error_is_compared_if_it_is_all_that_is_printed(describe, tmp_path):
    for start, is_compared in (("", True), ("echo result;", False)):
        first, second = (run_script(describe(), f"{start} echo {each} >&2", tmp_path) for each in "12")
        assert (first != second) == is_compared


@builds
def test_a_plan_that_does_not_match_is_noted_also_from_the_cache(describe, tmp_path):
    ra.tune([bundled("traces") / "x86-64" / "parser.trace"], tmp_path / "plan", 0, workers=1)
    for _ in range(2):
        notes = []
        benchmark(tmp_path / "plan", manifest=describe(), compile_time=False, on_note=notes.append)
        assert any("the plan does not match 2 of the 2 functions" in each for each in notes)


def test_a_long_failure_keeps_its_start_and_its_end(tmp_path):
    with pytest.raises(ra.RegallocError, match=r"(?s)failed:\n1\n.{,3100}\n9999$"):
        building.run_tool(["sh", "-c", "seq 9999 >&2; exit 1"], tmp_path, "failed")


@pytest.mark.parametrize("flag", ["markdown", "svg"])
def test_a_report_replaces_no_file_of_another_kind(describe, tmp_path, capsys, flag):
    words = ["benchmark", f"--manifest={describe()}", "--policy=search", "--program=other"]
    (tmp_path / "earlier").write_text("<svg>" if flag == "svg" else "# Whole programs\n")
    for name, cause in (
        ("programs.toml", "not replaced"),
        ("main.c", "not replaced"),
        ("earlier", "no program"),
    ):
        assert main([*words, f"--{flag}={tmp_path / name}"]) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.llvm
def test_traces_of_others_are_not_replaced(describe, tmp_path):
    (folder := tmp_path / "x86-64-O2" / "own" / "tiny").mkdir(parents=True)
    (folder / "main.trace").touch()
    with pytest.raises(ra.RegallocError, match="holds traces that `benchmark` has not written"):
        benchmark(manifest=describe(), capture=tmp_path)


def test_only_a_path_out_of_a_project_has_its_sources_preprocessed():
    outside = ["/a.h", "-I/a", "-I..", "-Ia/../../b", "-isystem/a", "@/a", "--include=../a.h"]
    inside = ["-Ia/b", "-I.", "-includea/b.h", "a..b/c", "-DA=1"]
    assert list(filter(building._OUTSIDE.match, outside + inside)) == outside
