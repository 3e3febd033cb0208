"""Compile under a policy over the channels, but leave a module to LLVM where the policy could break it.

A channel cannot leave one function to the heuristic, so the whole module falls back. clang prints each
module's optimized IR for us during the compile itself: macros, precompiled headers and inlining hide nothing,
and a module without hazards is compiled once. At a hazard the compiler is stopped before its first answer for
that module, and run again.
"""

import contextlib
import functools
import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.channel import Compilation, run_compiler
from regalloc_ml.llvm.channel.hazards import Hazard, find_hazards, is_suspect
from regalloc_ml.llvm.channel.host import Context, Question, endless_allocation
from regalloc_ml.llvm.channel.job_options import serve_job_options
from regalloc_ml.llvm.command.bitcode import BITCODE_STARTS
from regalloc_ml.llvm.command.flags import last_flag
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.launch.rerun import Attempt, RerunError, has_failed
from regalloc_ml.llvm.launch.route import Launch
from regalloc_ml.llvm.launch.streams import STDIN
from regalloc_ml.policy.replay import mismatch_note

# A pass over the whole module, which every optimizing pipeline has after the last that could add a hazard.
_DUMP_OPTION: Final = "-print-after=constmerge"
# LLVM options that would send the user's dumps to us, or hide functions from us.
_OWN_DUMP: Final = (
    r"--?(ir-dump-directory|filter-print-funcs|print-(before|after)(?!=(greedy|virtregrewriter)$))\b.*"
)
_WHOLE_MODULE: Final = re.compile(rb"(;.*\n)?; ModuleID")
_FUNCTION: Final = re.compile(rb"define|name:")
_NAMED_HAZARDS: Final = 5

_UNSEEN: Final = "the compiler did not show its IR, so the policy cannot be proved safe"


class GuardedRun:
    """One run of the compiler. It raises RerunError where the policy is not sure to be safe."""

    def __init__(self, launch: Launch, attempt: Attempt) -> None:
        self._invocation, self._policy, self._strict = launch.invocation, launch.policy, launch.strict
        self._attempt, self._folder = attempt, attempt.folder
        self._stack = contextlib.ExitStack()
        self._module = -1
        self._read: set[tuple[Path, int, int]] = set()
        self._has_seen_ir = False
        self._lines = 0

    def run(self) -> Compilation:
        invocation = self._invocation
        # Where such an option is not written out, we notice that no IR arrives.
        if invocation.kind != "llc" and (flag := last_flag(invocation.written_flags, _OWN_DUMP)):
            raise RerunError(f"with {flag}, the IR cannot be checked")
        if obstacle := invocation.rerun_obstacle:
            raise RerunError(obstacle)
        if invocation.kind == "llc":
            for module in _llc_modules(invocation):
                self._has_seen_ir |= _FUNCTION.search(module) is not None
                self._check(module)
        with self._stack:
            compilation = run_compiler(
                invocation.command,
                self._policy,
                env=self._attempt.env,
                cwd=invocation.cwd,
                add_options=self._command,
                streams=self._attempt.streams,
                on_context=self._check_new_module,
                on_answer=self._check_progress,
            )
        if has_failed(compilation.status) and any(compilation.decisions.values()) and not self._strict:
            raise self._attempt.failure(compilation.status)
        return compilation

    def _command(self, channel_options: Sequence[str]) -> list[str]:
        invocation, flags = self._invocation, self._attempt.driver_flags
        if invocation.kind == "llc":
            return invocation.with_llvm_options(channel_options)
        options_of = functools.partial(self._job_options, channel_options)
        if not invocation.has_several_sources:
            return invocation.with_llvm_options(options_of(0), flags)
        served = self._stack.enter_context(serve_job_options(self._folder / "options", options_of))
        return invocation.with_llvm_options([], [*flags, served])

    def _job_options(self, channel_options: Sequence[str], job: int) -> list[str]:
        if job in self._attempt.spared:
            return []
        return [*channel_options, _DUMP_OPTION, f"-ir-dump-directory={self._folder}/ir/{job}"]

    def _check_new_module(self, context: Context) -> None:
        """This module's IR is complete by now. A later job's may not be, and is read again when it has grown."""
        if context.module == self._module:
            return
        self._module = context.module
        for path in sorted(self._folder.glob("ir/*/*")):
            status = path.stat()
            if (version := (path, status.st_size, status.st_mtime_ns)) in self._read:
                continue
            self._read.add(version)
            text = path.read_bytes()
            self._has_seen_ir |= _WHOLE_MODULE.match(text) is not None
            self._check(text, int(path.parent.name) if self._invocation.has_several_sources else None)
        if not self._has_seen_ir:
            raise RerunError(_UNSEEN)

    def _check(self, module: bytes, job: int | None = None) -> None:
        self._lines = max(self._lines, module.count(b"\n"))
        # llc may be given another target than its input's, or an input without one.
        target = (self._invocation.target or platform.machine()) if self._invocation.kind == "llc" else ""
        if hazards := find_hazards(module, self._invocation.flags, target):
            raise RerunError(_describe(hazards), *(() if job is None else (job,)))

    def _check_progress(self, question: Question, answer: float) -> None:
        if self._strict and (mismatches := self._policy.take_mismatches()):
            raise RerunError(mismatch_note(self._policy.name, mismatches))
        if problem := endless_allocation(question, self._lines):
            raise RerunError(problem)


def _llc_modules(invocation: Invocation) -> Iterator[bytes]:
    """llc does not optimize, so its input shows all. It prints what `find_hazards` could not read as it is."""
    modules = [path.read_bytes() for path in invocation.input_files]
    if invocation.reads_standard_input:
        modules.append(os.pread(STDIN, os.fstat(STDIN).st_size, 0))
    for module in modules:
        is_ir = not re.search(rb"^(---|name:)", module, re.MULTILINE)
        if module.startswith(BITCODE_STARTS) or (is_ir and is_suspect(module, invocation.target or "")):
            printing = ("-O0", "-stop-after=pre-isel-intrinsic-lowering", "-o", "-")
            module = invocation.compiler.ask(*invocation.target_flags, *printing, given=module).stdout
            if b"; ModuleID" not in module:
                raise RerunError(_UNSEEN)
        yield module


def _describe(hazards: Sequence[Hazard]) -> str:
    rest = len(hazards) - _NAMED_HAZARDS
    return "; ".join(map(str, hazards[:_NAMED_HAZARDS])) + (f"; and {rest} more" if rest > 0 else "")
