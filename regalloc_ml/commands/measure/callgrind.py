"""Count what a command and all its children execute, by function.

valgrind gives a forked child its parent's counts so far, and forgets a process's counts at exec. So the counts are
written out and set to zero just before either. Only callgrind can do that. cachegrind is several times as fast,
and counts a command that is no more than one program with its arguments.
"""

import collections
import contextlib
import os
import re
import shlex
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.measure.counting import (
    UNKNOWN_INSTRUCTION,
    has_unknown_instruction,
    read_counts,
    under_valgrind,
    valgrind_logs,
)
from regalloc_ml.commands.measure.equivalence import Behavior, Side
from regalloc_ml.commands.measure.measurement import Executed
from regalloc_ml.commands.measure.shell import how_ended
from regalloc_ml.commands.measure.tracer import ENDS, EXECS, FORKS, KEEPS, STARTS, THREADS, ProcessEvent
from regalloc_ml.commands.measure.watch import Watched, watch
from regalloc_ml.llvm.toolchain import LLVM_MAJOR
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import scratch_path
from regalloc_ml.support.process import run_supervised

_FLAGS: Final = ("--compress-strings=no", "--compress-pos=no", "--separate-recs=1", "--skip-plt=no")
# The C library's functions that make the system calls. posix_spawn and system go through `clone`.
_FORKS_AND_EXECS: Final = ("fork", "_Fork", "vfork", "clone", "execve", "execveat", "fexecve")
_STRIPPERS: Final = ("objcopy", f"llvm-objcopy-{LLVM_MAJOR}", "llvm-objcopy")
# With these, a subshell may do work of its own before it becomes the program.
_SHELL_SYNTAX: Final = re.compile(r"[;&|(`{\n]")
_WORD: Final = re.compile(r"""'[^']*'|"[^"$`]*"|[^\s;&|<>()'"`]+""")


class Counted(NamedTuple):
    functions: dict[str, Executed]
    printed: str


class Counter:
    """Counts one command, as often as asked. `plain` is how it ran without valgrind; `stack` owns copies of files.

    With `by_symbol`, names are not demangled, and code without a symbol counts under the path of its file.
    """

    def __init__(
        self, side: Side, plain: Behavior, stack: contextlib.ExitStack, by_symbol: bool = False
    ) -> None:
        self._by_symbol = by_symbol
        self._side, self._command, self._plain, self._stack = side, side.command, plain, stack
        self._replaced: set[Path] = set()
        self._functions: list[str] = [*_FORKS_AND_EXECS]
        # Only callgrind says which file has the code without a symbol.
        self._is_simple = plain.is_one_program and not by_symbol and not _SHELL_SYNTAX.search(side.command)
        # Otherwise valgrind asks a server for each library's symbols.
        self._variables = {**side.variables, "DEBUGINFOD_URLS": ""}

    def count(self) -> Counted:
        while True:
            with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
                if counted := self._attempt(Path(name)):
                    return counted

    def _attempt(self, folder: Path) -> Counted | None:
        """None if it has found an obstacle, and a way around it."""
        under = under_valgrind("cachegrind" if self._is_simple else "callgrind", folder, not self._by_symbol)
        if not self._is_simple:
            under += [*_FLAGS, *(f"--dump-before={name}" for name in self._functions)]
        side = self._side
        (side.prepare_counting or side.prepare)()
        run: Watched | RegallocError
        try:
            run = watch(
                self._command, side.cwd, side.given, False, self._variables, under, folder, side.timeout
            )
        except RegallocError as error:
            run = error
        if unreadable := _unreadable_file(folder):
            self._replace(unreadable)
            return None
        if isinstance(run, RegallocError):
            raise RegallocError(f"under valgrind, {run}{_complaint(folder)}")
        for event in run.events:
            is_harmless = event.number in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE, *self._plain.statuses)
            if event.kind == ENDS and not is_harmless:
                raise RegallocError(
                    f"under valgrind, a process of `{self._side.command}` ended {how_ended(event.number)}, "
                    f"as none does without it{_complaint(folder)}"
                )
        if self._is_simple and sum(each.kind == FORKS for each in run.events) > 1:
            self._is_simple = False
            return None
        if (lost := _first_loss(run.events)) is None:
            return Counted(read_counts(folder, self._by_symbol), run.printed)
        # Programs call it for much else, such as each lock, and writing the counts every time is slow.
        if lost.kind != ENDS and "syscall" not in self._functions:
            self._functions.append("syscall")
            return None
        raise RegallocError(
            f"`{self._side.command}` cannot be counted: {_why_lost(lost)}; --nocount only times"
        )

    def _replace(self, file: Path) -> None:
        """Debian 12's valgrind gives up on clang's DWARF 5, so such a file is replaced by a copy without it."""
        if file in self._replaced:
            raise _no_way_around(file)
        self._replaced.add(file)
        if ".so" in file.suffixes:
            copy = Path(
                self._stack.enter_context(tempfile.TemporaryDirectory(prefix="regalloc-ml-")), "library.so"
            )
            earlier = self._variables.get("LD_PRELOAD", os.getenv("LD_PRELOAD", ""))
            self._variables["LD_PRELOAD"] = f"{earlier} {copy}"
        else:
            # Beside it, since a program may find its libraries from where it lies.
            copy = self._stack.enter_context(scratch_path(file.parent))
            self._command = _redirected(self._command, self._side.cwd, file, copy)
        _strip(file, copy)


def _first_loss(events: Sequence[ProcessEvent]) -> ProcessEvent | None:
    """A fork or an exec under callgrind that did not come right after the counts were written, or a SIGKILL."""
    is_counted: dict[int, bool] = {}
    # By process, the threads that have written since it last forked.
    writers: dict[int, set[int]] = collections.defaultdict(set)
    for event in events:
        own = writers[event.process]
        if event.kind == STARTS:
            is_counted[event.process] = is_counted.get(event.number, False)
        elif event.kind == KEEPS and event.path[-1].isdigit():
            # All parts of the counts but the last have a number.
            own.add(event.thread)
        elif event.kind in (FORKS, EXECS, ENDS):
            is_lost = event.number == -signal.SIGKILL if event.kind == ENDS else event.thread not in own
            if is_counted[event.process] and is_lost:
                return event
        if event.kind in (FORKS, THREADS):
            own.discard(event.thread)
        elif event.kind in (EXECS, ENDS):
            own.clear()
            is_counted[event.process] = os.path.basename(event.path).startswith("callgrind-")
    return None


def _why_lost(event: ProcessEvent) -> str:
    if event.kind == ENDS:
        return "one of its processes gets SIGKILL, which leaves valgrind no time to write its counts"
    return (
        f"one of its programs calls {'fork' if event.kind == FORKS else 'exec'} where valgrind cannot see it coming, "
        "as one does that is static and stripped, or makes its own system calls"
    )


def _unreadable_file(folder: Path) -> Path | None:
    logs = (log for log in valgrind_logs(folder) if "debuginfo reader" in log)
    return next((Path(re.findall("Reading syms from (.*)", log)[-1]) for log in logs), None)


def _complaint(folder: Path) -> str:
    return f"\n{UNKNOWN_INSTRUCTION}; --nocount only times" if has_unknown_instruction(folder) else ""


def _no_way_around(file: Path) -> RegallocError:
    return RegallocError(
        f"valgrind cannot read the debug information of {file}; "
        "name that program in the command itself, build it with -gdwarf-4, or install a newer valgrind"
    )


def _strip(file: Path, copy: Path) -> None:
    program = next(filter(None, map(shutil.which, _STRIPPERS)), None)
    if program is None or run_supervised([program, "--strip-debug", str(file), str(copy)]).returncode:
        raise _no_way_around(file)


def _redirected(command: str, cwd: Path | None, program: Path, copy: Path) -> str:
    def replace(word: re.Match[str]) -> str:
        name = word[0].strip("'\"")
        found = Path(cwd or "", name) if "/" in name else shutil.which(name)
        return shlex.quote(str(copy)) if found and Path(found).resolve() == program else word[0]

    return _WORD.sub(replace, command)
