"""Step the allocator from outside and note what each step did, so that an ordinary allocation records nothing.

A step either queues a range or deals with one. What it did shows in the state afterwards: the range has a
register, is back in the queue, or is gone; and new registers and changed instructions belong to that step.
"""

import time
from typing import Any, Final

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64
from numpy.typing import NDArray

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.agent import Agent, Position
from regalloc_ml.greedy.advisors import EvictionAdvisor, PriorityAdvisor
from regalloc_ml.greedy.allocator import Allocator
from regalloc_ml.greedy.order import AllocationOrder
from regalloc_ml.greedy.priority import register_of
from regalloc_ml.greedy.state import State
from regalloc_ml.liveness.indexes import row_of
from regalloc_ml.liveness.ranges import (
    END,
    SEGMENT,
    STAGE_ASSIGN,
    STAGE_DONE,
    STAGE_SPLIT,
    LiveInterval,
)
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.policy.python import Observation, record_type
from regalloc_ml.workflows.explain.history import (
    ASSIGNED,
    BY_CHOICE,
    EVICTED,
    FOR_HINT,
    FOR_RECOLORING,
    REFUSED,
    REQUEUED,
    SPILLED,
    SPLIT,
    Candidate,
    Event,
    Eviction,
    History,
    Priority,
    Turn,
)
from regalloc_ml.workflows.explain.provenance import Provenance

_NO_LIMIT: Final = 1 << 32


def observe(start: State, agent: Agent, policy: str) -> History:
    """Allocate a copy of `start`, exactly as `run_episode` does."""
    return _Observer(start, agent).run(policy)


class _EvictionTap(EvictionAdvisor):
    def __init__(self, observer: "_Observer") -> None:
        super().__init__()
        self.observer = observer

    def choose(
        self, state: State, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        return self.observer.choose(interval, order, cost_limit, pinned)


class _PriorityTap(PriorityAdvisor):
    def __init__(self, observer: "_Observer") -> None:
        self.observer = observer

    def priority(self, state: State, interval: LiveInterval) -> i64:
        return self.observer.priority(interval)


def _spans(segments: vec[i64]) -> list[tuple[int, int]]:
    return [(row_of(segments[at]), row_of(segments[at + END])) for at in range(0, len(segments), SEGMENT)]


class _Observer:
    def __init__(self, start: State, agent: Agent) -> None:
        self.agent = agent
        self.state = start.copy()
        self.position = position = Position.at_start(self.state, agent.settings)
        mergeable = position.allocator.mergeable
        position.allocator = Allocator(self.state, mergeable, _EvictionTap(self), _PriorityTap(self))
        position.eviction.answer = lambda observation: self._ask(EVICT, observation)
        position.priority.answer = lambda observation: self._ask(PRIORITY, observation)
        self.layouts = {kind: record_type(agent.settings.signature(kind)) for kind in (EVICT, PRIORITY)}

        self.evictions: list[Eviction] = []
        self.priorities: list[Priority] = []
        self.turns: list[Turn] = []
        self.events: list[Event] = []
        self.provenance = Provenance(self.state)
        self.on_stack: dict[int, list[tuple[int, int]]] = {}
        # By register: its latest event, and its latest priority decision.
        self._latest: dict[int, Event] = {}
        self._queued: dict[int, int] = {}
        # Of the question that was just put.
        self._observation: Observation | None = None
        self._answer: Any = None
        # Of the current step: the ranges that it touched, with their segments as they were, and its victims.
        self._touched: dict[int, vec[i64]] = {}
        self._victims: set[int] = set()
        self._forms = self._copy_forms()

    def run(self, policy: str) -> History:
        state, allocator = self.state, self.position.allocator
        self.agent.begin_function(state.function.name)
        while len(state.arrivals) or len(state.heap):
            if len(state.arrivals):
                allocator.step()
            else:
                self._serve(state.intervals.all[register_of(state.heap[0])])
        self.provenance.note_spills(allocator.mergeable)
        outcome = self.position.finish(self.agent.settings, time.process_time())
        self.provenance.add_roots(0)
        self.provenance.note_hoisting(self._changed_rows())
        assigned = {
            each.register: (each.physical, _spans(state.intervals.get(each.register).segments))
            for each in state.intervals.all
            if each.physical and not state.is_unused(each.register)
        }
        return History(
            policy,
            self.agent,
            outcome,
            self.evictions,
            self.priorities,
            self.turns,
            self.events,
            self.provenance.added(),
            self.provenance.roots,
            assigned,
            self.on_stack,
        )

    # The two questions.

    def _ask(self, kind: str, observation: bytes) -> Any:
        ordinal = len(self.evictions if kind == EVICT else self.priorities)
        self._observation = Observation(observation, self.layouts[kind], self.state.function.name, ordinal)
        self._answer = None
        if kind == EVICT and self.agent.eviction is not None:
            self._answer = self.agent.eviction.choose(observation)
        if kind == PRIORITY and self.agent.priority is not None:
            self._answer = self.agent.priority.priority(observation)
        return self._answer

    def choose(
        self, interval: LiveInterval, order: AllocationOrder, cost_limit: i64, pinned: vec[i64]
    ) -> i64:
        advisor, register = self.position.eviction, interval.register
        self._observation = self._answer = None
        physical = advisor.choose(self.state, interval, order, cost_limit, pinned)
        if advisor.decisions == len(self.evictions):
            self._note(REFUSED, register)
            return physical

        ordinal, observer = len(self.evictions), advisor.observer
        candidates = [
            Candidate(
                column,
                0 if column == observer.columns - 1 else order.registers[column],
                list(observer.members(at)),
            )
            for at, column in enumerate(observer.legal)
        ]
        victims: list[int] = []
        if physical:
            found = self.state.matrix.interferences(interval, physical, _NO_LIMIT, vec[i64]())
            victims = list(dict.fromkeys(found))
        else:
            self._note(REFUSED, register, decision=ordinal)
        for victim in victims:
            held = self.state.intervals.all[victim].physical
            self._note(EVICTED, victim, decision=ordinal, physical=held, other=register)
        self._victims.update(victims)
        self.turns.append(Turn(register, self._queued[register], ordinal))
        self.evictions.append(
            Eviction(ordinal, register, physical, victims, self._answer, self._observation, candidates)
        )
        return physical

    def priority(self, interval: LiveInterval) -> i64:
        value = self.position.priority.priority(self.state, interval)
        assert self._observation is not None
        register, ordinal = interval.register, len(self.priorities)
        self.priorities.append(Priority(ordinal, register, value, self._answer, self._observation))
        self._queued[register] = ordinal
        self._touched.setdefault(register, interval.segments)
        return value

    # One step.

    def _note(self, kind: str, register: int, **details: Any) -> Event:
        event = self._latest[register] = Event(kind, register, self._latest.get(register), **details)
        return event

    def _serve(self, interval: LiveInterval) -> None:
        state, register = self.state, interval.register
        if state.is_unused(register) or interval.physical:
            self.position.allocator.step()
            return
        self.turns.append(Turn(register, self._queued[register]))
        self._touched, self._victims = {register: interval.segments}, set()
        known = len(state.intervals.all)
        # A first round only ever splits a range for which a register is free.
        had_choice = interval.stage < STAGE_SPLIT or (
            interval.stage < STAGE_DONE and self._has_free(interval)
        )
        self.position.allocator.step()

        # Only recoloring gives a range its register and also asks for priorities.
        has_recolored = interval.physical != 0 and len(self._touched) > 1
        self._note_displaced(interval, known, has_recolored)
        if has_recolored:
            self._note_changes(
                [each for each in self._touched if state.is_unused(each)], known, FOR_RECOLORING
            )
        elif state.is_unused(register):
            self._note_changes([register], known, BY_CHOICE if had_choice else "")
        for each in self._touched if has_recolored else [register]:
            if physical := state.intervals.all[each].physical:
                self._note(ASSIGNED, each, physical=physical)

    def _has_free(self, interval: LiveInterval) -> bool:
        matrix = self.state.matrix
        matrix.forget_masks()
        return any(matrix.is_free(interval, each) for each in AllocationOrder(self.state, interval).registers)

    def _note_displaced(self, interval: LiveInterval, known: int, has_recolored: bool) -> None:
        """The ranges that lost their registers without a decision."""
        state = self.state
        arrivals = set(state.arrivals)
        for register in sorted({*arrivals, *self._touched} - self._victims - {interval.register}):
            latest = self._latest.get(register)
            is_unassigned = register < known and not state.intervals.all[register].physical
            if not is_unassigned or latest is None or latest.kind != ASSIGNED:
                continue
            if has_recolored or register in arrivals:
                reason = FOR_RECOLORING if has_recolored else FOR_HINT
                self._note(
                    EVICTED, register, physical=latest.physical, other=interval.register, reason=reason
                )
            else:
                self._note(REQUEUED, register, physical=latest.physical)

    def _note_changes(self, gone: list[int], known: int, reason: str) -> None:
        """Each range in `gone` was split or spilled, into the registers from `known` on."""
        intervals, roots = self.state.intervals.all, self.provenance.roots
        self.provenance.add_roots(roots[gone[0]] if gone else 0)
        created = [
            each for each in intervals[known:] if each.physical or each.register in self.state.arrivals
        ]
        events = []
        for register in gone:
            whole = intervals[register]
            own = [each for each in created if each.original == whole.original]
            # The spiller's ranges are done, and a range that merely fell apart starts again by assignment.
            pieces = [each.register for each in own if each.stage not in (STAGE_ASSIGN, STAGE_DONE)]
            if pieces and whole.slot == NONE:
                event = self._note(SPLIT, register, reason=reason, pieces=tuple(pieces))
            else:
                event = self._note(SPILLED, register, reason=reason)
            if whole.slot != NONE:
                self.provenance.slot_roots[whole.slot] = roots[register]
                self.on_stack.setdefault(roots[register], []).extend(_spans(self._touched[register]))
            for each in own:
                self._latest.setdefault(each.register, event)
            events.append(event)
        self.events += events
        if events:
            self.provenance.blame(self._changed_rows(), events)

    def _copy_forms(self) -> NDArray[np.int64]:
        column: Any = self.state.code.form
        return np.array(memoryview(column))

    def _changed_rows(self) -> list[int]:
        """The instructions that were made, folded or deleted since the last call."""
        before, self._forms = self._forms, self._copy_forms()
        changed: list[int] = np.flatnonzero(before != self._forms[: len(before)]).tolist()
        return changed + list(range(len(before), len(self._forms)))
