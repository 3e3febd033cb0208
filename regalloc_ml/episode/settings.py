"""What an episode is run with, besides its function and its policy."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from regalloc_ml.features.extra import ExtraFeature, declared_feature, find_feature
from regalloc_ml.features.specs import FEATURES, LLVM_COLUMNS, TensorSpec
from regalloc_ml.greedy.options import Options
from regalloc_ml.network.binding import MAX_COLUMNS
from regalloc_ml.policy.policy import Policy
from regalloc_ml.scoring.score import ScoreWeights
from regalloc_ml.scoring.work import WorkWeights
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number


def check_field(kind: type, name: str, value: object) -> None:
    """For a field of the options or of a cost model."""
    check_number(f"{kind.__name__}.{name}", value, whole=kind is Options, high=2**31)


# Each agent makes settings, mostly the same ones.
@functools.lru_cache(maxsize=16)
def _check_fields(part: Options | ScoreWeights | WorkWeights) -> None:
    values = dataclasses.asdict(part)
    for name, value in values.items():
        check_field(type(part), name, value)
    if not any(values.values()):
        raise RegallocError(f"{type(part).__name__} are all 0, so every allocation would score 0")


@dataclass(frozen=True)
class Settings:
    """The defaults are LLVM's."""

    options: Options = field(default_factory=Options)
    # The cost model: LLVM's score, or executed work.
    weights: ScoreWeights | WorkWeights = field(default_factory=ScoreWeights)
    columns: int = LLVM_COLUMNS
    # Extra features to observe: the objects, their names or `file.py:name`.
    features: Sequence[str | ExtraFeature] = ()

    def __post_init__(self) -> None:
        check_number("Settings.columns", self.columns, whole=True, low=-math.inf)
        if not 2 <= self.columns <= MAX_COLUMNS:
            raise RegallocError(f"Settings.columns must be from 2 to {MAX_COLUMNS}, not {self.columns}")
        if not isinstance(self.weights, ScoreWeights | WorkWeights):
            raise RegallocError(
                f"Settings.weights must be ScoreWeights() or WorkWeights(), not {self.weights!r}"
            )
        if not isinstance(self.options, Options):
            raise RegallocError(f"Settings.options must be Options(), not {self.options!r}")
        _check_fields(self.options)
        _check_fields(self.weights)
        if not isinstance(self.features, list | tuple):
            raise RegallocError(f"Settings.features must be a list, not {self.features!r}")
        object.__setattr__(self, "features", tuple(self.features))
        names = [extra.name for extra in self.extras]
        if len(set(names)) < len(names):
            raise RegallocError(f"Settings.features names a feature twice: {', '.join(names)}")

    @functools.cached_property
    def extras(self) -> tuple[ExtraFeature, ...]:
        """Found once, so that they travel to workers with the settings."""
        return tuple(map(find_feature, self.features))

    def signature(self, decision: str) -> tuple[TensorSpec, ...]:
        """The tensors of an observation for `EVICT` or `PRIORITY`."""
        return (
            *(feature.spec(self.columns) for feature in FEATURES[decision]),
            *(extra.spec(decision, self.columns) for extra in self.extras if decision in extra.decisions),
        )

    def for_policy(self, policy: Policy) -> "Settings":
        """With the extra features that the policy reads switched on too."""
        extras = {extra.name: extra for extra in self.extras}
        for name in policy.twin_only_features:
            found = extras.get(name) or policy.own_features.get(name) or declared_feature(name)
            if found is None:
                raise RegallocError(
                    f"the policy {policy.name} reads the feature {name!r}, which is not declared; "
                    f"name its file, as in Settings.features = ['features.py:{name}']"
                )
            extras[name] = found
        if len(extras) == len(self.extras):
            return self
        return dataclasses.replace(self, features=tuple(extras.values()))
