"""What the caches of a build know a policy by."""

import hashlib
import os
from pathlib import Path

from regalloc_ml.llvm.routes import APPLY, Route
from regalloc_ml.policy.planned import PlanPolicy
from regalloc_ml.policy.policy import FrozenPolicy, Policy, RandomPolicy
from regalloc_ml.support.compiled import installed_fingerprint
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.workflows.cc.call import Call


def cache_identity(call: Call, route: Route) -> str:
    """Equal for two calls only if they allocate alike, so that ccache and ThinLTO's cache may trust it."""
    policy = call.policy
    parts: list[object] = [route.name, route.library and route.library.name, call.strict]
    if route.name == APPLY and not (isinstance(policy, PlanPolicy) and not policy.plan.has_answers_only):
        parts.append(installed_fingerprint(Path(__file__).parents[2]))
    is_data = type(policy) in (Policy, RandomPolicy, FrozenPolicy, PlanPolicy) or policy.searches
    if is_data and not policy.twin_only_features and call.settings is None:
        parts.append(policy.identity())
    else:
        parts.append(_users_code(call))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _users_code(call: Call) -> bytes:
    """A pickle holds the code of advisors and features, with all that they call and the data that they have loaded."""
    from regalloc_ml.workers.shipping import pack_task

    try:
        return pack_task((call.policy, call.settings), with_modules=True)
    except RegallocError:
        return os.urandom(16)
