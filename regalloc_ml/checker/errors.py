"""How the checker words a rejection."""

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.machine.printer import format_instruction
from regalloc_ml.support.errors import RegallocError


class CheckError(RegallocError):
    """An allocation that could not be proved equal to its input."""


class InheritedFaultError(CheckError):
    """An allocation that is wrong only in a way in which LLVM's allocator is known to go wrong.

    The twin must reproduce such a fault, so this says nothing against the twin. The code is still unsafe to run.
    """


def quote(function: Function, code: Code, row: int) -> str:
    """An instruction and its place. One that is gone or too broken to print is shown as in the input."""
    is_input = row < function.row_count
    text = format_instruction(function, function.code, row) if is_input else "?"
    try:
        if code.form[row] != NONE:
            text = format_instruction(function, code, row)
    except IndexError:
        pass
    block = (function.code if is_input else code).block[row]
    return f"`{text}` (row {row}, bb.{block})"


def rejection(function: Function, code: Code, row: int, problem: str) -> CheckError:
    return CheckError(f"{function.name} is wrongly allocated: {quote(function, code, row)} {problem}")


def inherited(error: CheckError, fault: str) -> InheritedFaultError:
    return InheritedFaultError(f"{error}. The fault is LLVM's: its allocator {fault}")
