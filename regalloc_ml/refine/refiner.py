"""HEADER"""

from typing import Final, NamedTuple

from librt.vecs import extend, vec
from mypy_extensions import i64

from regalloc_ml.checker.errors import CheckError
from regalloc_ml.checker.proof import check
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import VirtReg, filled
from regalloc_ml.refine.adoption import Adoption
from regalloc_ml.refine.homes import homes_of
from regalloc_ml.refine.ledger import Ledger
from regalloc_ml.refine.moves import Move
from regalloc_ml.refine.pinning import Pinning, why_left_alone
from regalloc_ml.refine.prices import Prices
from regalloc_ml.refine.prologue import Prologue
from regalloc_ml.refine.rewriting import Rewriting, RewritingError
from regalloc_ml.refine.search import Search
from regalloc_ml.refine.timeline import Timeline
from regalloc_ml.refine.tuning import T
from regalloc_ml.refine.values import Values
from regalloc_ml.scoring.models import price
from regalloc_ml.scoring.score import ScoreWeights
from regalloc_ml.scoring.work import WorkWeights

DEFAULT_EFFORT: Final = 8
_MAX_RESTARTS: Final = 4


class Refinement(NamedTuple):
    code: Code
    before: float
    after: float
    moves: tuple[Move, ...]
    steps: int
    note: str


def refine(
    function: Function,
    allocated: Code,
    weights: ScoreWeights | WorkWeights,
    effort: int = DEFAULT_EFFORT,
    *,
    keep_size: bool | None = None,
) -> Refinement:
    before = price(function, allocated, weights).score
    note = why_left_alone(function)
    if note:
        return Refinement(allocated, before, before, (), 0, note)
    prices, keeps_size = Prices(function, weights), function.optimizes_for_size if keep_size is None else keep_size
    pinned = vec[VirtReg]()
    for _ in range(_MAX_RESTARTS):
        pinning = Pinning(function, allocated, homes_of(function.registers))
        for number in pinned:
            pinning.is_pinned[number] = 1
        if not pinning.survey():
            break
        timeline = Timeline(pinning)
        values = Values(pinning, timeline, prices)
        values.describe()
        adoption = Adoption(Ledger(values, Prologue(timeline, prices)))
        misfits = adoption.adopt()
        if not len(misfits):
            search = Search(adoption.ledger, keeps_size)
            start = search.total
            misfits = search.replace_stand_ins(adoption.provisional)
            if not len(misfits):
                T.count("adopted", (search.total - start) * float(function.entry_count or 1) / (before or 1.0))
                T.count("adopted loss", sum([min(m.saved, 0.0) for m in search.moves]) * float(function.entry_count or 1) / (before or 1.0))
                _improve(search, effort)
                return _conclude(adoption, search, weights, before)
            T.count("restart routing", 1.0)
        T.count("restart", 1.0)
        pinned = extend(pinned, misfits)
    return Refinement(allocated, before, before, (), 0, "its allocation cannot be described by routes")


def _improve(search: Search, effort: i64) -> None:
    size = len(search.ledger.timeline.row) + int(T.base)
    T.count("size", float(len(search.ledger.timeline.row)))
    T.count("visits", float(len(search.values.visits)))
    T.count("setup steps", float(search.steps()))
    search.limit = search.steps() + size * int(T.first)
    search.descend(search.is_routed[:])
    search.trim_prologue(0)
    if effort > 1:
        search.limit = search.steps() + size * (effort - 1) * int(T.per_step) // 8
        search.explore()
        search.limit = search.steps() + size * int(T.first)
        search.descend(filled(len(search.is_routed), 0))


def _conclude(adoption: Adoption, search: Search, weights: ScoreWeights | WorkWeights, before: float) -> Refinement:
    function, allocated, note = adoption.values.function, adoption.code, ""
    if search.moves and search.ledger.total_size() <= search.size_limit:
        try:
            code = Rewriting(adoption, search.is_routed).rewrite()
            after = price(function, code, weights).score
            if after < before:
                check(function, code, cautious=True)
                calls = float(function.entry_count or 1) if isinstance(weights, WorkWeights) else 1.0
                moves = tuple([Move(move.kind, move.values, move.register, calls * move.saved) for move in search.moves])
                return Refinement(code, before, after, moves, search.steps(), "")
            T.count("no better", 1.0)
        except (CheckError, RewritingError) as error:
            note = f"the refined allocation was rejected: {error}"
    return Refinement(allocated, before, before, (), search.steps(), note)
