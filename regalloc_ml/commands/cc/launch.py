"""One call of a build's compiler, under a policy."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from regalloc_ml.commands.cc.identity import brings_users_code, cache_identity
from regalloc_ml.commands.cc.routes import AUTO, ROUTES, choose_route, default_allocator, why_not_in_linker
from regalloc_ml.commands.serving import needs_twin
from regalloc_ml.llvm.apply.route import ApplyRoute
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.launch.route import APPLY, Launch, warn
from regalloc_ml.search.registry import PolicyLike, resolve_allocator, unloaded_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.terminal import harmless
from regalloc_ml.support.user_code import loaded_files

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
        policy: By default `search`, or with just the channel `x86-64` or the heuristic. It is an error if it or the
            compiler keeps it from taking effect.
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
    invocation, complain = Invocation(command, env, cwd), functools.partial(warn, note, strict)
    allocates = invocation.may_allocate or invocation.may_link_bitcode
    # Another compiler, called without optimization, as by a configure script.
    allocates = allocates and not (invocation.level is None and invocation.kind is None)
    if allocates and policy is not None:
        allocator = resolve_allocator(policy)
    elif allocates and capture is None:
        allocator = default_allocator(invocation, route, complain)
        if allocator.is_heuristic and invocation.may_allocate and not needs_twin(settings):
            complain(f"no policy is the default for {invocation.target or invocation.program[-1]}")
    else:
        allocator = unloaded_allocator(policy)
    files = [allocator.policy.file, *(loaded_files() if brings_users_code(allocator, settings) else ())]
    invocation.dependencies = list(dict.fromkeys(filter(None, files)))
    identity = functools.partial(cache_identity, allocator, settings, note if verbose else None)
    call = Launch(invocation, allocator.policy, identity, note, verbose, strict)

    def without_effect(obstacle: str) -> int:
        call.warn_of_no_effect(obstacle)
        return call.run_alone()

    is_heuristic = allocator.is_heuristic and not needs_twin(settings)
    if capture is not None:
        if not (is_heuristic and route in (AUTO, APPLY)):
            raise RegallocError(
                "a capture takes LLVM's own allocation and the route `apply`; leave out the policy"
            )
        route = APPLY
    if is_heuristic and route != APPLY:
        return call.run_alone()
    if obstacle := invocation.obstacle:
        return without_effect(obstacle)
    in_linker = f"with {invocation.lto_cause} (LTO), registers are allocated in the linker"
    if not allocates:
        if invocation.compiles and invocation.defers_to_linker and invocation.level != "0":
            if cause := why_not_in_linker(invocation, route):
                return without_effect(f"{in_linker}, and {cause}")
            if verbose:
                note(f"{in_linker}, so the policy takes effect if the link runs through `cc` too")
        return call.run_alone()

    invocation.require_own_advisors()
    try:
        chosen = choose_route(call, allocator, settings, route)
    except RegallocError as error:
        if not invocation.may_allocate and not invocation.lto_cause:
            return call.run_alone()
        if invocation.may_allocate or route != AUTO:
            raise
        return without_effect(f"{in_linker}, and {error}")
    if invocation.may_link_bitcode and invocation.lto_cause and not chosen.in_linker:
        call.warn_of_no_effect(
            f"{in_linker}, which it does not reach; only the sources of this command get it"
        )
    if capture is None:
        return chosen.run()
    from regalloc_ml.llvm.capture.in_build import run_capturing

    return run_capturing(cast(ApplyRoute, chosen), Path(capture))
