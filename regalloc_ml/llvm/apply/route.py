"""Load a library of ours into a user's command, and be its host."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.apply.host import run_hosted
from regalloc_ml.llvm.apply.session import NOT_IN_PLAN, Serve, Session, keep_own_allocation
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.cpp.build import IDENTITY_OPTION, build_plugin, linker_flags, require_loadable
from regalloc_ml.llvm.launch.rerun import Attempt, Part, RerunError, has_failed
from regalloc_ml.llvm.launch.route import APPLY, Launch, Route
from regalloc_ml.llvm.toolchain import LLVM_MAJOR, TARGET_FLAGS, Toolchain, toolchain_in
from regalloc_ml.policy.replay import mismatch_note
from regalloc_ml.support.errors import RegallocError

_NAMED_FUNCTIONS: Final = 5


def toolchain_of(invocation: Invocation) -> Toolchain:
    """The LLVM to build a library against. The error says why this compiler could load none."""
    folder = invocation.compiler.folder
    if not (toolchain := toolchain_in(folder) if folder else None):
        raise RegallocError(f"it is not part of an LLVM {LLVM_MAJOR} with llvm-config, llc and the headers")
    # A module that shows no target is for the machine's own.
    if invocation.target not in (*TARGET_FLAGS, None):
        raise RegallocError(f"the target {invocation.target} is none of {', '.join(TARGET_FLAGS)}")
    return toolchain


class ApplyRoute(Route):
    """`serve` gives the allocations, and relies on these `passes` of the plugin. That is built now, if need be."""

    name = APPLY

    def __init__(
        self, launch: Launch, serve: Serve = keep_own_allocation, passes: Sequence[str] = ()
    ) -> None:
        super().__init__(launch)
        self._serve, self._passes = serve, passes
        invocation = self.invocation
        if invocation.may_allocate and (wrapper := invocation.compiler.remote_wrapper):
            raise RegallocError(f"{wrapper} runs the compiler where we cannot reach it")
        toolchain = toolchain_of(invocation)
        linker = invocation.linker if invocation.may_link_bitcode else None
        self.in_linker = linker is not None and linker.resolve() == toolchain.lld.resolve()
        if not (self.in_linker or invocation.may_allocate):
            raise RegallocError(
                f"the linker is not this LLVM's lld; add -fuse-ld=lld (Debian: lld-{LLVM_MAJOR})"
            )
        self._library = self._build_library(toolchain)
        require_loadable(toolchain, self._library)

    def _build_library(self, toolchain: Toolchain) -> Path:
        return build_plugin(toolchain)

    def command(self, identity: str, driver_flags: Sequence[str] = ()) -> list[str]:
        """The user's command with the library. Caches tell two of them apart by `identity`."""
        invocation, library, option = self.invocation, self._library, f"{IDENTITY_OPTION}={identity}"
        if not invocation.is_driver:
            loading = [f"-load={library}"] if invocation.kind == "llc" else ["-load", str(library)]
            return invocation.with_llvm_options([option], loading)
        flags = []
        if invocation.may_allocate:
            # Plain -mllvm would reach the assembler too, which loads no plugin.
            flags += [f"-fplugin={library}", "-Xclang", "-mllvm", "-Xclang", option]
        if self.in_linker:
            flags += linker_flags(library, identity)
        return invocation.with_llvm_options([], [*flags, *driver_flags])

    @functools.cached_property
    def _identity(self) -> str:
        """The library's name is a hash of all that it was built from."""
        parts = (self.name, self._library.name, self.launch.strict, self.launch.identity(self.name))
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    def _run_once(self, attempt: Attempt) -> int:
        invocation, strict = self.invocation, self.launch.strict
        self._session = session = Session(self._serve, strict=strict)
        command = self.command(self._identity, attempt.driver_flags)
        try:
            status = run_hosted(
                command, self._passes, session, attempt.env, invocation.cwd, attempt.streams, attempt.spared
            )
        except RerunError as error:
            if invocation.rerun_obstacle:
                raise RegallocError(f"{error.reason}, and {invocation.rerun_obstacle}") from None
            raise
        if has_failed(status) and session.modules and not (strict or invocation.rerun_obstacle):
            raise attempt.failure(status)
        return status

    def _report(self, status: int, spared: Mapping[Part, str]) -> None:
        if status != 0:
            return
        launch, session, name = self.launch, self._session, self.policy.name
        if session.functions:
            self._note_target()
        elif options := self.invocation.pipeline_options:
            launch.warn_of_no_effect(f"with {' '.join(options)}, no function reached the greedy allocator")
        if stale := [each.function for each in session.unserved if each.cause == NOT_IN_PLAN]:
            launch.note(f"note: {mismatch_note(name, stale)}")
        if others := [str(each) for each in session.unserved if each.cause != NOT_IN_PLAN]:
            causes = "; ".join(others[:_NAMED_FUNCTIONS]) + "; ..." * (len(others) > _NAMED_FUNCTIONS)
            count = f"{len(others):,} of {session.functions:,} functions"
            launch.note(f"note: LLVM's own allocation replaces the policy {name} in {count}: {causes}")
        if launch.verbose:
            served = f"{session.functions - len(session.unserved):,} of {session.functions:,} functions"
            made = f" and {self._describe_decisions(session.decisions)}" if session.decisions else ""
            self._note_route(f"{self._describe_policy()} served {served}{made}")

    def _describe_policy(self) -> str:
        return self.policy.describe()
