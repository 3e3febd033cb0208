"""Count what a command and all its children execute, by function."""

import collections
import contextlib
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.toolchain import LLVM_MAJOR
from regalloc_ml.report.measurement import Executed
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import scratch_path
from regalloc_ml.support.process import run_supervised
from regalloc_ml.workflows.measure.shell import run_shell

VALGRIND: Final = "valgrind"

# Only the simulation counts accesses. Its caches are fixed, since valgrind refuses those of some machines.
_FLAGS: Final = (
    *("--tool=cachegrind", "--cache-sim=yes", "--trace-children=yes", "-v"),
    *("--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"),
)
_STRIPPERS: Final = ("objcopy", f"llvm-objcopy-{LLVM_MAJOR}", "llvm-objcopy")
_WORD: Final = re.compile(r"""'[^']*'|"[^"$`]*"|[^\s;&|<>()'"`]+""")
# ThinLTO renames a local function after its module's hash.
_SUFFIX: Final = re.compile(r"\.llvm\.\d+| \[clone \.llvm\.\d+\]")


def count(command: str, cwd: Path | None) -> dict[str, Executed]:
    """Debian 12's valgrind gives up on clang's DWARF 5, so such a file is replaced by a copy without it."""
    replaced: set[Path] = set()
    variables: dict[str, str] = {}
    with contextlib.ExitStack() as stack:
        while True:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="regalloc-ml-")))
            place = str(folder).replace("%", "%%")
            under = [VALGRIND, *_FLAGS, f"--cachegrind-out-file={place}/%p.out", f"--log-file={place}/%p.log"]
            try:
                run_shell(command, cwd, variables, under)
                failure = None
            except RegallocError as error:
                failure = error
            # A pipe hides the status of its first commands.
            if (unreadable := _unreadable_file(folder)) is None:
                break
            if unreadable in replaced:
                raise _no_way_around(unreadable)
            replaced.add(unreadable)
            if ".so" in unreadable.suffixes:
                copy = folder / "library.so"
                variables["LD_PRELOAD"] = f"{variables.get('LD_PRELOAD', os.getenv('LD_PRELOAD', ''))} {copy}"
            else:
                # Beside it, since a program may find its libraries from where it lies.
                copy = stack.enter_context(scratch_path(unreadable.parent))
                command = _redirected(command, cwd, unreadable, copy)
            _strip(unreadable, copy)
        if failure:
            raise RegallocError(f"under valgrind, {failure}{_complaint(folder)}")
        return _read_counts(folder)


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


def _read_counts(folder: Path) -> dict[str, Executed]:
    totals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for path in folder.glob("*.out"):
        events: list[str] = []
        own: collections.Counter[str] = collections.Counter()
        for line in path.read_text(errors="replace").splitlines():
            if line.startswith("events:"):
                events = line.split()[1:]
            elif line.startswith("fn="):
                own = totals[_SUFFIX.sub("", line.removeprefix("fn="))]
            elif line[:1].isdigit():
                own.update(dict(zip(events, map(int, line.split()[1:]), strict=False)))
    if not totals:
        raise RegallocError("valgrind has counted nothing")
    return {name: Executed(own["Ir"], own["Dr"] + own["Dw"]) for name, own in totals.items()}
