"""Turn what a user gives as `--policy` into a policy or an allocator."""

import os
import re
from collections.abc import Iterable
from typing import Final

from regalloc_ml.episode.allocator import Allocator, as_allocator
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.policy.registry import as_policy, default_policy, locate_policy

PolicyLike = Allocator | Policy | str | os.PathLike[str] | None

_ALLOCATORS: Final = re.compile(
    r"fixed|(search|unguided)(?::([0-9]{1,30}))?|(optimal)(?::([0-9]{0,30}\.?[0-9]{1,30}))?"
)
_NAMES: Final = (
    "search",
    "search:EFFORT",
    "unguided",
    "unguided:EFFORT",
    "fixed",
    "optimal",
    "optimal:SECONDS",
)


def resolve_policy(
    name_or_folder: str | os.PathLike[str] | None, target: str | None = None
) -> Policy | Allocator:
    """Find or load what `--policy` names. `search`, `unguided`, `fixed` and `optimal` are allocators.

    Args:
        name_or_folder: `heuristic`, `random`, `random:SEED`, `search`, `search:EFFORT`, `unguided`, `fixed`,
            `optimal`, `optimal:SECONDS`, a shipped model, a policy's or plan's folder, an ONNX, TFLite or
            SavedModel's file or folder, or `file.py:name`.
            A name wins over a folder of that name, which `./linear` or a `Path` still reaches.
        target: Whose default policy None stands for.
    """
    if name_or_folder is None:
        return default_policy(target)
    if not isinstance(name_or_folder, str) or not (match := _ALLOCATORS.fullmatch(name_or_folder)):
        load, file = locate_policy(name_or_folder, _NAMES)
        if not isinstance(found := load(), Allocator):
            return as_policy(found, name_or_folder, file)
        found.policy.file = file
        return found
    if match[3]:
        from regalloc_ml.search.optimal import OptimalAllocator

        return OptimalAllocator(float(match[4]) if match[4] else None)
    from regalloc_ml.search.allocators import FixedAllocator, SearchAllocator

    if match[1] is None:
        return FixedAllocator()
    return SearchAllocator(int(match[2]) if match[2] else None, is_guided=match[1] == "search")


def resolve_allocator(given: PolicyLike, target: str | None = None) -> Allocator:
    if given is None or isinstance(given, str | os.PathLike):
        given = resolve_policy(given, target)
    return as_allocator(given)


class _Unloaded(Allocator):
    is_heuristic = False


def unloaded_allocator(given: PolicyLike) -> Allocator:
    """For a compiler call that allocates nothing: it is known to exist, but no model is read and no code is run."""
    if given in (None, HEURISTIC) or not isinstance(given, str | os.PathLike):
        return resolve_allocator(given)
    allocator = _Unloaded(name=os.fspath(given))
    if not (isinstance(given, str) and _ALLOCATORS.fullmatch(given)):
        allocator.policy.file = locate_policy(given, _NAMES).file
    return allocator


def one_or_more(given: PolicyLike | Iterable[PolicyLike]) -> list[PolicyLike]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


class AllocatorChoice:
    """The allocator for each target: the one that was asked for, or else greedy under the target's default policy."""

    def __init__(self, given: PolicyLike) -> None:
        self._given = None if given is None else resolve_allocator(given)
        self._defaults: dict[str, Allocator] = {}

    def for_target(self, target: str) -> Allocator:
        if self._given is None and target not in self._defaults:
            self._defaults[target] = resolve_allocator(None, target)
        return self._given or self._defaults[target]
