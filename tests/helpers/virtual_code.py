"""What LLVM asks of rewritten code as code over virtual registers, worked out plainly. The checker sees none of it."""

from regalloc_ml.machine.flags import DEAD, DEF, EARLY_CLOBBER
from regalloc_ml.machine.numbers import NONE


def require_sound_virtual_code(function, code):
    rows = {block: list(_rows(function, code, block)) for block in function.blocks.layout}
    _require_classes_and_use_lists(function, code, [row for own in rows.values() for row in own])
    live_in = {block: set() for block in rows}
    while True:
        found = {block: _walk(function, code, block, rows[block], live_in) for block in reversed(rows)}
        if found == live_in:
            break
        live_in = found
    assert not live_in[function.blocks.layout[0]], "a read that no definition reaches"
    owners = [code.slot_owner[slot] for slot in range(len(code.slot_size))]
    assert len(owners) == len(set(owners))


def _rows(function, code, block):
    row = code.following(function.blocks.start[block])
    while row != function.blocks.end[block]:
        yield row
        row = code.following(row)


def _operands(code, row):
    return [at for at in range(code.first_operand[row], code.operand_end[row]) if code.virtual[at] != NONE]


def _require_classes_and_use_lists(function, code, rows):
    registers, uses = function.registers, {}
    for operand in (operand for row in rows for operand in _operands(code, row)):
        register = code.virtual[operand]
        own, whole, index = (
            code.register_class[register],
            code.assignment[register],
            code.subregister[operand],
        )
        assert whole in registers.classes[own].members
        assert registers.constrain(own, code.constraint[operand], index) == own
        assert code.physical[operand] == registers.subregister(whole, index)
        uses.setdefault(register, []).append(operand)
    for register in range(len(code.register_class)):
        assert sorted(code.operands_of(register)) == sorted(uses.get(register, []))


def _walk(function, code, block, rows, live_in):
    """The registers that are live into the block."""
    live = set().union(*(live_in[successor] for successor in function.blocks.successors[block]))
    for row in reversed(rows):
        results = [at for at in _operands(code, row) if code.operand_flags[at] & DEF]
        written = {code.virtual[at] for at in results}
        read = {code.virtual[at] for at in _operands(code, row) if code.reads(row, code.virtual[at])}
        for operand in results:
            register, flags = code.virtual[operand], code.operand_flags[operand]
            assert not (flags & DEAD and register in live)
            for other in (live | written | (read if flags & EARLY_CLOBBER else set())) - {register}:
                assert not function.registers.overlap(code.assignment[register], code.assignment[other])
        live = live - written | read
    return live
