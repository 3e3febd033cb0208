"""Questions about the target's spills and reloads."""

from regalloc_ml.checker.tables import RegisterTables
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import DEF
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import Form, VirtReg


def is_spill_code(function: Function, form: Form) -> bool:
    table = function.forms.spill_code
    for at in range(0, len(table), 3):
        if table[at + 1] == form or table[at + 2] == form:
            return True
    return False


def is_reload(source: Code, spill_code: Form) -> bool:
    """The SPILL and RELOAD flags would not do: LLVM does not recognize its own x87 spill code."""
    return source.operand_flags[source.first_operand[spill_code]] & DEF != 0


def has_format_of(function: Function, tables: RegisterTables, spill_code: Form, variable: VirtReg) -> bool:
    """Whether a spill or reload has the one format in which slots hold the variable, and folds expect it.

    Being wide enough would not do: x87 stores one register as a float, a double or a long double.
    """
    table, register_class = function.forms.spill_code, function.code.register_class[variable]
    for at in range(0, len(table), 3):
        is_listed = table[at + 1] == spill_code or table[at + 2] == spill_code
        if is_listed and tables.shares_format(register_class, table[at]):
            return True
    return False
