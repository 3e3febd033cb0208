"""Ctrl-C, SIGTERM and SIGKILL: nothing runs on, nothing is left over, and what was found is kept."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from episode_samples import PARSER
from processes import ending, is_running, running, wait_until, write_script

from regalloc_ml import Settings, allocate, read_trace, tune
from regalloc_ml.llvm.channel import run_compiler
from regalloc_ml.plan.storage import load_plan
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.signals import Stopped, stoppable, uninterrupted
from regalloc_ml.trace.files import write_trace
from regalloc_ml.trace.module import Trace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are watched through /proc")

STOPS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
# Stands in for a compiler's driver, which has a temporary file and leaves the work to a child.
STUCK_COMPILER = 'touch "$TMPDIR/part.o"; sleep 1000 & touch "$SIGNS/$$" "$SIGNS/$!"; wait'


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("signs", "scratch"):
        Path(name).mkdir()
    monkeypatch.setenv("SIGNS", str(tmp_path / "signs"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))


def stop_and_find_nothing_left(process, number):
    """Once two processes have left their numbers in `signs`."""
    wait_until(lambda: len(os.listdir("signs")) >= 2 or process.poll() is not None)
    process.send_signal(number)
    status, messages = ending(process)
    assert status == (-number if number == signal.SIGKILL else 128 + number) and "Traceback" not in messages
    wait_until(lambda: not any(map(is_running, os.listdir("signs"))))
    wait_until(lambda: not os.listdir("scratch"))


@pytest.mark.parametrize("number", STOPS)
def test_workers_end_with_their_parent(number):
    Path("stuck.py").write_text(
        "import itertools, os, pathlib, regalloc_ml\n"
        "def priority(seen):\n"
        "    pathlib.Path('signs', str(os.getpid())).touch()\n"
        # Like compiled code, this runs no signal handler and lets no other thread run.
        "    sum(itertools.repeat(0))\n"
        "stuck = regalloc_ml.Advisor(priority=priority)\n"
    )
    with running("collect", PARSER, "--policy=stuck.py:stuck", "--workers=2", "-o", "logs") as process:
        stop_and_find_nothing_left(process, number)
    assert number == signal.SIGKILL or not Path("logs").exists()


@pytest.mark.parametrize("number", STOPS)
def test_the_compiler_of_a_policy_ends_with_its_parent(tmp_path, number):
    write_script(tmp_path / "bin/cc", STUCK_COMPILER)
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "REGALLOC_ML_CACHE": "cache"}
    with running("allocate", PARSER, "--policy=linear", REGALLOC_ML_RUNNER="", **variables) as process:
        stop_and_find_nothing_left(process, number)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("stuck", "workers"), [("clang++", 1), ("clang", 1), ("clang", 2)])
def test_the_compilers_of_capture_end_with_their_parent(tmp_path, number, stuck, workers):
    folder = tmp_path / "llvm"
    (folder / "llvm/CodeGen").mkdir(parents=True)
    write_script(folder / "llvm-config", f"case $1 in --version) echo 22.1.0;; *dir) echo {folder};; esac")
    for name in ("clang", "clang++", "llc"):
        write_script(folder / name, STUCK_COMPILER if name == stuck else 'for last; do :; done; : > "$last"')
    Path("a.c").touch()
    Path("b.c").touch()
    with running(
        "capture",
        "a.c",
        "b.c",
        f"--workers={workers}",
        "-o",
        "out",
        REGALLOC_ML_LLVM=folder,
        REGALLOC_ML_CACHE="cache",
    ) as process:
        wait_until(lambda: len(os.listdir("signs")) >= 2 * workers or process.poll() is not None)
        stop_and_find_nothing_left(process, number)


def test_ctrl_c_during_start_up_is_one_line():
    Path("slow").mkdir()
    Path("slow/zstandard.py").write_text(
        "import time\nopen('signs/importing', 'w').close()\ntime.sleep(1000)\n"
    )
    for module in ("absl", "numpy"):
        shutil.copy("slow/zstandard.py", f"slow/{module}.py")
    with running("allocate", PYTHONPATH=os.pathsep.join(["slow", *sys.path])) as process:
        wait_until(lambda: os.listdir("signs"))
        process.send_signal(signal.SIGINT)
        assert ending(process) == (130, "regalloc-ml: interrupted\n")


def test_the_allocators_loop_lets_signal_handlers_run():
    from regalloc_ml.greedy.allocator import Greedy, default_advisors, prepare
    from regalloc_ml.greedy.options import Options

    state = prepare(max(read_trace(PARSER), key=lambda function: function.row_count), Options())
    allocator = Greedy(state, default_advisors(), [])
    # Handlers run whenever the interpreter enters a function, which a profiler sees.
    entered = {0}
    sys.setprofile(lambda frame, event, _: entered.add(state.steps) if event == "call" else None)
    try:
        allocator.run()
    finally:
        sys.setprofile(None)
    assert state.steps > 100 and all(entered & set(range(at, at + 8)) for at in range(state.steps - 8))


# Its manifest and its two tables.
PLAN_FILES = 3

# Searches without end, and leaves a sign once the caller has a better allocation than the heuristic's.
ENDLESS_TUNE = """
import contextlib, sys
from regalloc_ml.cli.main import main
from regalloc_ml.commands import tune

saving = tune._saving

@contextlib.contextmanager
def watched(*arguments):
    with saving(*arguments) as enter:
        def watch(entry):
            enter(entry)
            open("signs/improved", "w").close()
        yield watch

tune._saving = watched
sys.exit(main(["tune", "one.trace", "--budget=1000000000", "-o", "plan", *sys.argv[1:]]))
"""


@pytest.mark.parametrize(("workers", "number"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGTERM)])
def test_a_stopped_search_keeps_its_best_so_far(workers, number):
    trace = read_trace(PARSER)
    name = min(tune(PARSER, "short", 16, workers=1).searched, key=lambda e: e.score / e.heuristic_score).name
    write_trace(Trace("one", trace.origin, [each for each in trace.stored if each.name == name]), "one.trace")
    with running(f"--workers={workers}", program=[sys.executable, "-c", ENDLESS_TUNE]) as process:
        wait_until(lambda: os.listdir("signs") or process.poll() is not None)
        os.killpg(process.pid, number)
        assert ending(process)[0] == 128 + number
    assert len(os.listdir("plan")) == PLAN_FILES
    (entry,) = load_plan(Path("plan"))
    (result,) = allocate(["one.trace"], "plan", workers=1, settings=Settings(cost="work"))
    assert result.valid and not result.mismatch and result.score == entry.score < entry.heuristic_score
    (resumed,) = tune(["one.trace"], "plan", entry.episodes + 4, workers=1).entries
    assert resumed.episodes == entry.episodes + 4 and resumed.score <= entry.score


def test_a_second_signal_does_not_cut_the_cleaning_up_short():
    cleaned = []
    with pytest.raises(Stopped), stoppable():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned.append(True)
    assert cleaned and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_signal_waits_for_the_end_of_an_uninterrupted_block():
    finished = []
    with pytest.raises(Stopped), stoppable(), uninterrupted():
        signal.raise_signal(signal.SIGTERM)
        finished.append(True)
    assert finished


@pytest.mark.parametrize(("error", "seen"), [(ImportError, Stopped), (RegallocError, RegallocError)])
def test_a_library_cannot_disguise_a_stop_but_our_own_failure_is_told(error, seen):
    with pytest.raises(seen), stoppable():
        try:
            signal.raise_signal(signal.SIGTERM)
        except Stopped:
            raise error from None


def test_a_stop_within_a_finalizer_is_not_lost():
    class Mortal:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Stopped), stoppable():
        Mortal()
        wait_until(lambda: False)


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -9 $$", -9)])
def test_a_compilers_end_is_seen_without_waitid(monkeypatch, script, status):
    monkeypatch.delattr(os, "waitid")
    assert run_compiler(["sh", "-c", script], {}).status == status
