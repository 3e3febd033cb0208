"""Unpack consecutive records whose text is exactly LLVM's. The reader takes all others one by one.

A priority record is only 60 bytes, so this loop is compiled, and compares the text a word at a time.
"""

from typing import Final

from librt.strings import BytesWriter, read_i64_le
from mypy_extensions import i64

from regalloc_ml.logs.format import OBSERVATION_LINE, OUTCOME_LINE

# The text before a record's tensors, and between them and its reward, for the commonest numbers.
_HEADS: Final = [OBSERVATION_LINE % number for number in range(2000)]
_MIDDLES: Final = [b"\n" + OUTCOME_LINE % number for number in range(2000)]
_LINE_BREAK: Final = 10


def unpack_run(
    buffer: bytes,
    start: i64,
    number: i64,
    size: i64,
    reward_size: i64,
    tensors: bytearray,
    rewards: bytearray,
) -> tuple[i64, i64]:
    """Append the records at `start`, numbered from `number`; return the position and the number after them.

    A record has `size` bytes of tensors and, unless `reward_size` is 0, an outcome.
    """
    new_tensors, new_rewards = BytesWriter(), BytesWriter()
    while True:
        is_common = number < len(_HEADS)
        head = _HEADS[number] if is_common else OBSERVATION_LINE % number
        middle = _MIDDLES[number] if is_common else b"\n" + OUTCOME_LINE % number
        tensors_end = start + len(head) + size
        end = tensors_end + len(middle) + reward_size if reward_size else tensors_end
        if end >= len(buffer) or buffer[end] != _LINE_BREAK or not _holds(buffer, start, head):
            break
        if reward_size:
            if not _holds(buffer, tensors_end, middle):
                break
            new_rewards.write(buffer[end - reward_size : end])
        new_tensors.write(buffer[tensors_end - size : tensors_end])
        start = end + 1
        number += 1
    tensors.extend(new_tensors.getvalue())
    rewards.extend(new_rewards.getvalue())
    return start, number


def _holds(buffer: bytes, start: i64, text: bytes) -> bool:
    """For a text of at least one word that the buffer has room for."""
    last: i64 = len(text) - 8
    at: i64 = 0
    while at < last:
        if read_i64_le(buffer, start + at) != read_i64_le(text, at):
            return False
        at += 8
    return read_i64_le(buffer, start + last) == read_i64_le(text, last)
