"""Build generated programs through `regalloc-ml cc`, run them, and compare with the stock compiler's builds.

Other targets than this machine's run under qemu. The exit status is 1 if a policy broke a program.
"""

import argparse
import collections
import functools
import itertools
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from generated_programs import CSMITH_HEADERS, GENERATORS, Program

from regalloc_ml.llvm.channel.host import run_compiler
from regalloc_ml.llvm.routes import AUTO, ROUTES
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain
from regalloc_ml.policy.registry import resolve_policy, shipped_models
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.workflows.cc.launch import launch

SAME: Final = "same"
BROKEN: Final = "broken"
STOCK_IS_WRONG: Final = "differs where stock is wrong"

# The channel without its guard.
UNGUARDED: Final = "unguarded"

_ARCHITECTURES: Final = {"x86-64": "x86_64", "aarch64": "aarch64", "riscv64": "riscv64"}
_LEVELS: Final = ("-O2", "-O3", "-O1", "-O2", "-Os")
# Some of csmith's programs never end. The others take milliseconds.
_STOCK_SECONDS: Final = 2
_RUN_SECONDS: Final = 30


class Result(NamedTuple):
    """One program under one policy."""

    policy: str
    verdict: str
    # Functions that got the policy, or on the channel its decisions.
    served: int
    fell_back: bool


class Platform(NamedTuple):
    clang: str
    target: str

    @property
    def emulator(self) -> list[str]:
        architecture = _ARCHITECTURES[self.target]
        return [] if architecture == platform.machine() else [f"qemu-{architecture}"]

    def command(self, program: Program, folder: Path, *flags: str) -> list[str]:
        """Writes the program into `folder`; the command builds `folder/program`."""
        source = folder / ("program.cpp" if program.is_cpp else "program.c")
        source.write_text(program.text)
        mode = ["--driver-mode=g++"] if program.is_cpp else []
        linking = ["-static", f"--ld-path={_linker()}"] if self.emulator else []
        words = [self.clang, *mode, *TARGET_FLAGS[self.target], *linking, "-w", f"-I{CSMITH_HEADERS}"]
        return [*words, *flags, str(source), "-o", str(folder / "program")]

    def run(self, folder: Path, seconds: int = _RUN_SECONDS) -> tuple[int, bytes] | None:
        """The status and the output, or None if the program does not end."""
        command = [*self.emulator, str(folder / "program")]
        try:
            finished = subprocess.run(command, cwd=folder, capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            return None
        return finished.returncode, finished.stdout


def missing_part(where: Platform, kind: str) -> str | None:
    """What this machine lacks to build and run such programs."""
    if kind == "csmith" and not (shutil.which("csmith") and CSMITH_HEADERS.is_dir()):
        return "csmith or its headers are not installed"
    for tool in (where.clang, *where.emulator, *([_linker()] if where.emulator else [])):
        if not shutil.which(tool):
            return f"{tool} is not installed"
    is_cpp = kind == "exceptions"
    language = "C++" if is_cpp else "C"
    return (
        None if _can_link(where, is_cpp) else f"the {language} libraries of {where.target} are not installed"
    )


def check_program(
    where: Platform,
    kind: str,
    seed: int,
    policies: Iterable[str],
    *,
    route: str = AUTO,
    lto: str | None = None,
) -> list[Result]:
    """Empty if the stock compiler's build does not end."""
    program = GENERATORS[kind](seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        linking = [f"-flto={lto}", f"--ld-path={_linker()}"] if lto else []
        command = where.command(program, folder, _LEVELS[seed % len(_LEVELS)], *linking)
        subprocess.run(command, check=True)
        if (stock := where.run(folder, _STOCK_SECONDS if kind == "csmith" else _RUN_SECONDS)) is None:
            return []

        @functools.cache
        def stock_is_right() -> bool:
            subprocess.run(where.command(program, folder, "-O0", "-DPORTABLE"), check=True)
            return where.run(folder) == stock

        results = []
        for policy in policies:
            status, served, fell_back = _build(command, policy, route)
            is_same = status == 0 and where.run(folder) == stock
            verdict = SAME if is_same else BROKEN if stock_is_right() else STOCK_IS_WRONG
            results.append(Result(policy, verdict, served, fell_back))
        return results


def policies_for(target: str, seed: int, random_count: int) -> list[str]:
    """Random policies of this seed's own, and the shipped ones for the target in turn."""
    shipped = [name for name in shipped_models() if resolve_policy(name).trained_for in (None, target)]
    seeds = range(seed * random_count, (seed + 1) * random_count)
    return [*(f"random:{number}" for number in seeds), shipped[seed % len(shipped)]]


def _build(command: Sequence[str], policy: str, route: str) -> tuple[int, int, bool]:
    """The compiler's status, how much the policy served, and whether anything fell back."""
    if route == UNGUARDED:
        compilation = run_compiler(command, resolve_policy(policy))
        return compilation.status, sum(compilation.decisions.values()), False
    notes: list[str] = []
    status = launch(command, policy, note=notes.append, verbose=True, route=route)
    counts = re.findall(r"served ([\d,]+)", notes[-1]) or re.findall(r"(\d+) (?:evict|priority)", notes[-1])
    return (
        status,
        sum(int(count.replace(",", "")) for count in counts),
        any("LLVM's own allocation" in note for note in notes),
    )


def _linker() -> str:
    return shutil.which("ld.lld-22") or shutil.which("ld.lld") or "ld.lld"


@functools.cache
def _can_link(where: Platform, is_cpp: bool) -> bool:
    program = Program(f"#include <{'cstdio' if is_cpp else 'stdio.h'}>\nint main() {{}}\n", is_cpp)
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(where.command(program, Path(folder)), capture_output=True).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", help="the compiler (default: LLVM 22's)")
    parser.add_argument("--targets", nargs="+", choices=TARGET_FLAGS, default=list(TARGET_FLAGS))
    parser.add_argument("--kinds", nargs="+", choices=GENERATORS, default=list(GENERATORS))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--programs", type=int, default=10, help="of each kind, for each target")
    parser.add_argument(
        "--random-policies", type=int, default=2, help="for each program, beside a shipped one"
    )
    parser.add_argument(
        "--route", choices=[*ROUTES, UNGUARDED], default=AUTO, help="the last shows what guards prevent"
    )
    parser.add_argument("--lto", choices=["thin", "full"])
    parser.add_argument("--policy", action="append", help="instead of the random and shipped ones")
    arguments = parser.parse_args()
    clang = arguments.clang or str(find_toolchain().clang)
    cases = list(
        itertools.product((Platform(clang, target) for target in arguments.targets), arguments.kinds)
    )
    for missing in filter(None, itertools.starmap(missing_part, cases)):
        raise RegallocError(missing)

    broken = 0
    for where, kind in cases:
        counts = collections.Counter({"programs": 0, "builds": 0, "served": 0, "fell back": 0, BROKEN: 0})
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.programs):
            policies = arguments.policy or policies_for(where.target, seed, arguments.random_policies)
            results = check_program(where, kind, seed, policies, route=arguments.route, lto=arguments.lto)
            counts.update({"programs": int(bool(results)), "builds": len(results)})
            for result in results:
                counts.update({"served": result.served, "fell back": result.fell_back, result.verdict: 1})
                if result.verdict == BROKEN:
                    print(f"broken: {kind} of seed {seed}, for {where.target} under {result.policy}")
        figures = ", ".join(f"{name} {count}" for name, count in counts.items())
        print(f"{where.target} {kind}: {figures}", flush=True)
        broken += counts[BROKEN]
    return int(broken > 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RegallocError as error:
        sys.exit(str(error))
