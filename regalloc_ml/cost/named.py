"""Find a cost model by what `--cost` calls it, or by the text that a plan records."""

import re
from typing import Final

from regalloc_ml.cost.model import CostModel
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.support.errors import RegallocError

COST_MODELS: Final[dict[str, type[CostModel]]] = {each.name: each for each in (ScoreWeights, WorkWeights)}


def find_cost(cost: CostModel | str) -> CostModel:
    if isinstance(cost, CostModel):
        return cost
    if not isinstance(cost, str) or cost not in COST_MODELS:
        raise RegallocError(f"the cost must be {' or '.join(COST_MODELS)}, or a CostModel, not {cost!r}")
    return COST_MODELS[cost]()


def parse_cost(text: str) -> CostModel | None:
    """The model that has this `repr`, or None if there is none."""
    by_class = {each.__name__: each for each in COST_MODELS.values()}
    try:
        weights = {name: float(weight) for name, weight in re.findall(r"(\w+)=([^,)]+)", text)}
        return by_class[text.partition("(")[0]](**weights)  # type: ignore[arg-type]
    except (KeyError, TypeError, ValueError, RegallocError):
        return None
