"""What the caches of a build know a policy by."""

import hashlib
import os
from pathlib import Path

from regalloc_ml.commands.cc.call import Call
from regalloc_ml.commands.cc.routes import APPLY, Route
from regalloc_ml.decisions.registry import BUILT_IN, OPTIONAL
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.support.compiled import installed_fingerprint


def cache_identity(call: Call, route: Route) -> str:
    """Equal for two calls only if they allocate alike, so that ccache and ThinLTO's cache may trust it."""
    allocator, policy = call.allocator, call.policy
    parts: list[object] = [route.name, route.library and route.library.name, call.strict]
    if route.name == APPLY and allocator.needs_capture:
        parts.append(installed_fingerprint(Path(__file__).parents[2]))
    if not allocator.has_users_code:
        parts.append(allocator.identity())
    has_own_kinds = not {*policy.decisions} <= {*BUILT_IN, *OPTIONAL}
    if allocator.has_users_code or policy.twin_only_features or has_own_kinds or call.settings is not None:
        parts.append(_users_code(call))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _users_code(call: Call) -> bytes:
    """The advisors, features and kinds of decision. Where they may depend on more, bytes that no cache has seen."""
    from regalloc_ml.commands.cc.pure_code import ImpureError, pickle_pure
    from regalloc_ml.episode.settings import Settings

    settings = (call.settings or Settings()).for_policy(call.policy)
    # A `file` is only for dependency files, and a path would look like a way to read one.
    code = [
        (type(each), {name: value for name, value in vars(each).items() if name not in ("file", "policy")})
        for each in (call.policy, call.allocator)
        if call.allocator.has_users_code and type(each) is not Allocator
    ]
    try:
        return pickle_pure((settings, settings.weights.is_chosen, code))
    except ImpureError as error:
        if call.verbose:
            call.note(f"no cache will serve the policy {call.policy.name}, since {error}")
        return os.urandom(16)
