"""The kinds of decision, by name: a file in `kinds/` for each that is shipped, and those that users declare."""

import copyreg
import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from regalloc_ml.decisions import kinds
from regalloc_ml.decisions.answers import Choice, Mask
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.kinds import evict, priority
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.user_code import is_reference, load_reference

# Every episode asks these.
BUILT_IN: Final[dict[str, DecisionKind]] = {kind.name: kind for kind in (evict.KIND, priority.KIND)}
# Those that a stock compiler asks.
WITH_CHANNEL: Final = tuple(name for name, kind in BUILT_IN.items() if kind.channel)
# The other shipped kinds, each named like its file. They are asked only where a policy or the settings name them.
OPTIONAL: Final = tuple(
    sorted({file.stem for file in Path(kinds.__file__).parent.glob("[a-z]*.py")} - BUILT_IN.keys())
)
# Those that lead refining, in their order.
REFINING: Final = ("refine", "explore")

_declared: dict[str, DecisionKind] = {}


class _KnownKinds(Mapping[str, DecisionKind]):
    """Reads a shipped kind's file only once the kind is wanted, since `cc` starts anew for every source."""

    def __getitem__(self, name: str) -> DecisionKind:
        if name not in OPTIONAL:
            return BUILT_IN.get(name) or _declared[name]
        kind: DecisionKind = importlib.import_module(f"{kinds.__name__}.{name}").KIND
        return kind

    def __iter__(self) -> Iterator[str]:
        return iter([*BUILT_IN, *OPTIONAL, *_declared])

    def __len__(self) -> int:
        return len(BUILT_IN) + len(OPTIONAL) + len(_declared)


_known: Final = _KnownKinds()


def declare_decision(kind: DecisionKind) -> DecisionKind:
    """Make a kind of decision known by its name, and return it. Declaring a name again replaces it.

    Args:
        kind: It is asked where `Settings.decisions` names it, and under a policy that answers it.
    """
    # A worker declares each kind that its task names, the shipped ones too.
    if _known.get(kind.name) is kind:
        return kind
    if not kind.name.isidentifier() or kind.name in (*BUILT_IN, *OPTIONAL):
        raise RegallocError(f"a decision needs a name of its own, like an identifier, not {kind.name!r}")
    if isinstance(kind.answers, Choice):
        Mask(kind.signature())
    _declared[kind.name] = kind
    return kind


def known_kinds() -> Mapping[str, DecisionKind]:
    return _known


def find_kind(given: object) -> DecisionKind:
    """A kind that is shipped or that this process has declared, from itself or its name. Never loads a user's code."""
    found = _known.get(given) if isinstance(given, str) else given
    if not isinstance(found, DecisionKind):
        raise RegallocError(
            f"{given!r:.80} is not a kind of decision: the known ones are {', '.join(_known)}; "
            "name your own in Settings.decisions, as file.py:name"
        )
    return found


def load_kind(given: object) -> DecisionKind:
    """Likewise, or from `file.py:name`."""
    return find_kind(load_reference(given) if isinstance(given, str) and is_reference(given) else given)


def _reduce(kind: DecisionKind) -> Any:
    """A shipped kind is pickled as its name, since every process has it, and its compiled code cannot travel."""
    is_shipped = kind.name not in _declared and _known.get(kind.name) is kind
    return (find_kind, (kind.name,)) if is_shipped else kind.__reduce_ex__(2)


copyreg.pickle(DecisionKind, _reduce)
