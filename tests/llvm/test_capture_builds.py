"""Capturing real builds: every entry of a database, precompiled headers, modules, profiles and advisors."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from regalloc_ml import RegallocError, capture, read_trace
from regalloc_ml.cli.main import main
from regalloc_ml.llvm.capture.inputs import list_jobs
from regalloc_ml.support.reporter import Reporter

SOURCE = "int triple(int x) { return 3 * x; }\n"
LOOP = """\
int next(int);
int total(int count) {
  int sum = 0;
  for (int at = 0; at < count; at++)
    sum += next(at);
  return sum;
}
int main(int count, char **words) { return !total(500 * count); }
__attribute__((weak)) int next(int at) { return at; }
"""
SAMPLES = "total:100000:10\n 1: 10\n 2: 20000\n 3: 20000\n 4: 10\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def write_database(*commands):
    """Each is a file and its command."""
    write(
        {"compile_commands.json": json.dumps([{"file": file, "command": words} for file, words in commands])}
    )


def listed(given, flags=(), profile_map=None):
    """Each job's flags as text, and the notes."""
    notes = []
    jobs, bad_inputs = list_jobs([given], flags, profile_map, Reporter(notes.append))
    assert bad_inputs == []
    return [" ".join(job.flags) for job in jobs], notes


def captured(given, flags=(), **options):
    """LLVM's score of each function, and the notes."""
    notes = []
    results = capture([given], "out", flags, workers=1, on_note=notes.append, **options)
    assert [result.error for result in results if result.error] == []
    stored = [function for result in results for function in read_trace(result.trace).stored]
    return {function.name: function.llvm_score.total for function in stored}, notes


@pytest.mark.parametrize(
    ("file", "command", "flags"),
    [
        ("a.inc", "clang -x c -c a.inc", "-x c -O2"),
        ("a", "clang -xc++ -c ./a -x none", "-x c++ -O2"),
        ("a.h", "clang -x c -c a.h", "-x c -O2"),
        ("a.c", "clang -x c++ b.cc -x none a.c -x assembler c.s", "-O2"),
        ("a.cppm", "clang -c a.cppm", "-O2"),
        ("a.cppm", "clang --precompile a.cppm -o a.pcm", "-O2"),
        ("a.ixx", "clang -x c++-module -fmodule-output=a.pcm -c a.ixx", "-x c++-module -O2"),
        ("a.mm", "clang -c a.mm", "-O2"),
        ("a.bc", "clang -c a.bc", "-O2"),
        ("a.c", "clang -I include/c-header -c a.c", "-I include/c-header -O2"),
    ],
)
def test_an_entry_is_compiled_in_its_language(file, command, flags):
    write_database((file, command))
    assert listed(".") == ([flags], [])


@pytest.mark.parametrize(
    ("file", "command", "reason"),
    [
        ("b.S", "clang -c b.S", "it is assembly"),
        ("b.c", "clang -x assembler-with-cpp -c b.c", "it is assembly"),
        ("b.asm", "nasm -f elf64 b.asm", "it is assembly"),
        ("b.h", "gcc -c b.h", "it precompiles a header"),
        ("b.cxx", "clang -xc++-header -c b.cxx", "it precompiles a header"),
        ("b.pcm", "clang -c b.pcm", "it is a precompiled module"),
        ("b.c", "clang -cc1 -x c b.c", "it is the driver's call"),
        ("b.f90", "gfortran -c b.f90", "neither its suffix nor -x"),
        ("b.cpp", "nvcc -x cu -c b.cpp", "neither its suffix nor -x"),
    ],
)
def test_an_entry_without_code_to_capture_is_reported(file, command, reason):
    write_database(("a.c", "clang -c a.c"), (file, command))
    jobs, (note,) = listed(".")
    assert jobs == ["-O2"] and note.startswith(f"{file}: skipped, because {reason}")


def test_many_skipped_entries_are_one_note():
    write_database(("a.c", "clang -c a.c"), *((f"{number}.s", f"as {number}.s") for number in range(7)))
    assert listed(".")[1] == ["0.s, 1.s, 2.s, 3.s, 4.s and 2 more: skipped, because it is assembly"]


def test_a_file_with_another_suffix_needs_its_language():
    write({"a.inc": SOURCE})
    assert "`-- -x c`" in list_jobs(["a.inc"])[1][0].message
    assert listed("a.inc", ["-x", "c"]) == (["-x c -O2"], [])


PROJECT = {
    "pch/common.h": "#define FACTOR 3\n",
    "a.c": "int triple(int x) { return FACTOR * x; }\n",
    "b.inc": "int twice(int x) { return 2 * x; }\n",
    "start.S": ".text\n",
    "meson.build": """\
project('p', 'c')
static_library('p', 'a.c', c_pch: 'pch/common.h')
static_library('s', 'start.S')
""",
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.20)
project(p C ASM)
add_library(p a.c b.inc start.S)
set_source_files_properties(b.inc PROPERTIES LANGUAGE C)
target_precompile_headers(p PRIVATE pch/common.h)
""",
}
CMAKE = "cmake -GNinja -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON"


@pytest.mark.llvm
@pytest.mark.needs("ninja")
@pytest.mark.parametrize(
    "compiler", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("gcc", "clang-19")]
)
@pytest.mark.parametrize(
    ("configure", "functions"),
    [
        pytest.param("meson setup build", {"triple"}, marks=pytest.mark.needs("meson"), id="meson"),
        pytest.param(CMAKE, {"triple", "twice"}, marks=pytest.mark.needs("cmake"), id="cmake"),
    ],
)
def test_a_project_with_a_precompiled_header_is_captured_built_or_not(compiler, configure, functions):
    write(PROJECT)
    for step in (configure, "ninja -C build"):
        subprocess.run(step.split(), env=os.environ | {"CC": compiler}, check=True, capture_output=True)
        scores, notes = captured("build", ["-O2"])
        assert set(scores) == functions
        assert sorted(note.partition("because ")[2] for note in notes) == [
            "it is assembly",
            "it precompiles a header",
        ]


@pytest.mark.llvm
@pytest.mark.parametrize("flags", ["-include pch/common.h", "-include-pch pch/common.h.pch"])
def test_a_stale_precompiled_header_beside_its_text_is_passed_over(flags):
    write({**PROJECT, "pch/common.h.pch": "stale"})
    write_database(("a.c", f"clang {flags} -c a.c"))
    assert list(captured(".")[0]) == ["triple"]


def test_a_module_is_captured_and_its_importer_once_it_is_built(llvm):
    write(
        {
            "m.cppm": f"export module m;\nexport {SOURCE}",
            "a.cpp": "import m;\nint main() { return triple(1); }",
        }
    )
    build = "-std=c++20 -fmodule-output=m.pcm -c m.cppm"
    write_database(
        ("m.cppm", f"clang++ {build}"), ("a.cpp", "clang++ -std=c++20 -fmodule-file=m=m.pcm -c a.cpp")
    )
    module, importer = capture(["."], "out", workers=1)
    assert module.functions == 2 and "must be built before its importers" in importer.error
    assert not Path("m.pcm").exists()
    subprocess.run([llvm.clangxx, *build.split()], check=True)
    assert set(captured(".")[0]) == {"_ZW1m6triplei", "_ZGIW1m", "main"}


def extract_corpus(llvm, *flags):
    """As MLGO's extract_ir does."""
    write({"a.c": LOOP, "corpus/corpus_description.json": '{"has_thinlto": false, "modules": ["a"]}'})
    subprocess.run([llvm.clang, "-O2", *flags, "-Xclang", "-fembed-bitcode=all", "-c", "a.c"], check=True)
    sections = ["--dump-section=.llvmbc=corpus/a.bc", "--dump-section=.llvmcmd=corpus/a.cmd"]
    subprocess.run([llvm.llc.with_name("llvm-objcopy"), *sections, "a.o"], check=True)


@pytest.mark.needs("llvm-objcopy")
def test_a_corpus_keeps_its_sample_profile_wherever_that_lies(llvm, tmp_path, capsys):
    write({"old/a.prof": SAMPLES, "old/names.map": "name 1a 1b\n"})
    old = tmp_path / "old"
    flags = [
        "-gline-tables-only",
        f"-fprofile-sample-use={old}/a.prof",
        f"-fprofile-remapping-file={old}/names.map",
    ]
    extract_corpus(llvm, *flags)
    right = captured("a.c", flags)
    assert captured("corpus") == right

    old.rename("new")
    scores, notes = captured("corpus")
    assert scores["total"] != right[0]["total"]
    assert [note.partition(" is missing")[0] for note in notes] == [
        f"a.bc: the profile {old}/{name}" for name in ("a.prof", "names.map")
    ]
    with pytest.warns(UserWarning, match="is missing"):
        capture(["corpus"], "out")

    assert captured("corpus", profile_map={str(old): "new"}) == right
    assert main(["capture", "corpus", "-o", "out", f"--profile_map={old}/a.prof=new/a.prof"]) == 0
    messages = capsys.readouterr().err
    assert "names.map is missing" in messages and "a.prof is missing" not in messages
    assert main(["capture", "corpus", "-o", "out", "--profile_map=new"]) == 2


@pytest.mark.needs("llvm-objcopy", "llvm-profdata", "libclang-rt")
@pytest.mark.parametrize("kind", ["llvm", "clang"])
def test_a_corpus_keeps_its_instrumented_profile(llvm, tmp_path, kind):
    write({"a.c": LOOP})
    instrument = "-fprofile-generate" if kind == "llvm" else "-fprofile-instr-generate"
    subprocess.run([llvm.clang, "-O2", instrument, "a.c"], check=True)
    subprocess.run(["./a.out"], env={"LLVM_PROFILE_FILE": "a.raw"}, check=True)
    subprocess.run([llvm.llc.with_name("llvm-profdata"), "merge", "a.raw", "-o", "a.profdata"], check=True)
    flag = f"-fprofile-use={tmp_path}/a.profdata"
    extract_corpus(llvm, flag)
    right = captured("a.c", [flag])
    assert captured("corpus") == right != captured("a.c")

    # An older clang does not record the kind.
    recorded = Path("corpus/a.cmd").read_text()
    write({"corpus/a.cmd": recorded.replace(f"-fprofile-instrument-use={kind}\0", "")})
    assert captured("corpus") == right

    write({"corpus/a.cmd": recorded})
    os.remove("a.profdata")
    scores, notes = captured("corpus")
    assert (scores == right[0], len(notes)) == ((True, 0) if kind == "clang" else (False, 1))


def test_a_profile_after_the_dashes_replaces_the_recorded_one():
    description = {"modules": ["a"], "global_command_override": ["-fprofile-sample-use=gone.prof"]}
    write({"corpus_description.json": json.dumps(description), "new.prof": SAMPLES})
    assert listed(".", ["-fprofile-sample-use=new.prof"]) == (["-fprofile-sample-use=new.prof -x ir -O2"], [])


def test_the_profile_map_holds_for_a_database_and_its_mistakes_are_named(tmp_path):
    write({"new/a.prof": SAMPLES})
    write_database(("a.c", "clang -fprofile-sample-use=/old/a.prof -fprofile-use=/older/b -c a.c"))
    jobs, (note,) = listed(".", profile_map={"/old": "new", "/typo": "new"})
    assert jobs == [f"-fprofile-sample-use={tmp_path}/new/a.prof -fprofile-use=/older/b -O2"]
    assert "no effect on /typo" in note
    with pytest.raises(RegallocError, match="to gone, which does not exist"):
        listed(".", profile_map={"/old": "gone"})


def test_the_loss_of_gccs_profile_is_reported():
    write_database(("a.c", "gcc -fprofile-use -c a.c"))
    jobs, (note,) = listed(".")
    assert jobs == ["-O2"] and "GCC's profile is dropped" in note


@pytest.mark.parametrize(
    "flags",
    [
        "-mllvm -regalloc-enable-advisor=release",
        "-mllvm=--regalloc-enable-priority-advisor=release",
        "-mllvm -regalloc-enable-advisor -mllvm development -mllvm -regalloc-training-log=log",
        "-Xclang -mllvm -Xclang -regalloc-evict-interactive-channel-base=pipe",
        "-mllvm -regalloc-enable-development-features -mllvm -regalloc-model=folder",
    ],
)
def test_advisor_options_are_dropped_wherever_they_stand(flags):
    kept = "-O1 -mllvm -regalloc-csr-first-time-cost=5"
    words = f"{flags} {kept}".split()
    write(
        {
            "a.c": SOURCE,
            "corpus/a.cmd": "\0".join(words),
            "corpus/corpus_description.json": '{"modules": ["a"]}',
        }
    )
    write_database(("a.c", f"clang {flags} {kept} -c a.c"))
    for (job,), (note,) in (listed("a.c", words), listed("compile_commands.json"), listed("corpus")):
        assert job.removesuffix(" -x ir") == kept and "ML advisors are dropped" in note


def test_llc_loses_advisor_options_too():
    write({"a.ll": ""})
    assert listed("a.ll", ["-regalloc-enable-advisor", "release", "-O3"])[0] == ["-O3"]


@pytest.mark.llvm
def test_a_build_with_both_ml_advisors_is_captured():
    write({"a.c": LOOP})
    scores, notes = captured(
        "a.c", ["-mllvm", "-regalloc-enable-advisor=release", "-mllvm=-enable-ml-inliner=release"]
    )
    assert scores == captured("a.c")[0] and "the ML inliner cannot run here" in notes[1]
