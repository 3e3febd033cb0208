"""Sharding, balance and redoing, on a simulated transport whose clock and accidents the tests control."""

import collections
import random
import weakref

import pytest

from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.work import Work
from regalloc_ml.support.files import bundled
from regalloc_ml.support.workers import holdings, schedule, worker
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.pool import Answered, Died, Joined, ScheduledPool, Transport
from regalloc_ml.trace.module import StoredFunction

REGISTER_FILE = b"a register file"


class SimulatedTransport(Transport):
    """Real `Worker`s. A batch takes as long as it has rows."""

    depth = 2
    shares_files = True

    def __init__(self, size, accident=lambda transport, number, names: None):
        self.size, self.now = size, 0
        # Returns None, or whether the worker that has just run these functions crashed rather than vanished.
        self.accident = accident
        self.workers, self.queues, self.events = [], {}, []
        self.tasks, self.sent = collections.Counter(), collections.defaultdict(bytes)
        for _ in range(size):
            self.join()

    def join(self):
        self.events.append(Joined(len(self.workers)))
        self.queues[len(self.workers)] = collections.deque()
        self.workers.append(worker.Worker())

    def send(self, number, task, batch):
        self.tasks[number] += task is not None
        self.sent[number] += batch
        reply, queue = self.workers[number].run(task, batch), self.queues[number]
        ran = worker.decode_results(reply)
        queue.append(((queue[-1][0] if queue else self.now) + sum(rows for _, rows, _ in ran), reply, ran))

    def receive(self, wait):
        if wait and not self.events:
            self.now, number = min((queue[0][0], number) for number, queue in self.queues.items() if queue)
            _, reply, ran = self.queues[number].popleft()
            if (crashed := self.accident(self, number, [name for name, *_ in ran])) is None:
                self.events.append(Answered(number, reply))
            else:
                del self.queues[number]
                self.events.append(Died(number, crashed))
                self.join()
        events, self.events = self.events, []
        return iter(events)

    def close(self):
        pass

    def copies(self, function):
        """How often it went to each worker that it went to."""
        return [count for sent in self.sent.values() if (count := sent.count(function.body))]


def functions(count):
    """Each has its own copy of the register file, as if from a trace of its own."""
    sizes = random.Random(0)
    return [
        StoredFunction(
            f"f{number}",
            int(sizes.lognormvariate(5.5, 0.8)),
            bytes(bytearray(REGISTER_FILE)),
            b"<body %d>" % number,
        )
        for number in range(count)
    ]


def describe(resident, argument):
    return resident.stored.name, resident.stored.rows + 30, argument


def run(pool, chosen, keep=True):
    """Returns the time that a worker would take, were the work spread perfectly."""
    work = [Work(function, number) for number, function in enumerate(chosen)]
    expected = [(piece.function.name, piece.function.rows + 30, piece.argument) for piece in work]
    assert [result for _, result in pool.map(describe, work, keep=keep)] == expected
    return sum(rows for _, rows, _ in expected) / pool.size


@pytest.mark.parametrize("size", [2, 8])
def test_functions_are_sharded_and_weights_go_once_a_round(size):
    transport, corpus, draws = SimulatedTransport(size), functions(2000), random.Random(1)
    pool = ScheduledPool(transport)
    ideal = run(pool, corpus)
    assert all(transport.copies(function) == [1] for function in corpus)
    for _ in range(10):
        ideal += run(pool, [function for function in draws.choices(corpus, k=60 * size) for _ in range(4)])
    copies = [transport.copies(function) for function in corpus]
    assert all(set(counts) == {1} for counts in copies)
    # Without regard for who holds what, half of the draws or more would need a copy.
    assert sum(map(len, copies)) - len(corpus) < 0.1 * 10 * 60 * size
    assert transport.now < 1.25 * ideal
    assert list(transport.tasks.values()) == [11] * size
    assert [sent.count(REGISTER_FILE) for sent in transport.sent.values()] == [1] * size


def test_a_late_worker_takes_over_its_share_once():
    transport, corpus = SimulatedTransport(1), functions(500)
    pool = ScheduledPool(transport)
    run(pool, corpus)
    transport.size = 2
    transport.join()
    for _ in range(3):
        started = transport.now
        assert run(pool, corpus) > 0.8 * (transport.now - started)
    assert 1.2 * len(corpus) < sum(sum(transport.copies(function)) for function in corpus) < 1.7 * len(corpus)


def test_many_calls_of_few_functions_still_use_every_worker():
    transport = SimulatedTransport(8)
    assert run(ScheduledPool(transport), functions(2) * 400) > 0.6 * transport.now


@pytest.mark.parametrize("keep", [False, True])
def test_a_large_pool_is_kept_busy(keep):
    transport = SimulatedTransport(100)
    assert run(ScheduledPool(transport), functions(5000), keep) > 0.8 * transport.now


def test_the_largest_functions_go_first():
    order = []
    corpus = functions(100)
    run(
        ScheduledPool(SimulatedTransport(1, lambda transport, number, names: order.extend(names))),
        corpus,
        keep=False,
    )
    assert order == [function.name for function in sorted(corpus, key=lambda function: -function.rows)]


def test_others_go_on_behind_a_slow_function_but_only_so_far(monkeypatch):
    monkeypatch.setattr(schedule, "WINDOW_COST", 5000)
    transport, source = SimulatedTransport(2), iter(functions(2000))
    send = transport.send

    def delay_the_first(number, task, batch):
        transport.now, now = transport.now + 10**9 * (b"<body 0>" in batch), transport.now
        send(number, task, batch)
        transport.now = now

    transport.send = delay_the_first
    next(ScheduledPool(transport).map(describe, map(Work, source)))
    assert 1700 < len(list(source)) < 1950


@pytest.mark.parametrize("keep", [False, True])
def test_lost_nodes_never_count_against_a_function(keep):
    deaths = []

    def lose_node(transport, number, names):
        if "f0" in names and len(deaths) < 5:
            deaths.append(number)
            return False
        return None

    run(ScheduledPool(SimulatedTransport(2, lose_node)), functions(1), keep)
    assert len(deaths) == 5


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_only_the_guilty_function_is_lost_among_random_deaths(keep, seed):
    luck = random.Random(seed)

    def accident(transport, number, names):
        return True if "f7" in names else False if luck.random() < 0.1 else None

    pool, corpus = ScheduledPool(SimulatedTransport(3, accident)), functions(300)
    for _ in range(2):
        found = [result for _, result in pool.map(describe, map(Work, corpus), keep=keep)]
        assert found.pop(7) == Failure("f7: skipped, because 2 workers died on it")
        assert [name for name, *_ in found] == [function.name for function in corpus if function.name != "f7"]


def test_a_map_that_was_left_does_not_disturb_the_next():
    pool, corpus = ScheduledPool(SimulatedTransport(2)), functions(1000)
    left = pool.map(lambda resident, _: ("stale", 1, None), map(Work, corpus), keep=True)
    next(left)
    run(pool, corpus)
    assert {result[0] for _, result in left} == {"stale"}


def test_a_workers_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(holdings, "KEPT_SIZE", 8000)
    monkeypatch.setattr(worker, "CACHED_SIZE", 3000)
    residents = weakref.WeakSet()
    record, keeper = holdings.Holdings(), worker.Worker()
    keeper.task = lambda resident, _: residents.add(resident) or resident.function.name
    work = list(stream_work([bundled("traces") / "x86-64"]))
    assert sum(piece.function.rows for piece in work) > 16000
    for piece in work * 2:
        assert keeper.call(record.call(0, piece, keep=True)) == piece.function.name
        assert sum(resident.stored.rows for resident in residents) <= 8000
        assert sum(resident.stored.rows for resident in residents if resident.has_cache) <= 3000
    assert sum(resident.stored.rows for resident in residents) > 5000
    assert sum(resident.has_cache for resident in residents) > 1
