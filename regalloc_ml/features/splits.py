"""The observations of the three questions about splits. Each column tells what its answer would lead to."""

from typing import Final, final

from librt.strings import BytesWriter, write_f32_le, write_i64_le
from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.features.ranges import HEAVIEST, write_flag, write_range
from regalloc_ml.features.usage import Usage
from regalloc_ml.greedy.hints import copies_saved_by
from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.priority import register_of
from regalloc_ml.greedy.split.planner import WAYS, WHOLE, SplitPlanner
from regalloc_ml.greedy.split.region_search import Region
from regalloc_ml.greedy.split.rules import may_avoid, may_spare
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import MAX_FREQUENCY, NO_REGISTER, NONE, Block, PhysReg, filled

# Where the range would be at the border of a block.
_ON_STACK: Final = 0
_PLACED: Final = 1
_COMPACT: Final = 2

# Rivals are sought among so many of the queue's first entries, which keeps a question's cost bounded.
_RIVALS_SOUGHT: Final = 64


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


def _assigned(physical: PhysReg) -> Outlook:
    outlook = Outlook(physical)
    outlook.placed_share = 1.0
    return outlook


def _spilled(usage: Usage) -> Outlook:
    outlook = Outlook()
    outlook.reloads, outlook.spills = usage.reads + usage.updates, usage.writes + usage.updates
    return outlook


def _is_disturbed(regions: list[Region], block: Block) -> bool:
    return len(regions) > 0 and regions[0].interference.first_in(block) != NONE


def _split(planner: SplitPlanner, regions: list[Region]) -> Outlook:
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


def _observation(planner: SplitPlanner, usage: Usage, outlooks: list[Outlook | None]) -> BytesWriter:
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


def observe_split(planner: SplitPlanner, physical: PhysReg) -> bytes:
    """The tensors that `decisions/kinds/split.py` declares."""
    usage = Usage(planner.state, planner.analysis.interval)
    outlooks: list[Outlook | None] = []
    for way in WAYS:
        outlook = _spilled(usage) if way.scope == WHOLE else _split(planner, planner.regions(way))
        outlook.partitions = way.partitions
        is_new = not any(other is not None and other.is_like(outlook) for other in outlooks)
        outlooks.append(outlook if is_new else None)
    return _observation(planner, usage, outlooks).getvalue()


def observe_hint_split(planner: SplitPlanner, hint: PhysReg) -> bytes:
    """The tensors that `decisions/kinds/hint_split.py` declares."""
    state, interval = planner.state, planner.analysis.interval
    region = planner.region_around(hint, MAX_FREQUENCY)
    assert region is not None
    kept = _assigned(NO_REGISTER)
    for physical in planner.order.registers:
        if not kept.physical and state.matrix.is_free(interval, physical):
            kept.physical = physical
    entry = float(state.blocks.entry_frequency)
    kept.copies = float(copies_saved_by(state, interval, hint)) / entry
    # A register is free for all of the range, so the other pieces need not go to the stack.
    split = _split(planner, [region])
    split.reloads, split.spills, split.copies = 0.0, 0.0, float(region.cost) / entry
    return _observation(planner, Usage(state, interval), [kept, split]).getvalue()


def observe_callee_saved(planner: SplitPlanner, physical: PhysReg) -> bytes:
    """The tensors that `decisions/kinds/callee_saved.py` declares."""
    state, interval = planner.state, planner.analysis.interval
    usage = Usage(state, interval)
    region = planner.region_sparing_callee_saved(MAX_FREQUENCY) if may_spare(interval) else None
    outlooks: list[Outlook | None] = [
        _assigned(physical),
        None if region is None else _split(planner, [region]),
        _spilled(usage) if may_avoid(interval) else None,
    ]
    writer = _observation(planner, usage, outlooks)
    saved = state.saved_count(interval.register)
    write_i64_le(writer, saved)
    write_flag(writer, saved & 1 != 0)
    write_flag(writer, len(state.matrix.clobber_slots) > 0)
    write_flag(writer, len(state.code.slot_size) > 0)
    rivals, heaviest = waiting_rivals(state), 0.0
    for rival in rivals:
        heaviest = max(heaviest, rival.weight)
    write_i64_le(writer, len(rivals))
    write_f32_le(writer, min(heaviest, HEAVIEST))
    return writer.getvalue()


def waiting_rivals(state: State) -> list[LiveInterval]:
    """The waiting ranges that cross a call, and so would also gain from a callee-saved register."""
    rivals: list[LiveInterval] = []
    for position in range(min(len(state.heap), _RIVALS_SOUGHT)):
        rival = state.intervals.all[register_of(state.heap[position])]
        if len(state.matrix.masks_crossed(rival)):
            rivals.append(rival)
    return rivals
