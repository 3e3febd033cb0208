"""Make a policy into one library for a stock clang, llc or lld."""

import hashlib
import os
from pathlib import Path

from regalloc_ml.commands.host import policy_library
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.llvm.cpp.build import linker_flags
from regalloc_ml.llvm.plugin.library import link_library
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.search.registry import PolicyLike, resolve_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled, write_if_changed
from regalloc_ml.support.outputs import check_writable
from regalloc_ml.trace.files import read_trace


def plugin(policy: PolicyLike, output: str | os.PathLike[str], settings: Settings | None = None) -> list[str]:
    """Write the library, which `clang -fplugin=` then loads, and return the flags that make lld load it.

    Those flags hold a hash of the library, since ThinLTO's cache would not notice that the file has changed.

    Args:
        policy: Any policy or allocator, or what `resolve_policy` takes.
        output: The library's file. It keeps its time if it would not change.
        settings: What the twin runs with.
    """
    chosen, path = resolve_allocator(policy), Path(output)
    try:
        linked = policy_library(chosen, settings)
    except RegallocError as cause:
        raise RegallocError(
            f"the policy {chosen.name} cannot become a plugin: {cause}. `cc` runs it"
        ) from None
    check_writable(path)
    if chosen.policy.models:
        # A model that does not fit fails here and not in a build, and a host finds its native code in the cache.
        agent = Agent(chosen, settings)
        if PRIORITY in chosen.policy.models:
            # Inside a compiler, nothing can warn of priorities that lose their order. An episode does.
            for function in read_trace(bundled("traces") / "x86-64" / "parser.trace"):
                run_episode(function, agent)
    library = link_library(find_toolchain(), linked)
    write_if_changed(path, library)
    return linker_flags(path.absolute(), hashlib.sha256(library).hexdigest()[:32])
