"""A route is a way by which a policy enters a compiler. This is what the three have in common."""

import abc
import contextlib
from collections.abc import Callable, Mapping
from typing import ClassVar, Final, NamedTuple

from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.launch.rerun import Attempt, Part, RerunError, start_attempt
from regalloc_ml.llvm.launch.streams import rewind_input, spooled_input
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_to_end

APPLY: Final = "apply"
PLUGIN: Final = "plugin"
CHANNEL: Final = "channel"


def warn(note: Callable[[str], None], strict: bool, message: str) -> None:
    if strict:
        raise RegallocError(f"{message}; --strict makes that an error")
    note(f"warning: {message}")


class Launch(NamedTuple):
    """One call of `cc`. Given a route's name, `identity` is equal for two calls only if they allocate alike."""

    invocation: Invocation
    policy: Policy
    identity: Callable[[str], str]
    note: Callable[[str], None]
    verbose: bool
    strict: bool

    def run_alone(self) -> int:
        return run_to_end(self.invocation.alone, self.invocation.env, self.invocation.cwd)

    def warn_of_no_effect(self, obstacle: str) -> None:
        warn(self.note, self.strict, f"the policy {self.policy.name} has no effect: {obstacle}")


class Route(abc.ABC):
    """A subclass's constructor opens the route, or raises a RegallocError that says why it cannot be used."""

    name: ClassVar[str]
    # Whether the policy also reaches the code that the linker generates.
    in_linker = False

    def __init__(self, launch: Launch) -> None:
        self.launch, self.invocation, self.policy = launch, launch.invocation, launch.policy

    @abc.abstractmethod
    def _run_once(self, attempt: Attempt) -> int:
        """Return the compiler's status, or raise RerunError."""

    @abc.abstractmethod
    def _report(self, status: int, spared: Mapping[Part, str]) -> None:
        """Tell the user what the policy did in the last attempt."""

    def run(self) -> int:
        """Run the compiler, each time with more left to LLVM, until an attempt needs no other. Return its status."""
        spared: dict[Part, str] = {}
        with spooled_input() if self.invocation.reads_standard_input else contextlib.nullcontext():
            while True:
                try:
                    with start_attempt(self.invocation, spared) as attempt:
                        status = self._run_once(attempt)
                except RerunError as error:
                    if self.invocation.reads_standard_input:
                        rewind_input()
                    if all(part in spared for part in error.parts):
                        return self._fall_back(error.reason)
                    spared |= dict.fromkeys(error.parts, error.reason)
                else:
                    self._report(status, spared)
                    return status

    def _fall_back(self, reason: str) -> int:
        # They belong to an attempt that is discarded.
        self.policy.take_mismatches()
        if (status := self.launch.run_alone()) == 0:
            self._note_fallback(reason)
        self._note_route(f"the compiler ran without {self.policy.name}")
        return status

    def _note_fallback(self, reason: str) -> None:
        self.launch.note(
            f"note: the module gets LLVM's own allocation instead of the policy {self.policy.name}: {reason}"
        )

    def _note_target(self) -> None:
        if self.policy.trained_for and (mismatch := self.policy.target_note(self.invocation.target)):
            self.launch.note(f"note: {mismatch}")

    def _note_route(self, summary: str) -> None:
        if self.launch.verbose:
            self.launch.note(f"route {self.name}: {summary}")

    def _describe_decisions(self, decisions: Mapping[str, int]) -> str:
        counts = " and ".join(f"{decisions.get(name, 0)} {name}" for name in self.policy.decisions)
        return f"made {counts} decisions"
