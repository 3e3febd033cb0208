"""Count what processes execute, by function: under valgrind, or for another machine's programs under qemu.

The tool's words go before a command. Each process then leaves its counts in a folder, in callgrind's format.
"""

import collections
import functools
import hashlib
import os
import platform
import re
import shutil
from pathlib import Path
from typing import Final

from regalloc_ml.commands.measure.measurement import Executed
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain
from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised, supervise

VALGRIND: Final = "valgrind"
UNNAMED: Final = "???"
UNKNOWN_INSTRUCTION: Final = "valgrind does not know one of its instructions, such as AVX-512's"

_VALGRIND_FLAGS: Final = (
    # Neither VALGRIND_OPTS nor a .valgrindrc has a say.
    *("--command-line-only=yes", "--trace-children=yes", "--vgdb=no", "-v", "--show-below-main=yes"),
    # Only the simulation counts accesses. Its caches are fixed, since valgrind refuses those of some machines, and
    # large, since a miss is slow.
    *("--cache-sim=yes", "--I1=1048576,1,64", "--D1=4194304,1,64", "--LL=8388608,1,64"),
)
# ThinLTO renames a local function after its module's hash.
_SUFFIX: Final = re.compile(r"\.llvm\.\d+| \[clone \.llvm\.\d+\]")
# A function without a symbol goes by its address, which means nothing in the other build.
_ADDRESS: Final = re.compile(r"^0x[0-9a-f]+( \[PLT\])?$")
_QEMU_PLUGIN: Final = Path(__file__).with_name("qemu_counts.c")


def under_valgrind(tool: str, folder: Path, demangles: bool) -> list[str]:
    place = str(folder).replace("%", "%%")
    # Debian's `valgrind` is a script that adds the current folder to the environment, which moves the stack.
    program = shutil.which(VALGRIND) or VALGRIND
    return [
        shutil.which(f"{program}.bin") or program,
        f"--tool={tool}",
        *_VALGRIND_FLAGS,
        f"--demangle={'yes' if demangles else 'no'}",
        f"--{tool}-out-file={place}/%p.out",
        f"--log-file={place}/%p.log",
    ]


def valgrind_logs(folder: Path) -> list[str]:
    """One for each process."""
    return [os.fsdecode(path.read_bytes()) for path in folder.glob("*.log")]


def has_unknown_instruction(folder: Path) -> bool:
    return any("Unrecognised instruction" in log for log in valgrind_logs(folder))


def is_native(target: str) -> bool:
    return platform.machine() == target.replace("-", "_")


def counting_tool(target: str) -> str:
    name, package = (
        (VALGRIND, VALGRIND) if is_native(target) else (f"qemu-{target.replace('-', '_')}", "qemu-user")
    )
    if (found := shutil.which(name)) is None:
        raise RegallocError(f"counting for {target} needs {name} (Debian, Ubuntu: apt install {package})")
    return os.path.abspath(found)


@functools.cache
def counting_digest() -> str:
    """Changes with how we count, for those who keep counts."""
    return hashlib.sha256(ascii(_VALGRIND_FLAGS).encode() + _QEMU_PLUGIN.read_bytes()).hexdigest()


@functools.cache
def c_library(target: str) -> Path:
    words = [str(find_toolchain().clang), *TARGET_FLAGS[target], "-print-file-name=libc.so.6"]
    return Path(os.path.normpath(os.fsdecode(run_supervised(words).stdout.strip())))


def under_counting_tool(target: str, folder: Path) -> list[str]:
    """The fastest exact way for a program that neither forks nor execs. Its functions go by their symbols."""
    if is_native(target):
        return under_valgrind("cachegrind", folder, demangles=False)
    qemu = counting_tool(target)
    plugin = f"file={str(_qemu_plugin(qemu)).replace(',', ',,')},folder={str(folder).replace(',', ',,')}"
    # qemu reads a program's symbols only if it logs something. The seed is that of the program's random bytes.
    logging = ["-d", "plugin", "-D", os.devnull]
    return [qemu, "-L", str(c_library(target).parents[1]), "-seed", "0", *logging, "-plugin", plugin]


@functools.cache
def _qemu_plugin(qemu: str) -> Path:
    found = re.search(rb"version (\d+)", run_supervised([qemu, "--version"]).stdout)
    # qemu 9 has dropped the first version of its interface. What we call is the same in both.
    version, source = 1 if found and int(found[1]) < 9 else 2, _QEMU_PLUGIN.read_bytes()

    def build() -> bytes:
        flags = ["-O2", "-fPIC", "-shared", f"-DINTERFACE_VERSION={version}", "-xc", "-"]
        with supervise() as supervisor:
            output = supervisor.folder / "counts.so"
            run = run_supervised([str(find_toolchain().clang), *flags, "-o", str(output)], source)
            if run.returncode:
                raise RegallocError(f"qemu's plugin does not compile: {run.stderr.decode(errors='replace')}")
            return output.read_bytes()

    return cached_library("plugin", f"qemu-{version}-{hashlib.sha256(source).hexdigest()[:32]}", build)


def read_counts(folder: Path, by_symbol: bool = False) -> dict[str, Executed]:
    totals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for path in folder.glob("*.out*"):
        events: list[str] = []
        unnamed = UNNAMED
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
        raise RegallocError("nothing was counted")
    return {name: Executed(own["Ir"], own["Dr"] + own["Dw"]) for name, own in totals.items()}
