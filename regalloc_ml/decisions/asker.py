"""Where an advisor gets its answers: from a script, from whoever the episode pauses for, or from a runner."""

from collections.abc import Callable
from typing import Any, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.decisions.answers import Domain, ModelError
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.column import ExtraObserver, Scene
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.greedy.events import Events
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import NONE, PhysReg, VirtReg

# Hears each decision as it is carried out: its kind, the observation and the answer.
Listener = Callable[[str, bytes, float], None]


class Pause(Exception):
    """Breaks the allocator's step off. The arguments are the decision's kind, ordinal, observation and scene."""


@final
class Script:
    """An episode's answers since its checkpoint, of all kinds in order. None stands for the default."""

    def __init__(self) -> None:
        self.answers: list[Any] = []
        # The next to be given, and the first that the runners have not heard.
        self.position: i64 = 0
        self.heard: i64 = 0
        # The allocator's step at the last answer.
        self.last_step: i64 = NONE
        # The kinds that pause, after so many of their decisions have gone by. With none, nothing is added.
        self.pauses: frozenset[str] = frozenset()
        self.skip: i64 = 0

    def copy(self) -> "Script":
        clone = Script()
        clone.answers = self.answers.copy()
        clone.position, clone.heard, clone.last_step = self.position, self.heard, self.last_step
        clone.pauses = self.pauses
        return clone

    def forget_given(self) -> None:
        """For a new checkpoint."""
        self.answers = self.answers[self.position :]
        self.heard -= self.position
        self.position = 0
        self.last_step = NONE


@final
class Layout:
    """A kind of decision under some settings. Any number of episodes share it."""

    def __init__(
        self,
        kind: DecisionKind,
        signature: tuple[TensorSpec, ...],
        columns: int,
        extras: list[tuple[Callable[[Any], Any], int, bool]],
    ) -> None:
        self.kind = kind
        self.name: str = kind.name
        # The kind's own tensors, and then one for each of `extras`.
        self.signature = signature
        self.columns = columns
        self.extras = extras
        self.domain: Domain = kind.answers.domain(signature)

    def accept(self, function: str, ordinal: int, observation: bytes, give: Callable[[bytes], Any]) -> Any:
        """What `give` answers, checked. An error says which decision it was."""
        try:
            given = give(observation)
            return None if given is None else self.domain.accept(observation, given)
        except ModelError as error:
            raise ModelError(f"{self.name} decision {ordinal} of {function}: {error}") from None


@final
class Asker:
    """Serves one kind of decision in one episode."""

    def __init__(
        self,
        layout: Layout,
        script: Script,
        runner: Runner | None,
        listener: Listener | None,
        events: Events | None = None,
    ) -> None:
        self.layout = layout
        self.script = script
        self.runner = runner
        self.extras = ExtraObserver(layout.extras) if layout.extras else None
        self._answer: Callable[[bytes], Any] | None = None if runner is None else runner.choose
        self._shows_scene = runner is not None and runner.reads_scene
        # Those that the columns of the latest eviction stand for.
        self.registers = vec[PhysReg]()
        self._listener = listener
        self._events = events

    def fork(self, script: Script) -> "Asker":
        runner = self.runner
        clone = Asker(self.layout, script, None if runner is None else runner.fork(), None)
        clone.extras = self.extras
        return clone

    def is_heard(self) -> bool:
        """If not, the default answers, and needs no observation."""
        script = self.script
        return (
            self._answer is not None
            or self._listener is not None
            or script.position < len(script.answers)
            or len(script.pauses) > 0
        )

    def ask(self, state: State, ordinal: i64, observation: bytes, subject: VirtReg) -> Any:
        """A legal answer, or None for the default. `subject` is the range in question, or NONE."""
        answer = self._find_answer(state, ordinal, observation, subject)
        if self._events is not None:
            self._events.answered(self.layout.name, ordinal, observation, answer)
        return answer

    def _find_answer(self, state: State, ordinal: i64, observation: bytes, subject: VirtReg) -> Any:
        script, runner, give = self.script, self.runner, self._answer
        answer: Any = None
        if script.position < len(script.answers):
            answer = script.answers[script.position]
            if script.position >= script.heard and runner is not None:
                runner.overhear(observation, answer)
        else:
            may_pause = len(script.pauses) > 0
            if may_pause and self.layout.name in script.pauses:
                if script.skip == 0:
                    raise Pause(self.layout.name, ordinal, observation, Scene(state, subject, self.registers))
                script.skip -= 1
            if self._shows_scene and runner is not None:
                runner.show(Scene(state, subject, self.registers).view)
            if give is not None:
                answer = self.layout.accept(state.function.name, ordinal, observation, give)
            if not may_pause:
                return answer
            script.answers.append(answer)
        script.position += 1
        script.heard = max(script.heard, script.position)
        script.last_step = state.steps
        return answer

    def tell(self, observation: bytes, answer: Any) -> None:
        """Report the answer that is carried out."""
        if self._listener is not None:
            self._listener(self.layout.name, observation, answer)
