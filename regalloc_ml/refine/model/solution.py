"""The present allocation: which value has each color at each point, what that costs, and a journal for undoing."""

from typing import final

from librt.vecs import append, pop, vec
from mypy_extensions import i32, i64

from regalloc_ml.machine.numbers import NONE, Form, filled
from regalloc_ml.refine.model.colors import MAX_COLORS, Color, only
from regalloc_ml.refine.model.prologue import Prologue
from regalloc_ml.refine.model.ranges import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    OCCUPY,
    READS,
    RECORD,
    RELOAD,
    SERVE,
    SPILL,
    UNASSIGNED,
    UNSERVED,
    WRITES,
    BlockPlacement,
    LiveBlock,
    Use,
)
from regalloc_ml.refine.model.surcharges import Surcharges
from regalloc_ml.refine.model.timeline import Point, Step
from regalloc_ml.refine.model.values import Values


@final
class Solution:
    """A copy between two values is paid for only while both are assigned, so what is unassigned costs nothing."""

    def __init__(self, values: Values, prologue: Prologue) -> None:
        self.values, self.prologue = values, prologue
        self.timeline, self.prices = values.timeline, values.prices
        self.points: i64 = len(self.timeline.fixed)
        # By point: the colors that placements occupy, and those of them that the step itself reads or writes.
        self.occupied = filled(self.points, 0)
        self.needed = filled(self.points, 0)
        # By color and point: the live block, where it is occupied.
        self._occupant = vec[i32]([0] * (self.points * len(self.timeline.colors.representative)))
        # By use: a color, or how else it is served.
        self.service = filled(len(values.uses), UNSERVED)
        # By step: how many of its uses are folded.
        self.folds = filled(len(self.timeline.row), 0)
        # By block: what turns a price there into a cost.
        self.weight = vec[float]([frequency * self.prices.unit for frequency in self.prices.frequency])
        self.surcharges = Surcharges(values, self.service) if self.prices.of_byte else None
        # Of the placements alone, without the prologue's.
        self.cost = 0.0
        self.size: i64 = 0
        # The work done so far, in points and records handled.
        self.steps: i64 = 0
        self._changed_live_blocks = vec[i64]()
        self._replaced_placements: list[BlockPlacement] = []

    def total(self) -> float:
        return self.cost + self.prologue.cost()

    def total_size(self) -> i64:
        return self.size + self.prologue.size()

    def occupant(self, color: Color, point: Point) -> LiveBlock:
        return self.values.live_blocks[i64(self._occupant[color * self.points + point])]

    def partner_of(self, use: Use) -> Color:
        """How the other side of a copy is served; UNSERVED if it is no copy."""
        return use.fixed_partner if use.partner == NONE else self.service[use.partner]

    def assign(self, live_block: LiveBlock, placement: BlockPlacement) -> None:
        """Replace the live block's placement. The new one's colors must be free."""
        self._changed_live_blocks = append(self._changed_live_blocks, live_block.number)
        self._replaced_placements.append(live_block.placement)
        self._exchange(live_block, placement)

    def mark(self) -> i64:
        return len(self._changed_live_blocks)

    def undo(self, mark: i64, cost: float) -> None:
        """Go back to where `mark` and `cost` were noted. Taking the cost as given keeps rounding from adding up."""
        while len(self._changed_live_blocks) > mark:
            self._changed_live_blocks, number = pop(self._changed_live_blocks)
            self._exchange(self.values.live_blocks[number], self._replaced_placements.pop())
        self.cost = cost

    def commit(self) -> None:
        self._changed_live_blocks, self._replaced_placements = vec[i64](), []

    def _exchange(self, live_block: LiveBlock, placement: BlockPlacement) -> None:
        self._account(live_block, -1)
        live_block.placement = placement
        if placement is not UNASSIGNED:
            live_block.latest = placement
            self._account(live_block, 1)

    def _account(self, live_block: LiveBlock, sign: i64) -> None:
        """Add the live block's placement to the tables and the cost, or with a sign of -1, take it out."""
        records = live_block.placement.records
        self.steps += 1 + len(records) // RECORD
        for at in range(0, len(records), RECORD):
            kind, color, first = records[at], records[at + 1], records[at + 2]
            if kind == OCCUPY:
                self._occupy(live_block, color, first, records[at + 3], sign)
            elif kind == SERVE:
                self._serve(self.values.uses[first], color, sign)
            else:
                form, block = self.form_of(live_block, kind, records[at + 3]), self.timeline.block[first]
                price = self.prices.of(form)
                if self.surcharges is not None:
                    price += self.surcharges.of_added(form, color)
                self.cost += float(sign * price) * self.weight[block]
                self.size += sign * self.prices.size_of(form)
                if kind == SPILL or kind == RELOAD:
                    self.prologue.count_slot(block, live_block.value, sign)
                if color != NONE:
                    self.prologue.count_color(block, color, sign)
                if kind == COPY_TO:
                    self.prologue.count_color(block, records[at + 3], sign)

    def form_of(self, live_block: LiveBlock, kind: i64, source: Form) -> Form:
        """The instruction that a record adds."""
        if kind == COPY_TO:
            return self.values.function.forms.copy
        if kind == SPILL:
            return self.values.all[live_block.value].spill
        return self.values.all[live_block.value].reload if kind == RELOAD else source

    def _occupy(self, live_block: LiveBlock, color: Color, first: Point, last: Point, sign: i64) -> None:
        occupied, bit = self.occupied, only(color)
        self.steps += (last - first) >> 3
        if sign < 0:
            for point in range(first, last + 1):
                occupied[point] &= ~bit
            return
        occupants, base, number = self._occupant, color * self.points, i32(live_block.number)
        for point in range(first, last + 1):
            occupied[point] |= bit
            occupants[base + point] = number

    def _serve(self, use: Use, service: i64, sign: i64) -> None:
        step = use.step
        block, row = self.timeline.block[step], self.timeline.row[step]
        self.service[use.number] = service if sign > 0 else UNSERVED
        if service >= 0:
            self.prologue.count_color(block, service, sign)
            if use.kind != WRITES:
                self.needed[2 * step] ^= only(service)
            if use.kind != READS:
                self.needed[2 * step + 1] ^= only(service)
            if self.is_missed(use, service):
                self.cost += float(sign * use.copy_price) * self.weight[block]
                self.size += sign * self.prices.size_of(row)
            if self.surcharges is not None:
                self.cost += float(sign * self.surcharges.of(use, service)) * self.weight[block]
            return
        self.cost += float(sign * self.price_of(use, service)) * self.weight[block]
        if service == ERASED:
            self.size -= sign * self.prices.size_of(row)
            return
        self.folds[step] += sign
        self.size += sign * self.prices.size_of(use.slot_fold if service == FOLDS_SLOT else use.source_fold)
        if not use.is_copy():
            self.size -= sign * self.prices.size_of(row)
        if service == FOLDS_SLOT:
            self.prologue.count_slot(block, use.value, sign)

    def is_missed(self, use: Use, color: Color) -> bool:
        partner = self.partner_of(use)
        return partner >= 0 and partner != color

    def price_of(self, use: Use, service: i64) -> i64:
        """What serving the use so adds to the input's own instructions, its copies not counted."""
        if service >= 0:
            return use.copy_price if self.is_missed(use, service) else i64(0)
        plain = i64(0) if use.is_copy() else self.prices.of(self.timeline.row[use.step])
        if service == ERASED:
            return -plain
        return self.prices.of(use.source_fold if service == FOLDS_SOURCE else use.slot_fold) - plain

    def is_impossible(self, placement: BlockPlacement) -> bool:
        """Whether, once assigned, it folds an instruction twice or closes a cycle of copies in one gap."""
        records = placement.records
        for at in range(0, len(records), RECORD):
            if records[at] == SERVE and self.folds[self.values.uses[records[at + 2]].step] > 1:
                return True
            if records[at] == COPY_TO:
                color, copies = records[at + 1], i64(0)
                while color != NONE and color != records[at + 3] and copies < MAX_COLORS:
                    color, copies = self._moves_to(color, records[at + 2]), copies + 1
                if color != NONE:
                    return True
        return False

    def _moves_to(self, color: Color, gap: Step) -> Color:
        """The other color that the occupant has after the gap, or NONE."""
        if not self.occupied[2 * gap - 1] & only(color):
            return NONE
        records = self.occupant(color, 2 * gap - 1).placement.records
        for at in range(0, len(records), RECORD):
            if records[at] == COPY_TO and records[at + 2] == gap and records[at + 3] == color:
                return records[at + 1]
        return NONE
