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

from typing import Final

from mypy_extensions import i64

from regalloc_ml.checker.dataflow import LATE_OUTPUTS, TRUSTED_UNWINDER, UNSEEN_UNWINDING, Dataflow
from regalloc_ml.checker.errors import CheckError, inherited
from regalloc_ml.checker.longjmp import require_unchanged_slots, with_longjmp_demands
from regalloc_ml.checker.matching import Matcher
from regalloc_ml.checker.sequences import require_own_frame, require_undisturbed_exclusives
from regalloc_ml.checker.steps import Steps
from regalloc_ml.checker.tables import RegisterTables, tables_for
from regalloc_ml.machine.code import Code
from regalloc_ml.machine.function import Function

_FAULTS: Final = {
    LATE_OUTPUTS: "may move an output of an `asm goto` or a throwing call where only the fall-through sees it",
    UNSEEN_UNWINDING: "does not know that inline assembly can unwind, and may move a value only after it",
    TRUSTED_UNWINDER: "does not know that the unwinder restores only what the C convention preserves",
}


def check(function: Function, allocated: Code, *, cautious: bool = False) -> None:
    """Raise CheckError unless the allocated code is equal to the function's.

    The error is an InheritedFaultError if nothing is wrong but what LLVM's own allocator also gets wrong.

    Args:
        function: The input.
        allocated: A rewritten copy of its code, such as `Outcome.code`.
        cautious: Also reject a slot that may change before a longjmp comes back, which is often harmless.
    """
    if len(allocated.form) < len(function.code.form):
        raise CheckError(f"{function.name} is wrongly allocated: instructions are missing")
    tables = tables_for(function.registers)
    steps = Matcher(function, allocated, tables).match()
    # LLVM's known faults come last, so that they hide no other.
    require_own_frame(function, allocated)
    try:
        dataflow = _solve(function, allocated, tables, steps, 0)
    except CheckError as error:
        raise _blame(function, allocated, tables, steps, error) from None
    require_undisturbed_exclusives(function, allocated)
    if cautious:
        require_unchanged_slots(function, allocated, dataflow.resumed)


def _blame(
    function: Function, code: Code, tables: RegisterTables, steps: Steps, error: CheckError
) -> CheckError:
    """Excuse all of LLVM's faults, and then one fewer at a time, to see which the allocation has."""
    excused = sum(_FAULTS)
    _solve(function, code, tables, steps, excused)
    for fault, wording in _FAULTS.items():
        excused -= fault
        try:
            _solve(function, code, tables, steps, excused)
        except CheckError as unexcused:
            return inherited(unexcused, wording)
    return error


def _solve(function: Function, code: Code, tables: RegisterTables, steps: Steps, excused: i64) -> Dataflow:
    dataflow = Dataflow(function, code, tables, steps, excused)
    dataflow.solve()
    # What keeps one slot filled for a longjmp may itself come from another slot.
    protected = 0
    while len(dataflow.resumed) > protected:
        protected = len(dataflow.resumed)
        extended = with_longjmp_demands(function, steps, dataflow.resumed)
        dataflow = Dataflow(function, code, tables, extended, excused)
        try:
            dataflow.solve()
        except CheckError as error:
            raise CheckError(f"{error}, if a longjmp comes back") from None
    return dataflow
