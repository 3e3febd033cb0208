"""What an episode is run with, besides its function and its policy."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any, Final

from regalloc_ml.cost.model import CostModel
from regalloc_ml.cost.named import CostChoice, find_cost
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.decisions.answers import MAX_COLUMNS
from regalloc_ml.decisions.extra_features import declared_feature, find_feature
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.registry import BUILT_IN, declare_decision, find_kind, load_kind
from regalloc_ml.features.extra import ExtraFeature
from regalloc_ml.features.tensor_spec import LLVM_COLUMNS, TensorSpec
from regalloc_ml.greedy.options import Options
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number


def check_option(name: str, value: object) -> None:
    check_number(f"Options.{name}", value, whole=True, high=2**31)


# Each agent makes settings, mostly the same ones.
@functools.lru_cache(maxsize=16)
def _check_options(options: Options) -> None:
    for name, value in dataclasses.asdict(options).items():
        check_option(name, value)


_UNCHOSEN: Final = ScoreWeights(is_chosen=False)


@dataclass(frozen=True)
class Settings:
    """What episodes run with. The defaults are LLVM's.

    Attributes:
        options: The allocator's.
        weights: The cost model. By default results have LLVM's score, while `search` and `tune` lower work.
        columns: The width of an eviction's observation.
        features: Extra features to observe: the objects, their names or `file.py:name`.
        decisions: Kinds of decision to ask beside eviction and priority: shipped ones or your own, named likewise.
        cost: Sets `weights` as `--cost` does: `score`, `work`, `size`, `file.py:name`, a function or a model.
    """

    options: Options = field(default_factory=Options)
    weights: CostModel = _UNCHOSEN
    columns: int = LLVM_COLUMNS
    features: Sequence[str | ExtraFeature] = ()
    decisions: Sequence[str | DecisionKind] = ()
    cost: InitVar[CostChoice | None] = None

    def __post_init__(self, cost: CostChoice | None) -> None:
        object.__setattr__(self, "weights", find_cost(self.weights))
        if cost is not None:
            if self.weights.is_chosen:
                raise RegallocError("Settings takes `cost` or `weights`, not both")
            object.__setattr__(self, "weights", find_cost(cost))
        check_number("Settings.columns", self.columns, whole=True, low=-math.inf)
        if not 2 <= self.columns <= MAX_COLUMNS:
            raise RegallocError(f"Settings.columns must be from 2 to {MAX_COLUMNS}, not {self.columns}")
        if not isinstance(self.options, Options):
            raise RegallocError(f"Settings.options must be Options(), not {self.options!r}")
        _check_options(self.options)
        for name in ("decisions", "features"):
            if not isinstance(given := getattr(self, name), list | tuple):
                raise RegallocError(f"Settings.{name} must be a list, not {given!r}")
            object.__setattr__(self, name, tuple(given))
        object.__setattr__(self, "decisions", tuple(map(load_kind, self.decisions)))
        names = [extra.name for extra in self.extras]
        if len(set(names)) < len(names):
            raise RegallocError(f"Settings.features names a feature twice: {', '.join(names)}")

    def __repr__(self) -> str:
        """Only what differs from the defaults."""
        usual, names = Settings(), (each.name for each in dataclasses.fields(self))
        own = (
            f"{name}={value!r}"
            for name in names
            if (value := getattr(self, name)) != getattr(usual, name) or getattr(value, "is_chosen", False)
        )
        return f"Settings({', '.join(own)})"

    @functools.cached_property
    def extras(self) -> tuple[ExtraFeature, ...]:
        """Found once, so that they travel to workers with the settings. The tables come last."""
        return tuple(sorted(map(find_feature, self.features), key=lambda extra: extra.is_table))

    @property
    def is_as_in_llvm(self) -> bool:
        """Whether nothing but the cost model differs from the default."""
        return self == Settings(weights=self.weights)

    def by_default(self, cost: CostModel) -> "Settings":
        """With this cost model, unless one has been chosen."""
        return self if self.weights.is_chosen else dataclasses.replace(self, weights=cost)

    @property
    def kinds(self) -> dict[str, DecisionKind]:
        """All that episodes ask, by name."""
        return BUILT_IN | {kind.name: kind for kind in map(find_kind, self.decisions)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker learns the user's kinds from the settings that it is sent.
        vars(self).update(state)
        for kind in state["decisions"]:
            declare_decision(kind)

    def signature(self, decision: str) -> tuple[TensorSpec, ...]:
        """The tensors of an observation of one kind of decision, such as `EVICT`."""
        kind = self.kinds.get(decision) or find_kind(decision)
        extras = (
            extra.spec(kind.has_register_columns, self.columns)
            for extra in self.extras
            if extra.is_for(decision)
        )
        signature = (*kind.signature(self.columns), *extras)
        names = [spec.name for spec in (*signature, kind.answers.spec)]
        if taken := [extra.name for extra in self.extras if names.count(extra.name) > 1]:
            raise RegallocError(
                f"the name {taken[0]!r} is taken in {kind.noun} decisions; give your feature another"
            )
        return signature

    def for_policy(self, policy: Policy) -> "Settings":
        """With the extra features that the policy reads, and the decisions that it answers, switched on too."""
        extras = {extra.name: extra for extra in self.extras}
        for name in policy.twin_only_features:
            found = extras.get(name) or policy.own_features.get(name) or declared_feature(name)
            if found is None:
                raise RegallocError(
                    f"the policy {policy.name} reads the feature {name!r}, which is not declared; "
                    f"name its file, as in Settings.features = ['features.py:{name}']"
                )
            extras[name] = found
        added = [name for name in policy.decisions if name not in self.kinds]
        if len(extras) == len(self.extras) and not added:
            return self
        return dataclasses.replace(self, features=tuple(extras.values()), decisions=(*self.decisions, *added))
