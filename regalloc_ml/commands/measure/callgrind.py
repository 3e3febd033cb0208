"""Count what a command and all its children execute, by function.

valgrind gives a forked child its parent's counts so far, and forgets a process's counts at exec. So the counts are
written out and set to zero just before either. Only callgrind can do that, although cachegrind is twice as fast.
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

from regalloc_ml.commands.measure.equivalence import Behavior, Side
from regalloc_ml.commands.measure.measurement import Executed
from regalloc_ml.commands.measure.shell import how_ended
from regalloc_ml.commands.measure.tracer import ENDS, EXECS, FORKS, KEEPS, STARTS, THREADS, ProcessEvent
from regalloc_ml.commands.measure.watch import Watched, watch
from regalloc_ml.llvm.toolchain import LLVM_MAJOR
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import scratch_path
from regalloc_ml.support.process import run_supervised

VALGRIND: Final = "valgrind"

_FLAGS: Final = (
    # Neither VALGRIND_OPTS nor a .valgrindrc has a say.
    *("--command-line-only=yes", "--tool=callgrind", "--trace-children=yes", "--vgdb=no", "-v"),
    *(
        "--compress-strings=no",
        "--compress-pos=no",
        "--separate-recs=1",
        "--skip-plt=no",
        "--show-below-main=yes",
    ),
    # Only the simulation counts accesses. Its caches are fixed, since valgrind refuses those of some machines.
    *("--cache-sim=yes", "--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"),
)
# The C library's functions that make the system calls. posix_spawn and system go through `clone`.
_FORKS_AND_EXECS: Final = ("fork", "_Fork", "vfork", "clone", "execve", "execveat", "fexecve")
_STRIPPERS: Final = ("objcopy", f"llvm-objcopy-{LLVM_MAJOR}", "llvm-objcopy")
_WORD: Final = re.compile(r"""'[^']*'|"[^"$`]*"|[^\s;&|<>()'"`]+""")
# ThinLTO renames a local function after its module's hash.
_SUFFIX: Final = re.compile(r"\.llvm\.\d+| \[clone \.llvm\.\d+\]")
# A function without a symbol goes by its address, which means nothing in the other build.
_ADDRESS: Final = re.compile(r"^0x[0-9a-f]+( \[PLT\])?$")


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
        # Otherwise valgrind asks a server for each library's symbols.
        self._variables = {**side.variables, "DEBUGINFOD_URLS": ""}

    def count(self) -> Counted:
        while True:
            with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
                if counted := self._attempt(Path(name)):
                    return counted

    def _attempt(self, folder: Path) -> Counted | None:
        """None if it has found an obstacle, and a way around it."""
        place = str(folder).replace("%", "%%")
        under = [
            VALGRIND,
            *_FLAGS,
            f"--demangle={'no' if self._by_symbol else 'yes'}",
            f"--callgrind-out-file={place}/%p.out",
            f"--log-file={place}/%p.log",
        ]
        under += [f"--dump-before={name}" for name in self._functions]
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
        if (lost := _first_loss(run.events)) is None:
            return Counted(_read_counts(folder, self._by_symbol), run.printed)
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


def _logs(folder: Path) -> list[str]:
    return [os.fsdecode(path.read_bytes()) for path in folder.glob("*.log")]


def _unreadable_file(folder: Path) -> Path | None:
    logs = (log for log in _logs(folder) if "debuginfo reader" in log)
    return next((Path(re.findall("Reading syms from (.*)", log)[-1]) for log in logs), None)


def _complaint(folder: Path) -> str:
    if any("Unrecognised instruction" in log for log in _logs(folder)):
        return "\nvalgrind does not know one of its instructions, such as AVX-512's; --nocount only times"
    return ""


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


def _read_counts(folder: Path, by_symbol: bool = False) -> dict[str, Executed]:
    totals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for path in folder.glob("*.out*"):
        events: list[str] = []
        unnamed = "???"
        own: collections.Counter[str] = collections.Counter()
        lines = iter(path.read_text(errors="replace").splitlines())
        for line in lines:
            if line.startswith("events:"):
                events = line.split()[1:]
            elif by_symbol and line.startswith("ob="):
                unnamed = line.removeprefix("ob=")
            elif line.startswith("fn="):
                name = _SUFFIX.sub("", line.removeprefix("fn="))
                own = totals[unnamed if _ADDRESS.fullmatch(name) else name]
            elif line.startswith("calls="):
                # The next line has the callee's counts again.
                next(lines, None)
            elif events and line[:1].isdigit():
                own.update(dict(zip(events, map(int, line.split()[1:]), strict=False)))
    if not totals:
        raise RegallocError("valgrind has counted nothing")
    return {name: Executed(own["Ir"], own["Dr"] + own["Dw"]) for name, own in totals.items()}
