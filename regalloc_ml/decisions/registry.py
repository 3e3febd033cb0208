"""The kinds of decision, by name: a file in `kinds/` for each that is built in, and those that users declare."""

import importlib
from pathlib import Path
from typing import Final

from regalloc_ml.decisions import kinds
from regalloc_ml.decisions.answers import Choice, Mask
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.user_code import is_reference, load_reference

_FILES: Final = sorted(Path(kinds.__file__).parent.glob("[a-z]*.py"))
BUILT_IN: Final[dict[str, DecisionKind]] = {
    kind.name: kind
    for kind in (importlib.import_module(f"{kinds.__name__}.{file.stem}").KIND for file in _FILES)
}
# Those that a stock compiler asks.
WITH_CHANNEL: Final = tuple(name for name, kind in BUILT_IN.items() if kind.channel)

_known = dict(BUILT_IN)


def declare_decision(kind: DecisionKind) -> DecisionKind:
    """Make a kind of decision known by its name, and return it. Declaring a name again replaces it.

    Args:
        kind: It is asked where `Settings.decisions` names it, and under a policy that answers it.
    """
    if not kind.name.isidentifier() or kind.name in BUILT_IN:
        raise RegallocError(f"a decision needs a name of its own, like an identifier, not {kind.name!r}")
    if isinstance(kind.answers, Choice):
        Mask(kind.signature())
    _known[kind.name] = kind
    return kind


def known_kinds() -> dict[str, DecisionKind]:
    return dict(_known)


def find_kind(given: object) -> DecisionKind:
    """A kind that this process has declared, from itself or its name. Never loads a user's code."""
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


def llvm_signature(decision: str) -> tuple[TensorSpec, ...]:
    """The tensors of one observation, as LLVM lays them out.

    Args:
        decision: `EVICT` or `PRIORITY`.
    """
    return find_kind(decision).signature()
