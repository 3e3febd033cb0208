"""What the caches of a build know a policy by."""

import hashlib
import os
from pathlib import Path

from regalloc_ml.decisions.registry import BUILT_IN, OPTIONAL
from regalloc_ml.llvm.routes import APPLY, Route
from regalloc_ml.policy.planned import PlanPolicy
from regalloc_ml.policy.policy import FrozenPolicy, Policy, RandomPolicy
from regalloc_ml.support.compiled import installed_fingerprint
from regalloc_ml.workflows.cc.call import Call


def cache_identity(call: Call, route: Route) -> str:
    """Equal for two calls only if they allocate alike, so that ccache and ThinLTO's cache may trust it."""
    policy = call.policy
    parts: list[object] = [route.name, route.library and route.library.name, call.strict]
    if route.name == APPLY and not (isinstance(policy, PlanPolicy) and not policy.plan.has_answers_only):
        parts.append(installed_fingerprint(Path(__file__).parents[2]))
    if _is_data(policy):
        parts.append(policy.identity())
    has_own_kinds = not {*policy.decisions} <= {*BUILT_IN, *OPTIONAL}
    if not _is_data(policy) or policy.twin_only_features or has_own_kinds or call.settings is not None:
        parts.append(_users_code(call))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _is_data(policy: Policy) -> bool:
    """A user's subclass has code that its `identity` does not cover."""
    kind = type(policy)
    is_shipped_search = policy.searches and kind.__module__.startswith("regalloc_ml.")
    return is_shipped_search or kind in (Policy, RandomPolicy, FrozenPolicy, PlanPolicy)


def _users_code(call: Call) -> bytes:
    """The advisors, features and kinds of decision. Where they may depend on more, bytes that no cache has seen."""
    from regalloc_ml.episode.settings import Settings
    from regalloc_ml.workflows.cc.pure_code import ImpureError, pickle_pure

    settings = (call.settings or Settings()).for_policy(call.policy)
    # Its `file` is only for dependency files, and a path would look like a way to read one.
    state = {name: value for name, value in vars(call.policy).items() if name != "file"}
    try:
        return pickle_pure(settings if _is_data(call.policy) else (settings, type(call.policy), state))
    except ImpureError as error:
        if call.verbose:
            call.note(f"no cache will serve the policy {call.policy.name}, since {error}")
        return os.urandom(16)
