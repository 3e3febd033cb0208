"""Read what the capture plugin wrote."""

from typing import Final

from regalloc_ml.trace.columns import FUNCTION, REFUSAL, SCORE, ColumnReader, pack_record, split_records
from regalloc_ml.trace.module import RecordedScore, Refusal, Trace, parse_records

_STARTED_LATE: Final = (
    "llc starts after the point of capture; use -start-before=machine-scheduler or an earlier pass"
)


def convert(raw: bytes, *, module: str, origin: dict[str, object]) -> Trace:
    """Make a trace of the plugin's output for one module."""
    kept = []
    refused = []
    position = 0
    # Why the function whose score comes next is not in the trace.
    cause: str | None = _STARTED_LATE
    for tag, body in split_records(raw):
        if tag == REFUSAL:
            reader = ColumnReader(body)
            _, cause = reader.text(), reader.text()
        elif tag == SCORE and cause is not None:
            refused.append(Refusal(position, ColumnReader(body).text(), cause))
        else:
            kept.append(pack_record(tag, body))
        if tag == FUNCTION:
            cause = None
        elif tag == SCORE:
            position, cause = position + 1, _STARTED_LATE
    return Trace(module, origin, parse_records(b"".join(kept)), refused)


def read_scores(raw: bytes) -> list[tuple[str, RecordedScore]]:
    """LLVM's score for each function, in the order in which it compiled them."""
    return [RecordedScore.decode(body) for tag, body in split_records(raw) if tag == SCORE]
