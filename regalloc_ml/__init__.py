"""ML-guided register allocation on an exact twin of LLVM 22's greedy allocator.

The names here are the public interface, which docs/api.md describes. Each is imported on first use, because
`regalloc-ml cc` starts once for every file of a build.
"""

import importlib
from typing import TYPE_CHECKING

_NAMES_BY_MODULE = {
    "workflows.allocate": ("allocate",),
    "workflows.collect.collect": ("collect",),
    "workflows.compare": ("compare",),
    "report.comparison": ("Comparison",),
    "workflows.explain.explain": ("explain",),
    "workflows.explain.explanation": ("Explanation",),
    "workflows.explain.importance": ("feature_importance",),
    "workflows.fidelity": ("fidelity",),
    "workflows.tune": ("tune",),
    "features.column": ("Column",),
    "features.extra": ("feature",),
    "features.specs": ("EVICT", "PRIORITY"),
    "greedy.options": ("Options",),
    "workflows.capture": ("capture",),
    "logs.dataframe": ("read_dataframe",),
    "logs.reader": ("Reader",),
    "policy.python": ("Advisor", "Observation"),
    "policy.registry": ("resolve_policy",),
    "policy.sampled": ("Sampling",),
    "episode.environments": ("EvictionEnv", "PriorityEnv"),
    "episode.agent": ("Agent", "run_episode"),
    "episode.episode": ("Episode",),
    "episode.settings": ("Settings",),
    "scoring.score": ("ScoreWeights",),
    "scoring.work": ("WorkWeights",),
    "support.errors": ("RegallocError",),
    "trace.files": ("find_traces", "read_trace"),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if TYPE_CHECKING:
    from regalloc_ml.episode.agent import Agent as Agent
    from regalloc_ml.episode.agent import run_episode as run_episode
    from regalloc_ml.episode.environments import EvictionEnv as EvictionEnv
    from regalloc_ml.episode.environments import PriorityEnv as PriorityEnv
    from regalloc_ml.episode.episode import Episode as Episode
    from regalloc_ml.episode.settings import Settings as Settings
    from regalloc_ml.features.column import Column as Column
    from regalloc_ml.features.extra import feature as feature
    from regalloc_ml.features.specs import EVICT as EVICT
    from regalloc_ml.features.specs import PRIORITY as PRIORITY
    from regalloc_ml.greedy.options import Options as Options
    from regalloc_ml.logs.dataframe import read_dataframe as read_dataframe
    from regalloc_ml.logs.reader import Reader as Reader
    from regalloc_ml.policy.python import Advisor as Advisor
    from regalloc_ml.policy.python import Observation as Observation
    from regalloc_ml.policy.registry import resolve_policy as resolve_policy
    from regalloc_ml.policy.sampled import Sampling as Sampling
    from regalloc_ml.report.comparison import Comparison as Comparison
    from regalloc_ml.scoring.score import ScoreWeights as ScoreWeights
    from regalloc_ml.scoring.work import WorkWeights as WorkWeights
    from regalloc_ml.support.errors import RegallocError as RegallocError
    from regalloc_ml.trace.files import find_traces as find_traces
    from regalloc_ml.trace.files import read_trace as read_trace
    from regalloc_ml.workflows.allocate import allocate as allocate
    from regalloc_ml.workflows.capture import capture as capture
    from regalloc_ml.workflows.collect.collect import collect as collect
    from regalloc_ml.workflows.compare import compare as compare
    from regalloc_ml.workflows.explain.explain import explain as explain
    from regalloc_ml.workflows.explain.explanation import Explanation as Explanation
    from regalloc_ml.workflows.explain.importance import feature_importance as feature_importance
    from regalloc_ml.workflows.fidelity import fidelity as fidelity
    from regalloc_ml.workflows.tune import tune as tune
else:
    # Hidden from type checkers, which would otherwise accept any misspelled name.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
