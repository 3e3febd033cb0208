"""The policies that each route can carry, and a draw from them."""

import functools
import random
from typing import Final

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.llvm.channel.route import why_not_carried
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.layers import COLUMN, IS_CANDIDATE, NetworkInput, dense
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.policy.registry import shipped_models
from regalloc_ml.search.registry import resolve_allocator

UNTRAINED: Final = "untrained"
# Each needs a library of its own.
_NETWORKS: Final = 6
_HIDDEN: Final = 16
_INPUTS: Final = {
    EVICT: (
        NetworkInput(COLUMN, scale=0.1),
        NetworkInput(IS_CANDIDATE),
        *(
            NetworkInput(name, low=0, high=1)
            for name in ("is_free", "is_hint", "liverange_size", "use_def_density")
        ),
    ),
    PRIORITY: (
        NetworkInput("li_size", low=0, high=2.0**20, roots=2, shift=4, scale=0.5),
        NetworkInput("stage", shift=1),
        NetworkInput("weight", low=0, high=1, roots=2, shift=0.25, scale=8),
    ),
}


def draw_any(draws: random.Random, target: str) -> str:
    return draws.choice(["search", "search", "search:1", _random(draws), draws.choice(shipped_for(target))])


def draw_for_channel(draws: random.Random, target: str) -> str:
    return _random(draws) if draws.random() < 0.7 else draw_network(draws, target)


def draw_for_plugin(draws: random.Random, target: str) -> str:
    """Half are linked into the compiler, and half need a resident host."""
    if draws.random() < 0.5:
        return draw_network(draws, target)
    return draws.choice(["search", "search:1", *filter(_needs_twin, shipped_for(target))])


def draw_network(draws: random.Random, target: str) -> str:
    if draws.random() < 0.8:
        return f"{UNTRAINED}:{draws.randrange(_NETWORKS)}"
    return draws.choice([name for name in shipped_for(target) if not _needs_twin(name)])


def draw_budget(draws: random.Random, target: str) -> str:
    """A plan is made for each program, with so many episodes for each function."""
    return f"tune:{draws.choice([2, 4])}"


def shipped_for(target: str) -> list[str]:
    return [name for name in shipped_models() if load(name).policy.trained_for in (None, target)]


@functools.cache
def load(name: str) -> Allocator:
    """`untrained:SEED` has random weights, so that it differs from LLVM's heuristic more than a trained network."""
    if not name.startswith(f"{UNTRAINED}:"):
        return resolve_allocator(name)
    draws = random.Random(name)

    def weights(count: int) -> list[float]:
        return [draws.uniform(-1, 1) for _ in range(count)]

    models = []
    for decision, inputs in _INPUTS.items():
        hidden = dense([weights(_HIDDEN) for _ in inputs], weights(_HIDDEN))
        last = dense([weights(1) for _ in range(_HIDDEN)], [0.0])
        models.append(DenseNetwork(decision, llvm_signature(decision), inputs, (hidden, last)))
    return Allocator(FrozenPolicy(name, models))


def _needs_twin(name: str) -> bool:
    """Whether it answers or reads more than LLVM offers, so that the channel refuses it."""
    return why_not_carried(load(name).policy) is not None


def _random(draws: random.Random) -> str:
    return f"random:{draws.randrange(10**6)}"
