"""Hold the numbers that a user gives, by flag, gin binding or argument, against what makes sense."""

import math
import numbers
from typing import Any

from regalloc_ml.support.errors import RegallocError


def check_number(
    name: str,
    value: Any,
    *,
    whole: bool = False,
    low: float = 0,
    high: float = math.inf,
    may_be_low: bool = True,
) -> None:
    """Raise unless it is finite and within the bounds. True and False are no numbers; NumPy's scalars are."""
    kinds = (int, numbers.Integral) if whole else (float, int, numbers.Real)
    is_number = isinstance(value, kinds) and not isinstance(value, bool)
    if is_number and -math.inf < value < math.inf and low <= value <= high and (may_be_low or value > low):
        return
    wanted = "a whole number" if whole else "a number"
    if is_number and high < value < math.inf:
        wanted += f" of at most {high:,}"
    elif low > -math.inf:
        wanted += f" of {low:,} or more" if may_be_low else f" above {low:,}"
    raise RegallocError(f"{name} must be {wanted}, not {value!r:.80}")


def check_seed(value: Any) -> None:
    check_number("the seed", value, whole=True, low=-math.inf)
