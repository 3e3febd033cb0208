"""Find each value's mentions and visits. What only routing needs is worked out when a value is first routed."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import (
    COPY,
    DEF,
    EARLY_CLOBBER,
    IMPLICIT_DEF,
    LANDING_PAD,
    SUBREG_TO_REG,
    TIED,
)
from regalloc_ml.machine.numbers import NONE, Block, Operand, Row, VirtReg, filled, sort
from regalloc_ml.refine.model.folds import find_folds
from regalloc_ml.refine.model.homes import MAX_HOMES
from regalloc_ml.refine.model.lifetime import LIVE_IN, LIVE_OUT, Lifetime
from regalloc_ml.refine.model.pinning import Pinning, is_repeatable
from regalloc_ml.refine.model.prices import Prices
from regalloc_ml.refine.model.routes import READS, UPDATES, WRITES, Mention, Stretch, Value, Visit
from regalloc_ml.refine.model.timeline import Step, Timeline

# The other side of a copy is in a register that is no home.
ELSEWHERE: Final[i64] = MAX_HOMES
_UNREACHED: Final[Row] = -2


@final
class Values:
    """A value that turns out unfit is pinned on the way."""

    def __init__(self, pinning: Pinning, timeline: Timeline, prices: Prices) -> None:
        self.function, self.pinning, self.timeline, self.prices = pinning.function, pinning, timeline, prices
        self.lifetime = Lifetime(timeline)
        self.all: list[Value] = []
        self.visits: list[Visit] = []
        self.mentions: list[Mention] = []
        # By input operand.
        self.mention_of = filled(len(self.function.code.row), NONE)
        self.unfit = vec[VirtReg]()
        # By block: a visit of the value that `focus` was last given, where it has one.
        self._visit_at = filled(len(timeline.start), NONE)
        self._focused: VirtReg = NONE

    def describe(self) -> None:
        pinning, source = self.pinning, self.function.code
        for number in range(len(pinning.is_pinned)):
            widest = pinning.widest_class[number]
            homes = pinning.homes.of_class(widest)
            value = Value(number, widest, homes, pinning.spill_form[widest], pinning.reload_form[widest])
            self.all.append(value)
            if not pinning.is_pinned[number] and not (self._add_mentions(value) and self._add_visits(value)):
                self._withdraw(value)
        for row in range(self.function.row_count):
            first = source.first_operand[row]
            if source.flags[row] & (COPY | SUBREG_TO_REG) and first + 1 < source.operand_end[row]:
                self._pair(row, first, first + 1)
                self._pair(row, first + 1, first)

    def _withdraw(self, value: Value) -> None:
        for operand in self.function.code.operands_of(value.number):
            self.mention_of[operand] = NONE
        del self.mentions[value.first_mention :]
        value.mention_end = value.first_mention
        self.pinning.is_pinned[value.number] = 1
        self.unfit = append(self.unfit, value.number)

    def _add_mentions(self, value: Value) -> bool:
        source = self.function.code
        operands = source.operands_of(value.number)
        # The input's operands are numbered in the order of the code.
        sort(operands)
        value.first_mention = len(self.mentions)
        self.lifetime.clear()
        last_row: Row = NONE
        for operand in operands:
            row = source.row[operand]
            if row != last_row and not self._add_mentions_in(value, row):
                return False
            last_row = row
        value.mention_end = len(self.mentions)
        return True

    def _add_mentions_in(self, value: Value, row: Row) -> bool:
        source, homes = self.function.code, self.pinning.homes
        first, end = source.first_operand[row], source.operand_end[row]
        reading = writing = value.homes
        reads = writes = is_joined = is_early = False
        for operand in range(first, end):
            if source.virtual[operand] != value.number:
                continue
            flags, constraint = source.operand_flags[operand], source.constraint[operand]
            allowed = homes.meeting(value.register_class, constraint, source.subregister[operand])
            # Only its class says what such an operand bears.
            if constraint == NONE and not source.flags[row] & COPY:
                allowed &= homes.of_class(source.register_class[value.number])
            if flags & DEF:
                writes, writing = True, writing & allowed
                is_early = is_early or flags & EARLY_CLOBBER != 0
                is_joined = is_joined or flags & TIED != 0 or source.subregister[operand] != 0
            elif source.operand_reads(operand):
                reads, reading = True, reading & allowed
            else:
                # A use of no value goes along with the result, or else with the other uses.
                reading, writing, is_joined = reading & allowed, writing & allowed, True
        reads = reads or (is_joined and source.reads(row, value.number))
        step = self.timeline.step_of[row]
        self.lifetime.note(source.block[row], reads, writes)
        if reads and writes and (is_joined or is_early):
            self._add_mention(value, step, UPDATES, reading & writing)
        else:
            if reads:
                self._add_mention(value, step, READS, reading)
            if writes:
                self._add_mention(value, step, WRITES, writing)
        if not reads and not writes:
            return False
        number = len(self.mentions) - 1
        self.mentions[number].is_early_clobber = is_early
        is_apart = reads and self.mentions[number].kind == WRITES
        for operand in range(first, end):
            if source.virtual[operand] == value.number:
                self.mention_of[operand] = number - i64(is_apart and not source.operand_flags[operand] & DEF)
        return True

    def _add_mention(self, value: Value, step: Step, kind: i64, allowed: i64) -> None:
        self.mentions.append(Mention(len(self.mentions), value.number, step, kind, allowed))

    def _add_visits(self, value: Value) -> bool:
        lifetime, timeline, mentions = self.lifetime, self.timeline, self.mentions
        if not lifetime.solve():
            return False
        first_visit, number = len(self.visits), value.first_mention
        for block in lifetime.blocks:
            flags = lifetime.flags[block]
            visit = Visit(len(self.visits), value.number, block, flags & LIVE_IN != 0, flags & LIVE_OUT != 0)
            self.visits.append(visit)
            visit.first_mention = number
            while number < value.mention_end and timeline.block[mentions[number].step] == block:
                number += 1
            visit.mention_end = visit.first_late = number
            is_live = visit.is_live_out
            for at in range(number - 1, visit.first_mention - 1, -1):
                mentions[at].is_live_after = is_live
                is_live = mentions[at].kind != WRITES
                is_after_throw = NONE < timeline.first_throw[block] <= mentions[at].step
                if is_after_throw and mentions[at].kind != READS and self._is_caught(block):
                    del self.visits[first_visit:]
                    return False
        value.first_visit, value.visit_end = first_visit, len(self.visits)
        return True

    def _is_caught(self, block: Block) -> bool:
        blocks = self.function.blocks
        for successor in blocks.successors[block]:
            if blocks.flags[successor] & LANDING_PAD and self.lifetime.flags[successor] & LIVE_IN:
                return True
        return False

    def _pair(self, row: Row, own: Operand, other: Operand) -> None:
        code = self.timeline.code
        if self.mention_of[own] == NONE:
            return
        mention = self.mentions[self.mention_of[own]]
        mention.copy_price = self.prices.of_missed_copy(row)
        mention.partner = self.mention_of[other]
        if mention.partner == NONE:
            register = self.function.code.physical[other]
            if not register and code.form[row] == row:
                register = code.physical[
                    code.first_operand[row] + other - self.function.code.first_operand[row]
                ]
            home = self.pinning.homes.of_register[register]
            mention.fixed_partner = ELSEWHERE if home == NONE else home

    # For routing.

    def focus(self, value: Value) -> None:
        if self._focused != value.number:
            self._focused = value.number
            for number in range(value.first_visit, value.visit_end):
                self._visit_at[self.visits[number].block] = number

    def visit_in(self, value: Value, block: Block) -> i64:
        """The number of the focused value's visit, or NONE."""
        number = self._visit_at[block]
        return number if value.first_visit <= number < value.visit_end else NONE

    def entering(self, value: Value, block: Block) -> i64:
        """The same, but only if the value is live into the block."""
        number = self.visit_in(value, block)
        return number if number != NONE and self.visits[number].is_live_in else NONE

    def detail(self, value: Value) -> None:
        """The value must be in focus."""
        if value.is_detailed:
            return
        value.is_detailed = value.is_constant = True
        sources = self._entering_sources(value)
        for number in range(value.first_visit, value.visit_end):
            self._add_stretches(value, self.visits[number], sources[number - value.first_visit])

    def _source_after(self, visit: Visit, entering: Row) -> Row:
        for number in range(visit.mention_end - 1, visit.first_mention - 1, -1):
            mention = self.mentions[number]
            if mention.kind != READS:
                return self.timeline.row[mention.step] if mention.is_erasable else NONE
        return entering

    def _entering_sources(self, value: Value) -> vec[Row]:
        """By visit: the one definition that reaches its entry, if that can be repeated."""
        writes: i64 = 0
        source: Row = NONE
        for number in range(value.first_mention, value.mention_end):
            mention = self.mentions[number]
            if mention.kind != READS:
                writes += 1
                row = self.timeline.row[mention.step]
                mention.is_erasable = mention.kind == WRITES and is_repeatable(self.function, row)
                mention.is_undefined = (
                    mention.is_erasable and self.function.code.flags[row] & IMPLICIT_DEF != 0
                )
                source = row if mention.is_erasable else source
        count = value.visit_end - value.first_visit
        if writes == 1 or source == NONE:
            return filled(count, source)
        sources, waiting = filled(count, _UNREACHED), vec[i64]([number for number in range(count)])
        taken: i64 = 0
        while taken < len(waiting):
            visit = self.visits[value.first_visit + waiting[taken]]
            leaving = self._source_after(visit, sources[waiting[taken]])
            taken += 1
            for block in self.function.blocks.successors[visit.block]:
                number = self.entering(value, block)
                if leaving != _UNREACHED and number != NONE:
                    at = number - value.first_visit
                    merged = leaving if sources[at] == _UNREACHED or sources[at] == leaving else NONE
                    if merged != sources[at]:
                        sources[at], waiting = merged, append(waiting, at)
        return vec[Row]([max(found, NONE) for found in sources])

    def _add_stretches(self, value: Value, visit: Visit, source: Row) -> None:
        timeline, block = self.timeline, visit.block
        last_gap = timeline.last_gap[block]
        # A handler sees the value where it is at the throw.
        if timeline.first_throw[block] != NONE:
            for successor in self.function.blocks.successors[block]:
                is_handler = self.function.blocks.flags[successor] & LANDING_PAD != 0
                if is_handler and self.entering(value, successor) != NONE:
                    last_gap = min(last_gap, timeline.first_throw[block])
        before = timeline.start[block]
        for number in range(visit.first_mention, visit.mention_end):
            mention = self.mentions[number]
            if mention.kind != WRITES:
                mention.stretch = self._stretch(value, block, before, mention.step, last_gap, source)
            find_folds(self.pinning, value, mention, timeline.row[mention.step], source)
            if mention.kind != READS:
                source = timeline.row[mention.step] if mention.is_erasable else NONE
            if visit.is_live_out and mention.step >= last_gap:
                visit.first_late = min(visit.first_late, number)
            before = mention.step
        if visit.is_live_out:
            visit.stretch = self._stretch(value, block, before, timeline.end[block], last_gap, source)

    def _stretch(
        self, value: Value, block: Block, before: Step, step: Step, last_gap: Step, source: Row
    ) -> Stretch:
        first_gap = max(before + 1, self.timeline.first_gap[block])
        stretch = Stretch(2 * before + 1, 2 * step, first_gap, min(step, last_gap))
        stretch.source = source
        value.is_constant = value.is_constant and source != NONE
        return stretch
