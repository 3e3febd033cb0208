"""Development mode's part of an episode: turn its decisions into the records of a training log."""

from typing import NamedTuple

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.tensor_spec import REWARD, TensorSpec
from regalloc_ml.logs.writer import log_features
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.network.model import float32_bytes
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.priority_order import lost_orders
from regalloc_ml.support.errors import RegallocError


class Recording(NamedTuple):
    """One function's part of the logs."""

    function: str
    score: float
    # By kind of decision; each has all the tensors of `Recorder.features`.
    records: dict[str, list[bytes]]
    # The default's answers that are not among the records, because a model could not have given them.
    masked: int = 0
    # Whether the policy's priorities lost their order.
    lost_order: bool = False


class Recorder:
    """Runs a policy as release mode does, and adds a model's outputs to each decision."""

    def __init__(self, policy: Policy, settings: Settings, logits_name: str | None = None) -> None:
        self._logits_name = logits_name
        self.agent = Agent(policy, settings)
        self.kinds = tuple(self.agent.layouts)
        model = policy.unsampled()
        self._models = Agent(model, self.agent.settings).runners if model.models else {}

    def features(self, decision: str) -> tuple[TensorSpec, ...]:
        """The header of one kind's log."""
        layout = self.agent.layouts[decision]
        outputs = [layout.kind.answers.output_spec(layout.columns)] if decision in self._models else []
        if outputs and self._logits_name and isinstance(layout.kind.answers, Choice):
            if self._logits_name in (
                spec.name for spec in (*layout.signature, layout.kind.answers.spec, REWARD)
            ):
                raise RegallocError(
                    f"the logits cannot be called {self._logits_name!r}: a log has that tensor"
                )
            outputs = [outputs[0]._replace(name=self._logits_name)]
        return log_features(decision, layout.signature, outputs)

    def record(self, decision: str, observation: bytes, answer: float) -> bytes:
        model = self._models.get(decision)
        outputs = float32_bytes(model.outputs(observation)) if model else b""
        return observation + outputs + self.agent.layouts[decision].kind.answers.encode(answer)

    def run(self, function: Function) -> Recording:
        records: dict[str, list[bytes]] = {decision: [] for decision in self.kinds}

        def listen(decision: str, observation: bytes, answer: float) -> None:
            records[decision].append(self.record(decision, observation, answer))

        episode = Episode(function, self.agent, (), listener=listen)
        with lost_orders() as lost:
            score = episode.finish().score
        masked = sum(episode.asked(decision) - len(own) for decision, own in records.items())
        return Recording(function.name, score, records, masked, bool(lost))
