"""Choose the route by which an allocator enters a compiler."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Final

from regalloc_ml.commands.cc.identity import brings_users_code
from regalloc_ml.commands.host import policy_library
from regalloc_ml.commands.serving import Server, needs_twin
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.llvm.apply.route import ApplyRoute, toolchain_of
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.cpp.build import build_plugin, require_loadable
from regalloc_ml.llvm.launch.route import APPLY, CHANNEL, PLUGIN, Launch, Route
from regalloc_ml.llvm.plugin.route import PluginRoute
from regalloc_ml.policy.policy import HEURISTIC
from regalloc_ml.search.registry import resolve_allocator
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.episode.settings import Settings

AUTO: Final = "auto"
ROUTES: Final = (AUTO, APPLY, PLUGIN, CHANNEL)
# Nothing checks an allocation on the channel, so only a model that lowers both LLVM's score and work is worth it.
_DEFAULT_ON_CHANNEL: Final = ("x86-64",)


def why_not_on_channel(allocator: Allocator) -> str | None:
    from regalloc_ml.llvm.channel.route import why_not_carried

    return why_not_carried(allocator.policy) if allocator.has_answers else "it gives whole allocations"


def why_not_in_linker(invocation: Invocation, wanted: str) -> str | None:
    """What would keep a policy out of a later link by this compiler."""
    try:
        toolchain_of(invocation)
    except RegallocError as error:
        return f"the compiler cannot load a policy there: {error}"
    if wanted != CHANNEL:
        return None
    from regalloc_ml.llvm.channel.route import NOT_IN_LINKER

    return NOT_IN_LINKER


def default_allocator(invocation: Invocation, wanted: str, complain: Callable[[str], None]) -> Allocator:
    """`search`; or with just the channel, a model or the heuristic. `complain` hears if that may be by accident."""
    toolchain, model = None, invocation.target if invocation.target in _DEFAULT_ON_CHANNEL else HEURISTIC
    if wanted != CHANNEL and not (invocation.pipeline_options or invocation.compiler.remote_wrapper):
        with contextlib.suppress(RegallocError):
            toolchain = toolchain_of(invocation)
    if toolchain:
        try:
            require_loadable(toolchain, build_plugin(toolchain))
            return resolve_allocator("search")
        except RegallocError as error:
            if toolchain.has_headers:
                complain(f"`{model}` takes the place of `search`, since {error}")
    return resolve_allocator(model)


def choose_route(launch: Launch, allocator: Allocator, settings: "Settings | None", wanted: str) -> Route:
    """The cheapest route that works, of those `wanted`. The error gives the cause for each."""
    refusals = {}
    for name in _by_cost(launch.invocation, allocator, settings) if wanted == AUTO else [wanted]:
        try:
            return _open(name, launch, allocator, settings)
        except RegallocError as error:
            refusals[name] = error
    causes = "; ".join(f"by {name}, {error}" for name, error in refusals.items())
    raise RegallocError(f"the policy {allocator.name} cannot enter {launch.invocation.program[-1]}: {causes}")


def _by_cost(invocation: Invocation, allocator: Allocator, settings: "Settings | None") -> Iterator[str]:
    # Where the pipeline is cut, the channels show whether greedy ran.
    if invocation.pipeline_options:
        yield CHANNEL
    # A library is linked anew after each change, and plans and users' code change often. A plan needs no twin anyway,
    # and users' code may count on running in the caller's process.
    if allocator.needs_capture and not brings_users_code(allocator, settings):
        yield PLUGIN
    yield from (APPLY, CHANNEL)


def _open(name: str, launch: Launch, allocator: Allocator, settings: "Settings | None") -> Route:
    if name == APPLY:
        server = Server(allocator, settings)
        return ApplyRoute(launch, server, server.passes)
    if name == PLUGIN:
        return PluginRoute(launch, policy_library(allocator, settings))
    if needs_twin(settings):
        raise RegallocError("only the twin can follow the what-if settings")
    if cause := why_not_on_channel(allocator):
        raise RegallocError(cause)
    from regalloc_ml.llvm.channel.route import ChannelRoute

    return ChannelRoute(launch, allocator.is_greedy)
