"""A program in whole numbers, and HiGHS, which solves it."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

Variable: TypeAlias = int
# Variables that are added up. One that stands in it twice counts twice.
Sum: TypeAlias = list[Variable]

# The variable that is always 1.
ONE: Final[Variable] = 0
# HiGHS's tolerances are absolute, so prices are scaled until a known solution costs this.
_SCALE: Final = 1e6
# The programs are close to their fractional optimum, so branching finds solutions sooner than these heuristics do.
_OPTIONS: Final[dict[str, Any]] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_pscost_minreliable": 1,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


class Optimum(NamedTuple):
    """`values` are those of the best solution that was found, by variable. No solution costs less than `bound`."""

    values: Sequence[int] | None
    bound: float
    is_finished: bool


class IntegerProgram:
    """Minimizes a sum of prices, none of them negative."""

    def __init__(self) -> None:
        self._prices, self._limits = [0.0], [1]
        self._starts, self._columns = [0], list[Variable]()
        self._factors, self._lower, self._upper = list[float](), list[float](), list[float]()

    def variable(self, price: float = 0.0, limit: int = 1) -> Variable:
        """A number from 0 to `limit`."""
        self._prices.append(price)
        self._limits.append(limit)
        return len(self._prices) - 1

    def one_of(self, prices: Sequence[float], total: Variable = ONE) -> Sum:
        """A variable for each price. One of them is 1 if `total` is, and otherwise none."""
        if len(prices) == 1:
            self._prices[total] += prices[0]
            return [total]
        chosen = [self.variable(price) for price in prices]
        self._add_row(chosen, [total], 0, 0)
        return chosen

    def at_most(self, left: Iterable[Variable], right: Iterable[Variable], constant: int = 0) -> None:
        """Require that sum(left) <= sum(right) + constant."""
        self._add_row(left, right, -math.inf, constant)

    def _add_row(self, left: Iterable[Variable], right: Iterable[Variable], low: float, high: float) -> None:
        factors: dict[Variable, int] = {}
        for variable in left:
            factors[variable] = factors.get(variable, 0) + 1
        for variable in right:
            factors[variable] = factors.get(variable, 0) - 1
        self._columns += factors
        self._factors += factors.values()
        self._starts.append(len(self._columns))
        self._lower.append(low)
        self._upper.append(high)

    def minimize(self, deadline: float, usual: float, is_whole: bool = True) -> Optimum:
        """`usual` is about what a good solution costs. Fractions are solved far sooner, and give only a bound."""
        import highspy
        import numpy as np

        scale = _SCALE / (usual or 1.0)
        # A price far above the whole only upsets the arithmetic, and lowering it errs low.
        prices = np.minimum(np.array(self._prices) * scale, 16 * _SCALE)
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(prices), len(self._upper)
        model.col_cost_, model.col_upper_ = prices, np.array(self._limits, float)
        model.col_lower_ = np.array([1.0] + [0.0] * (len(prices) - 1))
        model.row_lower_, model.row_upper_ = np.array(self._lower, float), np.array(self._upper, float)
        model.integrality_ = [highspy.HighsVarType.kInteger] * len(prices) * is_whole
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_, matrix.value_ = self._starts, self._columns, self._factors

        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        # In whole numbers, presolving takes longer than all that it saves.
        own: dict[str, Any] = {
            "presolve": "off" if is_whole else "on",
            "time_limit": max(deadline - time.monotonic(), 0.0),
        }
        for name, value in (_OPTIONS | own).items():
            solver.setOptionValue(name, value)
        solver.passModel(model)
        solver.run()

        status, facts, states = solver.getModelStatus(), solver.getInfo(), highspy.HighsModelStatus
        if not is_whole:
            is_finished = status == states.kOptimal
            return Optimum(None, facts.objective_function_value / scale if is_finished else 0.0, is_finished)
        values = None
        if facts.primal_solution_status == int(highspy.SolutionStatus.kSolutionStatusFeasible):
            values = [round(value) for value in solver.getSolution().col_value]
        if status == states.kOptimal and values:
            return Optimum(values, math.fsum(prices * values) / scale, True)
        return Optimum(
            values, max(facts.mip_dual_bound / scale, 0.0) if status == states.kTimeLimit else 0.0, False
        )
