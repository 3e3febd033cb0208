"""Stream a training log, byte for byte as LLVM's development mode writes it."""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.spec_json import SignatureJson, signature_from_json, spec_to_json
from regalloc_ml.features.tensor_spec import REWARD, TensorSpec, tables_in, tensor_spans
from regalloc_ml.logs.format import OBSERVATION_LINE, OUTCOME_LINE, Header, context_line, header_line
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.reading import validated


def log_features(
    decision: str, signature: Sequence[TensorSpec], extra_outputs: Sequence[TensorSpec] = ()
) -> tuple[TensorSpec, ...]:
    """A log's tensors in LLVM's order: the inputs, the model's extra outputs, the decision."""
    return (*signature, *extra_outputs, find_kind(decision).answers.spec)


def answer_bytes(decision: str, answer: float) -> bytes:
    """The decision's tensor."""
    return find_kind(decision).answers.encode(answer)


class LogWriter:
    """Takes, for each function, `begin_function`, its observations, and `end_function` with its score."""

    def __init__(self, stream: BinaryIO, features: Sequence[TensorSpec]) -> None:
        # Going through the reader's check keeps us from writing what it would refuse.
        entries = validated([spec_to_json(spec) for spec in features], SignatureJson)
        header = Header(signature_from_json(entries), REWARD)
        self._stream = stream
        self._features, self._size = header.features, header.observation_size
        self._has_tables = bool(tables_in(features))
        self._function: str | None = None
        self._unrewarded: int | None = None
        # LLVM counts by name, so it numbers on where a name comes again.
        self._counts: dict[str, int] = {}
        stream.write(header_line(header))

    def begin_function(self, name: str) -> None:
        self.check_complete()
        self._function = name
        self._stream.write(context_line(name))

    def write_observation(self, *tensors: bytes) -> None:
        """Log one decision; the pieces together are all of the header's tensors."""
        record = b"".join(tensors)
        if self._function is None:
            raise ValueError("an observation comes before begin_function")
        size = list(tensor_spans(self._features, record))[-1].stop if self._has_tables else self._size
        if len(record) != size:
            raise ValueError(f"the observation has {len(record)} bytes, but the header says {size}")
        self._reward(0.0)
        number = self._counts.get(self._function, 0)
        self._counts[self._function] = number + 1
        self._stream.write(OBSERVATION_LINE % number + record + b"\n")
        self._unrewarded = number

    def end_function(self, score: float) -> None:
        """Reward the last observation with the score. A function without decisions has nowhere to keep it."""
        self._reward(score)
        self._function = None

    def write_function(self, name: str, records: Iterable[bytes], score: float) -> None:
        self.begin_function(name)
        for record in records:
            self.write_observation(record)
        self.end_function(score)

    def check_complete(self) -> None:
        if self._unrewarded is not None:
            raise ValueError(f"the function {self._function} has not been given its score")

    def _reward(self, reward: float) -> None:
        if self._unrewarded is not None:
            self._stream.write(OUTCOME_LINE % self._unrewarded + struct.pack("f", reward) + b"\n")
            self._unrewarded = None


@contextlib.contextmanager
def write_log(path: str | os.PathLike[str], features: Sequence[TensorSpec]) -> Iterator[LogWriter]:
    """A writer of observations with these `features`. Its file appears at `path` only when it is complete."""
    with atomic_write(Path(path)) as stream:
        writer = LogWriter(stream, features)
        yield writer
        writer.check_complete()
