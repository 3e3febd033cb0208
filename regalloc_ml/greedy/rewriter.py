# LLVM's counterpart: VirtRegRewriter in VirtRegMap.cpp.
"""Replace virtual registers by the physical ones that they were given."""

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.greedy.state import State


def rewrite(state: State) -> None:
    code = state.code
    for row in state.dead_remats:
        code.erase(row)
    code.assignment = vec[i64]([interval.physical for interval in state.intervals.all])
    code.original = vec[i64]([interval.original for interval in state.intervals.all])
    code.live_segments = vec[vec[i64]]([interval.segments for interval in state.intervals.all])
    code.substitute(state.registers)
