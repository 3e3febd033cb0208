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
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from regalloc_ml.commands.benchmark.builds import PolicyPlugin, ProgramBuild, run_tool
from regalloc_ml.commands.benchmark.programs import Program, matching
from regalloc_ml.commands.benchmark.store import Store, changed_meanwhile, digest, key_of, stamp
from regalloc_ml.commands.measure import counting
from regalloc_ml.commands.measure.measurement import Executed
from regalloc_ml.commands.measure.shell import children_seconds, how_ended
from regalloc_ml.commands.optimize.orders import OrderTimes, shuffling_flag, time_orders
from regalloc_ml.commands.report.formats import printable
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, is_stream
from regalloc_ml.support.process import run_supervised, supervise
from regalloc_ml.support.reporter import Reporter

# A wrong build may never end. It gets so many times stock's CPU seconds, and so many seconds more.
PATIENCE_FACTOR = 20
PATIENCE_SECONDS = 60.0

_PROGRAM: Final = "./program"
_PRINTED: Final = "its standard output"
_TAIL_BYTES: Final = 2000
_OPTION: Final = re.compile(r"[\w-]+=")


class CountedRun(msgspec.Struct, frozen=True):
    """`outputs` has a hash of what it has printed, and of each file that it has left. `seconds` is CPU time."""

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
            if described.profile_arguments is None and not described.profile_stdin:
                raise RegallocError(
                    f"the program {program.name} needs profile_arguments or profile_stdin, since a profile of "
                    "the measured input would flatter its builds"
                )
            arguments = arguments if described.profile_arguments is None else described.profile_arguments
            stdin = described.profile_stdin or stdin
        self._home = program.folder.resolve()
        self._stdin = self._standard_input(stdin)
        # By their names from `_home`: each file's digest, and nothing for a folder.
        self._inputs: dict[Path, str] = {}
        self._arguments = list(map(self._argument, arguments))
        for path in matching(program, described.files):
            self._add_input(self._relative(path))
        contents = [(str(name), content) for name, content in sorted(self._inputs.items())]
        self._stdin_digest = digest(self._stdin)
        self.key = key_of(self._arguments, self._stdin_digest, contents, described.status)

    def _standard_input(self, pattern: str) -> Path:
        if pattern in ("", os.devnull):
            return Path(os.devnull)
        path, *others = (self._program.folder / each for each in matching(self._program, [pattern]))
        if others or is_stream(path) or not path.is_file():
            raise RegallocError(
                f"the standard input of the program {self._program.name} must be one file, which {pattern} is not"
            )
        return path

    def _argument(self, word: str) -> str:
        """One that is a path, alone or after `OPTION=`, is made to lead to the run's copy."""
        match = _OPTION.match(word)
        option = match[0] if match and not os.path.exists(self._home / word) else ""
        given = Path(word.removeprefix(option))
        path = self._home / given
        if os.path.isfile(path) and not is_stream(path):
            self._add_input(name := self._relative(given))
        elif os.path.isdir(path):
            # Such as `.` and `/tmp`, which stand for a place to work in.
            if any(each.is_relative_to(path.resolve()) for each in (self._home, Path(tempfile.gettempdir()))):
                return word
            self._add_input(name := self._relative(given))
        elif os.path.isdir(path.parent) and path.parent.name and not os.path.lexists(path):
            # The program may write it.
            if (name := self._relative(given)).parent != Path():
                self._inputs[name.parent] = ""
        else:
            return word
        return word if name == given else f"{option}{name}"

    def _relative(self, path: Path) -> Path:
        if not path.is_absolute() and ".." not in path.parts:
            return path
        whole = self._home / path
        return Path(os.path.relpath(whole.parent.resolve() / whole.name, self._home))

    def _add_input(self, name: Path) -> None:
        path = self._home / name
        for each in (path, *path.rglob("*")) if path.is_dir() else [path]:
            own = self._relative(name / each.relative_to(path))
            if own == Path(_PROGRAM):
                raise RegallocError(f"no input of {self._program.name} can be named {own}, as the program is")
            if each.is_file():
                self._inputs[own] = digest(each)
            elif each.is_symlink() and each != path and each.is_dir():
                # A link to a folder around it would lead on for ever.
                if not any(parent.resolve().is_relative_to(each.resolve()) for parent in each.parents):
                    self._add_input(own)
            elif each.is_dir():
                self._inputs[own] = ""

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
        if known := self._store.read(key, str):
            path = self._store.path(known, ".profdata")
            if path.exists() and digest(path).startswith(known):
                return path
        with supervise() as supervisor:
            folder = supervisor.folder
            place = "../" * (self._depth() + 1)
            ended = self._run(instrumented, [], {"LLVM_PROFILE_FILE": f"{place}%m.profraw"}, folder)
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

    def time_orders(
        self, build: ProgramBuild, plugin: PolicyPlugin, orders: int, reporter: Reporter
    ) -> OrderTimes:
        key = key_of(digest(build.program()), digest(build.program(plugin)), self.key, orders, _processor())
        if known := self._store.read(key, OrderTimes):
            return known
        with supervise() as supervisor:
            scratch = supervisor.folder
            # It may print something else than under valgrind, which has its own processor.
            expected = self._run(build.program(), [], {}, scratch)

            def seconds(binary: Path, name: str) -> float:
                ended = self._run(binary, [], {}, scratch, expected, name)
                if difference := _difference(expected, ended):
                    raise RegallocError(f"WRONG RESULT of {name}: {difference}")
                return ended.seconds

            def linked(own: PolicyPlugin | None, seed: int) -> Callable[[], float]:
                binary = scratch / f"{'policy' if own else 'stock'}-{seed}"
                build.link(own, binary, shuffling_flag(seed))
                name = (
                    f"{self._program.name} under {own.name if own else 'stock clang'}, in link order {seed}"
                )
                return functools.partial(seconds, binary, name)

            seeds = range(1, orders + 1)
            runs = [(linked(None, seed), linked(plugin, seed), linked(None, orders + seed)) for seed in seeds]
            return self._store.write(key, time_orders(runs, reporter))

    def _count_key(self, binary: Path, target: str) -> str:
        tool = stamp(counting.counting_tool(target)), counting.counting_digest()
        return key_of(digest(binary), self.key, tool, _libraries(binary, target), _processor())

    def _counted(
        self, binary: Path, target: str, expected: CountedRun | None, name: str = "stock's build"
    ) -> CountedRun:
        key = self._count_key(binary, target)
        if known := self._store.read(key, CountedRun):
            return known
        with supervise() as supervisor:
            folder = supervisor.folder
            ended = self._run(
                binary, counting.under_counting_tool(target, folder), {}, folder, expected, name
            )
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
                raise RegallocError(
                    "it forks, runs other programs or is killed, so it cannot be counted; try `measure`"
                )
            functions = counting.read_counts(folder)
        return self._store.write(key, CountedRun(ended.status, ended.outputs, functions, ended.seconds))

    def _require_status(self, ended: _Ended, name: str) -> None:
        if ended.status != (status := self._program.described.status):
            how = how_ended(ended.status) + (f", but its `status` is {status}" if status else "")
            raise RegallocError(f"{name} ended {how}" + (f":\n{ended.errors}" if ended.errors else ""))

    def _depth(self) -> int:
        return max((name.parts.count("..") for name in self._inputs), default=0)

    def _fill(self, top: Path, binary: Path) -> Path:
        """Returns the folder to run in. It lies deep enough for `top` to hold the inputs outside `_home` too."""
        shutil.rmtree(top, ignore_errors=True)
        folder = top.joinpath(*self._home.parts[len(self._home.parts) - self._depth() :])
        folder.mkdir(parents=True)
        shutil.copy(binary, folder / _PROGRAM)
        for name, content in self._inputs.items():
            copy = folder / name
            (copy.parent if content else copy).mkdir(parents=True, exist_ok=True)
            if content and digest(shutil.copyfile(self._home / name, copy)) != content:
                raise changed_meanwhile(self._home / name)
        if digest(self._stdin) != self._stdin_digest:
            raise changed_meanwhile(self._stdin)
        return folder

    def _run(
        self,
        binary: Path,
        under: Sequence[str],
        variables: Mapping[str, str],
        scratch: Path,
        expected: CountedRun | _Ended | None = None,
        name: str = "",
    ) -> _Ended:
        timeout = self._program.described.timeout
        if expected is not None:
            timeout = PATIENCE_FACTOR * expected.seconds + PATIENCE_SECONDS
        top, printed, errors = (scratch / name for name in ("run", "stdout", "stderr"))
        folder = self._fill(top, binary)
        with contextlib.ExitStack() as stack:
            stdin = stack.enter_context(self._stdin.open("rb"))
            stdout, stderr = (stack.enter_context(each.open("wb")) for each in (printed, errors))
            words, before = [*under, _PROGRAM, *self._arguments], children_seconds()
            process, ended = stack.enter_context(supervise()).start(
                words, variables, folder, stdout, stderr, stdin
            )
            poller = select.poll()
            poller.register(ended, select.POLLIN)
            if not poller.poll(1000 * timeout):
                if expected is None:
                    raise RegallocError(
                        f"stock's build did not end within {timeout:g} seconds; `timeout` can allow it more"
                    )
                raise RegallocError(f"WRONG RESULT: {name} did not end within {timeout:.0f} seconds")
            # Now, so that the supervisor's own process does not count.
            status, seconds = process.wait(), children_seconds() - before
        (folder / _PROGRAM).unlink(missing_ok=True)
        outputs = {_PRINTED: digest(printed)}
        # Beside other output it holds progress and times. Alone, it is what the program has to say.
        if errors.stat().st_size and not printed.stat().st_size:
            outputs["its standard error"] = digest(errors)
        for path in sorted(filter(Path.is_file, top.rglob("*"))):
            outputs[f"its file {printable(os.path.relpath(path, folder))}"] = digest(path)
        return _Ended(
            status, outputs, seconds, errors.read_bytes()[-_TAIL_BYTES:].decode(errors="replace").strip()
        )


def _difference(expected: CountedRun | _Ended, found: CountedRun | _Ended) -> str:
    if found.status != expected.status:
        return f"it ended {how_ended(found.status)}"
    for name in (*expected.outputs, *found.outputs):
        if expected.outputs.get(name) != found.outputs.get(name):
            return f"{name} differs"
    return ""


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
