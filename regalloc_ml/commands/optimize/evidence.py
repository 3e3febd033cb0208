"""Run the user's commands on the stored builds: to check the tuned one, and to measure what it gains."""

import contextlib
import functools
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.measure.callgrind import Counter
from regalloc_ml.commands.measure.counting import VALGRIND
from regalloc_ml.commands.measure.equivalence import EquivalenceCheck, Side, WrongCandidateError
from regalloc_ml.commands.measure.measure import measure_sides
from regalloc_ml.commands.measure.measurement import Executed, Measurement, total
from regalloc_ml.commands.measure.shell import run_shell
from regalloc_ml.commands.measure.standard_input import Input
from regalloc_ml.commands.optimize.outputs import is_probe
from regalloc_ml.commands.optimize.profile import COUNTERS, raw_folder
from regalloc_ml.commands.optimize.tree import Build, Tree
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised
from regalloc_ml.support.reporter import Reporter

# The stored programs of that build.
INSTRUMENTED: Final = "instrumented"


class UserCommands(NamedTuple):
    """As lines for the shell. All but the build have the time limit, and all but that and `prepare` the input."""

    build: str
    run: str | None
    workload: str
    test: str | None
    prepare: str | None
    timeout: float | None
    given: Input


class Measuring(NamedTuple):
    pairs: int
    counts: bool
    checks: bool
    orders: int


class Evidence:
    def __init__(
        self,
        commands: UserCommands,
        measuring: Measuring,
        tree: Tree,
        variables: Mapping[str, str],
        toolchain: Toolchain,
        reporter: Reporter,
    ) -> None:
        self._commands, self._measuring, self._tree = commands, measuring, tree
        self._variables, self._toolchain, self._reporter = variables, toolchain, reporter
        self.counts = measuring.counts and shutil.which(VALGRIND) is not None
        self._programs = functools.cache(tree.programs)

    def side(self, command: str, build: str | None = None) -> Side:
        """The command on a stored build, or on what is in the tree."""
        commands, tree = self._commands, self._tree

        def prepare(is_counted: bool = False) -> None:
            if build:
                programs = self._programs(build)
                tree.swap_in(
                    {place: self._stripped(copy) for place, copy in programs.items()}
                    if is_counted
                    else programs
                )
            if commands.prepare:
                run_shell(commands.prepare, tree.root, self._variables, timeout=commands.timeout)

        return Side(
            command,
            tree.root,
            commands.given,
            prepare,
            keeps_logs=True,
            variables=self._variables,
            timeout=commands.timeout,
            prepare_counting=functools.partial(prepare, True),
        )

    def run_test(self, build: Build) -> None:
        """On that build, which is in the tree. Only its status counts, since tests let processes fail on purpose."""
        tree, test = self._tree, self._commands.test
        if test is None:
            return
        side = self.side(test)
        side.prepare()
        try:
            log = tree.folder / f"{build}-test.txt"
            run_shell(test, side.cwd, side.variables, log=log, given=side.given, timeout=side.timeout)
        except RegallocError as error:
            raise WrongCandidateError(str(error)) if build == Build.TUNED else error from None
        programs = tree.programs(build)
        for place, copy in programs.items():
            # One that is backdated is the test's own, from its last run.
            if place.exists() and copy.stat().st_mtime > 1 and self._code(place) != self._code(copy):
                raise RegallocError(
                    f"`{test}` makes {place} again with other code, so it does not test this build"
                )
        # What the test has built belongs to the build too.
        tree.swap_in({place: copy for place, copy in programs.items() if not place.exists()})
        tree.note_outputs(())
        tree.store(build)
        self._programs.cache_clear()

    def require_own_workload(self) -> None:
        """A workload that runs some other copy of the program would compare that with itself."""
        side = self.side(self._commands.workload, INSTRUMENTED)
        with raw_folder(self._tree.folder / "raw") as raw:
            # It may well check its program, and fail for this one.
            with contextlib.suppress(RegallocError):
                side._replace(variables={**side.variables, "LLVM_PROFILE_FILE": str(raw / COUNTERS)}).run()
            if not any(raw.iterdir()):
                raise RegallocError(
                    f"`{side.command}` runs nothing of the build, so it cannot compare two builds"
                )

    def count(self, command: str, build: Build, by_symbol: bool = False) -> dict[str, Executed]:
        side = self.side(command, build)
        self._reporter.note(
            f"counting the {build} build under valgrind, which makes it about 100 times as slow"
        )
        with contextlib.ExitStack() as stack:
            return Counter(side, side.run(), stack, by_symbol).count().functions

    def measure(self) -> Measurement:
        """Raises `WrongCandidateError` unless the tuned build does what the baseline does."""
        (pairs, counts, checks, _), commands = self._measuring, self._commands
        if commands.run not in (None, commands.workload):
            EquivalenceCheck(*self._pair(commands.run, Build.BASELINE, Build.TUNED), checks)
        sides = self._pair(commands.workload, Build.BASELINE, Build.TUNED)
        return measure_sides(*sides, pairs, counts, checks, self._reporter)

    def profile_gain(self, measurement: Measurement) -> tuple[float | None, float | None]:
        """The change in work, or else in time. It is only for the report, so a failure is only a note."""
        workload = self._commands.workload
        try:
            if self.counts:
                plain = total(self.count(workload, Build.PLAIN))
                return measurement.record()["baseline_work"] / plain.work - 1, None
            sides = self._pair(workload, Build.PLAIN, Build.BASELINE)
            return None, measure_sides(*sides, self._measuring.pairs, False, False, self._reporter).time
        except RegallocError as error:
            self._reporter.note(f"what the profile alone gains could not be measured: {error}")
            return None, None

    def code_size(self, build: Build) -> int:
        """Of its programs and shared libraries. An installed copy has the same sections, and is left out."""
        tool, sizes = str(self._toolchain.llc.with_name("llvm-size")), {}
        for place, copy in self._programs(build).items():
            if not is_probe(place):
                rows = (line.split() for line in run_supervised([tool, "-A", str(copy)]).stdout.splitlines())
                sections = tuple(
                    (row[0], int(row[1])) for row in rows if row and row[0].startswith((b".text", b".rodata"))
                )
                sizes[sections] = sum(size for name, size in sections if name.startswith(b".text"))
        return sum(sizes.values())

    def _code(self, program: Path) -> bytes:
        tool = self._toolchain.llc.with_name("llvm-objcopy")
        return run_supervised([str(tool), "-Obinary", "-j.text", str(program), "-"]).stdout

    def _pair(self, command: str, first: Build, second: Build) -> tuple[Side, Side]:
        return self.side(command, first), self.side(command, second)

    def _stripped(self, copy: Path) -> Path:
        """Without debug information, which an older valgrind cannot read."""
        stripped, tool = copy.with_suffix(".stripped"), self._toolchain.llc.with_name("llvm-objcopy")
        if not stripped.exists():
            is_plain = b".debug_info" not in copy.read_bytes()
            if is_plain or run_supervised([str(tool), "--strip-debug", str(copy), str(stripped)]).returncode:
                stripped.unlink(missing_ok=True)
                stripped.symlink_to(copy.name)
        return stripped
