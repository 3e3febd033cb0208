"""Replay a plan, in the twin or over a compiler's channels.

A channel gives only a function's name, so the fingerprints tell equal names apart and show when the source has
changed. From the first mismatch on, a frozen policy answers for the rest of that function.
"""

import hashlib
import struct
from collections.abc import Sequence
from typing import Any

from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.registry import WITH_CHANNEL, find_kind, llvm_signature
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.plan import RANKS, STEP, Entry, fingerprint
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.symbols import logged_name
from regalloc_ml.support.terminal import printable_name

_DEFERRED_STAGE = 2


class PlanPolicy(Policy):
    """`fallback` must have an eviction model, because a channel cannot leave a decision to the heuristic."""

    decisions = WITH_CHANNEL

    def __init__(self, name: str, entries: Sequence[Entry], fallback: Policy) -> None:
        self.name = name
        self.fallback = fallback
        # Spelled as on a channel, which cannot carry every byte of a symbol.
        self.by_name: dict[str, list[Entry]] = {}
        for entry in entries:
            self.by_name.setdefault(logged_name(entry.name), []).append(entry)
        # The functions, in this process, that were not in the plan or parted from it.
        self.mismatches: set[str] = set()

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        return _Replay(self, decision, signature, self.fallback.runner(decision, signature) or _LongFirst())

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


class _Replay(Runner):
    """One kind's place in the entries that still match."""

    def __init__(
        self, policy: PlanPolicy, decision: str, signature: Sequence[TensorSpec], fallback: Runner
    ) -> None:
        self._policy, self._decision, self._fallback = policy, decision, fallback
        domain = find_kind(decision).answers.domain(signature)
        self._mask = domain if isinstance(domain, Mask) else None
        # Extra features follow LLVM's, and are no part of the fingerprint.
        self._size = sum(spec.size for spec in llvm_signature(decision))
        self.begin_function("")

    def begin_function(self, name: str) -> None:
        self._name = name
        self._matching = [
            entry.steps[self._decision] for entry in self._policy.by_name.get(logged_name(name), [])
        ]
        self._offset = 0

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

    def answer(self, observation: bytes) -> Any:
        planned = self._planned(observation)
        self._advance(observation, planned)
        if planned is None:
            self._policy.mismatches.add(self._name)
            return self._fallback.answer(observation)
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

    def answer(self, observation: bytes) -> float:
        size, stage = struct.unpack_from("=qq", observation)
        return float(min(size, RANKS // 2 - 1) + (0 if stage == _DEFERRED_STAGE else RANKS // 2))
