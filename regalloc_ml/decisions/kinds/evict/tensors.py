"""The values of the legal columns, laid out as the tensors of an eviction."""

from typing import Final, final

from librt.strings import BytesWriter, write_f32_le, write_i64_le
from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.numbers import float32

# Positions in `LLVM_FEATURES[EVICT]`.
MASK: Final = 0
IS_FREE: Final = 1
URGENT: Final = 2
BROKEN_HINTS: Final = 3
IS_HINT: Final = 4
IS_LOCAL: Final = 5
REMATERIALIZABLE: Final = 6
OPERANDS: Final = 7
READS: Final = 8
WRITES: Final = 9
UPDATES: Final = 10
INDUCTION: Final = 11
HINTS: Final = 12
START_FREQUENCY: Final = 13
END_FREQUENCY: Final = 14
HOTTEST_FREQUENCY: Final = 15
SIZE: Final = 16
WEIGHT: Final = 17
MAX_STAGE: Final = 18
MIN_STAGE: Final = 19
FEATURE_COUNT: Final = 20

_INTEGERS: Final = 1 << MASK | 1 << IS_FREE | 1 << IS_HINT | 1 << IS_LOCAL | 1 << MAX_STAGE | 1 << MIN_STAGE
# Most columns are masked, and are written in runs. By the number of 4-byte words.
_ZEROS: Final = [bytes(4 * words) for words in range(65)]


def _write_zeros(writer: BytesWriter, words: i64) -> None:
    while words:
        run = min(words, 64)
        writer.write(_ZEROS[run])
        words -= run


@final
class ColumnValues:
    """Feature f of the nth legal column is at n * FEATURE_COUNT + f, in the list for its type."""

    def __init__(self, columns: i64, capacity: i64) -> None:
        self.columns = columns
        self.capacity = capacity
        self.integers = vec[i64]([0] * (FEATURE_COUNT * capacity))
        self.floats = vec[float]([0.0] * (FEATURE_COUNT * capacity))

    def encode(self, legal: vec[i64], count: i64, progress: float) -> bytes:
        """Each float feature is divided by its largest value among `count` candidates, the legal ones first."""
        writer = BytesWriter()
        integers, floats = self.integers, self.floats
        for feature in range(i64(FEATURE_COUNT)):
            is_integer = (_INTEGERS >> feature) & 1 != 0
            words: i64 = 2 if is_integer else 1
            largest = 0.0
            if not is_integer:
                for candidate in range(count):
                    largest = max(largest, floats[candidate * FEATURE_COUNT + feature])
                largest = float32(largest)
            written: i64 = 0
            if is_integer or largest:
                for candidate in range(len(legal)):
                    _write_zeros(writer, words * (legal[candidate] - written))
                    written = legal[candidate] + 1
                    if is_integer:
                        write_i64_le(writer, integers[candidate * FEATURE_COUNT + feature])
                    else:
                        write_f32_le(writer, float32(floats[candidate * FEATURE_COUNT + feature]) / largest)
            _write_zeros(writer, words * (self.columns - written))
        write_f32_le(writer, progress)
        return writer.getvalue()
