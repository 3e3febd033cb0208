"""Notice when the rule for priorities erases the order that a policy meant.

As in LLVM, a priority is a float32 that saturates to an unsigned integer. So all fractions and negative numbers are 0.
"""

import collections
import contextlib
import contextvars
import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Final, Self

from regalloc_ml.decisions.kinds.priority import MAX_PRIORITY
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.machine.numbers import float32
from regalloc_ml.support.errors import RegallocWarning
from regalloc_ml.support.reporter import OnMessage, ignore

if TYPE_CHECKING:
    from regalloc_ml.features.view import View
    from regalloc_ml.machine.function import Function

# A function's first answers tell, and the rest would only take time.
_JUDGED: Final = 32
# Between the bounds, fewer lost pairs may be chance, in a small function.
_LEAST_PAIRS: Final = 10

_collected: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("collected", default=None)


class WatchedRunner(Runner):
    """Keeps the priorities that a policy's runner gives, and judges them at the end of each function."""

    def __init__(self, runner: Runner, policy: str) -> None:
        self._runner, self._policy, self.reads_scene = runner, policy, runner.reads_scene
        self._function = ""
        self._given: list[Any] = []

    def show(self, view: Callable[[], "View"]) -> None:
        self._runner.show(view)

    def begin_function(self, name: str) -> None:
        self.end_function()
        self._function = name
        self._runner.begin_function(name)

    def begin_episode(self, function: "Function") -> None:
        self._function = function.name
        self._runner.begin_episode(function)

    def choose(self, observation: bytes) -> Any:
        answer = self._runner.choose(observation)
        self._given.append(answer)
        return answer

    def overhear(self, observation: bytes, answer: Any) -> None:
        self._runner.overhear(observation, answer)

    def fork(self) -> Self:
        clone = copy.copy(self)
        clone._runner, clone._given = self._runner.fork(), self._given[:_JUDGED]
        return clone

    def end_function(self) -> None:
        """A lost order goes to whoever collects them; else it is a warning, which Python shows once for a policy."""
        given, self._given = self._given[:_JUDGED], []
        if not _has_lost_order(given, self._runner.saturates):
            return
        if (collected := _collected.get()) is None:
            warnings.warn(lost_order_note(self._policy), RegallocWarning, stacklevel=1)
        else:
            collected.append(self._function)


def _has_lost_order(answers: Sequence[Any], are_saturated: bool) -> bool:
    """Whether three in four pairs of different answers come to the same priority."""
    # An integer may be too large for a float.
    given = [each if isinstance(each, int) else float(each) for each in answers if each is not None]
    queued = [int(float32(float(max(0, min(each, MAX_PRIORITY))))) for each in given]
    bounds = (0, MAX_PRIORITY)
    # A network saturates its own answers, so nothing shows that those at a bound differed.
    equal = _equal_pairs(each for each in given if not (are_saturated and each in bounds))
    tied = _equal_pairs(queued)
    lost, kept = tied - equal, math.comb(len(given), 2) - tied
    return lost > 3 * kept and (lost >= _LEAST_PAIRS or (not kept and queued[0] in bounds))


def _equal_pairs(values: Iterable[float]) -> int:
    return sum(math.comb(count, 2) for count in collections.Counter(values).values())


@contextlib.contextmanager
def lost_orders() -> Iterator[list[str]]:
    """Collects the names of the functions in which it happens, for a caller that tells the user itself."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def lost_order_note(policy: str, functions: Sequence[str] = ()) -> str:
    count = f"{len(functions):,} functions, such as " if len(functions) > 1 else ""
    where = f" in {count}{functions[0]}" if functions else ""
    return (
        f"the priorities of {policy} lose their order{where}: most of them become the same value. As in LLVM, a "
        f"priority is a float32 that saturates to a whole number from 0 to {MAX_PRIORITY:.0f}, so fractions below 1 "
        "and negative numbers all become 0; scale and shift them into that range"
    )


def tell_lost_order(on_note: OnMessage, policy: str, functions: Sequence[str]) -> None:
    """If there are any. The policy does not do what was meant, so a caller that hears no notes is warned."""
    if functions and on_note is ignore:
        warnings.warn(lost_order_note(policy, functions), RegallocWarning, stacklevel=1)
    elif functions:
        on_note(lost_order_note(policy, functions))
