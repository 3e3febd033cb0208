"""What an instruction's registers add to its shortest encoding, where the cost model counts bytes."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.encodings import ALL_MARKS, MARK_BITS, SHARES_RESULT, Encodings, encodings_of
from regalloc_ml.machine.numbers import NONE, Form, Operand, Row, count_bits
from regalloc_ml.refine.model.colors import MAX_COLORS, Color, ColorSet, lowest, only
from regalloc_ml.refine.model.ranges import LiveBlock, Use
from regalloc_ml.refine.model.values import Values

# Where two operands lack the short form's registers, mending one saves nothing yet. It counts as this part of a byte.
_STEP_TOWARD: Final = 50


@final
class Surcharges:
    """An operand that has no color yet is taken to get the best. `service` is the solution's, by use."""

    def __init__(self, values: Values, service: vec[i64]) -> None:
        self._values, self._service, self._code = values, service, values.function.code
        self._encodings: Encodings = encodings_of(values.function)
        self._byte = values.prices.of_byte
        colors = values.timeline.colors
        self._missed = vec[i64]([self._encodings.missed[register] for register in colors.representative])

    def of_added(self, form: Form, color: Color) -> i64:
        """Of a spill, a reload or a rematerialization, which has one register."""
        marks = self._encodings.marks[form]
        own = (marks | marks >> MARK_BITS | marks >> 2 * MARK_BITS) & ALL_MARKS
        return 0 if color == NONE else self._byte * self._encodings.surcharge(form, own & self._missed[color])

    def of(self, use: Use, service: i64) -> i64:
        """What serving a use so adds, while the instruction's other uses stay as they are."""
        if service < 0 or not self._encodings.marks[self._values.timeline.row[use.step]]:
            return 0
        return self.of_instruction(use, service) - self.of_instruction(use, NONE)

    def of_instruction(self, use: Use, service: i64) -> i64:
        row = self._values.timeline.row[use.step]
        marks, operand = self._encodings.marks[row], self._code.first_operand[row]
        result = self._color_of(row, operand, use, service)
        missed: i64 = 0
        count: i64 = 0
        is_shared = False
        while marks:
            color = self._color_of(row, operand, use, service)
            if marks & SHARES_RESULT:
                missed |= SHARES_RESULT
                is_shared = is_shared or color < 0 or result < 0 or color == result
            if color >= 0:
                missed |= marks & ALL_MARKS & self._missed[color]
                count += count_bits(marks & ALL_MARKS & self._missed[color])
            marks, operand = marks >> MARK_BITS, operand + 1
        added = self._encodings.surcharge(row, missed & ~SHARES_RESULT if is_shared else missed)
        return self._byte * added + self._byte // _STEP_TOWARD * count

    def _color_of(self, row: Row, operand: Operand, use: Use, service: i64) -> Color:
        number = self._values.use_of[operand]
        if number != NONE:
            return service if number == use.number else self._service[number]
        timeline = self._values.timeline
        if timeline.code.form[row] != row:
            return NONE
        allocated = timeline.code.first_operand[row] + operand - self._code.first_operand[row]
        return timeline.colors.of_register[timeline.code.physical[allocated]]

    def by_color(self, live_block: LiveBlock, colors: ColorSet) -> vec[i64]:
        """If the value has that color throughout the block. It is empty if the color makes no difference."""
        prices = vec[i64]()
        for number in range(live_block.first_use, live_block.use_end):
            use = self._values.uses[number]
            if self._encodings.marks[self._values.timeline.row[use.step]]:
                prices = prices if len(prices) else vec[i64]([0] * MAX_COLORS)
                without, left = self.of_instruction(use, NONE), colors
                while left:
                    prices[lowest(left)] += self.of_instruction(use, lowest(left)) - without
                    left &= left - 1
        return prices

    def cheaper_colors(self, use: Use) -> ColorSet:
        """Those in which a use costs less than it does."""
        present, left = self.of(use, self._service[use.number]), use.allowed
        cheaper: ColorSet = 0
        while left and present:
            if self.of(use, lowest(left)) < present:
                cheaper |= only(lowest(left))
            left &= left - 1
        return cheaper

    def other_costly_use(self, use: Use) -> i64:
        """Another value's use that lengthens the same instruction, or NONE."""
        row = self._values.timeline.row[use.step]
        for operand in range(self._code.first_operand[row], self._code.operand_end[row]):
            number = self._values.use_of[operand]
            if number != NONE:
                other = self._values.uses[number]
                if other.value != use.value and self.of(other, self._service[number]) > 0:
                    return number
        return NONE
