"""A plan as a policy: it replays greedy's answers, in an episode or over a channel.

The twin knows a function by its digest. A channel gives only its name, so the fingerprints tell equal names apart
and show when the source has changed. From the first mismatch on, a frozen policy answers for the rest of that function.
"""

import functools
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.registry import WITH_CHANNEL, find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import TensorSpec, canonical_nans
from regalloc_ml.plan.entry import RANKS, STEP, Entry
from regalloc_ml.plan.storage import Plan
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.terminal import printable_name

if TYPE_CHECKING:
    from regalloc_ml.machine.function import Function

# greedy's STAGE_SPLIT. It is not imported, so that a compile under a plan does not load the twin.
_DEFERRED_STAGE = 2


class PlanReplay(Policy):
    """The fallback must have an eviction model, because a channel cannot leave a decision to the heuristic."""

    decisions = WITH_CHANNEL
    reads_features = False

    def __init__(self, name: str, plan: Plan, make_fallback: Callable[[], Policy]) -> None:
        self.name = name
        self.plan = plan
        self._make_fallback = make_fallback
        # The functions, in this process, that were not in the plan or parted from it.
        self.mismatches: set[str] = set()

    @functools.cached_property
    def fallback(self) -> Policy:
        return self._make_fallback()

    def entries_for(self, function: "Function") -> list[Entry]:
        """Its own entry, else those of its name that only their fingerprints can match."""
        entries = self.plan.named(function.name)
        own = [entry for entry in entries if entry.trace == function.digest.hex()]
        return own or [entry for entry in entries if not entry.has_llvm_digest]

    def take_mismatches(self) -> list[str]:
        functions = sorted(self.mismatches)
        self.mismatches.clear()
        return functions

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        return _ReplayRunner(
            self, decision, signature, self.fallback.runner(decision, signature) or _LongFirst()
        )

    def engine(self, decision: str) -> str:
        return "plan"

    def identity(self) -> str:
        return self.plan.identity


def fingerprint(observation: bytes) -> int:
    return zlib.crc32(canonical_nans(observation))


def mismatch_note(plan: str, functions: Sequence[str]) -> str:
    names = ", ".join(map(printable_name, functions[:5])) + (", ..." if len(functions) > 5 else "")
    count = f"{len(functions):,} of these functions ({names})"
    return f"the plan {plan} does not match {count}; tune again to cover them"


class _ReplayRunner(Runner):
    """One kind's place in the entries that still match."""

    def __init__(
        self, policy: PlanReplay, decision: str, signature: Sequence[TensorSpec], fallback: Runner
    ) -> None:
        self._policy, self._decision, self._fallback = policy, decision, fallback
        domain = find_kind(decision).answers.domain(signature)
        self._mask = domain if isinstance(domain, Mask) else None
        # Extra features follow LLVM's, and are no part of the fingerprint.
        self._size = sum(spec.size for spec in llvm_signature(decision))
        self.begin_function("")

    def begin_function(self, name: str) -> None:
        self._name = name
        self._matching = [entry.steps[self._decision] for entry in self._policy.plan.named(name)]
        self._offset = 0
        self._leaves_to_default = False

    def begin_episode(self, function: "Function") -> None:
        plan, entries = self._policy.plan, self._policy.entries_for(function)
        self._name, self._offset = function.name, 0
        self._matching = [entry.steps[self._decision] for entry in entries]
        # As in a build, a function that the plan does not know gets LLVM's own.
        self._leaves_to_default = not entries
        if self._leaves_to_default and function.digest not in plan.allocations:
            self._policy.mismatches.add(function.name)

    def _planned(self, observation: bytes) -> int | None:
        seen = fingerprint(observation[: self._size])
        for steps in self._matching:
            if self._offset < len(steps):
                expected, answer = STEP.unpack_from(steps, self._offset)
                if expected == seen:
                    return (
                        int(answer) if self._mask is None or self._mask.allows(observation, answer) else None
                    )
        return None

    def _advance(self, observation: bytes, planned: int | None) -> None:
        if planned is None:
            self._matching = []
        elif len(self._matching) > 1:
            step = STEP.pack(fingerprint(observation[: self._size]), planned)
            self._matching = [steps for steps in self._matching if steps.startswith(step, self._offset)]
        self._offset += STEP.size

    def choose(self, observation: bytes) -> Any:
        if self._leaves_to_default:
            return None
        planned = self._planned(observation)
        self._advance(observation, planned)
        if planned is None:
            self._policy.mismatches.add(self._name)
            return self._fallback.choose(observation)
        return planned if self._mask else float(min(planned, RANKS - 1))

    def overhear(self, observation: bytes, answer: Any) -> None:
        planned = self._planned(observation)
        self._advance(observation, planned if planned == answer else None)

    def outputs(self, observation: bytes) -> list[float]:
        planned = self._planned(observation)
        if planned is None or self._mask is None:
            return self._fallback.outputs(observation)
        return [0.0 if column == planned else float("-inf") for column in range(self._mask.columns)]


class _LongFirst(Runner):
    """As much of the heuristic's priority as the features show: long ranges first, and deferred ones last."""

    def choose(self, observation: bytes) -> float:
        size, stage = struct.unpack_from("=qq", observation)
        return float(min(size, RANKS // 2 - 1) + (0 if stage == _DEFERRED_STAGE else RANKS // 2))
