"""Read what the capture plugin wrote."""

from regalloc_ml.trace.columns import SCORE, split_records
from regalloc_ml.trace.module import RecordedScore, Trace, parse_records


def convert(raw: bytes, *, module: str, origin: dict[str, object]) -> Trace:
    """Make a trace of the plugin's output for one module."""
    return Trace(module, origin, parse_records(raw))


def read_scores(raw: bytes) -> list[tuple[str, RecordedScore]]:
    """LLVM's score for each function, in the order in which it compiled them."""
    return [RecordedScore.decode(body) for tag, body in split_records(raw) if tag == SCORE]
