"""The observations that an exported model is checked on, and the judgement of its answers."""

import dataclasses
from collections.abc import Sequence
from typing import Final

import numpy as np

from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.records import Records, as_records
from regalloc_ml.features.tensor_spec import FLOAT
from regalloc_ml.policy.network.arrays import Floats, forward, layer_arrays
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.rule.model import RuleModel
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.places import Places
from regalloc_ml.training.inputs import preprocess
from regalloc_ml.training.tasks import Record, networks_of

_LOGGED: Final = 1000
_FUNCTION_SHARE: Final = 30
# Every so many logged observations are also shown with a tie, and with values that are not finite.
_ALTERED_EVERY: Final = 10
# Relative to the sum of the magnitudes of all terms: a few float32 roundings.
_ROUNDING: Final = 2.0**-21


class Probes:
    """Observations that the policy meets on some traces, and the frozen model's answers to them."""

    def __init__(self, policy: Policy, decision: str, settings: Settings, traces: Places = ()) -> None:
        if not isinstance(model := policy.models[decision], DenseNetwork | RuleModel):
            raise RegallocError(
                f"only dense networks can be exported, and rules, and the {decision} model of {policy.name} is none; "
                "distil it into a network with Cloning.teacher"
            )
        self.model: DenseNetwork | RuleModel = dataclasses.replace(
            model, signature=settings.signature(decision)
        )
        logged = _logged(policy, decision, settings, traces)
        altered = logged[::_ALTERED_EVERY]
        parts = [logged, _unbounded(self.model, altered, np.nan), _unbounded(self.model, altered, np.inf)]
        runner = self.model.runner(self.model.signature)
        if self.model.is_choice:
            parts.append(_tied(altered, [runner.choose(record.tobytes()) for record in altered]))
        self.records = np.concatenate(parts)
        self.outputs = np.array([runner.outputs(record.tobytes()) for record in self.records])
        self._answers = np.array([runner.choose(record.tobytes()) for record in self.records])

    def judge(self, artifact: str, answers: Sequence[float]) -> int:
        """How many answers differ from the frozen model's. Raises unless rounding explains them."""
        given, expected, model = np.array(answers, np.float64), self._answers, self.model
        if len(given) != len(self.records):
            raise RegallocError(f"{artifact} gave {len(given)} answers to {len(self.records)} observations")
        best = self.outputs.max(axis=1)
        if isinstance(model, RuleModel):
            # Its C++ does the same operations in the same order.
            is_close = given == expected
        elif model.is_choice:
            is_given = np.arange(self.outputs.shape[1]) == given[:, None]
            is_close = best - np.where(is_given, self.outputs, -np.inf).max(axis=1) <= self._slack(model)
            # Rounding may part two equal columns now and then, but not as a rule.
            is_tie = (self.outputs == best[:, None]).sum(axis=1) > 1
            if 2 * (is_tie & (given != expected)).sum() > is_tie.sum():
                is_close &= ~is_tie | (given == expected)
        else:
            is_close = (
                np.abs(given - best) <= self._slack(model) * abs(model.scale) + np.abs(best) * _ROUNDING
            )
        if not is_close.all():
            first = int(np.argmin(is_close))
            raise RegallocError(
                f"{artifact} differs from the frozen policy by more than rounding on {(~is_close).sum()} of "
                f"{len(given)} observations: it answers {given[first]:.9g} in place of {expected[first]:.9g}"
            )
        return int((given != expected).sum())

    def _slack(self, model: DenseNetwork) -> Floats:
        """For each observation, how far another order of summing could move an output."""
        choices = preprocess(model, self.records)
        layers = list(map(layer_arrays, model.layers))
        sizes = forward(choices.rows, layers, lambda x, kernel, bias: abs(x) @ abs(kernel) + abs(bias), abs)
        return np.asarray(_ROUNDING * np.maximum.reduceat(sizes, choices.starts()[:-1]), np.float32)


def _logged(policy: Policy, decision: str, settings: Settings, traces: Places) -> Records:
    signature = settings.signature(decision)
    parts, count, failure = [], 0, ""
    with open_pool(1) as pool:
        for _, result in pool.map(
            Record(networks_of(policy), settings, [decision], _FUNCTION_SHARE), stream_work(traces)
        ):
            # The bundled traces of another target may need more columns than the model has.
            if isinstance(result, Failure):
                failure = f" ({result.message})"
                continue
            parts.append(as_records(result.observations[decision], signature))
            count += len(parts[-1])
            if count >= _LOGGED:
                break
    if not count:
        raise RegallocError(f"the traces hold no {decision} decision to check the export on{failure}")
    return np.concatenate(parts)


def _unbounded(model: DenseNetwork | RuleModel, records: Records, value: float) -> Records:
    """Each with the value in one float feature: in every other column, or in all."""
    changed = records.copy()
    names = [spec.name for spec in model.signature if spec.type == FLOAT]
    for index in range(len(changed) if names else 0):
        changed[names[index % len(names)]][index][..., :: 1 + index // len(names) % 2] = value
    return changed


def _tied(records: Records, chosen: Sequence[int]) -> Records:
    """Each with the chosen register's column copied over a neighbour's."""
    changed = records.copy()
    columns = changed["mask"].shape[-1]
    for name in changed.dtype.names or ():
        if changed[name].shape[2:3] == (columns,):
            for tensor, column in zip(changed[name], chosen, strict=True):
                if column < columns - 1:
                    tensor[:, (column + 1) % (columns - 1)] = tensor[:, column]
    return changed
