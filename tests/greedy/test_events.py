"""What the allocator tells a sink is what it does."""

import collections

from episode_samples import allocation
from random_functions import random_function, tight_function

from regalloc_ml import Agent, Episode, resolve_policy, run_episode
from regalloc_ml.greedy import events


class Ledger(events.Events):
    """Knows who holds which register from events alone, and checks that whenever a range leaves the queue."""

    def __init__(self, function, agent):
        self.episode = Episode(function, agent, (), events=self)
        self.state = self.episode.greedy.state
        self.held, self.waiting, self.seen = {}, set(), collections.Counter()

    def queued(self, interval, priority):
        self.waiting.add(interval.register)

    def dequeued(self, interval):
        self.waiting.remove(interval.register)
        used = [each for each in self.state.intervals.all if not self.state.is_unused(each.register)]
        assert [self.held.get(each.register, 0) for each in used] == [each.physical for each in used]

    def assigned(self, interval):
        self.held[interval.register] = interval.physical

    def recolored(self, interval):
        self.held[interval.register] = interval.physical
        self.seen["recolored"] += 1

    def evicted(self, victim, taker, reason):
        assert self.held.pop(victim.register) == victim.physical and not taker.physical
        self.seen["evicted", reason] += 1

    def requeued(self, interval):
        assert self.held.pop(interval.register) == interval.physical
        self.seen["requeued"] += 1

    def split(self, interval, created, reason):
        assert self.state.is_unused(interval.register) and len(created) > 1
        self.seen["split", reason] += 1

    def spilled(self, interval, created, reason):
        assert self.state.is_unused(interval.register)
        self.seen["spilled", reason] += 1

    def pass_ran(self, number):
        self.seen["pass", number] += 1


def test_events_account_for_every_register_and_change_nothing():
    seen = collections.Counter()
    for make, count in ((random_function, 60), (tight_function, 15)):
        for seed in range(count):
            function, agent = make(seed), Agent(resolve_policy(f"random:{seed}"))
            ledger = Ledger(function, agent)
            assert allocation(ledger.episode.finish()) == allocation(run_episode(function, agent))
            seen += ledger.seen
    assert seen["pass", 0] == seen["pass", 1] == 75
    assert seen.keys() >= {"recolored", "requeued", ("split", events.NO_ROOM), ("spilled", events.NO_ROOM)}
    assert seen.keys() >= {("evicted", reason) for reason in (events.NO_ROOM, events.HINT, events.RECOLORING)}


def test_a_fork_tells_nobody():
    ledger = Ledger(random_function(1), Agent())
    forked = ledger.episode.fork().finish()
    assert not ledger.seen and not ledger.held
    assert ledger.episode.finish().score == forked.score and ledger.held
