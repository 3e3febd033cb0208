"""Turn the allocation that we are given into legs.

A value that has one register throughout has its route at once. Any other first gets a stand-in, which occupies and
costs what the allocation does, and is then routed anew: the allocation may have it in two registers at a time, or
order the instructions of one gap in a way of its own.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.flags import DEF
from regalloc_ml.machine.numbers import NONE, Row, VirtReg, sort
from regalloc_ml.refine.model.homes import Home, only
from regalloc_ml.refine.model.ledger import Ledger
from regalloc_ml.refine.model.lifetime import LIVE_IN, LIVE_OUT
from regalloc_ml.refine.model.routes import (
    COPY_TO,
    ERASED,
    FOLDS_SLOT,
    FOLDS_SOURCE,
    NOWHERE,
    READS,
    RELOAD,
    REMATERIALIZE,
    RUN,
    SERVE,
    SPILL,
    STORED,
    WRITES,
    Leg,
    Mention,
    Value,
    in_home,
)

_VISITS_PER_STEP: Final = 12


@final
class Adoption:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.values, self.timeline = ledger, ledger.values, ledger.timeline
        self.pinning, self.code, self.homes = self.values.pinning, self.timeline.code, self.timeline.homes
        count = len(self.values.all)
        # By value: the allocation's virtual registers, and in the order of the code, the rows that move or fold it.
        self.registers = vec[vec[VirtReg]]([vec[VirtReg]()] * count)
        self.rows = vec[vec[Row]]([vec[Row]()] * count)
        # The values that have stand-ins, and those that must be pinned after all.
        self.provisional: list[Value] = []
        self._misfits = vec[VirtReg]()

    def adopt(self) -> vec[VirtReg]:
        """Returns the values that must be pinned before starting over."""
        pinning, code = self.pinning, self.code
        for register in range(len(code.register_class)):
            if code.first_use[register] != NONE:
                number = pinning.value_of_register[register]
                self.registers[number] = append(self.registers[number], register)
        for row in self.timeline.ranked_rows:
            number = pinning.value_of_row[row]
            if number != NONE:
                self.rows[number] = append(self.rows[number], row)
        for number in self.values.unfit:
            if not self._is_undisturbed(number):
                self._misfits = append(self._misfits, number)
        self._limit_stand_ins()
        if len(self._misfits):
            return self._misfits
        for value in self.values.all:
            if pinning.is_pinned[value.number]:
                self._fix(value)
            elif self._is_plain(value):
                self._adopt_plain(value)
            else:
                self._stand_in(value)
        return self._misfits

    def _limit_stand_ins(self) -> None:
        """Each must be routed whole, and visits can grow with the square of the function. The longest give way."""
        lengths = vec[i64]()
        for value in self.values.all:
            if not self.pinning.is_pinned[value.number] and not self._is_plain(value):
                lengths = append(lengths, (value.visit_end - value.first_visit) << 32 | value.number)
        sort(lengths)
        room = _VISITS_PER_STEP * len(self.timeline.row)
        for packed in lengths:
            room -= packed >> 32
            if room < 0:
                self._misfits = append(self._misfits, packed & 0xFFFF_FFFF)

    def _is_undisturbed(self, value: VirtReg) -> bool:
        """Whether the allocation has added nothing for the value, and changed the form of none of its instructions."""
        source = self.timeline.function.code
        for operand in source.operands_of(value):
            if self.code.form[source.row[operand]] != source.row[operand]:
                return False
        return len(self.rows[value]) == 0

    def _fix(self, value: Value) -> None:
        timeline, code, prologue = self.timeline, self.code, self.ledger.prologue
        for register in self.registers[value.number]:
            physical = code.assignment[register]
            runs = self.values.lifetime.runs_of(register)
            for at in range(0, len(runs), 2):
                timeline.fix(runs[at], runs[at + 1], self.homes.overlapped[physical])
            home = self.homes.of_register[physical]
            if len(runs) and home != NONE:
                prologue.always_saved |= only(home) & self.homes.callee_saved
                for operand in code.operands_of(register):
                    prologue.count_home(code.block[code.row[operand]], home, 1)
        for row in self.rows[value.number]:
            if code.slot[row] != NONE:
                prologue.count_slot(code.block[row], value.number, 1)

    def _is_plain(self, value: Value) -> bool:
        if len(self.registers[value.number]) > 1 or len(self.rows[value.number]):
            return False
        for number in range(value.first_mention, value.mention_end):
            if self.code.form[self.timeline.row[self.values.mentions[number].step]] == NONE:
                return False
        return True

    def _adopt_plain(self, value: Value) -> None:
        if value.first_visit == value.visit_end:
            return
        timeline, mentions = self.timeline, self.values.mentions
        home = self.homes.of_register[self.code.assignment[self.registers[value.number][0]]]
        for number in range(value.first_mention, value.mention_end):
            if home == NONE or not mentions[number].allowed & only(home):
                self._misfits = append(self._misfits, value.number)
                return
        for number in range(value.first_visit, value.visit_end):
            visit = self.values.visits[number]
            leg = Leg(
                in_home(home) if visit.is_live_in else NOWHERE,
                in_home(home) if visit.is_live_out else NOWHERE,
            )
            first = 2 * timeline.start[visit.block] + 1
            for at in range(visit.first_mention, visit.mention_end):
                mention = mentions[at]
                leg.add(SERVE, home, at, 0)
                if mention.kind == WRITES:
                    first = 2 * mention.step + i64(not mention.is_early_clobber)
                if not mention.is_live_after:
                    leg.add(RUN, home, first, 2 * mention.step + i64(mention.kind != READS))
            if visit.is_live_out:
                leg.add(RUN, home, first, 2 * timeline.end[visit.block])
            self.ledger.lay(visit, leg)

    def _stand_in(self, value: Value) -> None:
        """Each leg has its ends, as a guide to the router. The first has all the records."""
        values, lifetime = self.values, self.values.lifetime
        values.focus(value)
        values.detail(value)
        legs = [Leg(NOWHERE, NOWHERE) for _ in range(value.visit_end - value.first_visit)]
        if not legs or not self._serve_all(value, legs[0]):
            self._misfits = append(self._misfits, value.number)
            return
        for register in self.registers[value.number]:
            home, runs = self._home_of(register), lifetime.runs_of(register)
            for at in range(0, len(runs), 2):
                legs[0].add(RUN, home, runs[at], runs[at + 1])
            self._mark_ends(value, legs, in_home(home))
        lifetime.clear()
        for row in self.rows[value.number]:
            self._add_row(value, legs[0], row)
        lifetime.solve()
        self._mark_ends(value, legs, STORED)
        for position in range(len(legs)):
            self.ledger.lay(values.visits[value.first_visit + position], legs[position])
        self.provisional.append(value)

    def _home_of(self, register: VirtReg) -> Home:
        return self.homes.of_register[self.code.assignment[register]]

    def _mark_ends(self, value: Value, legs: list[Leg], place: i64) -> None:
        lifetime = self.values.lifetime
        for block in lifetime.blocks:
            number = self.values.visit_in(value, block)
            if number != NONE:
                leg = legs[number - value.first_visit]
                if lifetime.flags[block] & LIVE_IN and (place == STORED or leg.entry == NOWHERE):
                    leg.entry |= place
                if lifetime.flags[block] & LIVE_OUT and (place == STORED or leg.exit == NOWHERE):
                    leg.exit |= place

    def _serve_all(self, value: Value, leg: Leg) -> bool:
        for register in self.registers[value.number]:
            if self._home_of(register) == NONE:
                return False
        for number in range(value.first_mention, value.mention_end):
            mention = self.values.mentions[number]
            service = self._service(mention)
            fold = mention.slot_fold if service == FOLDS_SLOT else mention.source_fold
            if (service == FOLDS_SLOT or service == FOLDS_SOURCE) and fold == NONE:
                return False
            leg.add(SERVE, service, number, 0)
        return True

    def _service(self, mention: Mention) -> i64:
        code, row = self.code, self.timeline.row[mention.step]
        if code.form[row] == NONE:
            return ERASED
        for operand in range(code.first_operand[row], code.operand_end[row]):
            register, is_result = code.virtual[operand], code.operand_flags[operand] & DEF != 0
            is_own = register != NONE and self.pinning.value_of_register[register] == mention.value
            if is_own and is_result == (mention.kind != READS):
                return self._home_of(register)
        return FOLDS_SLOT if code.slot[row] != NONE else FOLDS_SOURCE

    def _add_row(self, value: Value, leg: Leg, row: Row) -> None:
        """Record an added instruction, and note any access to the slot."""
        code, gap, lifetime = self.code, self.timeline.step_of[row], self.values.lifetime
        if row < self.timeline.function.row_count:
            if code.slot[row] != NONE:
                source = self.timeline.function.code
                lifetime.note(
                    code.block[row], source.reads(row, value.number), source.writes(row, value.number)
                )
            return
        if code.slot[row] != NONE and code.origin[row] != NONE:
            # A rematerialization that is folded into its spill stores a constant, and has no register.
            lifetime.note(code.block[row], False, True)
            leg.add(SPILL, NONE, gap, 0)
            return
        first = code.first_operand[row]
        home = self._home_of(code.virtual[first])
        if code.slot[row] != NONE:
            is_reload = code.operand_flags[first] & DEF != 0
            lifetime.note(code.block[row], is_reload, not is_reload)
            leg.add(RELOAD if is_reload else SPILL, home, gap, 0)
        elif code.origin[row] != NONE:
            leg.add(REMATERIALIZE, home, gap, code.origin[row])
        elif self._home_of(code.virtual[first + 1]) != home:
            leg.add(COPY_TO, home, gap, self._home_of(code.virtual[first + 1]))
