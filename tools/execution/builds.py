"""Build one program under policies, and judge what each build prints."""

import functools
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from execution.platforms import Output, Platform
from execution.program import Program
from execution.routes import Job, Served, serve
from regalloc_ml.support.errors import RegallocError

RIGHT: Final = "right"
BROKEN: Final = "broken"
STOCK_IS_WRONG: Final = "stock is wrong too"

# Instrumented builds are slower than the reference.
_PATIENCE: Final = 3


class Result(NamedTuple):
    """`symptom` says how a broken build differs."""

    verdict: str
    served: Served
    symptom: str = ""


class Builds:
    """No flag changes what a program prints, so one reference serves all builds, and most need no stock build.

    The files, the commands and the tools' messages stay in `folder`.
    """

    def __init__(self, where: Platform, program: Program, folder: Path) -> None:
        self._where, self._program, self._folder = where, program, folder
        self._driver = where.driver(program.is_cpp)
        self._source = "program.cpp" if program.is_cpp else "program.c"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self._source).write_text(program.text)

    @functools.cached_property
    def reference(self) -> Output:
        includes = [flag for flag in self._program.flags if flag.startswith("-I")]
        command = [*self._driver, "-O0", "-DPORTABLE", *includes, self._source, *self._where.link_flags([])]
        if not self._succeeds([*command, "-o", "reference"]):
            raise RegallocError(
                f"the reference does not build:\n{(self._folder / 'messages.txt').read_text()}"
            )
        return self._where.run(self._folder / "reference")

    def check(
        self, flags: Sequence[str], route: str, policy: str, is_unchecked: bool = False
    ) -> Result | None:
        """None if the stock compiler refuses these flags, or its program does not end well with them.

        With `-flto` among them, it is the link that gets the policy.
        """
        flags = [*self._program.flags, *flags]
        is_lto = any(flag.startswith("-flto") for flag in flags)
        if is_lto and not self._succeeds(self._compile(flags, "bitcode")):
            return None

        def allocating(name: str) -> list[str]:
            return self._link(flags, "bitcode", name) if is_lto else self._compile(flags, name)

        def run(name: str) -> Output | None:
            is_linked = is_lto or self._succeeds(self._link(flags, name, name))
            return self._where.run(self._folder / name, _PATIENCE) if is_linked else None

        self._record(allocating("policy"), f"  # on the route {route}, under {policy}")
        served = serve(Job(allocating("policy"), self._folder, is_lto, is_unchecked), route, policy)
        output = run("policy") if served.status == 0 else None
        if output == self.reference:
            return Result(RIGHT, served)
        stock = run("stock") if self._succeeds(allocating("stock")) else None
        if stock is None or stock.status != 0:
            return None
        if stock != self.reference:
            return Result(STOCK_IS_WRONG, served)
        if output is None:
            return Result(BROKEN, served, f"it does not build: {served.messages.strip()[:300]}")
        return Result(BROKEN, served, _difference(stock, output))

    def _compile(self, flags: Sequence[str], name: str) -> list[str]:
        return [*self._driver, *flags, "-c", self._source, "-o", f"{name}.o"]

    def _link(self, flags: Sequence[str], source: str, name: str) -> list[str]:
        return [*self._driver, f"{source}.o", *self._where.link_flags(flags), "-o", name]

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
    return f"these checksums differ: {', '.join(sorted(line.partition(':')[0] for line in lines))}"
