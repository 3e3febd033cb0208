"""`optimize`, on a small project under each build system."""

import json
import shutil
import subprocess

import pytest
from cc_runs import SOURCES
from episode_samples import ROOT

import regalloc_ml as ra
from regalloc_ml.commands.optimize.folder import TuningFolder
from regalloc_ml.commands.optimize.tree import Tree

pytestmark = [
    pytest.mark.llvm,
    pytest.mark.needs("make", "libclang-rt", "llvm-profdata", "llvm-objcopy", "llvm-size"),
]

MAKEFILE = "CFLAGS = -O2 -g -Werror\napp: hash.o extra.o\n\t$(CC) $^ -o $@\n"
EXTRA = "int extra(int x) { return x * 3; }\n"
BUILDS = {
    "cmake": (
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(app CXX)\n"
            "add_compile_options(-flto=thin)\nadd_link_options(-flto=thin)\nadd_library(graph STATIC graph.cpp)\n"
            "add_executable(app empty.cpp)\ntarget_link_libraries(app graph)\n",
            "empty.cpp": "",
        },
        "cmake -B out -DCMAKE_BUILD_TYPE=RelWithDebInfo && cmake --build out",
    ),
    "meson": (
        {
            "meson.build": "project('app', 'c')\n"
            "executable('app', 'main.c', link_with: shared_library('hash', 'hash.c', c_args: '-Dmain=work'))\n",
            "main.c": "int work(void);\nint main(void) { return work(); }\n",
        },
        "meson setup out --buildtype=release && ninja -C out",
    ),
    "autoreconf": (
        {
            "configure.ac": "AC_INIT([app], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\n"
            "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
            "Makefile.am": "bin_PROGRAMS = app\napp_SOURCES = hash.c\n",
        },
        "test -d out || (autoreconf -i && mkdir out && cd out && ../configure); make -C out",
    ),
}


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    for name in ("hash.c", "graph.cpp", "sample.h", "buffer.h"):
        shutil.copy(SOURCES / name, folder)
    (folder / "extra.c").write_text(EXTRA)
    return folder


def optimize(project, build="make", run="./app", **options):
    options = {"seconds": 1, "pairs": 6, "count": False, "workers": 1, **options}
    return ra.optimize(build, run, project / "my tuning", cwd=project, **options)


def code_of(llvm, program):
    return subprocess.check_output([llvm.llc.with_name("llvm-objcopy"), "-Obinary", "-j.text", program, "-"])


@pytest.mark.needs("valgrind", "llvm-dwarfdump")
def test_make_resumes_leaves_the_tuned_build_and_searches_only_what_changed(llvm, project, monkeypatch):
    (project / "Makefile").write_text(MAKEFILE)
    sources = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in project.iterdir()}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TuningFolder, "restore_library", lambda *given: 1 / 0)
        optimize(project)
    result = optimize(project, count=True, pairs=0)
    assert result.searched == 0 and "--config=" in result.report.read_text()
    assert result.measurement.work < 0 < result.improved and result.profile_work is not None
    assert sources == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in sources}
    dump = subprocess.check_output([llvm.llc.with_name("llvm-dwarfdump"), "-v", project / "app"], text=True)
    assert "version = 0x0005" in dump and "version = 0x0004" not in dump

    tuned = code_of(llvm, project / "app")
    assert subprocess.run(["make", "-q"], cwd=project).returncode == 0
    for flag, is_same in ((result.flag, True), (result.flag.replace("tuned.cfg", "baseline.cfg"), False)):
        subprocess.run(["make", "-B", f"CC={llvm.clang} '{flag}'"], cwd=project, check=True)
        assert (code_of(llvm, project / "app") == tuned) == is_same

    (project / "extra.c").write_text(
        EXTRA + "__attribute__((constructor)) void hot(void) { for (volatile int i = 0; i < 99999; i++); }"
    )
    assert optimize(project).searched == 1


@pytest.mark.parametrize(
    "system",
    [pytest.param(name, marks=pytest.mark.needs(name, "ninja", "automake", "ld.lld-22")) for name in BUILDS],
)
def test_other_build_systems(llvm, project, system, tmp_path, monkeypatch):
    for name in ("llvm-ar", "llvm-ranlib"):  # Those of another LLVM, which cannot read the bitcode.
        (tmp_path / name).symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    files, build = BUILDS[system]
    for name, text in files.items():
        (project / name).write_text(text)
    notes = []
    program = project / ("out/libhash.so" if system == "meson" else "out/app")
    result = optimize(
        project, build, "out/app", workload=f"out/app; cksum '{program}' >> seen", on_note=notes.append
    )
    codes = (project / "seen").read_text().splitlines()
    assert result.improved and result.measurement.same_output and len(set(codes)) == 4
    assert subprocess.check_output(["cksum", program], text=True).strip() != codes[0]
    assert [note for note in notes if not note[0].isdigit() and "valgrind" not in note] == []


@pytest.mark.parametrize(
    ("before", "build", "run", "cause"),
    [
        ("true", "make CC=cc CFLAGS=", "./app", "ignored its compiler"),
        ("make CFLAGS=", "make", "./app", "rebuilt nothing"),
        ("true", "make CFLAGS=", "./app", "does not optimize"),
        ("true", "make", "true", "wrote no profile"),
        ("true", "make", "./app; $CC tiny.c -o other", "builds code of its own"),
        ("true", "make nonsense", "./app", "(?s)ended with status 2.*No rule to make"),
        ("mkdir 'my tuning'; touch 'my tuning/mine'", "make", "./app", "neither empty nor"),
    ],
)
@pytest.mark.needs("cc")
def test_a_build_that_cannot_be_tuned_is_told_why(project, before, build, run, cause):
    (project / "Makefile").write_text("CFLAGS = -O2\napp: tiny.o\n\t$(CC) $^ -o $@\n")
    (project / "tiny.c").write_text("int main(void) { return 0; }\n")
    subprocess.run(before, shell=True, cwd=project, check=True)
    with pytest.raises(ra.RegallocError, match=cause):
        optimize(project, build, run)


def test_a_folder_of_version_1_keeps_its_search(project):
    (project / "Makefile").write_text(MAKEFILE)
    shutil.copytree(ROOT / "tests/fixtures/optimize-v1", project / "my tuning")
    optimize(project)
    record = json.loads((project / "my tuning/optimize.json").read_text())
    assert (record["version"], record["seconds"]) == (2, 5)


def test_a_folder_of_version_1_still_knows_what_was_compiled_in_its_tree(llvm, project):
    folder, ours, elsewhere = project / "my tuning", project / "hash.o", project.parent / "other.o"
    (folder / "work").mkdir(parents=True)
    ours.touch()
    elsewhere.touch()
    (folder / "outputs.txt").write_bytes(bytes(ours) + b"\0" + bytes(elsewhere))
    Tree(project, folder, llvm).begin()
    assert Tree(project, folder, llvm).compiled() == [ours]
    assert not (folder / "outputs.txt").exists()


def test_the_workload_reads_our_input_and_a_crash_in_its_pipeline_takes_the_tuned_build_out(
    project, give_input
):
    (project / "Makefile").write_text(MAKEFILE)
    give_input(b"yes\n", "pipe")
    workload = "grep -q yes && sh -c 'test -f first || cp app first; cmp -s app first || kill -SEGV $$' | cat"
    with pytest.raises(ra.RegallocError, match=r"the plain one is back in place.*Segmentation fault"):
        optimize(project, run="grep -q yes && ./app", workload=workload)
    assert (project / "app").read_bytes() == (project / "first").read_bytes()
