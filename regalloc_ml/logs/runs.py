"""Check and unpack many consecutive records at once.

A priority record is 60 bytes, so a Python step for each would cap the reader near 30 MB/s. But records whose
numbers have equally many digits are equally long: such a run is an array, and the text between its tensors
can be compared with the expected text in a few operations.
"""

from typing import Final

import numpy as np

from regalloc_ml.logs.format import CONTEXT_START, OBSERVATION_LINE, OUTCOME_LINE

_BLOCK: Final = 1000
_WINDOW: Final = 2**16
_CACHED_BLOCKS: Final = 64

# The range of a block's numbers, its record type, and its text before and after the tensors.
_Block = tuple[int, int, np.dtype[np.void], bytes, bytes]


class RunUnpacker:
    """For records with `size` bytes of tensors and, unless `reward_size` is 0, an outcome."""

    def __init__(self, size: int, reward_size: int) -> None:
        self.size, self.reward_size = size, reward_size
        self._blocks: dict[int, _Block] = {}

    def unpack(
        self, buffer: bytes, start: int, number: int, tensors: bytearray, rewards: bytearray
    ) -> tuple[int, int, int]:
        """Append some of the records at `start`, which are numbered from `number`.

        Returns the position and the number after them, and how many of the following records the caller must
        take one by one, because they are incomplete or their text is not exactly LLVM's.
        """
        limit = min(len(buffer), start + _WINDOW + 16 * self.size)
        # Tensors that happen to hold this text only make the run shorter.
        if (context := buffer.find(CONTEXT_START, start, limit)) >= 0:
            limit = context
        while start < limit:
            first, end, record, heads, middles = self._blocks.get(number) or self._find_block(number)
            stride = record.itemsize
            count = min(end - number, (limit - start) // stride)
            if not count:
                return start, number, 1
            run = np.frombuffer(buffer, record, count, start)
            head, middle = run["head"], run["middle"]
            stop = start + count * stride
            if not (
                heads.startswith(head.tobytes(), (number - first) * head.itemsize)
                and middles.startswith(middle.tobytes(), (number - first) * middle.itemsize)
                and buffer[start + stride - 1 : stop : stride] == b"\n" * count
            ):
                return start, number, count
            tensors += run["tensors"].tobytes()
            rewards += run["reward"].tobytes()
            start = stop
            number += count
        return start, number, 0

    def _find_block(self, number: int) -> _Block:
        """The numbers around this one that have equally many digits; kept under the first of them."""
        if number < _BLOCK:
            first, end = (0, 10) if number < 10 else (10, 100) if number < 100 else (100, _BLOCK)
        else:
            first = number - number % _BLOCK
            end = first + _BLOCK
        if first not in self._blocks:
            if len(self._blocks) == _CACHED_BLOCKS:
                self._blocks.popitem()
            heads = [OBSERVATION_LINE % each for each in range(first, end)]
            middles = [b"\n" + OUTCOME_LINE % each if self.reward_size else b"" for each in range(first, end)]
            names = ("head", "tensors", "middle", "reward", "end")
            sizes = (len(heads[0]), self.size, len(middles[0]), self.reward_size, 1)
            record = np.dtype([(name, f"V{size}") for name, size in zip(names, sizes, strict=True)])
            self._blocks[first] = (first, end, record, b"".join(heads), b"".join(middles))
        return self._blocks[first]
