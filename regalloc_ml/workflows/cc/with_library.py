"""The routes `apply` and `plugin`, on which the compiler loads a library of ours."""

import hashlib
import os
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.apply.host import run_hosted
from regalloc_ml.llvm.apply.session import NOT_IN_PLAN, Session
from regalloc_ml.llvm.plugin_build import IDENTITY_OPTION
from regalloc_ml.llvm.retreat import Attempt, RetreatError, has_failed, run_with_retreat
from regalloc_ml.llvm.routes import APPLY, Route
from regalloc_ml.policy.planned import PlanPolicy, mismatch_note
from regalloc_ml.policy.policy import FrozenPolicy, Policy, RandomPolicy
from regalloc_ml.support.compiled import installed_fingerprint
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.workflows.cc.call import Call
from regalloc_ml.workflows.serving import Server

_NAMED_FUNCTIONS: Final = 5


def run_with_library(call: Call, route: Route) -> int:
    invocation, policy = call.invocation, call.policy
    server, identity = Server(policy, call.settings), _identity(call, route)
    session = Session(server)

    def run(attempt: Attempt) -> int:
        nonlocal session
        session = Session(server, strict=call.strict)
        assert route.library is not None
        option = f"{IDENTITY_OPTION}={identity}"
        command = invocation.with_plugin(route.library, option, route.in_linker, attempt.driver_flags)
        try:
            status = run_hosted(
                command,
                server.passes,
                session.hear,
                attempt.env,
                invocation.cwd,
                attempt.streams,
                attempt.spared,
            )
        except RetreatError as retreat:
            if invocation.rerun_obstacle:
                raise RegallocError(f"{retreat.reason}, and {invocation.rerun_obstacle}") from None
            raise
        if has_failed(status) and session.modules and not (call.strict or invocation.rerun_obstacle):
            raise attempt.failure(status)
        return status

    status, _, reason = run_with_retreat(invocation, run)
    if reason and status == 0:
        call.note_fallback(reason)
    elif status == 0:
        _report(call, route, session)
    return status


def _report(call: Call, route: Route, session: Session) -> None:
    name = call.policy.name
    if session.functions:
        call.note_target()
    elif options := call.invocation.pipeline_options:
        call.warn(f"with {' '.join(options)}, no function reached the greedy allocator")
    if stale := [each.function for each in session.unserved if each.cause == NOT_IN_PLAN]:
        call.note(f"note: {mismatch_note(name, stale)}")
    if others := [each for each in session.unserved if each.cause != NOT_IN_PLAN]:
        causes = "; ".join(map(str, others[:_NAMED_FUNCTIONS])) + (
            "; ..." if len(others) > _NAMED_FUNCTIONS else ""
        )
        count = f"{len(others):,} of {session.functions:,} functions"
        call.note(f"note: LLVM's own allocation replaces the policy {name} in {count}: {causes}")
    if call.verbose:
        served = f"served {session.functions - len(session.unserved):,} of {session.functions:,} functions"
        made = f" and {call.describe_decisions(session.decisions)}" if session.decisions else ""
        # Describing a network would build it for the twin.
        call.note(
            f"route {route.name}: {call.policy.describe() if route.name == APPLY else name} {served}{made}"
        )


def _identity(call: Call, route: Route) -> str:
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
