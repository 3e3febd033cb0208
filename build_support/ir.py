"""What the passes over mypyc's IR share."""

from collections.abc import Iterator, Mapping

from mypyc.ir.func_ir import FuncIR
from mypyc.ir.ops import ERR_NEVER, CallC, Op, Value
from mypyc.ir.rtypes import RType


class MypycChangedError(Exception):
    """mypyc's output is not what a pass was written for."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise MypycChangedError(f"build_support expected {what}")


def ops_of(function: FuncIR) -> Iterator[Op]:
    for block in function.blocks:
        yield from block.ops


def call_c(name: str, arguments: list[Value], result: RType, line: int, error: int = ERR_NEVER) -> CallC:
    """A call of something in inline.h that takes over no reference."""
    return CallC(name, arguments, result, False, False, error, line)


def replace_uses(function: FuncIR, values: Mapping[Value, Value]) -> None:
    for op in ops_of(function) if values else ():
        op.set_sources([values.get(source, source) for source in op.sources()])


def replace_ops(function: FuncIR, replacements: Mapping[Op, list[Op]]) -> int:
    """The last op of each replacement gives the value of the op that it replaces. Returns how many there were."""
    for block in function.blocks:
        block.ops = [new for op in block.ops for new in replacements.get(op, [op])]
    replace_uses(function, {op: new[-1] for op, new in replacements.items() if new})
    return len(replacements)
