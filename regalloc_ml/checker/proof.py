"""The checker's entry point.

Every use in the allocated code raises a demand: this register or slot must hold that virtual register of the
input. Demands travel backward. A copy, spill or reload moves one to its source, a rematerialization turns it
into the claim that the value is that instruction's result, and any other write loses it. The input's
definition of the virtual register must then put the value exactly where it is demanded, on every path.

    %1 = LOAD                $r0 = LOAD            met: %1 is defined in $r0
                             SPILL $r0, %stack.0   %1 in $r0
    CALL                     CALL                  %1 in %stack.0
                             $r2 = RELOAD %stack.0 %1 in %stack.0
    STORE %1                 STORE $r2             %1 in $r2

Going backward, only values that somebody needs are ever tracked, so no liveness is computed or trusted.
"""

from regalloc_ml.checker.dataflow import Dataflow
from regalloc_ml.checker.errors import CheckError
from regalloc_ml.checker.matching import Matcher
from regalloc_ml.checker.tables import tables_for
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function


def check(function: Function, allocated: Code) -> None:
    """Raise CheckError unless `allocated`, a rewritten copy of the function's code, is equal to it."""
    if len(allocated.form) < len(function.code.form):
        raise CheckError(f"{function.name} is wrongly allocated: instructions are missing")
    tables = tables_for(function.registers)
    steps = Matcher(function, allocated, tables).match()
    Dataflow(function, allocated, tables, steps).solve()
