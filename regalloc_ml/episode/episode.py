"""One allocation of one function, from start to score. It can pause at decisions, and be forked between steps.

A pause breaks the allocator's step off with an exception, and resuming runs the step again. That is harmless
where the step has changed nothing yet, as for nearly all decisions. For the rest, such as those in the middle
of recoloring, the step's start is rebuilt from the last checkpoint and the answers given since.
"""

import copy
import resource
import time
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.asker import Asker, Listener, Pause, Script
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.features.tensor_spec import tables_in
from regalloc_ml.greedy.advisors import Advisors, DecisionAdvisor
from regalloc_ml.greedy.allocator import Greedy, prepare
from regalloc_ml.greedy.events import Events
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.priority_order import WatchedRunner
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.features.observation import Observation
    from regalloc_ml.features.view import View


class Decision(NamedTuple):
    """An open question.

    Attributes:
        kind: Such as `EVICT`.
        ordinal: Counts the episode's decisions of this kind, from 0.
        observation: The raw tensors.
    """

    kind: str
    ordinal: int
    observation: bytes

    def __repr__(self) -> str:
        return f"Decision(kind={self.kind!r}, ordinal={self.ordinal}, observation=<{len(self.observation)} bytes>)"


class Episode:
    """Runs until a decision of a kind in `pause`. The agent answers all others, and whatever is left to it.

    `decision` is the open question, or None if there is none; `finish` gives the outcome.

    Args:
        function: Or the state that `prepare` made of it, which is left unchanged.
        agent: By default the heuristic.
        pause: Kinds of decision. With none, nothing runs before `run_to` or `finish`.
        advisors: By kind, to ask in place of the agent. They see the allocator's state rather than observations.
            A listener hears those of priorities, weights and splits too.
        listener: Hears each decision's kind, observation and answer as it is carried out.
        heard: The only kinds that `listener` hears, which spares the others' observations; by default all.
        events: Hears what the allocator does. Like `listener`, it cannot go with pauses, and forks lack it.
    """

    def __init__(
        self,
        function: Function | State,
        agent: Agent | Allocator | Policy | None = None,
        pause: Collection[str] = (EVICT,),
        *,
        advisors: Mapping[str, DecisionAdvisor] | None = None,
        listener: Listener | None = None,
        heard: Collection[str] | None = None,
        events: Events | None = None,
    ) -> None:
        self.agent = agent = agent if isinstance(agent, Agent) else Agent(agent)
        self.pause = frozenset([pause] if isinstance(pause, str) else pause)
        if self.pause and not self.pause <= agent.layouts.keys():
            kinds = " or ".join(f"`{kind}`" for kind in agent.layouts)
            raise RegallocError(f"an episode pauses at {kinds} decisions, not at {sorted(self.pause)}")
        if self.pause and (listener or events):
            raise RegallocError("an episode that pauses repeats some steps, so it takes no listener")
        started = time.process_time()
        is_shared = isinstance(function, State)
        state = function if isinstance(function, State) else prepare(function, agent.settings.options)
        self.decision: Decision | None = None
        self._script = Script()
        self._script.pauses = self.pause
        self._askers: dict[str, Asker] = {}
        chosen = dict(advisors or {})
        for kind, make_advisor in agent.advisor_factories.items():
            hearing = listener if heard is None or kind in heard else None
            if kind not in chosen or hearing or kind in self.pause:
                asking: Any = make_advisor(self._make_asker(kind, state.function, hearing, events))
                if kind not in chosen:
                    chosen[kind] = asking
                elif hasattr(asking, "default") and kind not in agent.runners:
                    asking.default, chosen[kind] = chosen[kind], asking
        if is_shared and not self.pause:
            state = state.copy()
        self.greedy = Greedy(state, Advisors(chosen, agent.lowered), agent.passes, events)
        # Set while the allocator runs: any exception but a pause leaves it in the middle of a step.
        self._is_broken = False
        self._outcome: Outcome | None = None
        if self.pause:
            # Never changed, so that forks can share it.
            self._checkpoint = self.greedy
            self._continue_from(self._checkpoint)
        self._seconds = time.process_time() - started
        if self.pause:
            self._advance(0)

    def __repr__(self) -> str:
        place = "finished" if self._outcome else "at no decision"
        if self.decision:
            place = f"at {self.decision.kind} decision {self.decision.ordinal}"
        return f"<Episode of {self._name!r} under {self.agent.policy.name}, {place}>"

    def _make_asker(
        self, kind: str, function: Function, listener: Listener | None, events: Events | None
    ) -> Asker | None:
        runner = self.agent.runners.get(kind)
        if runner is not None:
            runner = runner.fork()
            if kind == PRIORITY and self.agent.watches_priorities:
                runner = WatchedRunner(runner, self.agent.policy.name)
            runner.begin_episode(function)
        elif listener is None and kind not in self.pause:
            return None
        asker = self._askers[kind] = Asker(self.agent.layouts[kind], self._script, runner, listener, events)
        return asker

    def asked(self, kind: str) -> int:
        """How many decisions of a kind have been answered."""
        count: int = self.greedy.advisors.by_kind[kind].decisions
        return count

    def legal_columns(self) -> list[int]:
        """The answers that the open decision accepts, if it is a choice."""
        domain = self.agent.layouts[self.decision.kind].domain if self.decision else None
        if self.decision is None or not isinstance(domain, Mask):
            raise RegallocError("the episode is not at an eviction decision, or any other that has columns")
        return domain.legal_columns(self.decision.observation)

    def features(self) -> "Observation":
        """The open decision's observation, by name."""
        from regalloc_ml.features.observation import Observation, record_type

        decision = self._open()

        def view() -> "View":
            if self.decision is not decision:
                raise RegallocError("the decision has been answered, so it is too late for its view")
            return self.view()

        signature = self.agent.layouts[decision.kind].signature
        return Observation(
            decision.observation,
            record_type(signature),
            self._name,
            decision.ordinal,
            view,
            tables_in(signature),
        )

    def view(self) -> "View":
        """The code, the live ranges and their interference at the open decision."""
        self._open()
        # The episode itself waits at the start of the step, so a fork goes on to the question.
        try:
            self.fork().greedy.run()
        except Pause as pause:
            view: View = pause.args[-1].view()
            return view
        raise AssertionError("a fork meets the same decision")

    def answer(self, value: float | None = None, skip: int = 0) -> Decision | None:
        """Answer the open decision, run to the next pause, and return that.

        Args:
            value: A column or a number, or None for the agent's answer. If it is refused, nothing has changed.
            skip: The agent also answers so many of the decisions that would pause.
        """
        if skip < 0:
            raise RegallocError(f"an episode cannot skip {skip} decisions")
        self._script.answers.append(self._accept(value))
        return self._advance(skip)

    def replay(self, answers: Iterable[Any]) -> Decision | None:
        """Give the answers that an equal episode got, from the open decision on, and run to the next pause.

        Args:
            answers: For every kind that pauses or that the agent answers, in order. None is the default's answer.
        """
        self._script.answers.extend(answers)
        return self._advance(0)

    def run_to(self, step: int) -> None:
        """Let an episode without pauses go on until the allocator has taken so many steps."""
        greedy = self.greedy
        while greedy.state.steps < step and greedy.step():
            pass

    def fork(self) -> "Episode":
        """An independent episode at the same place."""
        clone = copy.copy(self)
        if self._outcome is None:
            clone._script = self._script.copy()
            clone._askers = {kind: asker.fork(clone._script) for kind, asker in self._askers.items()}
            clone._continue_from(self.greedy)
        return clone

    def finish(self, value: float | None = None) -> Outcome:
        """Leave the rest to the agent.

        Args:
            value: The answer to the open decision, if there is one; None for the agent's.
        """
        if value is not None or self.decision is not None:
            self._script.answers.append(self._accept(value))
        if self._outcome is None:
            if self._is_broken:
                raise RegallocError(f"the episode of {self._name} cannot go on after an error")
            started = time.process_time() - self._seconds
            self.decision, self._script.pauses, self._is_broken = None, frozenset(), True
            greedy, cost = self.greedy, self.agent.settings.weights
            code, advisors = greedy.finish(), greedy.advisors
            outcome = Outcome.of(
                greedy.state.function, code, cost, advisors.eviction.decisions, advisors.moves
            )
            self._outcome = outcome._replace(seconds=time.process_time() - started)
            runner = self._askers[PRIORITY].runner if PRIORITY in self._askers else None
            if isinstance(runner, WatchedRunner):
                runner.end_function()
        return self._outcome

    @property
    def _name(self) -> str:
        return self.greedy.state.function.name

    def _open(self) -> Decision:
        if self.decision is None:
            raise RegallocError("the episode is not at a decision")
        return self.decision

    def _accept(self, value: Any) -> Any:
        kind, ordinal, observation = self._open()
        asker = self._askers[kind]
        # The runner itself moves on only when the answer is carried out.
        runner = asker.runner.fork() if value is None and asker.runner else None
        if runner:
            runner.show(self.view)
        return asker.layout.accept(
            self._name, ordinal, observation, runner.choose if runner else lambda _: value
        )

    def _continue_from(self, greedy: Greedy) -> None:
        self.greedy = greedy.fork()
        for kind, asker in self._askers.items():
            self.greedy.advisors.by_kind[kind].asker = asker

    def _advance(self, skip: int) -> Decision | None:
        started = time.process_time()
        self.decision, self._script.skip, self._is_broken = None, skip, True
        try:
            self.greedy.run()
        except Pause as pause:
            self.decision = Decision(*pause.args[:-1])
            self._rewind_step(self.decision.kind)
        finally:
            self._seconds += time.process_time() - started
        self._is_broken = False
        return self.decision

    def _rewind_step(self, kind: str) -> None:
        greedy, script = self.greedy, self._script
        step = greedy.state.steps
        if script.last_step != step and greedy.can_repeat_step(greedy.advisors.by_kind[kind]):
            return
        script.position = 0
        self._continue_from(self._checkpoint)
        self.run_to(step)
        self._checkpoint = self.greedy.fork()
        script.forget_given()


def run_episode(
    function: Function | State,
    agent: Agent | Allocator | Policy | None = None,
    listener: Listener | None = None,
) -> Outcome:
    """Allocate and score a function.

    Args:
        function: For many episodes of one, pass the state that `prepare` made of it, which is left unchanged.
        agent: By default the heuristic.
        listener: Hears each decision's kind, observation and answer as it is carried out.
    """
    agent, started = agent if isinstance(agent, Agent) else Agent(agent), _cpu_seconds()

    def greedy() -> Outcome:
        return Episode(function, agent, (), listener=listener).finish()

    if listener or agent.allocator.is_greedy:
        return greedy()
    own = function.function if isinstance(function, State) else function
    return agent.allocator.allocate(own, agent.settings, greedy)._replace(seconds=_cpu_seconds() - started)


def _cpu_seconds() -> float:
    """The solver runs in a child process."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
