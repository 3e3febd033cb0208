"""Find a cost model by what a user gives, or by the text that a plan records. Only here do their classes matter."""

import re
import sys
from collections.abc import Callable
from typing import Final, TypeAlias

from regalloc_ml.cost.model import CostModel, Weights
from regalloc_ml.cost.own import OpcodePrices, OwnCost
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.cost.size import CodeSize
from regalloc_ml.cost.view import AllocationView
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.user_code import is_reference, load_reference

COST_MODELS: Final[dict[str, type[Weights]]] = {
    each.name: each for each in (ScoreWeights, WorkWeights, CodeSize)
}

CostChoice: TypeAlias = CostModel | type[CostModel] | Callable[[AllocationView], float] | str

_CHOICES: Final = f"{', '.join(COST_MODELS)}, FILE.py:NAME, a function or a CostModel"


def find_cost(cost: CostChoice) -> CostModel:
    if isinstance(cost, str) and cost in COST_MODELS:
        return COST_MODELS[cost]()
    if isinstance(cost, str) and is_reference(cost):
        found = load_reference(cost)
        if not (isinstance(found, CostModel) or callable(found)):
            raise RegallocError(f"{cost} must be a function or a CostModel, not {found!r:.80}")
        return _model_of(found, cost.rpartition(":")[2])
    if not (isinstance(cost, CostModel) or callable(cost)):
        raise RegallocError(f"the cost must be {_CHOICES}, not {cost!r:.80}")
    return _model_of(cost, "")


def as_it_stands(cost: CostModel) -> CostModel:
    """With the digest of today's code and data, which in a notebook may change while the settings stay."""
    return cost if cost.users_model is None else _model_of(cost.users_model, cost.name)


def _model_of(given: CostModel | Callable[..., object], name: str) -> CostModel:
    if isinstance(given, type):
        try:
            given = given()
        except Exception as error:  # The user's code may raise anything.
            raise RegallocError(f"cannot make the cost {given.__name__}(): {error}") from error
    if isinstance(given, OwnCost) or type(given) in COST_MODELS.values():
        return given  # type: ignore[return-value]
    model = given if isinstance(given, CostModel) else CostModel(given)  # type: ignore[arg-type]
    kind = type(model)
    if not callable(model.function) and kind.evaluate is CostModel.evaluate and kind.price is CostModel.price:
        raise RegallocError(f"{name or kind.__name__} needs a function, or the method `evaluate`")
    # A subclass of a built-in model inherits its name, and has its prices.
    is_derived = isinstance(model, Weights)
    usual = kind.__name__ if model.function is None else getattr(model.function, "__name__", "")
    name = ("" if is_derived else str(model.name)) or name or (usual if usual.isidentifier() else "cost")
    name = f"own {name}" if name in COST_MODELS else name
    return OwnCost(name, _digest(model), model, (model,) if is_derived else _steering(model, name))


def _steering(model: CostModel, name: str) -> tuple[CostModel, ...]:
    prices = COST_MODELS.get(model.prices, model.prices) if isinstance(model.prices, str) else model.prices
    if prices is None:
        return WorkWeights(), CodeSize(), ScoreWeights()
    if isinstance(prices, type) and issubclass(prices, Weights):
        return (prices(),)
    if isinstance(prices, Weights):
        return (prices,)
    if isinstance(prices, type) or not callable(prices):
        raise RegallocError(
            f"the prices of {name} must be {', '.join(COST_MODELS)}, such a model or a function, not {prices!r:.80}"
        )
    return (OpcodePrices(prices, name),)


def _digest(model: CostModel) -> str:
    # It imports NumPy.
    from regalloc_ml.support.code_digest import code_digest

    # Each release of Python has instructions of its own.
    return f"{sys.implementation.cache_tag}:{code_digest(model, follows_data=True)}"


def parse_cost(text: str) -> CostModel | None:
    """The built-in model that has this `repr`, or None if there is none."""
    by_class = {each.__name__: each for each in COST_MODELS.values()}
    try:
        weights = {name: float(weight) for name, weight in re.findall(r"(\w+)=([^,)]+)", text)}
        return by_class[text.partition("(")[0]](**weights)  # type: ignore[arg-type]
    except (KeyError, TypeError, ValueError, RegallocError):
        return None
