"""Behavioural cloning: learn to give the answers in a stream of demonstrations.

Only the order of priorities matters, so a priority network learns which of two ranges of a function comes
first. That makes it a choice between two columns. Any other number is fitted by least squares.
"""

from collections.abc import Iterator
from typing import Any, Final

import numpy as np

from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.config import Cloning
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.demonstrations import Demonstration, Demonstrations
from regalloc_ml.training.framework import Tensor, tf
from regalloc_ml.training.inputs import preprocess
from regalloc_ml.training.methods.method import GradientMethod, Metrics, averaged, seeds
from regalloc_ml.training.network import Network
from regalloc_ml.training.tasks import Models

# Decisions are preprocessed and shuffled this many at a time, with at most `_FUNCTION_SHARE` of one function.
_POOL: Final = 8192
_FUNCTION_SHARE: Final = 128

_Batch = tuple[Any, ...]


class CloningMethod(GradientMethod[Cloning]):
    def __init__(self, stage: Cloning, models: Models, corpus: Corpus) -> None:
        super().__init__(stage, models, corpus)
        self.sources = {name: Demonstrations(name, corpus, stage) for name in stage.decisions}
        self._error: BaseException | None = None

    def run_round(self, random: np.random.Generator) -> Metrics:
        metrics: Metrics = {}
        for decision, seed in zip(self.networks, seeds(random, len(self.networks)), strict=True):
            steps = [self.descend[decision](*batch) for batch in self._dataset(decision, seed)]
            if self._error:
                raise self._error
            metrics |= averaged(decision, steps)
        return metrics

    def loss(self, network: Network, *batch: Tensor) -> dict[str, Tensor]:
        rows, mask, answers = batch
        if not network.model.is_choice and network.model.decision != PRIORITY:
            scale, offset = network.model.scaling
            return {"loss": tf.reduce_mean(tf.square(network.outputs(rows) - (answers - offset) / scale))}
        log_probabilities, columns = network.log_probabilities(rows, mask), tf.cast(answers, tf.int32)
        agrees = tf.argmax(log_probabilities, axis=1, output_type=tf.int32) == columns
        return {
            "loss": -tf.reduce_mean(tf.gather(log_probabilities, columns, batch_dims=1)),
            "agreement": tf.reduce_mean(tf.cast(agrees, tf.float32)),
        }

    def _dataset(self, decision: str, seed: int) -> Any:
        def batches() -> Iterator[_Batch]:
            # tf.data would bury the message in a traceback of its own.
            try:
                yield from self._batches(decision, np.random.default_rng(seed))
            except (RegallocError, OSError, KeyboardInterrupt) as error:
                self._error = error

        signature = (
            self.networks[decision].rows_spec(),
            tf.TensorSpec((None, None), tf.bool),
            tf.TensorSpec((None,), tf.float32),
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
            answers = np.concatenate([each.answers for each in pool]).astype(np.float32)
            choices = preprocess(self.models[decision], records)
            choices = choices._replace(mask=choices.mask.reshape(count, -1))
            starts = choices.starts()
            for batch in np.array_split(random.permutation(count), count // size):
                yield *choices.take(batch, starts), answers[batch]


def _examples(decision: str, function: Demonstration, random: np.random.Generator) -> Demonstration:
    """Some of a function's decisions with their answers, or pairs of its priorities with the higher one's place."""
    count = len(function.answers)
    if decision == PRIORITY:
        pairs = random.integers(count, size=(min(count, _FUNCTION_SHARE), 2))
        return Demonstration(function.records[pairs.ravel()], function.answers[pairs].argmax(axis=1))
    taken = random.permutation(count)[:_FUNCTION_SHARE]
    return Demonstration(function.records[taken], function.answers[taken])
