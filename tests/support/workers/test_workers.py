"""The pool interface, over this process and over several."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref

import pytest
from episode_samples import PARSER

from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.spool import Spool
from regalloc_ml.episode.work import Work
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.support.workers import local, schedule
from regalloc_ml.support.workers.interface import Failure, Item
from regalloc_ml.support.workers.local import open_pool


@pytest.fixture(scope="module")
def work():
    return list(stream_work([bundled("traces") / "x86-64" / f"{name}.trace" for name in ("parser", "graph")]))


def results(pool, task, work, **options):
    pairs = list(pool.map(task, work, **options))
    assert [piece.function for piece, _ in pairs] == [piece.function for piece in work]
    return [result for _, result in pairs]


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_results_come_in_order_whatever_the_workers(work, workers, monkeypatch):
    monkeypatch.setattr(schedule, "WINDOW_COST", 1000)
    numbered = [piece._replace(argument=number) for number, piece in enumerate(work)]
    with open_pool(workers) as pool:
        found = results(
            pool, lambda resident, number: (number, run_episode(resident.function).score), numbered
        )
    assert [number for number, _ in found] == list(range(len(work)))
    assert [score for _, score in found] == pytest.approx([piece.function.llvm_score.total for piece in work])
    assert multiprocessing.active_children() == []


def test_work_is_read_a_window_at_a_time(work, monkeypatch):
    monkeypatch.setattr(schedule, "WINDOW_COST", 1000)
    source = iter(work * 100)
    with open_pool(2) as pool:
        next(pool.map(lambda resident, _: None, source))
    assert len(list(source)) > 90 * len(work)


@pytest.mark.parametrize("workers", [1, 2])
def test_kept_functions_stay_in_their_worker(work, workers):
    def visit(resident, _):
        resident.visits = getattr(resident, "visits", 0) + 1
        return resident.visits

    with open_pool(workers) as pool:
        assert [results(pool, visit, work[:1], keep=True) for _ in range(3)] == [[1], [2], [3]]
        assert results(pool, visit, work[:1]) == [1]


@pytest.mark.parametrize("keep", [False, True])
def test_the_work_of_a_dead_worker_is_redone(work, tmp_path, keep):
    victim, marker = work[3].function.name, tmp_path / "died"

    def die_once(resident, _):
        if resident.stored.name == victim and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return resident.stored.name

    with open_pool(2) as pool:
        assert results(pool, die_once, work, keep=keep) == [piece.function.name for piece in work]
    assert marker.exists()


def test_a_function_that_keeps_killing_workers_is_named_and_skipped(work):
    victim = work[3].function.name
    with open_pool(2) as pool:
        found = results(pool, lambda resident, _: os._exit(1) if resident.stored.name == victim else 0, work)
    assert found.pop(3) == Failure(f"{victim}: skipped, because 2 workers died on it")
    assert found == [0] * (len(work) - 1)


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_fails_its_function_alone(work, workers):
    def fail(resident, kind):
        if kind:
            raise kind("no luck")

    kinds = [RegallocError, None, KeyError]
    with open_pool(workers) as pool:
        expected, fine, bug = results(pool, fail, [work[0]._replace(argument=kind) for kind in kinds])
    assert (expected, fine) == (Failure(f"{work[0].function.name}: no luck"), None)
    assert "Traceback" in bug.message
    assert "KeyError" in bug.message


def test_a_task_that_cannot_travel_is_one_error(work):
    class Unloadable:
        def __reduce__(self):
            return __import__, ("a_library_that_workers_lack",)

    lock, unloadable = threading.Lock(), Unloadable()
    with open_pool(2) as pool:
        with pytest.raises(RegallocError, match=r"cannot be sent to workers.*lock"):
            results(pool, lambda resident, _: bool(lock), work)
        with pytest.raises(RegallocError, match=r"a worker cannot run.*a_library_that_workers_lack"):
            results(pool, lambda resident, _: bool(unloadable), work)
        assert results(pool, lambda resident, _: 1, work) == [1] * len(work)


@pytest.mark.parametrize("workers", [1, 2])
def test_any_task_maps_over_any_values(workers):
    with open_pool(workers) as pool:
        found = dict(
            pool.map_values(lambda number: 6 // number, [3, 0, 1], lambda number: Item(f"n{number}"))
        )
    assert list(found) == [3, 0, 1] and (found[3], found[1]) == (2, 6)
    assert found[0].message.startswith("n0: Traceback")


def test_unordered_results_do_not_wait_for_a_slow_one(tmp_path):
    def task(number):
        while number == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)

    with open_pool(2) as pool:
        finished = pool.map_values(task, range(100), lambda number: Item(str(number)), ordered=False)
        assert [next(finished)[0] for _ in range(99)] == list(range(1, 100))
        (tmp_path / "go").touch()
        assert list(finished) == [(0, None)]


def test_a_function_that_is_not_kept_goes_with_its_call(work):
    class Count:
        def __call__(self, resident, _):
            seen = vars(self).setdefault("seen", weakref.WeakSet())
            seen.add(resident)
            return len(seen)

    with open_pool(2) as pool:
        assert set(results(pool, Count(), work * 10)) == {1}


def test_spooled_functions_run_as_they_are_and_take_little_memory(work):
    tracemalloc.start()
    try:
        spool = Spool()
        spooled = [spool.add(piece.function) for _ in range(20) for piece in stream_work([PARSER])]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < sum(len(function.body) for function in spooled) / 20
    originals = list(stream_work([PARSER]))
    for workers in (1, 2):
        with open_pool(workers) as pool:
            found = pool.map(lambda resident, _: resident.stored.body, map(Work, spooled), keep=True)
            assert [body for _, body in found] == [piece.function.body for piece in originals] * 20


def test_workers_that_cannot_start_are_one_error(work, monkeypatch):
    monkeypatch.setattr(local, "start_method", lambda: "fork")
    monkeypatch.setattr(local, "_serve", lambda *_: os._exit(1))
    with open_pool(2) as pool, pytest.raises(RegallocError, match="end as they start"):
        results(pool, lambda resident, _: None, work)


def test_spawned_workers_do_not_run_the_script_again(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import regalloc_ml as ra, regalloc_ml.support.workers.local as local\n"
        "local.start_method = lambda: 'spawn'\n"
        "print('started', flush=True)\n"
        "def first(observation):\n"
        "    return observation.legal[0]\n"
        f"results = list(ra.allocate([{str(PARSER)!r}], ra.Advisor(evict=first), workers=2))\n"
        "print(all(result.valid for result in results), any(result.decisions for result in results))\n"
    )
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert finished.stdout == "started\nTrue True\n", finished.stderr


def test_ctrl_c_stops_all_workers(tmp_path):
    script = tmp_path / "busy.py"
    script.write_text(
        "import os, pathlib, signal, time\n"
        "from regalloc_ml.episode.corpus import stream_work\n"
        "from regalloc_ml.support.workers.local import open_pool\n"
        "def wait(resident, _):\n"
        "    pathlib.Path(f'{os.getpid()}.pid').touch()\n"
        "    time.sleep(600)\n"
        "if __name__ == '__main__':\n"
        # A test run in the background of a shell inherits an ignored SIGINT.
        "    signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "    with open_pool(2) as pool:\n"
        "        list(pool.map(wait, stream_work(())))\n"
    )
    process = subprocess.Popen([sys.executable, script], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while len(list(tmp_path.glob("*.pid"))) < 2 and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    workers = [int(path.stem) for path in tmp_path.glob("*.pid")]
    assert len(workers) == 2
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)
