"""However `optimize` ends, the tree holds the tuned build that passed every check or a plain one, and says which."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from processes import wait_until
from toy_project import NEEDS, code_of, edit, is_instrumented, make_toy, optimize, shell

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.commands.measure.watch import why_unwatchable
from regalloc_ml.commands.optimize.guard import locked_tree

pytestmark = NEEDS

# It passes for the first program that it sees, which is the baseline, and crashes for any other.
BY_HASH = "./app; test -f good || cksum <app >good; cksum <app | cmp -s - good || kill -SEGV $$\n"
WITH_ARCHIVE = "CFLAGS = -O2 -MD\napp: main.o libhot.a\n\t$(CC) $^ -o $@\n"
WITH_ARCHIVE += "libhot.a: hot.o\n\tar rcs $@ $^\n-include *.d\n"


@pytest.fixture
def project(tmp_path):
    return make_toy(tmp_path / "project")


def is_up_to_date(project):
    return shell("make -q", project, check=False).returncode == 0


def compiled_with(llvm, project, config):
    shell(f"{llvm.clang} --config=tuning/{config} -O2 -c hot.c -o probe.obj", project)
    return code_of(llvm, project / "probe.obj")


def committed_files(project):
    files = [*(project / "tuning" / "plan").iterdir(), *(project / "tuning").glob("p*.*")]
    return {path.name: path.read_bytes() for path in (*files, project / "tuning" / "tuned.cfg")}


@pytest.mark.parametrize("role", ["workload", "test"])
def test_a_tuned_build_that_crashes_is_taken_out_of_programs_and_libraries(llvm, project, role):
    (project / "Makefile").write_text(WITH_ARCHIVE)
    (project / "check.sh").write_text(BY_HASH)
    with pytest.raises(ra.RegallocError, match="the tuned build is wrong, so the plain one is back in place"):
        optimize(project, **{role: "sh check.sh"})
    shell("sh check.sh && ar p libhot.a hot.o > member.obj", project)
    assert code_of(llvm, project / "member.obj") == compiled_with(llvm, project, "baseline.cfg")
    assert is_up_to_date(project) and "baseline.cfg" in (project / "tuning/bin/regalloc-ml-clang").read_text()
    assert not any((project / "tuning" / name).exists() for name in ("tuned.cfg", "plan.so", "plan"))


def test_a_failed_gate_recommends_nothing(llvm, project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    words = "--build make --run ./app --output tuning --budget 0 --pairs 6 --nocount --workers 1 --min_gain 99 --json"
    assert main(["optimize", *words.split()]) == 1
    printed, messages = capsys.readouterr()
    record = json.loads(printed)
    assert (record["in_place"], record["flag"]) == ("plain", None) and "--config" not in messages
    assert isinstance(record["functions"], int) and isinstance(record["changed_functions"], list)
    assert not (project / "tuning/tuned.cfg").exists()
    assert code_of(llvm, project / "hot.o") == compiled_with(llvm, project, "baseline.cfg")


def test_a_failed_run_leaves_a_plain_program_and_the_last_good_tuning(llvm, project):
    optimize(project)
    good, tuned = committed_files(project), code_of(llvm, project / "hot.o")
    with pytest.raises(
        ra.RegallocError, match=r"(?s)no-such-input.*the plain build, without a profile, is in place"
    ):
        optimize(project, run="./app && cat no-such-input")
    assert is_up_to_date(project) and not any(map(is_instrumented, [project / "app", *project.glob("*.o")]))
    with pytest.raises(ra.RegallocError, match="the plain one is back in place"):
        optimize(project, run="./app 50", workload="./app; cksum <app")
    assert committed_files(project) == good and compiled_with(llvm, project, "tuned.cfg") == tuned


def test_a_build_that_fails_leaves_the_earlier_one(project):
    optimize(project)
    before = (project / "app").read_bytes()
    edit(project / "main.c", "int main", "nonsense main")
    with pytest.raises(ra.RegallocError, match="what the last run left"):
        optimize(project)
    assert (project / "app").read_bytes() == before and (project / "hot.o").stat().st_mtime > 1


def test_a_later_run_builds_what_the_makefile_now_says(project):
    edit(project / "main.c", "{ printf", "{ puts(VERSION); printf")
    edit(project / "Makefile", "-O2", """-O2 -DVERSION='"1.0"'""")
    with pytest.raises(ra.RegallocError, match="the plain one is back in place"):
        optimize(project, workload="./app; cksum <app")
    edit(project / "Makefile", "1.0", "2.0")
    optimize(project)
    assert shell("./app", project).stdout.startswith("2.0\n")


def test_what_is_installed_outside_the_tree_is_compared_and_put_back(project):
    (project.parent / "prefix").mkdir()
    with pytest.raises(ra.RegallocError, match="does not print what the baseline does"):
        optimize(project, "make && cp app ../prefix/", "../prefix/app", workload="cksum ../prefix/app")
    assert (project.parent / "prefix/app").read_bytes() == (project / "app").read_bytes()


def test_packages_and_checksums_follow_the_build(project):
    build = "make && sha256sum app > app.sha256 && tar czf ../app.tgz app && cp app app-$(date +%s%N)"
    unpack = "mkdir -p unpacked && tar xf ../app.tgz -C unpacked"
    for run, cause in (("false", "without a profile"), ("unpacked/app; cksum <unpacked/app", "is wrong")):
        with pytest.raises(ra.RegallocError, match=cause):
            optimize(project, build, run, prepare=unpack)
        shell(
            "sha256sum -c app.sha256 && tar xOf ../app.tgz app | cmp - app && cmp app unpacked/app", project
        )
        assert not any(map(is_instrumented, project.glob("app*")))


def test_a_workload_that_runs_another_copy_is_refused(project):
    shell("cc -O2 main.c hot.c -o ../other", project)
    with pytest.raises(ra.RegallocError, match="runs nothing of the build"):
        optimize(project, workload="../other")


def test_a_test_may_build_more_but_not_another_program(llvm, project):
    with (project / "Makefile").open("a") as makefile:
        makefile.write("checker: main.o hot.o\n\t$(CC) $^ -o $@\n")
    optimize(project, test="make checker && ./checker")
    assert code_of(llvm, project / "checker") == code_of(llvm, project / "app")
    with pytest.raises(ra.RegallocError, match="does not test this build"):
        optimize(project, test="make -B CFLAGS=-O0")


def test_a_build_that_cleans_the_output_away_does_not_wedge_it(project):
    optimize(project)
    with pytest.raises(ra.RegallocError, match="the tree holds no build"):
        optimize(project, "rm -r tuning/work && make")
    assert not (project / "app").exists() and optimize(project).improved


@pytest.mark.parametrize("flag", ["--config=./tuning/tuned.cfg", "--config ./tuning/tuned.cfg"])
def test_a_makefile_that_names_the_tuning_is_tuned_again(llvm, project, flag):
    optimize(project)
    edit(project / "Makefile", "-O2", f"-O2 {flag}")
    optimize(project, run="./app 70000")
    assert code_of(llvm, project / "hot.o") == compiled_with(llvm, project, "tuned.cfg")


def test_another_compilers_shared_library_is_made_again(project):
    rules = "app: main.c libhot.so\n\t$(CC) -O2 $< -L. -lhot -Wl,-rpath,. -o $@\n"
    (project / "Makefile").write_text(rules + "libhot.so: hot.c\n\t$(CC) -O2 -fPIC -shared $< -o $@\n")
    shell("make libhot.so", project)
    assert optimize(project).functions > 3


def test_a_half_built_tree_is_tuned_whole(llvm, project):
    shell("make && touch -d '1 hour' main.c && mkdir other && cp -p hot.o other/kept.o && rm main.o", project)
    os.utime(project / "main.c")
    time = (project / "other/kept.o").stat().st_mtime_ns
    assert optimize(project).improved
    assert code_of(llvm, project / "hot.o") == compiled_with(llvm, project, "tuned.cfg")
    assert (project / "other/kept.o").stat().st_mtime_ns == time


def test_code_that_the_build_cannot_make_again_is_named(project):
    shell("cc -O2 -c hot.c -o given.o", project)
    edit(project / "Makefile", "hot.o", "given.o")
    notes = []
    optimize(project, on_note=notes.append)
    assert any("given.o; that code is not tuned" in note for note in notes)


def test_a_run_in_a_copy_leaves_the_original_alone(project):
    optimize(project)
    times = {path: path.stat().st_ctime_ns for path in project.rglob("*") if not path.is_symlink()}
    copy = shutil.copytree(project, project.parent / "copy", symlinks=True)
    assert optimize(copy).improved
    assert times == {path: path.stat().st_ctime_ns for path in times}


def test_two_runs_do_not_share_a_tree(project, monkeypatch):
    monkeypatch.setattr("regalloc_ml.commands.optimize.guard._PATIENCE_SECONDS", 0)
    with locked_tree(project), pytest.raises(ra.RegallocError, match="another `optimize` is running"):
        ra.optimize("make", "./app", project.parent / "elsewhere", cwd=project)


# Stops for good at the nth call of a function, which it announces by a file.
STOPPING = """
import pkgutil, sys, time, pathlib
import regalloc_ml as ra
from regalloc_ml.support.signals import stoppable
owner, name, count = pkgutil.resolve_name("regalloc_ml.commands.optimize." + sys.argv[1]), sys.argv[2], int(sys.argv[3])
original, calls = getattr(owner, name), []
def stopping(*arguments, **options):
    result = original(*arguments, **options)
    calls.append(None)
    if len(calls) == count:
        pathlib.Path("stopped").touch()
        time.sleep(600)
    return result
setattr(owner, name, stopping)
with stoppable():
    ra.optimize(sys.argv[4], "./app", "tuning", budget=0, pairs=6, count=False, workers=1, on_note=print)
"""
# In the middle of the instrumented build, with some of its objects made.
HALF_WAY = "make hot.o; if grep -q llvm_prf hot.o; then touch stopped; sleep 600; fi; make"
MOMENTS = {
    "before the first build": ("tree:Tree", "begin", 1, "make", "as far as it got"),
    "after the plain build": ("builds:Builder", "build", 1, "make", "as far as it got"),
    "within the instrumented build": ("builds:Builder", "build", 0, HALF_WAY, "without a profile"),
    "after the instrumented build": ("builds:Builder", "build", 2, "make", "without a profile"),
    "after the baseline's build": ("builds:Builder", "build", 3, "make", "without a profile"),
    "after the search": ("steps", "tune", 1, "make", "the plain one is back"),
    "after the tuned build": ("builds:Builder", "build", 4, "make", "the plain one is back"),
    "while programs are swapped": ("tree:Tree", "swap_in", 2, "make", "the plain one is back"),
    "once it has passed": ("tree:Tree", "trust", 3, "make", "the tuned build is in place"),
    "while the tuning is copied": ("folder", "save_plan", 1, "make", "the tuned build is in place"),
}


def stopped_run(project, moment, number):
    *arguments, said = MOMENTS[moment]
    words = [sys.executable, "-c", STOPPING, *map(str, arguments)]
    process = subprocess.Popen(
        words, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    wait_until(lambda: (project / "stopped").exists() or process.poll() is not None, 300)
    process.send_signal(number)
    assert said in process.communicate()[0] and said in (project / "tuning/status.txt").read_text()
    return said


@pytest.mark.parametrize(
    ("moment", "number"),
    [*((moment, signal.SIGKILL) for moment in MOMENTS), ("within the instrumented build", signal.SIGTERM)],
)
def test_a_kill_at_any_step_leaves_a_good_build(llvm, project, moment, number):
    said = stopped_run(project, moment, number)
    assert not any(map(is_instrumented, [*project.glob("app"), *project.glob("*.o")]))
    assert (project / "tuning/tuned.cfg").exists() == ("tuned" in said)
    if "as far" not in said:
        config = "tuned.cfg" if "tuned" in said else "baseline.cfg" if "back" in said else "work/plain.cfg"
        assert is_up_to_date(project) and code_of(llvm, project / "hot.o") == compiled_with(
            llvm, project, config
        )
        shell(f"{llvm.clang} main.o hot.o -o linked && cmp app linked", project)


def test_restore_settles_a_tree_whose_guard_died_too(project, monkeypatch):
    # Its answer is kept, and asking needs the real Python.
    why_unwatchable()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("regalloc_ml.commands.optimize.optimize._settle_after", lambda *given: None)
        patch.setattr("regalloc_ml.commands.optimize.guard.sys.executable", "true")
        patch.setattr("regalloc_ml.commands.optimize.steps.merge_raw", lambda *given: 1 / 0)
        patch.setattr("regalloc_ml.commands.optimize.builds.why_unwatchable", lambda: "no tracer")
        patch.setattr("regalloc_ml.commands.measure.equivalence.why_unwatchable", lambda: "no tracer")
        optimize(project)
    assert is_instrumented(project / "app") and "was killed" in (project / "tuning/status.txt").read_text()
    with pytest.raises(ra.RegallocError, match="no finished tuning"):
        ra.restore_tuning(project / "tuning")
    assert not is_instrumented(project / "app") and is_up_to_date(project)
