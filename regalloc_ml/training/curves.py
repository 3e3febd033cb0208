"""Metrics for TensorBoard."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from regalloc_ml.training.framework import tf, tf_writing


class Curves:
    """Holds points back until their checkpoint exists, so that a resumed run draws none twice."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with tf_writing(folder):
            self._writer = tf.summary.create_file_writer(str(folder))
        self._waiting: list[tuple[int, Mapping[str, float]]] = []

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        self._waiting.append((step, metrics))

    def flush(self) -> None:
        # Unlike `tf.summary.scalar`, this works without the TensorBoard package.
        summary = tf.compat.v1.Summary
        with tf_writing(self._folder), self._writer.as_default():
            for step, metrics in self._waiting:
                values = [summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
                tf.summary.experimental.write_raw_pb(summary(value=values).SerializeToString(), step)
            self._writer.flush()
        self._waiting.clear()

    def close(self) -> None:
        # Every point has been flushed, or has failed with its own message.
        with contextlib.suppress(tf.errors.OpError):
            self._writer.close()
