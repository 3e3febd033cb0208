"""The routes `apply` and `plugin`, on which the compiler loads a library of ours."""

from typing import Final

from regalloc_ml.commands.cc.call import Call
from regalloc_ml.commands.cc.identity import cache_identity
from regalloc_ml.commands.cc.routes import APPLY, Route
from regalloc_ml.commands.serving import Server
from regalloc_ml.llvm.apply.host import run_hosted
from regalloc_ml.llvm.apply.session import NOT_IN_PLAN, Session
from regalloc_ml.llvm.plugin_build import IDENTITY_OPTION
from regalloc_ml.llvm.retreat import Attempt, RetreatError, has_failed, run_with_retreat
from regalloc_ml.policy.replay import mismatch_note
from regalloc_ml.support.errors import RegallocError

_NAMED_FUNCTIONS: Final = 5


def run_with_library(call: Call, route: Route) -> int:
    invocation = call.invocation
    server, identity = Server(call.allocator, call.settings), cache_identity(call, route)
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
