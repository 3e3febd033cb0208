"""Write models/linear, whose weights are set by hand to imitate LLVM's eviction heuristic.

The rule: of the columns lighter than the range being allocated, take the one with the fewest broken hints,
then the lightest; if none is lighter, evict nothing.
"""

from pathlib import Path

from regalloc_ml.features.specs import EVICT, llvm_signature
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.policy.model import DIFFERENCE, IS_CANDIDATE, Input, Model, dense
from regalloc_ml.policy.policy import FrozenPolicy

STEP = 2.0**-60

# Every input lies between 0 and 1, and each weight outweighs those after it.
WEIGHTS = {
    # 0 if the column is lighter than the candidate, else 1: a clip this narrow is a step.
    Input("use_def_density", DIFFERENCE, nan=0, low=-STEP, high=0, shift=-STEP, scale=1 / STEP): -32.0,
    # Evicting nothing ranks below every lighter column and above the others.
    Input(IS_CANDIDATE, low=0, high=1): 16.0,
    Input("nr_broken_hints", low=0, high=1): -8.0,
    # NaN marks an unspillable range, the heaviest. The roots keep small weights apart in the float32 sum.
    Input("use_def_density", nan=1, low=0, high=1, roots=2): -1.0,
}


def linear_policy() -> FrozenPolicy:
    layer = dense([[weight] for weight in WEIGHTS.values()], [0.0])
    origin = {
        "description": "Hand-set weights that imitate LLVM's eviction heuristic. Not trained.",
        "command": "python scripts/write_linear_model.py",
    }
    return FrozenPolicy(
        "linear", [Model(EVICT, llvm_signature(EVICT), tuple(WEIGHTS), (layer,))], None, origin
    )


if __name__ == "__main__":
    save_policy(linear_policy(), Path(__file__).resolve().parent.parent / "models" / "linear", overwrite=True)
