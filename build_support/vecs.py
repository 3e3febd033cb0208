"""Make the use of a `vec` as cheap as it can be with its bounds checked."""

import re
from typing import Final

from mypyc.ir.func_ir import FuncIR
from mypyc.ir.ops import (
    ERR_FALSE,
    BasicBlock,
    Branch,
    CallC,
    ComparisonOp,
    Goto,
    IntOp,
    LoadMem,
    Op,
    RaiseStandardError,
    SetMem,
)
from mypyc.ir.rtypes import bit_rprimitive, int64_rprimitive, uint64_rprimitive, void_rtype

from build_support.ir import call_c, expect, ops_of, replace_ops

_INLINED: Final = re.compile(r"(Vec(?:I64|U64|Float))Api\.(alloc|append|pop|slice|extend_vec)")
_INTEGERS: Final = (int64_rprimitive, uint64_rprimitive)


def shorten_bounds_checks(function: FuncIR) -> int:
    """An index still counts from the end if it is negative, but off the main path."""
    failures = {block for block in function.blocks if _raises_index_error(block)}
    retries: set[BasicBlock] = set()
    for block in function.blocks:
        if isinstance(branch := block.ops[-1], Branch) and branch.false in failures:
            added, compared = block.ops[0], block.ops[-2]
            expect(
                isinstance(added, IntOp) and isinstance(compared, ComparisonOp), "a negative index's check"
            )
            check = call_c(
                "in_range", compared.sources(), bit_rprimitive, branch.false.ops[0].line, ERR_FALSE
            )
            block.ops[-2:] = [check, Goto(branch.true)]
            retries.add(block)
    checks = [
        last
        for block in function.blocks
        if isinstance(last := block.ops[-1], Branch) and last.false in retries
    ]
    for branch in checks:
        branch.true, branch.false, branch.negated, branch.rare = (
            branch.false,
            branch.true,
            not branch.negated,
            True,
        )
    expect(len(failures) == len(retries) == len(checks), "two tests before each IndexError of a vec")
    function.blocks = [block for block in function.blocks if block not in failures]
    return len(checks)


def _raises_index_error(block: BasicBlock) -> bool:
    first = block.ops[0]
    return isinstance(first, RaiseStandardError) and (first.class_name, first.value) == ("IndexError", None)


def separate_items(function: FuncIR) -> int:
    """Give integer items a C type of their own, so that writing one is known to change no length and no attribute."""
    replacements: dict[Op, list[Op]] = {}
    for op in ops_of(function):
        if isinstance(op, LoadMem) and op.type in _INTEGERS:
            replacements[op] = [call_c("load_item", [op.src], op.type, op.line)]
        elif isinstance(op, SetMem) and op.dest_type in _INTEGERS:
            replacements[op] = [call_c("store_item", [op.dest, op.src], void_rtype, op.line)]
    return replace_ops(function, replacements)


def inline_operations(function: FuncIR) -> int:
    """mypyc calls these through librt's table."""
    count = 0
    for op in ops_of(function):
        if isinstance(op, CallC) and (match := _INLINED.fullmatch(op.function_name)):
            op.function_name = "_".join(match.groups())
            count += 1
    return count
