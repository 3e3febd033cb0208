"""What all routes of one call of `cc` have in common."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.llvm.invocation import Invocation
from regalloc_ml.llvm.retreat import run_alone
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.episode.settings import Settings


class Call(NamedTuple):
    invocation: Invocation
    allocator: Allocator
    settings: "Settings | None"
    note: Callable[[str], None]
    verbose: bool
    strict: bool

    @property
    def policy(self) -> Policy:
        return self.allocator.policy

    @property
    def needs_twin(self) -> bool:
        """Whether the settings change greedy or what a policy sees."""
        return self.settings is not None and not self.settings.is_as_in_llvm

    def warn(self, obstacle: str) -> None:
        message = f"the policy {self.policy.name} has no effect: {obstacle}"
        if self.strict:
            raise RegallocError(f"{message}; --strict makes that an error")
        self.note(f"warning: {message}")

    def without_effect(self, obstacle: str) -> int:
        self.warn(obstacle)
        return run_alone(self.invocation)

    def note_fallback(self, reason: str) -> None:
        self.note(
            f"note: the module gets LLVM's own allocation instead of the policy {self.policy.name}: {reason}"
        )

    def note_target(self) -> None:
        if self.policy.trained_for and (mismatch := self.policy.target_note(self.invocation.target)):
            self.note(f"note: {mismatch}")

    def describe_decisions(self, decisions: Mapping[str, int]) -> str:
        counts = " and ".join(f"{decisions.get(name, 0)} {name}" for name in self.policy.decisions)
        return f"made {counts} decisions"
