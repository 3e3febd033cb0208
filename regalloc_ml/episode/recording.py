"""Development mode's part of an episode: turn its decisions into the records of a training log."""

from typing import Final, NamedTuple

from regalloc_ml.episode.agent import Agent, run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.specs import EVICT, FEATURES, FLOAT, PRIORITY, TensorSpec
from regalloc_ml.greedy.state import State
from regalloc_ml.logs.writer import answer_bytes, log_features
from regalloc_ml.machine.function import Function
from regalloc_ml.network.model import float32_bytes
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.sampled import SampledPolicy

LOGITS: Final = "logits"
PRIORITY_MEAN: Final = "priority_mean"


class Recording(NamedTuple):
    """One function's part of the two logs."""

    function: str
    score: float
    # By decision; each has all the tensors of `Recorder.features`.
    records: dict[str, list[bytes]]
    # The heuristic's evictions that are not among the records, because a model could not have made them.
    masked: int = 0


class Recorder:
    """Runs a policy as release mode does, and adds a model's outputs to each decision."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self.agent = Agent(policy, settings)
        model = policy.model if isinstance(policy, SampledPolicy) else policy
        self._model = Agent(model if isinstance(model, FrozenPolicy) else None, self.agent.settings)

    def features(self, decision: str) -> tuple[TensorSpec, ...]:
        """The header of the log for `EVICT` or `PRIORITY`."""
        settings = self.agent.settings
        outputs = []
        if decision == EVICT and self._model.eviction is not None:
            outputs.append(TensorSpec(LOGITS, FLOAT, (1, settings.columns)))
        if decision == PRIORITY and self._model.priority is not None:
            outputs.append(TensorSpec(PRIORITY_MEAN, FLOAT, (1,)))
        return log_features(decision, settings.signature(decision), outputs)

    def record(self, decision: str, observation: bytes, answer: float) -> bytes:
        outputs = b""
        if decision == EVICT and self._model.eviction is not None:
            outputs = float32_bytes(self._model.eviction.logits(observation))
        if decision == PRIORITY and self._model.priority is not None:
            outputs = float32_bytes([self._model.priority.priority(observation)])
        return observation + outputs + answer_bytes(decision, answer)

    def run(self, function: Function | State) -> Recording:
        records: dict[str, list[bytes]] = {decision: [] for decision in FEATURES}

        def listen(decision: str, observation: bytes, answer: float) -> None:
            records[decision].append(self.record(decision, observation, answer))

        outcome = run_episode(function, self.agent, listen)
        name = function.function.name if isinstance(function, State) else function.name
        return Recording(name, outcome.score, records, outcome.decisions - len(records[EVICT]))
