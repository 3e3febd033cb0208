"""The three routes by which a policy can enter a compiler, and which of them a command allows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.decisions.registry import WITH_CHANNEL, find_kind
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.llvm.invocation import Invocation
from regalloc_ml.llvm.plugin_build import build_plugin, require_loadable
from regalloc_ml.llvm.policy_library import cached_policy_library
from regalloc_ml.llvm.toolchain import LLVM_MAJOR, TARGET_FLAGS, Toolchain, toolchain_in
from regalloc_ml.support.errors import RegallocError

AUTO: Final = "auto"
APPLY: Final = "apply"
PLUGIN: Final = "plugin"
CHANNEL: Final = "channel"
ROUTES: Final = (AUTO, APPLY, PLUGIN, CHANNEL)

_NO_CHANNELS: Final = "the linker's threads cannot share LLVM's channels"
_NEEDS_TWIN: Final = "only the twin can follow the what-if settings"


class NoRouteError(RegallocError):
    """No route that was allowed can carry the policy into this compiler."""


class Route(NamedTuple):
    """`library` is the one to load, and `in_linker` says whether the linker must load it too."""

    name: str
    library: Path | None = None
    in_linker: bool = False


def why_not_on_channel(allocator: Allocator) -> str | None:
    policy = allocator.policy
    if others := [find_kind(name).noun for name in policy.decisions if name not in WITH_CHANNEL]:
        return f"LLVM has no channel for {others[0]} decisions"
    if policy.twin_only_features:
        return f"LLVM does not offer {', '.join(policy.twin_only_features)}"
    return None if allocator.has_answers else "it gives whole allocations"


def why_not_in_linker(invocation: Invocation, wanted: str) -> str | None:
    """What would keep a policy out of a later link by this compiler."""
    try:
        _toolchain_of(invocation)
    except RegallocError as error:
        return f"the compiler cannot load a policy there: {error}"
    return _NO_CHANNELS if wanted == CHANNEL else None


def choose_route(invocation: Invocation, allocator: Allocator, wanted: str, needs_twin: bool) -> Route:
    """The cheapest route that works, of those `wanted`. Its library is built now if it is not in the cache."""
    refusals = {}
    for name in _by_cost(invocation, allocator) if wanted == AUTO else [wanted]:
        try:
            return _open(name, invocation, allocator, needs_twin)
        except RegallocError as error:
            refusals[name] = error
    causes = "; ".join(f"by {name}, {error}" for name, error in refusals.items())
    raise NoRouteError(f"the policy {allocator.name} cannot enter {invocation.program[-1]}: {causes}")


def _by_cost(invocation: Invocation, allocator: Allocator) -> Iterator[str]:
    # Where the pipeline is cut, the channels show whether greedy ran.
    if invocation.pipeline_options:
        yield CHANNEL
    # A plan's library would be linked anew after each change. The host finds an allocation just as fast.
    if allocator.is_greedy and allocator.policy.models:
        yield PLUGIN
    yield from (APPLY, CHANNEL)


def _open(name: str, invocation: Invocation, allocator: Allocator, needs_twin: bool) -> Route:
    if name != APPLY and needs_twin:
        raise RegallocError(_NEEDS_TWIN)
    linked = allocator.library() if name == PLUGIN else None
    if name == CHANNEL:
        if cause := why_not_on_channel(allocator):
            raise RegallocError(cause)
        if not invocation.may_allocate:
            raise RegallocError(_NO_CHANNELS)
        return Route(CHANNEL)
    if invocation.may_allocate and (wrapper := invocation.remote_wrapper):
        raise RegallocError(f"{wrapper} runs the compiler where we cannot reach it")
    toolchain = _toolchain_of(invocation)
    in_linker = invocation.may_link_bitcode and _is_own_lld(invocation.linker, toolchain)
    if not (in_linker or invocation.may_allocate):
        raise RegallocError(f"the linker is not this LLVM's lld; add -fuse-ld=lld (Debian: lld-{LLVM_MAJOR})")
    library = cached_policy_library(toolchain, linked) if linked else build_plugin(toolchain)
    require_loadable(toolchain, library)
    return Route(name, library, in_linker)


def _toolchain_of(invocation: Invocation) -> Toolchain:
    try:
        toolchain = toolchain_in(invocation.folder) if invocation.folder else None
    except RegallocError:
        toolchain = None
    if toolchain is None:
        raise RegallocError(f"it is not part of an LLVM {LLVM_MAJOR} with llvm-config, llc and the headers")
    # A module that shows no target is for the machine's own.
    if invocation.target not in (*TARGET_FLAGS, None):
        raise RegallocError(f"the target {invocation.target} is none of {', '.join(TARGET_FLAGS)}")
    return toolchain


def _is_own_lld(linker: Path | None, toolchain: Toolchain) -> bool:
    return linker is not None and linker.resolve() == toolchain.llc.with_name("ld.lld").resolve()
