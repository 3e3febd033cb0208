"""Compile under a policy over the channels, but leave a module to LLVM where the policy could break it.

A channel cannot leave one function to the heuristic, so the whole module falls back. clang prints each
module's optimized IR for us during the compile itself: macros, precompiled headers and inlining hide nothing,
and a module without hazards is compiled once. At a hazard the compiler is stopped before its first answer for
that module, and run again.
"""

import contextlib
import functools
import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.llvm.channel.hazards import Hazard, find_hazards, is_suspect
from regalloc_ml.llvm.channel.host import Compilation, Context, Question, endless_allocation, run_compiler
from regalloc_ml.llvm.channel.invocation import Invocation
from regalloc_ml.llvm.channel.job_options import serve_job_options
from regalloc_ml.llvm.channel.streams import STDERR, STDIN, STDOUT, HeldOutput, rewind_input, spooled_input
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.process import supervise

# A pass over the whole module, which every optimizing pipeline has after the last that could add a hazard.
_DUMP_OPTIONS: Final = ("-print-after=constmerge", "-ir-dump-directory=")
_WHOLE_MODULE: Final = re.compile(rb"(;.*\n)?; ModuleID")
_FUNCTION: Final = re.compile(rb"define|name:")
_BITCODE_STARTS: Final = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_CRASHES: Final = (
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGTRAP,
)
_NAMED_HAZARDS: Final = 5

_UNSEEN: Final = "the compiler did not show its IR, so the policy cannot be proved safe"


class Guarded(NamedTuple):
    """`compilation` has no `decisions` if the compiler ran alone. `fallbacks` says why, or for which modules."""

    compilation: Compilation
    fallbacks: list[str]


class _UnsafeError(Exception):
    """`job` is the only one that must fall back, or None if all must."""

    def __init__(self, reason: str, job: int | None = None) -> None:
        self.reason, self.job = reason, job


def run_guarded(invocation: Invocation, policy: Policy) -> Guarded:
    """Run the command under the policy, as far as that is safe."""
    invocation.require_channels()
    with spooled_input() if invocation.reads_standard_input else contextlib.nullcontext():
        fallbacks: dict[int, str] = {}
        while True:
            try:
                return Guarded(_Attempt(invocation, fallbacks).run(policy), list(fallbacks.values()))
            except _UnsafeError as unsafe:
                if invocation.reads_standard_input:
                    rewind_input()
                if unsafe.job is None:
                    alone = run_compiler(invocation.command, {}, env=invocation.env, cwd=invocation.cwd)
                    return Guarded(alone, [unsafe.reason] if alone.status == 0 else [])
                fallbacks[unsafe.job] = unsafe.reason


class _Attempt:
    """One run of the compiler. If it raises `_UnsafeError`, none of its output was passed on."""

    def __init__(self, invocation: Invocation, fallbacks: dict[int, str]) -> None:
        self._invocation, self._fallbacks = invocation, fallbacks
        self._stack = contextlib.ExitStack()
        self._module = -1
        self._read: set[tuple[Path, int, int]] = set()
        self._has_seen_ir = False
        self._lines = 0

    def run(self, policy: Policy) -> Compilation:
        invocation = self._invocation
        if doubt := invocation.guard_obstacle:
            raise _UnsafeError(doubt)
        if invocation.kind == "llc":
            for module in _llc_modules(invocation):
                self._has_seen_ir |= _FUNCTION.search(module) is not None
                self._check(module)
        with self._stack as stack:
            self._folder = stack.enter_context(supervise()).folder
            stdout = stack.enter_context(HeldOutput(STDOUT)) if invocation.writes_standard_output else None
            stderr = stack.enter_context(HeldOutput(STDERR))
            try:
                compilation = run_compiler(
                    invocation.command,
                    policy,
                    env=self._environment(),
                    cwd=invocation.cwd,
                    add_options=self._command,
                    streams=(stdout.stream if stdout else None, stderr.stream),
                    on_context=self._check_new_module,
                    on_answer=self._check_progress,
                )
                has_failed = compilation.status > 0 or -compilation.status in _CRASHES
                if has_failed and any(compilation.decisions.values()):
                    raise _UnsafeError("the compiler failed under the policy, as when registers run out")
            except _UnsafeError:
                for output in filter(None, (stdout, stderr)):
                    output.discard()
                raise
        return compilation

    def _environment(self) -> Mapping[str, str] | None:
        """A driver that is stopped leaves behind the files between its jobs, so they go into our folder."""
        given = self._invocation.env
        if not self._invocation.has_temporary_files:
            return given
        return {**(os.environ if given is None else given), "TMPDIR": str(self._folder)}

    def _command(self, channel_options: Sequence[str]) -> list[str]:
        invocation = self._invocation
        if invocation.kind == "llc":
            return invocation.with_llvm_options(channel_options)
        # The files that reproduce a crash must outlive our folder.
        flags = [f"-fcrash-diagnostics-dir={self._folder.parent}"] if invocation.has_temporary_files else []
        options_of = functools.partial(self._job_options, channel_options)
        if not invocation.has_several_sources:
            return invocation.with_llvm_options(options_of(0), flags)
        flags.append(self._stack.enter_context(serve_job_options(self._folder / "options", options_of)))
        return invocation.with_llvm_options([], flags)

    def _job_options(self, channel_options: Sequence[str], job: int) -> list[str]:
        if job in self._fallbacks:
            return []
        return [*channel_options, _DUMP_OPTIONS[0], f"{_DUMP_OPTIONS[1]}{self._folder}/ir/{job}"]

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
            raise _UnsafeError(_UNSEEN)

    def _check(self, module: bytes, job: int | None = None) -> None:
        self._lines = max(self._lines, module.count(b"\n"))
        if hazards := find_hazards(module):
            raise _UnsafeError(_describe(hazards), job)

    def _check_progress(self, question: Question, answer: float) -> None:
        if problem := endless_allocation(question, self._lines):
            raise _UnsafeError(problem)


def _llc_modules(invocation: Invocation) -> Iterator[bytes]:
    """llc does not optimize, so its input shows all. It prints what `find_hazards` could not read as it is."""
    modules = [path.read_bytes() for path in invocation.input_files]
    if invocation.reads_standard_input:
        modules.append(os.pread(STDIN, os.fstat(STDIN).st_size, 0))
    for module in modules:
        is_ir = not re.search(rb"^(---|name:)", module, re.MULTILINE)
        if module.startswith(_BITCODE_STARTS) or (is_ir and is_suspect(module)):
            printing = ("-O0", "-stop-after=pre-isel-intrinsic-lowering", "-o", "-")
            module = invocation.ask(*invocation.target_flags, *printing, given=module).stdout
            if b"; ModuleID" not in module:
                raise _UnsafeError(_UNSEEN)
        yield module


def _describe(hazards: Sequence[Hazard]) -> str:
    rest = len(hazards) - _NAMED_HAZARDS
    return "; ".join(map(str, hazards[:_NAMED_HAZARDS])) + (f"; and {rest} more" if rest > 0 else "")
