"""Replay a plan, in the twin or over a compiler's channels.

A channel gives only a function's name, so the fingerprints tell equal names apart and show when the source has
changed. From the first mismatch on, a frozen policy answers for the rest of that function.
"""

import hashlib
import struct
from collections.abc import Sequence

from regalloc_ml.features.specs import EVICT, PRIORITY, TensorSpec, llvm_signature
from regalloc_ml.network.binding import Mask
from regalloc_ml.policy.plan import RANKS, STEP, Entry, fingerprint
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.runner import EvictionRunner, PriorityRunner
from regalloc_ml.support.symbols import logged_name
from regalloc_ml.support.terminal import printable_name

_DEFERRED_STAGE = 2


class PlanPolicy(Policy):
    """`fallback` must have an eviction model, because a channel cannot leave a decision to the heuristic."""

    decisions = (EVICT, PRIORITY)

    def __init__(self, name: str, entries: Sequence[Entry], fallback: Policy) -> None:
        self.name = name
        self.fallback = fallback
        # Spelled as on a channel, which cannot carry every byte of a symbol.
        self.by_name: dict[str, list[Entry]] = {}
        for entry in entries:
            self.by_name.setdefault(logged_name(entry.name), []).append(entry)
        # The functions, in this process, that were not in the plan or parted from it.
        self.mismatches: set[str] = set()

    def eviction_runner(self, signature: Sequence[TensorSpec]) -> EvictionRunner:
        fallback = self.fallback.eviction_runner(signature)
        assert fallback is not None
        return _PlannedEviction(self, Mask(signature), fallback)

    def priority_runner(self, signature: Sequence[TensorSpec]) -> PriorityRunner:
        return _PlannedPriority(self, self.fallback.priority_runner(signature))

    def engine(self, decision: str) -> str:
        return "plan"

    def identity(self) -> str:
        hasher = hashlib.sha256(self.fallback.identity().encode())
        for name, entries in self.by_name.items():
            hasher.update(ascii((name, [entry.steps for entry in entries])).encode())
        return hasher.hexdigest()


def take_mismatches(policy: Policy) -> list[str]:
    """The functions that a plan has not fitted since the last call; none for any other policy."""
    if not isinstance(policy, PlanPolicy):
        return []
    functions = sorted(policy.mismatches)
    policy.mismatches.clear()
    return functions


def mismatch_note(plan: str, functions: Sequence[str]) -> str:
    names = ", ".join(map(printable_name, functions[:5])) + (", ..." if len(functions) > 5 else "")
    count = f"{len(functions):,} of these functions ({names})"
    return f"the plan {plan} does not match {count}; the shipped model took over there"


class _Replay:
    """One decision's place in the entries that still match."""

    def __init__(self, policy: PlanPolicy, decision: str) -> None:
        self._policy = policy
        self._decision = decision
        # Extra features follow LLVM's, and are no part of the fingerprint.
        self._size = sum(spec.size for spec in llvm_signature(decision))
        self._name = ""
        self._matching: list[bytes] = []
        self._offset = 0

    def begin_function(self, name: str) -> None:
        self._name = name
        entries = self._policy.by_name.get(logged_name(name), [])
        self._matching = [entry.steps[self._decision] for entry in entries]
        self._offset = 0

    def _peek(self, observation: bytes) -> int | None:
        seen = fingerprint(observation[: self._size])
        for steps in self._matching:
            if self._offset < len(steps):
                expected, answer = STEP.unpack_from(steps, self._offset)
                if expected == seen:
                    return int(answer)
        return None

    def _advance(self, observation: bytes, answer: int | None) -> None:
        if answer is None:
            self._matching = []
            self._policy.mismatches.add(self._name)
        elif len(self._matching) > 1:
            step = STEP.pack(fingerprint(observation[: self._size]), answer)
            self._matching = [steps for steps in self._matching if steps.startswith(step, self._offset)]
        self._offset += STEP.size


class _PlannedEviction(_Replay):
    def __init__(self, policy: PlanPolicy, mask: Mask, fallback: EvictionRunner) -> None:
        super().__init__(policy, EVICT)
        self._mask = mask
        self._fallback = fallback

    def _planned(self, observation: bytes) -> int | None:
        column = self._peek(observation)
        return column if column is not None and self._mask.allows(observation, column) else None

    def choose(self, observation: bytes) -> int:
        column = self._planned(observation)
        self._advance(observation, column)
        return self._fallback.choose(observation) if column is None else column

    def logits(self, observation: bytes) -> list[float]:
        planned = self._planned(observation)
        if planned is None:
            return self._fallback.logits(observation)
        return [0.0 if column == planned else float("-inf") for column in range(self._mask.columns)]


class _PlannedPriority(_Replay):
    def __init__(self, policy: PlanPolicy, fallback: PriorityRunner | None) -> None:
        super().__init__(policy, PRIORITY)
        self._fallback = fallback

    def priority(self, observation: bytes) -> float:
        rank = self._peek(observation)
        self._advance(observation, rank)
        if rank is not None:
            return float(min(rank, RANKS - 1))
        if self._fallback is not None:
            return self._fallback.priority(observation)
        # As much of the heuristic as the features show: long ranges first, and deferred ones last.
        size, stage = struct.unpack_from("=qq", observation)
        return float(min(size, RANKS // 2 - 1) + (0 if stage == _DEFERRED_STAGE else RANKS // 2))
