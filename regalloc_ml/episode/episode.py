"""Episodes that pause at decisions, and can be forked there.

A pause breaks the allocator's step off with an exception, and resuming runs the step again. That is harmless
where the step has changed nothing yet, as for nearly all decisions. For the rest, such as those in the middle
of recoloring, the step's start is rebuilt from the last checkpoint and the answers given since.
"""

import collections
import copy
import functools
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from regalloc_ml.episode.agent import Agent, Outcome, Position
from regalloc_ml.features.specs import EVICT, PRIORITY
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.network.binding import Mask
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.runner import ModelError, column_number, illegal_column_error, saturate_priority
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.policy.python import Observation


class Decision(NamedTuple):
    kind: str
    # Counts the decisions of this kind in the episode, from 0.
    ordinal: int
    observation: bytes


class _Pause(Exception):
    pass


class _Answer(NamedTuple):
    step: int
    # None leaves the decision to the heuristic.
    value: float | None


class Episode:
    """Runs until a decision of a kind in `pause`. The agent answers all others, and whatever is left to it.

    `decision` is the open question, or None once there are no more; `finish` then gives the outcome.
    """

    def __init__(
        self,
        function: Function | State,
        agent: Agent | Policy | None = None,
        pause: Collection[str] = (EVICT,),
    ) -> None:
        self.agent = agent if isinstance(agent, Agent) else Agent(agent)
        pause = [pause] if isinstance(pause, str) else pause
        if not set(pause) <= {EVICT, PRIORITY}:
            raise RegallocError(
                f"an episode pauses at `{EVICT}` or `{PRIORITY}` decisions, not at {list(pause)}"
            )
        self.pause = frozenset(pause)
        self.decision: Decision | None = None
        started = time.process_time()
        state = function if isinstance(function, State) else prepare(function, self.agent.settings.options)
        self._name = state.function.name
        self._mask = Mask(self.agent.settings.signature(EVICT))
        # Never changed, so that forks can share it.
        self._checkpoint = Position.at_start(state, self.agent.settings)
        self._position = self._checkpoint.copy()
        self._history: list[_Answer] = []
        # The answers that the next questions get, before anybody else is asked.
        self._script: collections.deque[float | None] = collections.deque()
        self._is_finishing = False
        # Set while the allocator runs: any exception but a pause leaves it in the middle of a step.
        self._is_broken = False
        self._outcome: Outcome | None = None
        self._seconds = time.process_time() - started
        self.agent.begin_function(self._name)
        self._advance(0)

    def legal_columns(self) -> list[int]:
        """The answers that the open eviction decision accepts."""
        return self._mask.legal_columns(self._open(EVICT).observation)

    def features(self) -> "Observation":
        """The open decision's observation, by name."""
        from regalloc_ml.policy.python import Observation, record_type

        kind, ordinal, observation = self._open()
        return Observation(observation, record_type(self.agent.settings.signature(kind)), self._name, ordinal)

    def answer(self, value: float | None = None, skip: int = 0) -> Decision | None:
        """Give a column or a priority, or None for the agent's answer, and run to the next pause.

        With `skip`, the agent also answers that many of the decisions that would pause.
        """
        decision = self._open()
        if skip < 0:
            raise RegallocError(f"an episode cannot skip {skip} decisions")
        self._script.append(self._legal(decision, value))
        self._advance(skip)
        return self.decision

    def fork(self) -> "Episode":
        """An independent episode at the same decision."""
        twin = copy.copy(self)
        if self._outcome is None:
            twin._position = self._position.copy()
            twin._history = self._history.copy()
            twin._script = self._script.copy()
        return twin

    def finish(self, value: float | None = None) -> Outcome:
        """Give the open decision this answer, if any, and leave the rest to the agent."""
        if value is not None or self.decision is not None:
            self._script.append(self._legal(self._open(), value))
        if self._outcome is None:
            if self._is_broken:
                raise RegallocError(f"the episode of {self._name} cannot go on after an error")
            started = time.process_time() - self._seconds
            self.decision = None
            self._is_finishing = self._is_broken = True
            self._connect()
            try:
                self._outcome = self._position.finish(self.agent.settings, started)
            finally:
                self._disconnect()
        return self._outcome

    def _open(self, kind: str | None = None) -> Decision:
        if self.decision is None or kind not in (None, self.decision.kind):
            raise RegallocError(f"the episode is not at {'an eviction' if kind else 'a'} decision")
        return self.decision

    def _legal(self, decision: Decision, value: Any) -> float | None:
        """This answer, or else the agent's. One that is refused leaves the episode where it was."""
        try:
            if value is None and (value := self._ask_agent(decision)) is None:
                return None
            if decision.kind == PRIORITY:
                return saturate_priority(value)
            column = column_number(value)
            if not self._mask.allows(decision.observation, column):
                raise illegal_column_error(column, self.legal_columns())
        except ModelError as error:
            raise ModelError(
                f"{decision.kind} decision {decision.ordinal} of {self._name}: {error}"
            ) from None
        return column

    def _runner(self, kind: str) -> Any:
        return self.agent.eviction if kind == EVICT else self.agent.priority

    def _ask_agent(self, decision: Decision) -> float | None:
        runner = self._runner(decision.kind)
        if runner is None:
            return None
        # Episodes share the agent, and a seeded runner draws by the function's name and the ordinal.
        if hasattr(runner, "ordinal"):
            runner.begin_function(self._name)
            runner.ordinal = decision.ordinal
        value: float = (runner.choose if decision.kind == EVICT else runner.priority)(decision.observation)
        return value

    def _connect(self) -> None:
        position = self._position
        if EVICT in self.pause or self.agent.eviction is not None:
            position.eviction.answer = functools.partial(self._ask, EVICT)
        if PRIORITY in self.pause or self.agent.priority is not None:
            position.priority.answer = functools.partial(self._ask, PRIORITY)

    def _disconnect(self) -> None:
        """Without these callbacks there is no reference cycle, so a dropped fork is freed at once."""
        self._position.eviction.answer = None
        self._position.priority.answer = None

    def _ask(self, kind: str, observation: bytes) -> Any:
        position = self._position
        advisor = position.eviction if kind == EVICT else position.priority
        if self._script:
            value = self._script.popleft()
        else:
            decision = Decision(kind, advisor.decisions, observation)
            if kind in self.pause and not self._is_finishing:
                if self._skip == 0:
                    self.decision = decision
                    raise _Pause
                self._skip -= 1
            value = self._ask_agent(decision)
            if self._is_finishing and self._runner(kind) is None:
                # The heuristic needs no observations.
                advisor.answer = None
        self._history.append(_Answer(position.allocator.state.steps, value))
        return value

    def _advance(self, skip: int) -> None:
        started = time.process_time()
        self._skip = skip
        self.decision = None
        self._is_broken = True
        self._connect()
        try:
            self._position.allocator.run()
        except _Pause:
            self._rewind_step()
        finally:
            self._disconnect()
            self._seconds += time.process_time() - started
        self._is_broken = False

    def _rewind_step(self) -> None:
        assert self.decision is not None
        allocator = self._position.allocator
        step = allocator.state.steps
        is_first_question = not self._history or self._history[-1].step != step
        if is_first_question and allocator.can_repeat_step(self.decision.kind == EVICT):
            return
        self._disconnect()
        self._script.extend(answer.value for answer in self._history)
        self._position = self._checkpoint.copy()
        self._connect()
        while self._position.allocator.state.steps < step:
            self._position.allocator.step()
        self._checkpoint = self._position.copy()
        self._history = []
