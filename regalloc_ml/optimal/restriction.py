"""The problem whose solutions are allocations. It takes refining's view, and so leaves alone what that pins.

A value may come into a register before each of its reads, before each call, and at both ends of each block.
"""

from typing import Final

from librt.vecs import extend, vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import CALL
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block
from regalloc_ml.optimal.frames import ColorSet, FrameChoices
from regalloc_ml.optimal.prices import FormPrices
from regalloc_ml.optimal.problem import Access, BlockProblem, LocalInterval, Problem, Variant, divided
from regalloc_ml.refine.model.colors import MAX_COLORS, colors_of
from regalloc_ml.refine.model.importer import Importer
from regalloc_ml.refine.model.pinning import Pinning, why_left_alone
from regalloc_ml.refine.model.prologue import Prologue
from regalloc_ml.refine.model.ranges import (
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    READS,
    WRITES,
    LiveBlock,
    Segment,
    Use,
    Value,
)
from regalloc_ml.refine.model.solution import Solution
from regalloc_ml.refine.model.timeline import Step, Timeline
from regalloc_ml.refine.model.values import Values

_MAX_STARTS: Final = 5


def import_allocation(function: Function, allocated: Code, prices: FormPrices) -> Importer | None:
    """None if refining cannot describe it."""
    pinned = vec[i64]()
    for _ in range(0 if why_left_alone(function) else _MAX_STARTS):
        pinning = Pinning(function, allocated, colors_of(function.registers))
        if not pinning.survey(pinned):
            break
        timeline = Timeline(pinning)
        values = Values(pinning, timeline, prices.rounded)
        values.describe()
        importer = Importer(Solution(values, Prologue(timeline, prices.rounded)))
        if not len(to_pin := importer.run()):
            return importer
        pinned = extend(pinned, to_pin)
    return None


class Restriction:
    """Describes the values that the importer has not pinned.

    Attributes:
        read, written: By use, the interval that it reads and the one that it begins.
        origins: By interval, its live block and the first of its segments.
    """

    def __init__(self, importer: Importer, prices: FormPrices) -> None:
        self.values, self.timeline, self.prices = importer.values, importer.timeline, prices
        function, timeline = self.values.function, self.timeline
        cost = prices.cost
        self.frames = FrameChoices(function, cost, importer.solution.prologue.always_saved, 0, errs_low=False)
        self.parts = {
            block: BlockProblem(
                timeline.start[block],
                timeline.end[block],
                prices.frequency[block],
                self.frames.runs[block],
            )
            for block in function.blocks.layout
        }
        self.read: dict[int, LocalInterval] = {}
        self.written: dict[int, LocalInterval] = {}
        self.origins: dict[LocalInterval, tuple[LiveBlock, Segment | None]] = {}
        self.uses: dict[Step, list[Use]] = {}
        self._apart: set[ColorSet] = {self.frames.optional, self.frames.always_saved}
        self._blocked: dict[int, list[ColorSet]] = {}
        for value in self.values.all:
            if value.live_blocks:
                self._add_value(value)
        for step, uses in sorted(self.uses.items()):
            self.parts[timeline.block[step]].instructions[step] = self._variants(step, uses)

    def problem(self, names_registers: bool) -> Problem:
        """If it `names_registers`, each is a pool of its own. That is far slower, but can always be colored."""
        apart = {1 << color for color in range(MAX_COLORS)} if names_registers else self._apart
        pools = divided([bank for bank in self.frames.banks if bank], apart)
        copy = self.prices[self.values.function.forms.copy]
        return Problem(list(self.parts.values()), pools, self.frames.banks, self.frames, copy, False, True)

    def _add_value(self, value: Value) -> None:
        values = self.values
        values.focus(value)
        values.detail(value)
        if value.register_class not in self._blocked:
            self._blocked[value.register_class] = list(self.timeline.blocked_for(value.register_class))
            self._apart.update(self._blocked[value.register_class], [value.colors])
        entering: dict[Block, LocalInterval] = {}
        leaving: dict[Block, LocalInterval] = {}
        for live_block in value.live_blocks:
            block = live_block.block
            interval = (
                self._interval(value, live_block, self.timeline.start[block])
                if live_block.is_live_in
                else None
            )
            if interval:
                entering[block] = interval
            for use in values.uses[live_block.first_use : live_block.use_end]:
                self.uses.setdefault(use.step, []).append(use)
                self._apart.add(use.allowed)
                if use.kind != WRITES and interval:
                    self.read[use.number] = self._extend(interval, value, use.segment)
                if use.kind != READS:
                    interval = self.written[use.number] = self._interval(value, live_block, use.step)
            if live_block.is_live_out and interval:
                leaving[block] = self._extend(interval, value, live_block.segment)
                interval.is_live_out = True
        for block, interval in entering.items():
            interval.before = [leaving[each] for each in values.function.blocks.predecessors[block]]

    def _interval(self, value: Value, live_block: LiveBlock, start: Step) -> LocalInterval:
        size = self.values.function.registers.classes[value.register_class].spill_size
        blocked = self._blocked[value.register_class]
        interval = LocalInterval(
            start, value.colors, blocked, reload=self.prices[value.reload], slots={value.number: size}
        )
        self.parts[live_block.block].intervals.append(interval)
        self.origins[interval] = live_block, None
        return interval

    def _extend(self, interval: LocalInterval, value: Value, segment: Segment) -> LocalInterval:
        live_block, first = self.origins[interval]
        gaps = range(segment.first_gap, segment.last_gap + 1)
        if first is None:
            self.origins[interval] = live_block, segment
            interval.spill = self.prices[value.spill] if gaps else None
            interval.gaps.update(gaps[:1] if interval.start == self.timeline.start[live_block.block] else ())
            if segment.source != NONE:
                interval.remat, interval.remat_until = self.prices[segment.source], len(self.timeline.row)
        flags, rows = self.timeline.code.flags, self.timeline.row
        interval.gaps.update(gaps[-1:], (gap for gap in gaps if flags[rows[gap]] & CALL))
        return interval

    def _variants(self, step: Step, uses: list[Use]) -> list[Variant]:
        prices, row = self.prices, self.timeline.row[step]
        is_free = any(use.is_copy() and not use.copy_price for use in uses)
        variants = [self._variant(0.0 if is_free else prices[row], uses)]
        for use in uses:
            others = [other for other in uses if other is not use]
            if use.slot_fold != NONE:
                variants.append(
                    folded := self._variant(prices[use.slot_fold], others, (use.number, FOLDS_SLOT))
                )
                folded.loads = [self.read[use.number]] if use.kind != WRITES else []
                folded.stores = [self.written[use.number]] if use.kind != READS else []
            if use.source_fold != NONE:
                variants.append(self._variant(prices[use.source_fold], others, (use.number, FOLDS_SOURCE)))
            if use.is_erasable:
                variants.append(self._variant(0.0, others, (use.number, ERASED)))
            if use.is_copy() and (use.partner == NONE or use.kind != READS):
                variants += self._identity(step, use)
        return [
            variant for variant in variants if all(access.colors for access in variant.reads + variant.writes)
        ]

    def _variant(self, price: float, uses: list[Use], service: tuple[int, int] | None = None) -> Variant:
        variant = Variant(price, service=service)
        for use in uses:
            if use.kind == READS:
                variant.reads.append(Access(self.read[use.number], use.allowed))
            else:
                result, point = self.written[use.number], 2 * use.step + 1
                colors = use.allowed & result.free(point - use.is_early_clobber, point)
                variant.writes.append(Access(result, colors, self.read.get(use.number), use.is_early_clobber))
        return variant

    def _identity(self, step: Step, use: Use) -> list[Variant]:
        """A copy costs nothing if both sides have one register."""
        variant = self._variant(0.0, [use])
        if use.partner != NONE:
            partner, (write,) = self.values.uses[use.partner], variant.writes
            variant.writes = [
                write._replace(colors=write.colors & partner.allowed, tied=self.read[partner.number])
            ]
            variant.is_identity = True
            return [variant] if use.kind == WRITES else []
        color = (1 << use.fixed_partner) & use.allowed
        self._apart.add(color)
        variant.reads = [read._replace(colors=color) for read in variant.reads]
        variant.writes = [write._replace(colors=write.colors & color) for write in variant.writes]
        if use.kind == READS:
            # The value may go on living in the physical register that it is copied to.
            shared = self.read[use.number].shared
            for point in range(2 * step + 1, self.timeline.copy_lasts[step] + 1):
                shared[point] = shared.get(point, 0) | color
        return [variant]
