"""A policy says who answers each of the two decisions. It is picklable; the runners that it makes are not."""

import ctypes
import hashlib
import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from regalloc_ml.features.specs import EVICT, FEATURES, PRIORITY, TensorSpec, llvm_signature
from regalloc_ml.network.binding import Architecture, bind
from regalloc_ml.network.library import RUNNER_VARIABLE, load_library
from regalloc_ml.network.model import Model, check_model
from regalloc_ml.network.native_runner import NativeEvictionRunner, NativePriorityRunner
from regalloc_ml.policy.runner import EvictionRunner, PriorityRunner
from regalloc_ml.policy.seeded import RandomEvictionRunner, RandomPriorityRunner
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.features.extra import ExtraFeature

HEURISTIC = "heuristic"


class Policy:
    """LLVM's heuristic for both decisions. A subclass takes over those in its `decisions`."""

    name: str = HEURISTIC
    trained_for: str | None = None
    decisions: tuple[str, ...] = ()
    twin_only_features: tuple[str, ...] = ()
    # Those of them that it brings along, by name.
    own_features: Mapping[str, "ExtraFeature"] = MappingProxyType({})

    def eviction_runner(self, signature: Sequence[TensorSpec]) -> EvictionRunner | None:
        """A runner for observations with this signature, or None if the heuristic decides."""
        return None

    def priority_runner(self, signature: Sequence[TensorSpec]) -> PriorityRunner | None:
        """A runner for observations with this signature, or None if the heuristic decides."""
        return None

    def engine(self, decision: str) -> str:
        """What really answers `EVICT` or `PRIORITY`: `heuristic`, `random`, `python`, `native` or `numpy`."""
        return HEURISTIC

    def identity(self) -> str:
        """Equal for two policies only if they give the same answers."""
        return self.name

    def describe(self) -> str:
        """For example `linear (eviction: native, priority: heuristic)`."""
        if not self.decisions:
            return self.name
        return f"{self.name} (eviction: {self.engine(EVICT)}, priority: {self.engine(PRIORITY)})"

    def target_note(self, target: str | None) -> str | None:
        """What to tell a user who runs the policy on a target that it was not trained for."""
        if target is None or self.trained_for in (None, target):
            return None
        return f"the policy {self.name} was trained for {self.trained_for}, not for {target}"


class RandomPolicy(Policy):
    """Seeded legal answers to both decisions, the same in the twin and in the compiler."""

    decisions = (EVICT, PRIORITY)

    def __init__(self, seed: int = 0) -> None:
        self.name = f"random:{seed}" if seed else "random"
        self.seed = seed

    def eviction_runner(self, signature: Sequence[TensorSpec]) -> EvictionRunner:
        return RandomEvictionRunner(signature, self.seed)

    def priority_runner(self, signature: Sequence[TensorSpec]) -> PriorityRunner:
        return RandomPriorityRunner(self.seed)

    def engine(self, decision: str) -> str:
        return "random"


class FrozenPolicy(Policy):
    """Networks for one decision or both. `origin` is any JSON that says how they were made."""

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
        self.decisions = tuple(decision for decision in FEATURES if decision in self.models)
        if not models or len(self.decisions) != len(models):
            raise RegallocError(f"a frozen policy has one model for `{EVICT}`, for `{PRIORITY}`, or for each")
        for model in models:
            check_model(model)
        self.twin_only_features = tuple(
            feature
            for model in models
            for feature in model.features
            if all(feature != spec.name for spec in llvm_signature(model.decision))
        )

    def eviction_runner(self, signature: Sequence[TensorSpec]) -> EvictionRunner | None:
        if EVICT not in self.models:
            return None
        model = self.models[EVICT]
        architecture, library = self._prepare(model, signature)
        if library is not None:
            return NativeEvictionRunner(model, architecture, library)
        # Importing NumPy would double the start-up time of `regalloc-ml cc`.
        from regalloc_ml.network.numpy_runner import NumpyEvictionRunner

        return NumpyEvictionRunner(model, architecture)

    def priority_runner(self, signature: Sequence[TensorSpec]) -> PriorityRunner | None:
        if PRIORITY not in self.models:
            return None
        model = self.models[PRIORITY]
        architecture, library = self._prepare(model, signature)
        if library is not None:
            return NativePriorityRunner(model, architecture, library)
        from regalloc_ml.network.numpy_runner import NumpyPriorityRunner

        return NumpyPriorityRunner(model, architecture)

    def engine(self, decision: str) -> str:
        if decision not in self.models:
            return HEURISTIC
        model = self.models[decision]
        _, library = self._prepare(model, model.signature)
        return "numpy" if library is None else "native"

    def identity(self) -> str:
        return hashlib.sha256(ascii(sorted(self.models.items())).encode()).hexdigest()

    def _prepare(
        self, model: Model, signature: Sequence[TensorSpec]
    ) -> tuple[Architecture, ctypes.PyDLL | None]:
        try:
            architecture = bind(model, signature)
        except RegallocError as error:
            raise RegallocError(f"the policy {self.name} does not fit: {error}") from None
        wanted = os.environ.get(RUNNER_VARIABLE, "")
        if wanted not in ("", "native", "numpy"):
            raise RegallocError(f"{RUNNER_VARIABLE} must be `native` or `numpy`, not {wanted!r}")
        library = None if wanted == "numpy" else load_library(architecture)
        if library is None and wanted == "native":
            raise RegallocError(f"{RUNNER_VARIABLE} is `native`, but no C compiler could build the policy")
        return architecture, library
