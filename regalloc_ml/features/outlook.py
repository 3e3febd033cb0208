"""What the three kinds of decision about splits show in each column: what that answer would lead to."""

from typing import Final, final

from librt.strings import BytesWriter, write_f32_le
from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.features.ranges import write_flag, write_range
from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.split.planner import SplitPlanner
from regalloc_ml.greedy.split.region_search import Region
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, Block, PhysReg, filled

OUTLOOK_FEATURES: Final = (
    Feature("mask", INT64, "1 if the answer is possible, and differs from those before it"),
    Feature("opens_callee_saved", INT64, "1 if it counts on a register that the prologue does not save yet"),
    Feature("has_hint", INT64, "1 if the register that it counts on is a hint of the range"),
    Feature("reloads", FLOAT, "frequency of the reloads that it would need"),
    Feature("spills", FLOAT, "frequency of the spills that it would need"),
    Feature("copies", FLOAT, "frequency of the copies that it would need or leave"),
    Feature("cost_by_max", FLOAT, "the sum of those three, over the largest among the answers"),
    Feature("placed_share", FLOAT, "share of its use blocks, by frequency, that would be sure of a register"),
    Feature("compact_share", FLOAT, "share that would lie in the compact region, which has no register yet"),
)

# Where the range would be at the border of a block.
_ON_STACK: Final = 0
_PLACED: Final = 1
_COMPACT: Final = 2


@final
class Outlook:
    """An estimate, which takes every piece that has a region to get a register, and the rest to be spilled."""

    def __init__(self, physical: PhysReg = NO_REGISTER) -> None:
        self.physical = physical
        self.reloads = 0.0
        self.spills = 0.0
        self.copies = 0.0
        self.placed_share = 0.0
        self.compact_share = 0.0
        # By bundle; empty unless it splits.
        self.places = vec[i64]()
        self.partitions = False

    @staticmethod
    def of_assigning(physical: PhysReg) -> "Outlook":
        outlook = Outlook(physical)
        outlook.placed_share = 1.0
        return outlook

    @staticmethod
    def of_spilling(usage: Usage) -> "Outlook":
        outlook = Outlook()
        outlook.reloads, outlook.spills = usage.reads + usage.updates, usage.writes + usage.updates
        return outlook

    @staticmethod
    def of_splitting(planner: SplitPlanner, regions: list[Region]) -> "Outlook":
        """With no regions, the outlook of splitting around every block."""
        bundles, frequencies = planner.bundles, planner.state.blocks.relative_frequency
        outlook = Outlook(regions[0].interference.physical if regions else NO_REGISTER)
        places = outlook.places = filled(bundles.count, _ON_STACK)
        for region in regions:
            for bundle in region.bundles:
                if places[bundle] == _ON_STACK:
                    places[bundle] = _PLACED if region.interference.physical else _COMPACT

        total = placed = compact = 0.0
        for part in planner.analysis.use_blocks:
            frequency = frequencies[part.block]
            incoming = places[bundles.entry[part.block]] if part.is_live_in else NONE
            outgoing = places[bundles.exit[part.block]] if part.is_live_out else NONE
            if incoming > _ON_STACK and outgoing > _ON_STACK:
                outlook.cross(incoming, outgoing, _is_disturbed(regions, part.block), frequency)
            if incoming == _ON_STACK:
                outlook.reloads += frequency
            if outgoing == _ON_STACK and (part.has_definition or incoming != _ON_STACK):
                outlook.spills += frequency
            total += frequency
            if incoming == _PLACED or outgoing == _PLACED:
                placed += frequency
            elif incoming == _COMPACT or outgoing == _COMPACT:
                compact += frequency
        if total:
            outlook.placed_share, outlook.compact_share = placed / total, compact / total

        is_counted = filled(len(frequencies), 0)
        for region in regions:
            for block in region.through:
                if not is_counted[block]:
                    is_counted[block] = 1
                    incoming, outgoing = places[bundles.entry[block]], places[bundles.exit[block]]
                    outlook.cross(incoming, outgoing, _is_disturbed(regions, block), frequencies[block])
        return outlook

    def cost(self) -> float:
        return self.reloads + self.spills + self.copies

    def is_like(self, other: "Outlook") -> bool:
        is_placed_alike = self.physical == other.physical and self.places == other.places
        return is_placed_alike and self.partitions == other.partitions

    def cross(self, incoming: i64, outgoing: i64, is_disturbed: bool, frequency: float) -> None:
        """Count what it takes to get from one side of a block to the other."""
        is_displaced = is_disturbed and incoming == _PLACED and outgoing == _PLACED
        if is_displaced or (incoming == _ON_STACK and outgoing != _ON_STACK):
            self.reloads += frequency
        if is_displaced or (incoming != _ON_STACK and outgoing == _ON_STACK):
            self.spills += frequency
        if incoming != _ON_STACK and outgoing != _ON_STACK and incoming != outgoing:
            self.copies += frequency


def _is_disturbed(regions: list[Region], block: Block) -> bool:
    return len(regions) > 0 and regions[0].interference.first_in(block) != NONE


def write_outlooks(planner: SplitPlanner, usage: Usage, outlooks: list[Outlook | None]) -> BytesWriter:
    """The tensors of `OUTLOOK_FEATURES`, then those of `RANGE_FEATURES`. None is a masked column."""
    state, writer, masked = planner.state, BytesWriter(), Outlook()
    columns = [masked if outlook is None else outlook for outlook in outlooks]
    largest = max([column.cost() for column in columns])
    for column in columns:
        write_flag(writer, column is not masked)
    for column in columns:
        write_flag(writer, state.is_unused_callee_saved(column.physical))
    for column in columns:
        write_flag(writer, planner.order.is_hint(column.physical))
    for column in columns:
        write_f32_le(writer, column.reloads)
    for column in columns:
        write_f32_le(writer, column.spills)
    for column in columns:
        write_f32_le(writer, column.copies)
    for column in columns:
        write_f32_le(writer, column.cost() / largest if largest else 0.0)
    for column in columns:
        write_f32_le(writer, column.placed_share)
    for column in columns:
        write_f32_le(writer, column.compact_share)
    write_range(writer, state, planner.analysis.interval, usage)
    return writer
