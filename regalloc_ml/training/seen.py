"""The functions that a policy has seen, as its origin keeps them. They travel wherever `policy.json` does."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import msgspec

from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import validated
from regalloc_ml.training.old_runs import listed_functions

SEEN: Final = "seen"
# Among 50,000 functions on each side, one comparison in 100,000 then finds a false match.
_PREFIX_BYTES: Final = 6
# So that a policy stays within its limit on size.
_MAX_FUNCTIONS: Final = 500_000


class _Stored(msgspec.Struct, omit_defaults=True):
    training: bytes = b""
    validation: bytes = b""
    training_splits: list[str] = []
    validation_splits: list[str] = []
    is_partial: bool = False


class Functions(NamedTuple):
    """Known by the first bytes of their identities, or else as splits of the standard corpus: `x86-64-O2/train`."""

    prefixes: frozenset[bytes] = frozenset()
    splits: frozenset[str] = frozenset()

    @classmethod
    def of(cls, identities: Iterable[bytes]) -> "Functions":
        return cls(frozenset(identity[:_PREFIX_BYTES] for identity in identities))

    @classmethod
    def unpacked(cls, packed: bytes, splits: Iterable[str] = ()) -> "Functions":
        starts = range(0, len(packed), _PREFIX_BYTES)
        return cls(frozenset(packed[start : start + _PREFIX_BYTES] for start in starts), frozenset(splits))

    def packed(self) -> bytes:
        return b"".join(sorted(self.prefixes)[:_MAX_FUNCTIONS])

    def has(self, identity: bytes) -> bool:
        return identity[:_PREFIX_BYTES] in self.prefixes

    def __or__(self, other: "Functions") -> "Functions":
        return Functions(self.prefixes | other.prefixes, self.splits | other.splits)


class Seen(NamedTuple):
    """What a policy was fitted to and chosen on. If `is_partial`, there was more, which nothing records."""

    training: Functions = Functions()
    validation: Functions = Functions()
    is_partial: bool = False

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            self.training | other.training,
            self.validation | other.validation,
            self.is_partial or other.is_partial,
        )

    def to_json(self) -> Any:
        parts = self.training, self.validation
        is_cut = any(len(part.prefixes) > _MAX_FUNCTIONS for part in parts)
        stored = _Stored(
            self.training.packed(),
            self.validation.packed(),
            sorted(self.training.splits),
            sorted(self.validation.splits),
            self.is_partial or is_cut,
        )
        return msgspec.to_builtins(stored)


def seen_by(policy: Policy) -> Seen:
    """Nothing for a policy that was not trained here."""
    if not policy.models:
        return Seen()
    seen, folder = _from_origin(policy.origin), policy.file and policy.file.parent
    with contextlib.suppress(RegallocError, ValueError):
        if folder and not policy.origin and folder.name in policy.decisions:
            # One model of an export, whose policy lies beside its folder.
            return _from_origin(load_policy(folder.parent).origin)
        if SEEN not in policy.origin:
            training, validation = listed_functions(policy)
            return seen | Seen(Functions.of(training), Functions.of(validation))
    return seen


def _from_origin(origin: Mapping[str, object]) -> Seen:
    try:
        stored = validated(origin.get(SEEN), _Stored)
    except RegallocError:
        stored = _Stored(is_partial="run" in origin)
    seen = Seen(
        Functions.unpacked(stored.training, stored.training_splits),
        Functions.unpacked(stored.validation, stored.validation_splits),
        stored.is_partial,
    )
    # An export may take its priority network from another policy.
    return seen | _from_origin(other) if isinstance(other := origin.get(PRIORITY), dict) else seen
