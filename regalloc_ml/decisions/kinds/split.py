"""Split: how to cut up a range that spans blocks and found no room. The columns are the planner's `WAYS`."""

from typing import Final, final

from mypy_extensions import i64

from regalloc_ml.decisions.advisors import AskingSplitAdvisor
from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.asker import Asker
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.outlook import OUTLOOK_FEATURES, Outlook, write_outlooks
from regalloc_ml.features.ranges import RANGE_FEATURES
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.advisors import DecisionAdvisor, SplitAdvisor
from regalloc_ml.greedy.split.planner import WAYS, WHOLE, SplitPlanner
from regalloc_ml.machine.numbers import PhysReg


@final
class SplitRule(SplitAdvisor):
    """Always one of the planner's `WAYS`."""

    def __init__(self, way: i64 = 0) -> None:
        super().__init__()
        self._way = way

    def fork(self) -> DecisionAdvisor:
        return SplitRule(self._way)

    def choose(self, planner: SplitPlanner, physical: PhysReg) -> i64:
        self.decisions += 1
        return self._way


def _observe(planner: SplitPlanner, physical: PhysReg) -> bytes:
    usage = Usage(planner.state, planner.analysis.interval)
    outlooks: list[Outlook | None] = []
    for way in WAYS:
        outlook = (
            Outlook.of_spilling(usage)
            if way.scope == WHOLE
            else Outlook.of_splitting(planner, planner.regions(way))
        )
        outlook.partitions = way.partitions
        is_new = not any(other is not None and other.is_like(outlook) for other in outlooks)
        outlooks.append(outlook if is_new else None)
    return write_outlooks(planner, usage, outlooks).getvalue()


def _make_advisor(asker: Asker | None) -> DecisionAdvisor:
    return SplitRule() if asker is None else AskingSplitAdvisor(asker, _observe, SplitRule())


KIND: Final = DecisionKind(
    "split",
    "split",
    (*OUTLOOK_FEATURES, *RANGE_FEATURES),
    Choice("way_to_split", columns=len(WAYS)),
    _make_advisor,
)
