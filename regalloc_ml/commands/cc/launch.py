"""One call of a build's compiler, under a policy."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from regalloc_ml.commands.cc.call import Call
from regalloc_ml.commands.cc.routes import (
    APPLY,
    AUTO,
    CHANNEL,
    ROUTES,
    NoRouteError,
    choose_route,
    why_not_in_linker,
)
from regalloc_ml.llvm.invocation import Invocation
from regalloc_ml.llvm.retreat import run_alone
from regalloc_ml.search.registry import PolicyLike, resolve_allocator, unloaded_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.terminal import harmless

if TYPE_CHECKING:
    from regalloc_ml.episode.settings import Settings


def _print_note(message: str) -> None:
    print(harmless(message), file=sys.stderr)


def launch(
    command: Sequence[str],
    policy: PolicyLike = None,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    note: Callable[[str], None] = _print_note,
    verbose: bool = False,
    route: str = AUTO,
    strict: bool = False,
    settings: "Settings | None" = None,
    capture: str | os.PathLike[str] | None = None,
) -> int:
    """Run clang or llc, and return its exit status, which is negative after a signal.

    Args:
        command: The compiler and its arguments.
        policy: By default the target's. It is an error if it or the compiler keeps it from taking effect.
        env, cwd: The compiler's environment and folder; by default the caller's.
        note: Hears if the command keeps the policy from taking effect, and of functions that get LLVM's own allocation.
        verbose: Tell `note` the route, and what the policy did.
        route: `apply`, `plugin` or `channel`; by default the cheapest that can carry the policy.
        strict: Make it an error if any function gets LLVM's own allocation instead of the policy's.
        settings: What the twin runs with.
        capture: Instead of using a policy, write a trace into this folder for each module, also in the linker.
    """
    if route not in ROUTES:
        raise RegallocError(f"the route must be one of {', '.join(ROUTES)}, not {route!r}")
    invocation = Invocation(command, env, cwd)
    allocates = invocation.may_allocate or invocation.may_link_bitcode
    # Another compiler, called without optimization, as by a configure script.
    allocates = allocates and not (invocation.level is None and invocation.kind is None)
    if allocates and (policy is not None or capture is None):
        allocator = resolve_allocator(policy, None if policy else invocation.target)
    else:
        allocator = unloaded_allocator(policy)
    invocation.dependency = allocator.policy.file
    call = Call(invocation, allocator, settings, note, verbose, strict)

    is_heuristic = allocator.is_heuristic and not call.needs_twin
    if capture is not None and not (is_heuristic and route in (AUTO, APPLY)):
        raise RegallocError(
            "a capture takes LLVM's own allocation and the route `apply`; leave out the policy"
        )
    if is_heuristic and route != APPLY and capture is None:
        return run_alone(invocation)
    if obstacle := invocation.obstacle:
        return call.without_effect(obstacle)
    in_linker = f"with {invocation.lto_cause} (LTO), registers are allocated in the linker"
    if not allocates:
        if invocation.compiles and invocation.defers_to_linker and invocation.level != "0":
            if cause := why_not_in_linker(invocation, route):
                return call.without_effect(f"{in_linker}, and {cause}")
            if verbose:
                note(f"{in_linker}, so the policy takes effect if the link runs through `cc` too")
        return run_alone(invocation)

    invocation.require_own_advisors()
    try:
        chosen = choose_route(invocation, allocator, route if capture is None else APPLY, call.needs_twin)
    except NoRouteError as error:
        if not invocation.may_allocate and not invocation.lto_cause:
            return run_alone(invocation)
        if invocation.may_allocate or route != AUTO or capture is not None:
            raise
        return call.without_effect(f"{in_linker}, and {error}")
    if invocation.may_link_bitcode and invocation.lto_cause and not chosen.in_linker:
        call.warn(f"{in_linker}, which it does not reach; only the sources of this command get it")
    if capture is not None:
        from regalloc_ml.commands.cc.capturing import run_capturing

        return run_capturing(call, chosen, Path(capture))
    if chosen.name == CHANNEL:
        from regalloc_ml.commands.cc.over_channel import run_over_channel

        return run_over_channel(call)
    from regalloc_ml.commands.cc.with_library import run_with_library

    return run_with_library(call, chosen)
