"""Build one program with one set of flags, by the stock compiler and under policies, and compare what they print."""

import functools
import hashlib
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from execution.platforms import Output, Platform
from execution.program import Program
from execution.routes import Job, Served, serve

SAME: Final = "same"
BROKEN: Final = "broken"
STOCK_IS_WRONG: Final = "differs where stock is wrong"

# A policy's build may be slower than stock's, and so may the machine be by then.
_PATIENCE: Final = 3


class Result(NamedTuple):
    """`symptom` says how a broken build differs."""

    verdict: str
    served: Served
    symptom: str = ""


class Builds:
    """With `-flto` among the flags, the link allocates. The files, and a list of the commands, stay in `folder`."""

    def __init__(self, where: Platform, program: Program, flags: Sequence[str], folder: Path) -> None:
        self._where, self._program, self._folder = where, program, folder
        self.flags = [*program.flags, *flags]
        self._is_lto = any(flag.startswith("-flto") for flag in flags)
        self._source = "program.cpp" if program.is_cpp else "program.c"
        self._outputs: dict[bytes, Output] = {}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self._source).write_text(program.text)

    @functools.cached_property
    def stock(self) -> Output | None:
        """None if the stock compiler refuses the flags, or its program does not end well."""
        if self._is_lto:
            is_built = self._has_bitcode and self._succeeds(self._link("stock"))
        else:
            is_built = self._succeeds(self._compile("stock"))
        output = self._run("stock", patience=1) if is_built else None
        return output if output and output.status == 0 else None

    def check(
        self, route: str, policy: str, is_unchecked: bool, expected: Output | None = None
    ) -> Result | None:
        """None if there is no stock build. With the `expected` output, none is made unless this build differs."""
        if self._is_lto and not self._has_bitcode:
            return None
        command = self._link(route) if self._is_lto else self._compile(route)
        self._record(command, f"  # under {policy}")
        served = serve(Job(command, self._folder, self._is_lto, is_unchecked), route, policy)
        output = self._run(route, _PATIENCE) if served.status == 0 else None
        if output and output == (expected or self.stock):
            return Result(SAME, served)
        if self.stock is None:
            return None
        if output is None:
            return Result(BROKEN, served, f"it does not build: {served.messages.strip()[:300]}")
        if output == self.stock:
            return Result(SAME, served)
        if self.stock != self._unoptimized:
            return Result(STOCK_IS_WRONG, served)
        return Result(BROKEN, served, _difference(self.stock, output))

    @functools.cached_property
    def _unoptimized(self) -> Output:
        includes = [flag for flag in self._program.flags if flag.startswith("-I")]
        command = [*self._driver, "-O0", "-DPORTABLE", *includes, self._source, *self._where.link_flags([])]
        self._record([*command, "-o", "unoptimized"])
        subprocess.run([*command, "-o", "unoptimized"], cwd=self._folder, check=True)
        return self._where.run(self._folder / "unoptimized", _PATIENCE)

    @functools.cached_property
    def _has_bitcode(self) -> bool:
        return self._succeeds(self._compile("bitcode"))

    @property
    def _driver(self) -> list[str]:
        return self._where.driver(self._program.is_cpp)

    def _compile(self, name: str) -> list[str]:
        return [*self._driver, *self.flags, "-c", self._source, "-o", f"{name}.o"]

    def _link(self, name: str) -> list[str]:
        source = "bitcode.o" if self._is_lto else f"{name}.o"
        return [*self._driver, source, *self._where.link_flags(self.flags), "-o", name]

    def _run(self, name: str, patience: int) -> Output | None:
        """None if it does not link. The same bytes are linked and run only once."""
        made = self._folder / (name if self._is_lto else f"{name}.o")
        if (key := hashlib.sha256(made.read_bytes()).digest()) not in self._outputs:
            if not (self._is_lto or self._succeeds(self._link(name))):
                return None
            self._outputs[key] = self._where.run(self._folder / name, patience)
        return self._outputs[key]

    def _succeeds(self, command: list[str]) -> bool:
        self._record(command)
        with (self._folder / "messages.txt").open("ab") as messages:
            return subprocess.run(command, cwd=self._folder, stdout=messages, stderr=messages).returncode == 0

    def _record(self, command: list[str], remark: str = "") -> None:
        with (self._folder / "commands.txt").open("a") as commands:
            commands.write(f"{shlex.join(command)}{remark}\n")


def _difference(right: Output, wrong: Output) -> str:
    if wrong.status != 0:
        return f"it ends with status {wrong.status}"
    lines = set(right.text.decode().splitlines()) - set(wrong.text.decode(errors="replace").splitlines())
    return f"checksums differ: {', '.join(sorted(line.partition(':')[0] for line in lines))}"
