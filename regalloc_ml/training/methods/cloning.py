"""Behavioural cloning: learn to give the answers in a stream of demonstrations.

Only the order of priorities matters, so a priority network learns which of two ranges of a function comes
first. That makes both decisions a choice among columns, with one loss.
"""

import functools
from collections.abc import Iterator
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.config import Cloning
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.demonstrations import Demonstration, Demonstrations
from regalloc_ml.training.framework import tf
from regalloc_ml.training.inputs import legal_mask, preprocess
from regalloc_ml.training.methods.method import Method, Metrics, averaged, seeds
from regalloc_ml.training.network import Network, Tensor
from regalloc_ml.training.tasks import Models

# Decisions are preprocessed and shuffled this many at a time, with at most `_FUNCTION_SHARE` of one function.
_POOL: Final = 8192
_FUNCTION_SHARE: Final = 128

_Batch = tuple[NDArray[Any], ...]


class CloningMethod(Method):
    def __init__(self, stage: Cloning, models: Models, corpus: Corpus) -> None:
        super().__init__(models, corpus)
        self.stage = stage
        self.sources = {
            decision: Demonstrations(decision, corpus, stage.logs) for decision in stage.decisions
        }
        self.networks = {
            decision: Network(models[decision], stage.weight_decay) for decision in stage.decisions
        }
        self.optimizers = {decision: network.adam for decision, network in self.networks.items()}
        self.descend = {
            decision: network.descent(functools.partial(_loss, network))
            for decision, network in self.networks.items()
        }
        self._error: BaseException | None = None

    def run_round(self, random: np.random.Generator) -> Metrics:
        metrics: Metrics = {}
        for decision, seed in zip(self.networks, seeds(random, len(self.networks)), strict=True):
            steps = [self.descend[decision](*batch) for batch in self._dataset(decision, seed)]
            if self._error:
                raise self._error
            metrics |= averaged(decision, steps)
            self.models[decision] = self.networks[decision].freeze()
        return metrics

    def _dataset(self, decision: str, seed: int) -> Any:
        def batches() -> Iterator[_Batch]:
            # tf.data would bury the message in a traceback of its own.
            try:
                yield from self._batches(decision, np.random.default_rng(seed))
            except (RegallocError, OSError, KeyboardInterrupt) as error:
                self._error = error

        signature = (
            tf.TensorSpec((None, len(self.models[decision].inputs)), tf.float32),
            tf.TensorSpec((None, None), tf.bool),
            tf.TensorSpec((None,), tf.int32),
        )
        return tf.data.Dataset.from_generator(batches, output_signature=signature).take(self.stage.steps)

    def _batches(self, decision: str, random: np.random.Generator) -> Iterator[_Batch]:
        stream, size = self.sources[decision].stream(random), self.stage.batch_size
        while True:
            pool, count = [], 0
            while count < max(min(_POOL, size * self.stage.steps), size):
                pool.append(_examples(decision, next(stream), random))
                count += len(pool[-1].answers)
            records = np.concatenate([each.records for each in pool])
            answers = np.concatenate([each.answers for each in pool]).astype(np.int32)
            choices = preprocess(self.models[decision].inputs, records, legal_mask(decision, records))
            choices = choices._replace(mask=choices.mask.reshape(count, -1))
            starts = choices.starts()
            for batch in np.array_split(random.permutation(count), count // size):
                yield *choices.take(batch, starts), answers[batch]


def _examples(decision: str, function: Demonstration, random: np.random.Generator) -> Demonstration:
    """Some of a function's eviction decisions, or pairs of its ranges; each with the winning column."""
    count = len(function.answers)
    if decision == EVICT:
        taken = random.permutation(count)[:_FUNCTION_SHARE]
        return Demonstration(function.records[taken], function.answers[taken])
    pairs = random.integers(count, size=(min(count, _FUNCTION_SHARE), 2))
    return Demonstration(function.records[pairs.ravel()], function.answers[pairs].argmax(axis=1))


def _loss(network: Network, rows: Tensor, mask: Tensor, answers: Tensor) -> dict[str, Tensor]:
    log_probabilities = network.log_probabilities(rows, mask)
    agrees = tf.argmax(log_probabilities, axis=1, output_type=tf.int32) == answers
    return {
        "loss": -tf.reduce_mean(tf.gather(log_probabilities, answers, batch_dims=1)),
        "agreement": tf.reduce_mean(tf.cast(agrees, tf.float32)),
    }
