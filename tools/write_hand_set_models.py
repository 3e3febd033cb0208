"""Write models/linear and models/densest, whose weights are set by hand."""

from pathlib import Path

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.greedy.liveness.ranges import STAGE_SPLIT
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import DIFFERENCE, IS_CANDIDATE, NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy

STEP = 2.0**-60

# Every input lies between 0 and 1, and each weight outweighs those after it.
WEIGHTS = {
    # 0 if the column is lighter than the candidate, else 1: a clip this narrow is a step.
    NetworkInput("use_def_density", DIFFERENCE, nan=0, low=-STEP, high=0, shift=-STEP, scale=1 / STEP): -32.0,
    # Evicting nothing ranks below every lighter column and above the others.
    NetworkInput(IS_CANDIDATE, low=0, high=1): 16.0,
    NetworkInput("nr_broken_hints", low=0, high=1): -8.0,
    # NaN marks an unspillable range, the heaviest. The roots keep small weights apart in the float32 sum.
    NetworkInput("use_def_density", nan=1, low=0, high=1, roots=2): -1.0,
}


def _policy(name: str, model: DenseNetwork, description: str) -> FrozenPolicy:
    origin = {"description": description, "command": "python tools/write_hand_set_models.py"}
    return FrozenPolicy(name, [model], None, origin)


def linear_policy() -> FrozenPolicy:
    """Of the columns lighter than the range being allocated, take the one with the fewest broken hints, then
    the lightest; if none is lighter, evict nothing."""
    layer = dense([[weight] for weight in WEIGHTS.values()], [0.0])
    model = DenseNetwork(EVICT, llvm_signature(EVICT), tuple(WEIGHTS), (layer,))
    return _policy("linear", model, "Hand-set weights that imitate LLVM's eviction heuristic. Not trained.")


def densest_policy() -> FrozenPolicy:
    """Long ranges first, as in LLVM. But of the deferred ones, which wait to be split, the heaviest first:
    the earlier a range is split, the more room its pieces find."""
    # The first input minus the second is 0 for a deferred range and -1 for any other. It switches between two
    # hidden units: the weight's, which stays within 16, and the size's, which starts there.
    rows = {
        NetworkInput("stage", low=STAGE_SPLIT - 1, high=STAGE_SPLIT, shift=STAGE_SPLIT): (128.0, -128.0),
        NetworkInput("stage", low=STAGE_SPLIT, high=STAGE_SPLIT + 1, shift=STAGE_SPLIT): (-128.0, 128.0),
        NetworkInput("weight", low=0, high=2.0**32, roots=3): (1.0, 0.0),
        NetworkInput("li_size", low=0, high=2.0**26, roots=2): (0.0, 1.0),
    }
    layers = dense(rows.values(), [0.0, -112.0]), dense([[1.0], [1.0]], [0.0])
    model = DenseNetwork(PRIORITY, llvm_signature(PRIORITY), tuple(rows), layers)
    return _policy(
        "densest", model, "Hand-set priorities: by size, and by weight once deferred. Not trained."
    )


if __name__ == "__main__":
    for policy in (linear_policy(), densest_policy()):
        save_policy(policy, Path(__file__).resolve().parent.parent / "models" / policy.name, overwrite=True)
