"""Who is in which home at each point, what all the routes cost together, and a journal to take changes back."""

from typing import final

from librt.vecs import append, pop, vec
from mypy_extensions import i32, i64

from regalloc_ml.machine.numbers import NONE, Form, filled
from regalloc_ml.refine.model.homes import MAX_HOMES, Home, only
from regalloc_ml.refine.model.prologue import Prologue
from regalloc_ml.refine.model.routes import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    LIFTED,
    READS,
    RECORD,
    RELOAD,
    RUN,
    SERVE,
    SPILL,
    UNSERVED,
    WRITES,
    Leg,
    Mention,
    Visit,
)
from regalloc_ml.refine.model.timeline import Point, Step
from regalloc_ml.refine.model.values import Values


@final
class Ledger:
    """A copy between two values is paid for while both sides are laid, so a lifted leg costs nothing at all."""

    def __init__(self, values: Values, prologue: Prologue) -> None:
        self.values, self.timeline, self.prices, self.prologue = (
            values,
            values.timeline,
            values.prices,
            prologue,
        )
        self.points: i64 = len(self.timeline.fixed)
        # By point: the homes that routes occupy, and those of them that the step itself reads or writes.
        self.occupied = filled(self.points, 0)
        self.needed = filled(self.points, 0)
        # By home and point: the visit, where it is occupied.
        self._occupant = vec[i32]([0] * (self.points * len(self.timeline.homes.representative)))
        # By mention: a home, or how else it is served.
        self.service = filled(len(values.mentions), UNSERVED)
        # By step: how many of its mentions are folded.
        self.folds = filled(len(self.timeline.row), 0)
        # By block: what turns a price there into a cost.
        self.weight = vec[float](
            [frequency * self.prices.unit for frequency in values.function.blocks.relative_frequency]
        )
        # Of the routes alone, without the prologue's.
        self.cost = 0.0
        self.size: i64 = 0
        # The work done so far, in points and records handled.
        self.steps: i64 = 0
        self._changed_visits = vec[i64]()
        self._replaced_legs: list[Leg] = []

    def total(self) -> float:
        return self.cost + self.prologue.cost()

    def total_size(self) -> i64:
        return self.size + self.prologue.size()

    def occupant(self, home: Home, point: Point) -> Visit:
        return self.values.visits[i64(self._occupant[home * self.points + point])]

    def partner_of(self, mention: Mention) -> Home:
        """How the other side of a copy is served; UNSERVED if it is no copy."""
        return mention.fixed_partner if mention.partner == NONE else self.service[mention.partner]

    def lay(self, visit: Visit, leg: Leg) -> None:
        """Replace the visit's leg. The new one's homes must be free."""
        self._changed_visits = append(self._changed_visits, visit.number)
        self._replaced_legs.append(visit.leg)
        self._exchange(visit, leg)

    def mark(self) -> i64:
        return len(self._changed_visits)

    def undo(self, mark: i64, cost: float) -> None:
        """Go back to where `mark` and `cost` were noted. Taking the cost as given keeps rounding from adding up."""
        while len(self._changed_visits) > mark:
            self._changed_visits, number = pop(self._changed_visits)
            self._exchange(self.values.visits[number], self._replaced_legs.pop())
        self.cost = cost

    def commit(self) -> None:
        self._changed_visits, self._replaced_legs = vec[i64](), []

    def _exchange(self, visit: Visit, leg: Leg) -> None:
        self._enter(visit, -1)
        visit.leg = leg
        if leg is not LIFTED:
            visit.latest = leg
            self._enter(visit, 1)

    def _enter(self, visit: Visit, sign: i64) -> None:
        """Book the visit's leg, or with a sign of -1, strike it out."""
        records = visit.leg.records
        self.steps += 1 + len(records) // RECORD
        for at in range(0, len(records), RECORD):
            kind, home, first = records[at], records[at + 1], records[at + 2]
            if kind == RUN:
                self._occupy(visit, home, first, records[at + 3], sign)
            elif kind == SERVE:
                self._serve(self.values.mentions[first], home, sign)
            else:
                form, block = self.form_of(visit, kind, records[at + 3]), self.timeline.block[first]
                self.cost += float(sign * self.prices.of(form)) * self.weight[block]
                self.size += sign * self.prices.size_of(form)
                if kind == SPILL or kind == RELOAD:
                    self.prologue.count_slot(block, visit.value, sign)
                if home != NONE:
                    self.prologue.count_home(block, home, sign)
                if kind == COPY_TO:
                    self.prologue.count_home(block, records[at + 3], sign)

    def form_of(self, visit: Visit, kind: i64, source: Form) -> Form:
        """The instruction that a record adds."""
        if kind == COPY_TO:
            return self.values.function.forms.copy
        if kind == SPILL:
            return self.values.all[visit.value].spill
        return self.values.all[visit.value].reload if kind == RELOAD else source

    def _occupy(self, visit: Visit, home: Home, first: Point, last: Point, sign: i64) -> None:
        occupied, bit = self.occupied, only(home)
        self.steps += (last - first) >> 3
        if sign < 0:
            for point in range(first, last + 1):
                occupied[point] &= ~bit
            return
        occupants, base, number = self._occupant, home * self.points, i32(visit.number)
        for point in range(first, last + 1):
            occupied[point] |= bit
            occupants[base + point] = number

    def _serve(self, mention: Mention, service: i64, sign: i64) -> None:
        step = mention.step
        block, row = self.timeline.block[step], self.timeline.row[step]
        self.service[mention.number] = service if sign > 0 else UNSERVED
        if service >= 0:
            self.prologue.count_home(block, service, sign)
            if mention.kind != WRITES:
                self.needed[2 * step] ^= only(service)
            if mention.kind != READS:
                self.needed[2 * step + 1] ^= only(service)
            if self.is_missed(mention, service):
                self.cost += float(sign * mention.copy_price) * self.weight[block]
                self.size += sign * self.prices.size_of(row)
            return
        self.cost += float(sign * self.price_of(mention, service)) * self.weight[block]
        if service == ERASED:
            self.size -= sign * self.prices.size_of(row)
            return
        self.folds[step] += sign
        self.size += sign * self.prices.size_of(
            mention.slot_fold if service == FOLDS_SLOT else mention.source_fold
        )
        if not mention.is_copy():
            self.size -= sign * self.prices.size_of(row)
        if service == FOLDS_SLOT:
            self.prologue.count_slot(block, mention.value, sign)

    def is_missed(self, mention: Mention, home: Home) -> bool:
        partner = self.partner_of(mention)
        return partner >= 0 and partner != home

    def price_of(self, mention: Mention, service: i64) -> i64:
        """What serving the mention so adds to the input's own instructions, its copies not counted."""
        if service >= 0:
            return mention.copy_price if self.is_missed(mention, service) else i64(0)
        plain = i64(0) if mention.is_copy() else self.prices.of(self.timeline.row[mention.step])
        if service == ERASED:
            return -plain
        return self.prices.of(mention.source_fold if service == FOLDS_SOURCE else mention.slot_fold) - plain

    def is_impossible(self, leg: Leg) -> bool:
        """Whether a laid leg folds an instruction twice, or closes a circle of copies that wait for each other."""
        records = leg.records
        for at in range(0, len(records), RECORD):
            if records[at] == SERVE and self.folds[self.values.mentions[records[at + 2]].step] > 1:
                return True
            if records[at] == COPY_TO:
                home, hops = records[at + 1], i64(0)
                while home != NONE and home != records[at + 3] and hops < MAX_HOMES:
                    home, hops = self._moves_to(home, records[at + 2]), hops + 1
                if home != NONE:
                    return True
        return False

    def _moves_to(self, home: Home, gap: Step) -> Home:
        """The other home that the occupant has after the gap, or NONE."""
        if not self.occupied[2 * gap - 1] & only(home):
            return NONE
        records = self.occupant(home, 2 * gap - 1).leg.records
        for at in range(0, len(records), RECORD):
            if records[at] == COPY_TO and records[at + 2] == gap and records[at + 3] == home:
                return records[at + 1]
        return NONE
