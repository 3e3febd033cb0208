"""Listen to one episode, and write its history."""

from collections.abc import Sequence
from typing import Any

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.commands.explain import history
from regalloc_ml.commands.explain.provenance import Provenance
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.episode import Episode
from regalloc_ml.features.observation import Observation, record_type
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.greedy.events import NO_ROOM, Events
from regalloc_ml.greedy.liveness.indexes import row_of
from regalloc_ml.greedy.liveness.ranges import END, SEGMENT, LiveInterval
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NONE


def observe(start: State, written: history.History) -> None:
    """Allocate a copy of `start` under the history's agent, and write down what happens."""
    _Observer(start, written).run()


def _spans(segments: vec[i64]) -> list[tuple[int, int]]:
    return [(row_of(segments[at]), row_of(segments[at + END])) for at in range(0, len(segments), SEGMENT)]


def _tabular(signature: Sequence[TensorSpec]) -> Any:
    """The record's type, without the features that have shapes: no table has room for them."""
    return record_type(signature)[[spec.name for spec in signature if not spec.inner_shape]]


class _Observer(Events):
    def __init__(self, start: State, written: history.History) -> None:
        self.written, agent = written, written.agent
        self.episode = Episode(start, agent, (), listener=self._carried_out, events=self)
        self.state = self.episode.greedy.state
        self.provenance = Provenance(self.state)
        self._record_types = {kind: _tabular(layout.signature) for kind, layout in agent.layouts.items()}
        # By register: its latest event, its latest priority decision, and its segments when its turn came.
        self._latest: dict[int, history.Event] = {}
        self._queued: dict[int, int] = {}
        self._segments: dict[int, vec[i64]] = {}

    def run(self) -> None:
        outcome, state, written = self.episode.finish(), self.state, self.written
        written.outcome = outcome._replace(code=state.code)
        written.added, written.roots = self.provenance.added(), self.provenance.roots
        written.assigned = {
            each.register: (each.physical, _spans(state.intervals.get(each.register).segments))
            for each in state.intervals.all
            if each.physical and not state.is_unused(each.register)
        }
        if outcome.code is not state.code:
            written.searched = history.Searched(
                outcome.score, outcome.code, outcome.moves, written.agent.lowered.noun
            )

    # Decisions.

    def answered(self, kind: str, ordinal: i64, observation: bytes, answer: Any) -> None:
        self.written.answers[kind, ordinal] = answer
        self._seen = Observation(observation, self._record_types[kind], self.state.function.name, ordinal)

    def _carried_out(self, kind: str, observation: bytes, answer: float) -> None:
        """The allocator's own events tell more about evictions and priorities."""
        if kind not in (EVICT, PRIORITY):
            self.written.others.append(
                history.OtherDecision(
                    kind, self._seen.ordinal, answer, self._seen, {}, len(self.written.turns)
                )
            )

    def queued(self, interval: LiveInterval, priority: i64) -> None:
        ordinal = self._queued[interval.register] = len(self.written.priorities)
        self.written.priorities.append(history.Priority(ordinal, interval.register, priority, self._seen))

    def advised(self, interval: LiveInterval, order: AllocationOrder, physical: i64) -> None:
        register, ordinal = interval.register, len(self.written.evictions)
        is_decision = self.episode.asked(EVICT) > ordinal
        if not physical:
            self._note(history.REFUSED, interval, decision=ordinal if is_decision else None)
        if not is_decision:
            return
        decision = history.Eviction(ordinal, register, physical, [], None, [])
        if (EVICT, ordinal) in self.written.answers:
            decision.observation = self._seen
            observer = self.episode.greedy.advisors.by_kind[EVICT].observer
            for at, column in enumerate(observer.legal):
                cleared = 0 if column == observer.columns - 1 else order.registers[column]
                decision.candidates.append(history.Candidate(column, cleared, list(observer.members(at))))
        self.written.evictions.append(decision)
        self.written.turns.append(history.Turn(register, self._queued[register], ordinal))

    # What happens to ranges.

    def _note(self, kind: str, interval: LiveInterval, **details: Any) -> history.Event:
        register = interval.register
        previous = self._latest.get(register)
        event = history.Event(kind, register, previous, physical=interval.physical, **details)
        self._latest[register] = event
        return event

    def dequeued(self, interval: LiveInterval) -> None:
        self._segments[interval.register] = interval.segments
        self.written.turns.append(history.Turn(interval.register, self._queued[interval.register]))

    def assigned(self, interval: LiveInterval) -> None:
        self._note(history.ASSIGNED, interval)

    recolored = assigned

    def evicted(self, victim: LiveInterval, taker: LiveInterval, reason: str) -> None:
        # Recoloring deals with its victims at once, without the queue.
        self._segments[victim.register] = victim.segments
        decision = None
        if reason == NO_ROOM:
            decision = self.written.evictions[-1].ordinal
            self.written.evictions[-1].victims.append(victim.register)
        self._note(history.EVICTED, victim, decision=decision, other=taker.register, reason=reason)

    def requeued(self, interval: LiveInterval) -> None:
        self._note(history.REQUEUED, interval)

    def separated(self, whole: LiveInterval, piece: LiveInterval) -> None:
        self.provenance.wholes[piece.register] = whole.register

    def split(self, interval: LiveInterval, created: list[LiveInterval], reason: str) -> None:
        made = [each.register for each in created]
        # What was cut off an older range is no piece of this one.
        pieces = tuple(each for each in made if self.provenance.wholes.get(each, each) in made)
        self._replace(self._note(history.SPLIT, interval, reason=reason, pieces=pieces), created)

    def spilled(self, interval: LiveInterval, created: list[LiveInterval], reason: str) -> None:
        self._replace(self._note(history.SPILLED, interval, reason=reason), created)
        if interval.slot != NONE:
            root = self.provenance.roots[interval.register]
            self.written.on_stack.setdefault(root, []).extend(_spans(self._segments[interval.register]))

    def _replace(self, event: history.Event, created: list[LiveInterval]) -> None:
        self.written.events.append(event)
        self.provenance.blame(event)
        for each in created:
            if each.original == self.state.intervals.all[event.register].original:
                self._latest.setdefault(each.register, event)

    def hoisted(self, spills: list[int]) -> None:
        self.provenance.blame_hoisting(spills)

    def pass_ran(self, number: i64) -> None:
        self.provenance.add_roots()
