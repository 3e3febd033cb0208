"""What the caches of a build know an allocator by."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Final

from regalloc_ml.decisions.registry import BUILT_IN, OPTIONAL
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.llvm.launch.route import APPLY
from regalloc_ml.support.files import bundled

if TYPE_CHECKING:
    from regalloc_ml.episode.settings import Settings

_PACKAGE: Final = Path(__file__).parents[2]


def cache_identity(
    allocator: Allocator, settings: "Settings | None", note: Callable[[str], None] | None, route: str
) -> str:
    """Equal for two calls only if they allocate alike, so that ccache and ThinLTO's cache may trust it."""
    parts = list[object]()
    if route == APPLY and allocator.needs_capture:
        parts.append(install_digest())
    if not allocator.has_users_code:
        parts.append(allocator.identity())
    if brings_users_code(allocator, None) or settings is not None:
        parts.append(_users_code(allocator, settings, note))
    return ascii(parts)


def brings_users_code(allocator: Allocator, settings: "Settings | None") -> bool:
    """Whether an advisor, a feature, a kind of decision or a cost is the user's own."""
    policy = allocator.policy
    features, kinds = [*policy.twin_only_features], [*policy.decisions]
    if settings is not None:
        features += [extra.name for extra in settings.extras]
        kinds += settings.kinds
    if allocator.has_users_code or not {*kinds} <= {*BUILT_IN, *OPTIONAL}:
        return True
    if settings is not None and settings.weights.users_model is not None:
        return True
    if not features:
        return False
    from regalloc_ml.decisions.extra_features import shipped_features

    return not {*features} <= {*shipped_features()}


def install_digest() -> str:
    """Any of our modules may have a say in an allocation, and a search reads shipped models."""
    return hash_files(_PACKAGE, ".py")[:32] + hash_files(bundled("models"), "")[:32]


def hash_files(top: Path, suffix: str) -> str:
    """By their content, since an installer or an image may give all files one time."""
    hasher = hashlib.sha256()
    for folder, children, names in os.walk(top):
        children[:] = sorted(set(children) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(suffix) and not name.startswith(".")):
            with open(os.path.join(folder, name), "rb", buffering=0) as stream:
                content = stream.read()
            hasher.update(os.fsencode(f"{folder.removeprefix(str(top))}/{name} {len(content)}\n") + content)
    return hasher.hexdigest()


def _users_code(
    allocator: Allocator, settings: "Settings | None", note: Callable[[str], None] | None
) -> bytes:
    """The advisors, features and kinds of decision. Where they may depend on more, bytes that no cache has seen."""
    from regalloc_ml.commands.cc.pure_code import ImpureError, pickle_pure
    from regalloc_ml.episode.settings import Settings

    settings = (settings or Settings()).for_policy(allocator.policy)
    # A `file` is only for dependency files, and a path would look like a way to read one.
    code = [
        (type(each), {name: value for name, value in vars(each).items() if name not in ("file", "policy")})
        for each in (allocator.policy, allocator)
        if allocator.has_users_code and type(each) is not Allocator
    ]
    try:
        return pickle_pure((settings, settings.weights.is_chosen, code))
    except ImpureError as error:
        if note:
            note(f"no cache will serve the policy {allocator.name}, since {error}")
        return os.urandom(16)
