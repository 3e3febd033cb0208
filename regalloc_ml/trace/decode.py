"""Turn records into register files and functions, checking every number that is used as an index."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.encodings import MARK_BITS, MARKED_OPERANDS
from regalloc_ml.machine.flags import (
    BOUNDARY,
    DEF,
    FOLLOWS_EARLIER_RUN,
    FUSION_TAIL,
    KIND_COPY,
    KIND_EXPENSIVE_REMAT,
    KIND_FREE,
    LABEL,
    MOVE,
    PARTNERS_SHIFT,
    REUSES_SHIFT,
    TRACKS_LANES,
    WIN64_UNWINDER,
)
from regalloc_ml.machine.function import FOLD_FIELDS, TRANSPOSITION, Forms, Function
from regalloc_ml.machine.numbers import NO_REGISTER, NONE, Form, filled, physical_hint
from regalloc_ml.machine.registers import RegisterClass, RegisterFile
from regalloc_ml.trace.columns import HIGHEST, LOWEST, ColumnReader, TraceError, require
from regalloc_ml.trace.consistency import require_consistent

MAX_ROWS: Final = 1 << 20
# For registers, units, classes and subregister indexes alike. AArch64 has the most: 895 registers.
MAX_REGISTERS: Final = 1 << 12
_MAX_UNITS_OF_REGISTER: Final = 128
_MAX_PENALTY: Final = 16

_TARGET_NAMES: Final = {"x86_64": "x86-64"}


def decode_register_file(body: bytes) -> RegisterFile:
    reader = ColumnReader(body)
    architecture = reader.text()
    registers = RegisterFile(_TARGET_NAMES.get(architecture, architecture))
    scalars = reader.numbers(6, 0, HIGHEST)
    require(scalars[0] <= MAX_REGISTERS, "there are too many register units")
    registers.unit_count = scalars[0]
    registers.callee_saved_cost = scalars[1]
    registers.reassigns_locally = scalars[2] != 0
    registers.reverses_local_order = scalars[3] != 0
    registers.class_outranks_globalness = scalars[4] != 0
    registers.folds_subregisters = scalars[5] != 0

    registers.names = reader.names(MAX_REGISTERS)
    count: i64 = len(registers.names)
    registers.flags = reader.numbers(count)
    registers.costs = reader.numbers(count, 0, 256)
    registers.units = reader.lists(count, 0, registers.unit_count)
    for units in registers.units:
        require(len(units) <= _MAX_UNITS_OF_REGISTER, "a register has too many units")
    registers.find_covers()
    registers.subregisters = reader.lists(count, 0, HIGHEST, 2)
    for parts in registers.subregisters:
        for at in range(1, len(parts), 2):
            require(parts[at] < count, "a subregister is missing")
    registers.subregister_names = reader.names(MAX_REGISTERS)
    registers.subregister_offsets = reader.numbers(len(registers.subregister_names))
    reader.numbers(len(registers.subregister_names))  # Their sizes, which nothing needs.

    names = reader.names(MAX_REGISTERS)
    classes: i64 = len(names)
    members = reader.lists(classes, 1, count)
    orders = reader.lists(classes, 1, count)
    subclasses = reader.lists(classes, 0, classes)
    spill_sizes = reader.numbers(classes, 0, HIGHEST)
    inflated = reader.numbers(classes, 0, classes)
    priorities = reader.numbers(classes, 0, 32)
    global_priorities = reader.numbers(classes)
    copy_costs = reader.numbers(classes)
    weight_scales = reader.numbers(classes, 0, HIGHEST)
    for number in range(classes):
        described = RegisterClass(number, names[number], members[number], orders[number], subclasses[number])
        described.spill_size = spill_sizes[number]
        described.inflated = inflated[number]
        described.priority = priorities[number]
        described.has_global_priority = global_priorities[number] != 0
        described.copy_cost = copy_costs[number]
        described.weight_scale = weight_scales[number] / 1024
        registers.classes.append(described)
    if reader.has_more():
        names = reader.names(MAX_REGISTERS)
        values = reader.numbers(len(names), 0, HIGHEST)
        registers.llvm_options = {names[number]: values[number] for number in range(len(names))}
    return registers


def peek_function(body: bytes) -> tuple[str, int, int]:
    """A function's name, the number of its register file and its count of rows, without decoding it."""
    reader = ColumnReader(body)
    name = reader.text()
    scalars = reader.numbers(8)
    return name, scalars[0], scalars[1]


def peek_flags(body: bytes) -> int:
    return _peek_scalars(body)[3]


def peek_entry_count(body: bytes) -> int | None:
    return _entry_count(_peek_scalars(body))


def _peek_scalars(body: bytes) -> vec[i64]:
    reader = ColumnReader(body)
    reader.raw()
    return reader.numbers(8)


def decode_function(body: bytes, registers: RegisterFile) -> Function:
    reader = ColumnReader(body)
    function = Function(reader.text(), registers)
    scalars = reader.numbers(8)
    function.row_count = scalars[1]
    require(function.row_count >= 2, "the function has no block")
    if function.row_count > MAX_ROWS:
        raise TraceError(f"it has more than the limit of {MAX_ROWS:,} instructions")
    function.optimizes_for_size = scalars[2] != 0
    function.follows_earlier_run = scalars[3] & FOLLOWS_EARLIER_RUN != 0
    function.tracks_lanes = scalars[3] & TRACKS_LANES != 0
    function.has_win64_unwinder = scalars[3] & WIN64_UNWINDER != 0
    function.blocks.entry_frequency = _wide(scalars[4], scalars[5])
    require(function.blocks.entry_frequency != 0, "the entry block has no frequency")
    function.entry_count = _entry_count(scalars)
    _decode_blocks(reader, function)
    _decode_instructions(reader, function)
    _link_rows(function)
    _decode_virtual_registers(reader, function)
    _decode_fixed_ranges(reader, function)
    if reader.has_more():
        _decode_encodings(reader, function)
    require_consistent(function)
    return function


def _entry_count(scalars: vec[i64]) -> int | None:
    if scalars[6] == -1 and scalars[7] == -1:
        return None
    return _wide(scalars[6], scalars[7])


def _wide(low: int, high: int) -> int:
    return (low & 0xFFFF_FFFF) | (high & 0xFFFF_FFFF) << 32


def _decode_blocks(reader: ColumnReader, function: Function) -> None:
    blocks = function.blocks
    blocks.start = reader.numbers(-1, NONE, function.row_count - 1)
    count = len(blocks.start)
    blocks.end = reader.numbers(count, NONE, function.row_count)
    blocks.frequency = reader.wide_numbers(count)
    entry = float(blocks.entry_frequency)
    blocks.relative_frequency = vec[float]([float(frequency) / entry for frequency in blocks.frequency])
    blocks.flags = reader.numbers(count)
    blocks.immediate_dominator = reader.numbers(count, NONE, count)
    blocks.loop = reader.numbers(count, NONE, count)
    blocks.loop_depth = reader.numbers(count, 0, HIGHEST)
    blocks.predecessors = reader.lists(count, 0, count)
    blocks.successors = reader.lists(count, 0, count)
    blocks.live_in_registers = reader.lists(count, 1, len(function.registers.names))
    require(blocks.number_dominator_tree(), "the dominators form a cycle")


def _decode_instructions(reader: ColumnReader, function: Function) -> None:
    forms, code, registers = function.forms, function.code, function.registers
    forms.opcode_names = reader.names()
    forms.has_transpositions = any(name.startswith(TRANSPOSITION) for name in forms.opcode_names)
    forms.opcode = reader.numbers(-1, NONE, len(forms.opcode_names))
    rows = len(forms.opcode)
    require(rows >= function.row_count, "instructions are missing")
    require(rows < 2 * MAX_ROWS, "there are too many templates")
    code.flags = reader.numbers(rows, 0, BOUNDARY)
    forms.kind = reader.numbers(rows, KIND_FREE, KIND_EXPENSIVE_REMAT + 1)
    forms.mask = reader.numbers(rows, NONE, HIGHEST)
    forms.width = reader.numbers(rows, 0, HIGHEST)
    forms.line = reader.numbers(rows)
    forms.folds = reader.numbers(rows, NONE, HIGHEST)
    forms.fallback = reader.numbers(rows, NONE, rows)
    counts = reader.numbers(rows, 0, HIGHEST)
    code.virtual = reader.numbers(-1, 1 - len(registers.names), HIGHEST)
    operands = len(code.virtual)
    code.operand_flags = reader.numbers(operands, 0, HIGHEST)
    code.subregister = reader.numbers(operands, 0, len(registers.subregister_names))
    code.constraint = reader.numbers(operands, NONE, len(registers.classes))
    forms.fold_lists = reader.lists(-1, NONE, HIGHEST, FOLD_FIELDS)
    forms.spill_code = reader.numbers(-1, 0, HIGHEST)
    require(len(forms.spill_code) % 3 == 0, "a list has the wrong length")
    _lay_out_operands(code, forms, counts)
    forms.copy = _add_form(forms, "COPY", KIND_COPY)
    forms.kill = _add_form(forms, "KILL", KIND_FREE)


def _lay_out_operands(code: Code, forms: Forms, counts: vec[i64]) -> None:
    rows, operands = len(counts), len(code.virtual)
    code.form, code.slot, code.folded_load = filled(rows, NONE), filled(rows, NONE), filled(rows, NONE)
    code.first_operand, code.operand_end = filled(rows, 0), filled(rows, 0)
    code.row, code.operand_origin = filled(operands, 0), filled(operands, 0)
    code.physical = filled(operands, NO_REGISTER)
    end: i64 = 0
    for row in range(rows):
        start = end
        end += counts[row]
        require(end <= operands and forms.folds[row] < len(forms.fold_lists), "an instruction is incomplete")
        code.first_operand[row] = start
        code.operand_end[row] = end
        if forms.opcode[row] != NONE:
            code.form[row] = row
        if code.flags[row] & LABEL:
            forms.has_labels = True
        if (code.flags[row] >> REUSES_SHIFT) & 7:
            forms.has_reuses = True
        if code.flags[row] & FUSION_TAIL:
            forms.has_partners = True
        if code.flags[row] & (MOVE | FUSION_TAIL):
            require(code.move_source(row) < end, "an instruction lacks an operand")
        for operand in range(start, end):
            code.row[operand] = row
            code.operand_origin[operand] = operand
            partners = (code.operand_flags[operand] >> PARTNERS_SHIFT) & 7
            if partners:
                require(partners >> min(counts[row], 3) == 0, "an operand's partner is missing")
                forms.has_partners = True
            if code.virtual[operand] < 0:
                code.physical[operand] = -code.virtual[operand]
                code.virtual[operand] = NONE
    require(end == operands, "operands belong to no instruction")
    code.origin = code.form[:]


def _add_form(forms: Forms, name: str, kind: i64) -> Form:
    forms.opcode = append(forms.opcode, len(forms.opcode_names))
    forms.opcode_names.append(name)
    forms.kind = append(forms.kind, kind)
    forms.mask = append(forms.mask, NONE)
    forms.width = append(forms.width, 0)
    forms.line = append(forms.line, 0)
    forms.folds = append(forms.folds, NONE)
    forms.fallback = append(forms.fallback, NONE)
    return len(forms.opcode) - 1


def _link_rows(function: Function) -> None:
    code, blocks = function.code, function.blocks
    rows, last = len(code.form), function.row_count - 1
    code.block, code.next, code.previous = filled(rows, NONE), filled(rows, NONE), filled(rows, NONE)
    for block in range(len(blocks.start)):
        if blocks.start[block] != NONE:
            require(code.block[blocks.start[block]] == NONE, "two blocks start together")
            code.block[blocks.start[block]] = block
    start: i64 = 0
    while start < last:
        block = code.block[start]
        require(block != NONE and blocks.end[block] > start, "the blocks do not cover the instructions")
        require(code.form[start] == NONE, "an instruction stands on a block boundary")
        blocks.layout = append(blocks.layout, block)
        code.flags[start] = BOUNDARY
        for row in range(start, blocks.end[block]):
            code.block[row] = block
            code.next[row] = row + 1
            code.previous[row + 1] = row
        start = blocks.end[block]
    require(code.form[last] == NONE, "an instruction stands on a block boundary")
    code.flags[last] = BOUNDARY
    code.block[last] = code.block[last - 1]


def _decode_virtual_registers(reader: ColumnReader, function: Function) -> None:
    code, liveness = function.code, function.liveness
    physical_count: i64 = len(function.registers.names)
    function.register_numbers = reader.numbers()
    count = len(function.register_numbers)
    code.register_class = reader.numbers(count, 0, len(function.registers.classes))
    liveness.assigned = reader.numbers(count, 0, physical_count)
    liveness.unspillable = reader.numbers(count)
    liveness.hints = reader.lists(count, physical_hint(physical_count - 1), count)

    own_operands = code.operand_end[function.row_count - 1]
    lengths = reader.numbers(count, 0, HIGHEST)
    uses = reader.numbers(-1, 0, own_operands)
    code.first_use, code.last_use = filled(count, NONE), filled(count, NONE)
    code.next_use, code.previous_use = filled(len(code.row), NONE), filled(len(code.row), NONE)
    unlisted = code.virtual[:own_operands]
    taken: i64 = 0
    for register in range(count):
        require(taken + lengths[register] <= len(uses), "a use list is cut short")
        past_definitions = False
        for position in range(taken, taken + lengths[register]):
            operand = uses[position]
            is_definition = code.operand_flags[operand] & DEF != 0
            require(
                unlisted[operand] == register and not (is_definition and past_definitions),
                "a use list is wrong",
            )
            past_definitions = not is_definition
            unlisted[operand] = NONE
            code.link_use(operand, False)
        taken += lengths[register]
    for register in unlisted:
        require(register == NONE, "an operand is on no use list")

    liveness.segments = reader.lists(count, 0, 4 * function.row_count, 3)
    liveness.values = reader.lists(count, 0, 4 * function.row_count)
    _require_ordered(liveness.segments)


def _decode_fixed_ranges(reader: ColumnReader, function: Function) -> None:
    liveness = function.liveness
    liveness.fixed_units = reader.numbers(-1, 0, function.registers.unit_count)
    liveness.fixed_segments = reader.lists(len(liveness.fixed_units), 0, 4 * function.row_count, 3)
    _require_ordered(liveness.fixed_segments)
    liveness.clobbers = reader.numbers(-1, 0, 4 * function.row_count)
    function.masks = reader.lists(-1, LOWEST, HIGHEST)
    require(len(liveness.clobbers) % 2 == 0, "a list has the wrong length")
    for position in range(1, len(liveness.clobbers), 2):
        require(liveness.clobbers[position] < len(function.masks), "a call mask is missing")
    for number in function.forms.mask:
        require(number < len(function.masks), "a call mask is missing")
    for mask in function.masks:
        require(32 * len(mask) >= len(function.registers.names), "a call mask is cut short")


def _decode_encodings(reader: ColumnReader, function: Function) -> None:
    forms, code = function.forms, function.code
    forms.encoding_size = reader.numbers(-1, 0, HIGHEST)
    count = len(forms.encoding_size)
    forms.encoding_penalty = reader.numbers(count, 0, _MAX_PENALTY)
    forms.encoding_marks = reader.numbers(count, 0, HIGHEST)
    forms.encoding = reader.numbers(len(code.form), NONE, count)
    for row in range(len(code.form)):
        if forms.encoding[row] != NONE:
            operands = min(code.operand_end[row] - code.first_operand[row], MARKED_OPERANDS)
            marks = forms.encoding_marks[forms.encoding[row]]
            require(marks >> MARK_BITS * operands == 0, "an encoding marks an operand that is missing")


def _require_ordered(ranges: vec[vec[i64]]) -> None:
    for segments in ranges:
        end: i64 = 0
        for at in range(0, len(segments), 3):
            require(
                end <= segments[at] and segments[at] < segments[at + 1],
                "live segments are out of order",
            )
            end = segments[at + 1]
