"""A policy says who answers each kind of decision. It is picklable; the runners that it makes are not."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.registry import BUILT_IN, REFINING, find_kind, known_kinds
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.policy.binding import runner_of
from regalloc_ml.policy.network.model import MisfitError, Model
from regalloc_ml.policy.seeded import RandomRunner
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.features.extra import ExtraFeature

HEURISTIC = "heuristic"


class Policy:
    """LLVM's heuristic for every decision. A subclass takes over those in its `decisions`.

    Attributes:
        name: What reports call it.
        trained_for: The target that it was made for, if any.
        decisions: The kinds of decision that it answers.
        twin_only_features: The features that it reads and LLVM lacks.
        own_features: Those of them that it brings along, by name.
        models: By kind of decision, if its answers are exactly theirs.
        origin: Any JSON that says how those were made.
        reads_features: False if it only recognizes whole observations.
        file: The user's file that it was loaded from, on which a build then depends.
    """

    name: str = HEURISTIC
    trained_for: str | None = None
    decisions: tuple[str, ...] = ()
    twin_only_features: tuple[str, ...] = ()
    own_features: Mapping[str, "ExtraFeature"] = MappingProxyType({})
    models: Mapping[str, Model] = MappingProxyType({})
    origin: Mapping[str, object] = MappingProxyType({})
    reads_features: bool = True
    file: Path | None = None

    def __repr__(self) -> str:
        answers = f", for {', '.join(self.decisions)}" if self.decisions else ""
        return f"<{type(self).__name__} {self.name!r}{answers}>"

    @property
    def has_users_code(self) -> bool:
        """Whether its answers depend on code that `identity` does not cover."""
        return not type(self).__module__.startswith("regalloc_ml.")

    @property
    def refines(self) -> bool:
        return any(kind in self.decisions for kind in REFINING)

    @property
    def trained_cost(self) -> object:
        """The name of the cost model that its networks were trained to lower, if that is known."""
        run = self.unsampled().origin.get("run")
        return run.get("cost") if isinstance(run, dict) else None

    def unsampled(self) -> "Policy":
        """The policy around whose answers this one draws, or else itself."""
        return self

    def method_and_seed(self) -> tuple[str, str] | None:
        """Policies that differ only in the second are seeds of one method."""
        return None

    def take_mismatches(self) -> list[str]:
        """The functions that it was made for another version of, among those since the last call."""
        return []

    def runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner | None:
        """A runner for one kind's observations with this signature, or None if the heuristic decides."""
        return self._make_runner(decision, signature) if decision in self.decisions else None

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        raise NotImplementedError

    def eviction_runner(self, signature: Sequence[TensorSpec]) -> Runner | None:
        return self.runner(EVICT, signature)

    def engine(self, decision: str) -> str:
        """What really answers a kind of decision: `heuristic`, `random`, `python`, or a model's, such as `native`."""
        return HEURISTIC

    def identity(self) -> str:
        """Equal for two policies only if they give the same answers."""
        return self.name

    def describe(self) -> str:
        """For example `linear (eviction: native, priority: heuristic)`."""
        if not self.decisions:
            return self.name
        kinds = map(find_kind, dict.fromkeys([*BUILT_IN, *self.decisions]))
        return f"{self.name} ({', '.join(f'{kind.noun}: {self.engine(kind.name)}' for kind in kinds)})"

    def target_note(self, target: str | None) -> str | None:
        """What to tell a user who runs the policy on a target that it was not trained for."""
        if target is None or self.trained_for in (None, target):
            return None
        return f"the policy {self.name} was trained for {self.trained_for}, not for {target}"


class RandomPolicy(Policy):
    """Seeded legal answers to the built-in decisions, the same in the twin and in the compiler."""

    decisions = tuple(BUILT_IN)

    def __init__(self, seed: int = 0) -> None:
        self.name = f"random:{seed}" if seed else "random"
        self.seed = seed

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        return RandomRunner(decision, signature, self.seed)

    def engine(self, decision: str) -> str:
        return "random"

    def method_and_seed(self) -> tuple[str, str] | None:
        return "random", str(self.seed)


class FrozenPolicy(Policy):
    """A model for each of some kinds of decision.

    Args:
        name: What reports call it.
        models: They become `models`, by kind of decision.
        trained_for: The target that they were made for, if any.
        origin: Any JSON that says how they were made.
    """

    def __init__(
        self,
        name: str,
        models: Sequence[Model],
        trained_for: str | None = None,
        origin: Mapping[str, object] | None = None,
    ) -> None:
        self.name = name
        self.models = {model.decision: model for model in models}
        self.trained_for = trained_for
        self.origin = dict(origin or {})
        self.decisions = tuple(decision for decision in known_kinds() if decision in self.models)
        if not models or len(self.decisions) != len(models):
            raise RegallocError(f"a frozen policy has one model each for some of {', '.join(known_kinds())}")
        for model in models:
            model.check()
        self.twin_only_features = tuple(
            feature
            for model in models
            for feature in model.features
            if all(feature != spec.name for spec in find_kind(model.decision).signature())
        )

    def _make_runner(self, decision: str, signature: Sequence[TensorSpec]) -> Runner:
        try:
            return runner_of(self.models[decision], signature)
        except MisfitError as error:
            raise RegallocError(f"the policy {self.name} does not fit: {error}") from None

    def engine(self, decision: str) -> str:
        return self.models[decision].engine() if decision in self.models else HEURISTIC

    def method_and_seed(self) -> tuple[str, str] | None:
        if not isinstance(run := self.origin.get("run"), dict):
            return None
        return json.dumps(run | {"seed": None}, sort_keys=True), str(run.get("seed"))

    def identity(self) -> str:
        # Journals on disk hold this hash, so its text never changes.
        pairs = (f"({decision!a}, {self.models[decision].identity()})" for decision in sorted(self.models))
        return hashlib.sha256(f"[{', '.join(pairs)}]".encode()).hexdigest()
