"""What one execution of each form costs. Refining's prices are rounded, and a bound needs them exactly."""

from regalloc_ml.cost.estimate.executed import length_of
from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.flags import COPY_FLAGS, IMPLICIT_DEF, KILL, LABEL, MAY_LOAD, MAY_STORE
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Form
from regalloc_ml.refine.model.prices import Prices


class FormPrices(dict[Form, float]):
    """By form. `frequency` is by block: how often an instruction there counts in one call of the function."""

    def __init__(self, function: Function, cost: CostModel) -> None:
        self.function, self.cost, self.rounded = function, cost, Prices(function, cost)
        self.frequency = self.rounded.frequency
        self._is_by_form = cost.counts_bytes or len(cost.price_forms(function)) > 0

    def __missing__(self, form: Form) -> float:
        return self.setdefault(form, self._of(form))

    def _of(self, form: Form) -> float:
        forms, cost = self.function.forms, self.cost
        if self._is_by_form:
            return float(self.rounded.of(form)) * self.rounded.unit
        flags = COPY_FLAGS if form == forms.copy else self.function.code.flags[form]
        price = cost.price_instruction(forms.kind[form], flags & MAY_LOAD != 0, flags & MAY_STORE != 0)
        if not cost.sees_finished_code:
            return price
        if flags & (IMPLICIT_DEF | KILL | LABEL):
            return 0.0
        return price + (length_of(forms.name(form)) - 1) * cost.price_instruction(0, False, False)

    def of_remat(self, row: Form) -> float:
        fallback = self.function.forms.fallback[row]
        return self[row] if fallback == NONE else min(self[row], self[fallback])
