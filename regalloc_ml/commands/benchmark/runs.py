"""Run a program's builds: to count them, for a profile, and to time them over link orders.

Every run is of `./program`, in a new folder that holds only its inputs, and with a fixed environment. The length of a
path or of a variable would move the stack, and with it the counts.
"""

import contextlib
import functools
import hashlib
import os
import re
import select
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from regalloc_ml.commands.benchmark.builds import Build, PolicyPlugin, run_tool
from regalloc_ml.commands.benchmark.programs import Program, matching
from regalloc_ml.commands.benchmark.store import Store, digest, key_of, stamp
from regalloc_ml.commands.measure import counting
from regalloc_ml.commands.measure.equivalence import Side
from regalloc_ml.commands.measure.measurement import Executed
from regalloc_ml.commands.measure.shell import how_ended
from regalloc_ml.commands.optimize.orders import OrderTimes, shuffling_flag, time_orders
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path
from regalloc_ml.support.process import run_supervised, supervise
from regalloc_ml.support.reporter import Reporter

_PROGRAM: Final = "./program"
_PRINTED: Final = "its standard output"
_TAIL_BYTES: Final = 2000
# A wrong build may never end. It gets so many times stock's seconds, and so many more.
_PATIENCE: Final = (20, 60.0)


class CountedRun(msgspec.Struct, frozen=True):
    """`outputs` has a hash of what it has printed, and of each file that it has left."""

    status: int
    outputs: dict[str, str]
    functions: dict[str, Executed]
    seconds: float


class _Ended(NamedTuple):
    status: int
    outputs: dict[str, str]
    seconds: float
    errors: str


class Workload:
    """A program's arguments and inputs: those of the measured run, or of the run for the profile."""

    def __init__(self, store: Store, program: Program, is_for_profile: bool = False) -> None:
        self._store, self._program = store, program
        described = program.described
        arguments, stdin = described.arguments, described.stdin
        if is_for_profile:
            arguments = arguments if described.profile_arguments is None else described.profile_arguments
            stdin = described.profile_stdin or stdin
        self._stdin = program.folder / matching(program, [stdin])[0] if stdin else Path(os.devnull)
        self._inputs: dict[Path, Path] = {}
        self._arguments = list(map(self._argument, arguments))
        for path in matching(program, described.files):
            self._add_input(path)
        contents = [(str(name), digest(path)) for name, path in sorted(self._inputs.items())]
        self.key = key_of(self._arguments, digest(self._stdin), contents, described.status)

    def _argument(self, word: str) -> str:
        """One that names a file is an input. Outside the program's folder, that is read where it is."""
        if not os.path.isfile(self._program.folder / word):
            return word
        self._add_input(Path(word))
        return os.path.abspath(self._program.folder / word) if ".." in Path(word).parts else word

    def _add_input(self, name: Path) -> None:
        path = self._program.folder / name
        if name == Path(_PROGRAM):
            raise RegallocError(f"no input can be named {name}, as the program is")
        for each in filter(Path.is_file, (path, *path.rglob("*")) if path.is_dir() else [path]):
            self._inputs[name / each.relative_to(path)] = each

    def stock_run(self, binary: Path, target: str) -> CountedRun:
        return self._counted(binary, target, None)

    def checked_run(self, binary: Path, stock: Path, target: str, policy: str) -> CountedRun:
        """It must do what `stock` does."""
        expected = self.stock_run(stock, target)
        run = self._counted(binary, target, expected, f"the build under {policy}")
        if not (difference := _difference(expected, run)):
            return run
        for each in (binary, stock):
            self._store.forget(self._count_key(each, target))
        if varying := _difference(expected, self.stock_run(stock, target)):
            self._store.forget(self._count_key(stock, target))
            raise RegallocError(f"two runs of stock's build differ, so no build can be checked: {varying}")
        raise RegallocError(
            f"WRONG RESULT under {policy}: {difference}. That build is {binary}, and stock's {stock}"
        )

    def profile(self, instrumented: Path, toolchain: Toolchain) -> Path:
        """Its name covers its content, and it is made only once, since not all programs count the same each time."""
        key = key_of(digest(instrumented), self.key)
        if (known := self._store.read(key, str)) and (path := self._store.path(known, ".profdata")).exists():
            return path
        with supervise() as supervisor:
            folder = supervisor.folder
            ended = self._run(instrumented, [], {"LLVM_PROFILE_FILE": "../%m.profraw"}, folder)
            self._require_status(ended, "the run for the profile")
            if not (raw := sorted(folder.glob("*.profraw"))):
                raise RegallocError("the run for the profile has written none; it must end through `exit`")
            tool = toolchain.llc.with_name("llvm-profdata")
            run_tool([tool, "merge", *raw, "-o", "merged"], folder, "llvm-profdata failed")
            content = (folder / "merged").read_bytes()
        known = hashlib.sha256(content).hexdigest()[:32]
        with atomic_path(path := self._store.path(known, ".profdata")) as scratch:
            scratch.write_bytes(content)
        self._store.write(key, known)
        return path

    def time_orders(self, build: Build, plugin: PolicyPlugin, orders: int, reporter: Reporter) -> OrderTimes:
        key = key_of(digest(build.program()), digest(build.program(plugin)), self.key, orders, _processor())
        if known := self._store.read(key, OrderTimes):
            return known
        with supervise() as supervisor:
            folder = supervisor.folder / "run"
            command = f"env -i {shlex.join([_PROGRAM, *self._arguments])} <{shlex.quote(str(self._stdin))}"
            command += f"; test $? = {self._program.described.status}"

            def side(own: PolicyPlugin | None, seed: int) -> Side:
                binary = supervisor.folder / f"{'policy' if own else 'stock'}-{seed}"
                build.link(own, binary, shuffling_flag(seed))
                return Side(command, folder, prepare=functools.partial(self._fill, folder, binary))

            seeds = range(1, orders + 1)
            sides = [(side(None, seed), side(plugin, seed), side(None, orders + seed)) for seed in seeds]
            return self._store.write(key, time_orders(sides, reporter))

    def _count_key(self, binary: Path, target: str) -> str:
        tool = stamp(counting.counting_tool(target)), counting.counting_digest()
        return key_of(digest(binary), self.key, tool, _libraries(binary, target), _processor())

    def _counted(
        self, binary: Path, target: str, expected: CountedRun | None, name: str = "stock's build"
    ) -> CountedRun:
        key = self._count_key(binary, target)
        if known := self._store.read(key, CountedRun):
            return known
        timeout = expected and _PATIENCE[0] * expected.seconds + _PATIENCE[1]
        with supervise() as supervisor:
            folder = supervisor.folder
            try:
                ended = self._run(binary, counting.under_counting_tool(target, folder), {}, folder, timeout)
            except TimeoutError:
                raise RegallocError(
                    f"WRONG RESULT: {name}, {binary}, did not end within {timeout:.0f} seconds"
                ) from None
            if counting.has_unknown_instruction(folder):
                raise RegallocError(f"{name} cannot be counted: {counting.UNKNOWN_INSTRUCTION}")
            if expected is None:
                self._require_status(ended, name)
            elif ended.status != expected.status:
                return CountedRun(ended.status, ended.outputs, {}, ended.seconds)
            logs = counting.valgrind_logs(folder)
            if len(list(folder.glob("*.out"))) != 1 or any(
                f"Command: {_PROGRAM}" not in each for each in logs
            ):
                raise RegallocError("it forks or runs other programs, which only `measure` can count")
            functions = counting.read_counts(folder)
        return self._store.write(key, CountedRun(ended.status, ended.outputs, functions, ended.seconds))

    def _require_status(self, ended: _Ended, name: str) -> None:
        if ended.status != self._program.described.status:
            how = how_ended(ended.status) if ended.status else "with status 0"
            raise RegallocError(f"{name} ended {how}" + (f":\n{ended.errors}" if ended.errors else ""))

    def _fill(self, folder: Path, binary: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        shutil.copy(binary, folder / _PROGRAM)
        for name, path in self._inputs.items():
            if not name.is_absolute() and ".." not in name.parts:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / name)

    def _run(
        self,
        binary: Path,
        under: Sequence[str],
        variables: Mapping[str, str],
        scratch: Path,
        timeout: float | None = None,
    ) -> _Ended:
        folder, printed, errors = (scratch / name for name in ("run", "stdout", "stderr"))
        self._fill(folder, binary)
        with contextlib.ExitStack() as stack:
            stdin = stack.enter_context(self._stdin.open("rb"))
            stdout, stderr = (stack.enter_context(each.open("wb")) for each in (printed, errors))
            words, started = [*under, _PROGRAM, *self._arguments], time.monotonic()
            process, ended = stack.enter_context(supervise()).start(
                words, variables, folder, stdout, stderr, stdin
            )
            poller = select.poll()
            poller.register(ended, select.POLLIN)
            if not poller.poll(timeout and 1000 * timeout):
                raise TimeoutError
        (folder / _PROGRAM).unlink(missing_ok=True)
        files = filter(Path.is_file, folder.rglob("*"))
        outputs = {
            f"its file {path.relative_to(folder)}".encode(errors="replace").decode(): digest(path)
            for path in files
        }
        tail = errors.read_bytes()[-_TAIL_BYTES:].decode(errors="replace").strip()
        return _Ended(
            process.returncode, {_PRINTED: digest(printed), **outputs}, time.monotonic() - started, tail
        )


def _difference(expected: CountedRun, found: CountedRun) -> str:
    if found.status != expected.status:
        return f"it ended {how_ended(found.status) if found.status else 'with status 0'}"
    names = (*expected.outputs, *found.outputs)
    return next(
        (f"{name} differs" for name in names if expected.outputs.get(name) != found.outputs.get(name)), ""
    )


def _libraries(binary: Path, target: str) -> list[tuple[str, int, int]]:
    """Their work counts too, so a count from before an upgrade cannot be compared with one after it."""
    if not counting.is_native(target):
        return list(map(stamp, filter(Path.exists, sorted(counting.c_library(target).parent.glob("*.so.*")))))
    listing = run_supervised(["ldd", str(binary)], LD_LIBRARY_PATH="", LD_PRELOAD="").stdout
    return [stamp(os.fsdecode(path)) for path in re.findall(rb"(/.*) \(0x", listing)]


@functools.cache
def _processor() -> list[str]:
    """The C library chooses its code by it."""
    return re.findall(r"(?m)^(?:model name|flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:2]
