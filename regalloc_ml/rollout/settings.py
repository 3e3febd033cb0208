"""What an episode is run with, besides its function and its policy."""

from dataclasses import dataclass, field

from regalloc_ml.features.specs import FEATURES, LLVM_COLUMNS, TensorSpec
from regalloc_ml.greedy.options import Options
from regalloc_ml.scoring.score import ScoreWeights


@dataclass(frozen=True)
class Settings:
    """The defaults are LLVM's."""

    options: Options = field(default_factory=Options)
    weights: ScoreWeights = field(default_factory=ScoreWeights)
    columns: int = LLVM_COLUMNS

    def signature(self, decision: str) -> tuple[TensorSpec, ...]:
        """The tensors of an observation for `EVICT` or `PRIORITY`."""
        return tuple(feature.spec(self.columns) for feature in FEATURES[decision])
