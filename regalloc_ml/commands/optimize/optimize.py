"""Profile a build, search where its heat is, rebuild it, and measure that against the plain profile-guided build."""

import json
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from regalloc_ml.commands.info import require_parts
from regalloc_ml.commands.measure import measure as measuring
from regalloc_ml.commands.measure.equivalence import (
    EquivalenceCheck,
    Side,
    WrongCandidateError,
    require_steady,
)
from regalloc_ml.commands.measure.measure import DEFAULT_PAIRS, Command, as_line
from regalloc_ml.commands.measure.measurement import Measurement
from regalloc_ml.commands.measure.shell import run_shell
from regalloc_ml.commands.measure.standard_input import Input, standard_input
from regalloc_ml.commands.optimize.builds import Builder
from regalloc_ml.commands.optimize.compilers import write_config
from regalloc_ml.commands.optimize.profile import merge_profile
from regalloc_ml.commands.optimize.tree import Snapshot, fingerprint_sources
from regalloc_ml.commands.plugin import plugin
from regalloc_ml.commands.report.formats import counted
from regalloc_ml.commands.tune import MAX_SECONDS, tune
from regalloc_ml.episode.settings import Settings
from regalloc_ml.llvm.cpp.build import build_plugin
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.plan.storage import PLAN_FILE, load_plan
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.numbers import check_number
from regalloc_ml.support.outputs import LOCK_FILE, own_folder
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore
from regalloc_ml.support.signals import uninterrupted

DEFAULT_SECONDS: Final = 60.0

_STATE: Final = "optimize.json"
# Debian 12's valgrind cannot read clang's DWARF 5.
_ALWAYS: Final = ("-fdebug-default-version=4",)
_PROFILED: Final = (
    *_ALWAYS,
    "-fprofile-use=<CFGDIR>/profile.profdata",
    # After an edit the profile no longer fits everywhere, which must not stop a build under -Werror.
    *(f"-Wno-{name}" for name in ("backend-plugin", "profile-instr-out-of-date", "profile-instr-unprofiled")),
)


class Optimized(NamedTuple):
    """A tuned build.

    Attributes:
        measurement: Of it against the plain profile-guided build.
        flag: With it, clang 22 gives the same code in later builds, when it compiles and when it links.
        report: The HTML page.
        functions, searched, improved: How many there are, how many this call searched, and how many the plan changes.
    """

    measurement: Measurement
    flag: str
    report: Path
    functions: int
    searched: int
    improved: int


class _State(msgspec.Struct):
    """How far an unfinished run has come, and with what."""

    version: int = 1
    inputs: list[str] = []
    steps: int = 0
    baseline: list[str] = []
    tuned: list[str] = []
    uses_lto: bool = False
    searched: int = 0
    # Those of the longest search so far. They outlast a run, as the plan does.
    seconds: float = 0.0


def optimize(
    build: Command,
    run: Command,
    output: str | os.PathLike[str],
    *,
    workload: Command | None = None,
    seconds: float = DEFAULT_SECONDS,
    pairs: int = DEFAULT_PAIRS,
    count: bool = True,
    check: bool = True,
    cwd: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = False,
    on_note: OnMessage = ignore,
) -> Optimized:
    """Leave a tuned build in place. A call that was stopped resumes; after an edit, only what changed is searched.

    Args:
        build: Builds the program with `$CC` and `$CXX`. It is a line for the shell, or a list of words.
        run: Runs the program on typical work, for the profile. It and `workload` get our standard input.
        output: The folder for the profile, the plan and the report.
        workload: Runs it on other work, for the measurement; by default `run`.
        seconds: About how long to search, if every function is new. More than before searches all again.
        pairs, count, check: As for `measure`.
        cwd: The folder to run the commands in.
        workers: How many processes search; by default one for each core.
        progress: Show progress bars on a terminal.
        on_note: Hears of each step.
    """
    check_number("seconds", seconds, high=MAX_SECONDS)
    measuring.check_options(pairs, count, check)
    require_parts("optimize")
    root, folder = Path(cwd or "").resolve(), Path(output).resolve()
    if root.is_relative_to(folder):
        raise RegallocError(f"the output {output} must not hold the project; give it a folder of its own")
    reporter = Reporter(on_note, shows_progress=progress)
    commands = [as_line(each) for each in (build, run, run if workload is None else workload)]
    with standard_input() as given, own_folder(folder):
        job = _Job(commands, given, root, folder, reporter)
        job.go_through(
            {
                "building with instrumentation, and profiling": job.profile,
                "building with the profile, and capturing": lambda: job.capture(check),
                "searching where the heat is": lambda: job.search(seconds, workers),
                "building with the plan": job.rebuild,
            },
            [str(seconds)],
        )
        reporter.note("5/5 measuring against the plain profile-guided build")
        return job.conclude(job.measure(pairs, count, check))


class _Job:
    def __init__(
        self, commands: list[str], given: Input, root: Path, folder: Path, reporter: Reporter
    ) -> None:
        self._build, self._run, self._workload = commands
        self._given = given
        self._root, self._folder, self._reporter, self._toolchain = root, folder, reporter, find_toolchain()
        self._builder = Builder(self._build, root, folder, self._toolchain, reporter)
        self._plan, self._traces = folder / "plan", folder / "traces"
        self._state = self._read_state()

    def _read_state(self) -> _State:
        path = self._folder / _STATE
        if not path.exists():
            if any(entry.name != LOCK_FILE for entry in self._folder.iterdir()):
                raise RegallocError(
                    f"{self._folder} is neither empty nor an output of `optimize`; choose another"
                )
            return _State()
        try:
            state = msgspec.convert(json.loads(path.read_bytes()), _State)
        except ValueError as error:
            raise RegallocError(
                f"{path} is damaged ({error!s:.100}); write {{}} into it to start over"
            ) from None
        if state.version != _State().version:
            raise RegallocError(f"{path} has format version {state.version}, and this regalloc-ml reads 1")
        return state

    def _save(self) -> None:
        with atomic_write(self._folder / _STATE) as stream:
            stream.write(json.dumps(msgspec.to_builtins(self._state), indent=1).encode())

    def go_through(self, steps: dict[str, Callable[[], None]], options: list[str]) -> None:
        def inputs() -> list[str]:
            return [
                self._build,
                self._run,
                str(self._root),
                *options,
                fingerprint_sources(self._root, self._folder),
            ]

        if self._state.inputs != inputs():
            self._state = _State(seconds=self._state.seconds)
        for number, (description, step) in enumerate(steps.items(), 1):
            is_done = number <= self._state.steps
            self._reporter.note(f"{number}/5 {description}{': done before' if is_done else ''}")
            if not is_done:
                self._save()
                step()
                # Afterwards, since a build may write sources.
                self._state.steps, self._state.inputs = number, inputs()
        self._save()

    def profile(self) -> None:
        raw = self._folder / "raw"
        shutil.rmtree(raw, ignore_errors=True)
        self._builder.build(
            "instrumented", write_config(self._folder / "instrumented.cfg", [*_ALWAYS, "-fprofile-generate"])
        )
        run_shell(self._run, self._root, {"LLVM_PROFILE_FILE": str(raw / "%m.profraw")}, given=self._given)
        if not (files := sorted(raw.glob("*.profraw"))):
            raise RegallocError(
                f"`{self._run}` wrote no profile: it ran nothing of the build, or that did not exit normally"
            )
        merge_profile(
            self._toolchain.llc.with_name("llvm-profdata"), files, self._folder / "profile.profdata"
        )
        shutil.rmtree(raw)

    def capture(self, checks: bool) -> None:
        shutil.rmtree(self._traces, ignore_errors=True)
        # Once, before the build's jobs want it.
        build_plugin(self._toolchain)
        built = self._builder.build(
            "baseline", write_config(self._folder / "baseline.cfg", _PROFILED), self._traces
        )
        self._state.baseline, self._state.uses_lto = built
        self._snapshot("baseline").take()
        if not self._traces.exists():
            raise RegallocError(
                f"no function reached the register allocator; see {self._folder / 'baseline-build.txt'}"
            )
        for command in dict.fromkeys([self._run, self._workload]) if checks else ():
            require_steady(Side(command, self._root, self._given, keeps_logs=True))

    def search(self, seconds: float, workers: int | None) -> None:
        has_plan = (self._plan / PLAN_FILE).exists()
        known = {entry.trace: entry.episodes for entry in load_plan(self._plan)} if has_plan else {}
        tuning = tune(
            [self._traces],
            self._plan,
            seconds=seconds,
            prune=True,
            only_new=seconds <= self._state.seconds,
            settings=Settings(cost="work"),
            workers=workers,
            progress=self._reporter.shows_progress,
            # Such a function keeps LLVM's own allocation.
            on_error=self._reporter.note,
        )
        self._state.searched = sum(entry.episodes > known.get(entry.trace, 0) for entry in tuning.entries)
        self._state.seconds = max(seconds, self._state.seconds)

    def rebuild(self) -> None:
        flags = plugin(self._plan, self._folder / "plan.so")
        linking = (
            [flag.replace(str(self._folder), "<CFGDIR>") for flag in flags] if self._state.uses_lto else []
        )
        options = [*_PROFILED, "-fplugin=<CFGDIR>/plan.so", *["-fuse-ld=lld"] * self._state.uses_lto]
        config = write_config(self._folder / "tuned.cfg", options, linking)
        self._state.tuned = self._builder.build("tuned", config).programs
        self._snapshot("tuned").take()
        if stale := (self._folder / "tuned-build.txt").read_bytes().count(b"the plan does not match"):
            self._reporter.note(
                f"the plan does not match all of {counted(stale, 'module')}, whose code differs from build to build"
            )

    def _snapshot(self, name: str) -> Snapshot:
        return Snapshot(self._folder / name, getattr(self._state, name))

    def measure(self, pairs: int, counts: bool, checks: bool) -> Measurement:
        kept = self._snapshot("tuned")

        def sides(command: str) -> list[Side]:
            return [
                Side(command, self._root, self._given, self._snapshot(name).put_back, keeps_logs=True)
                for name in ("baseline", "tuned")
            ]

        try:
            if checks and self._run != self._workload:
                baseline, tuned = sides(self._run)
                EquivalenceCheck(baseline, tuned, checks)
            baseline, tuned = sides(self._workload)
            return measuring.measure_sides(baseline, tuned, pairs, counts, checks, self._reporter)
        except WrongCandidateError as error:
            kept = self._snapshot("baseline")
            self._builder.compilers.write(self._folder / "baseline.cfg", records=False)
            self._builder.outdate()
            raise RegallocError(
                f"the tuned build is wrong, so the plain one is back in place: {error}"
            ) from None
        finally:
            with uninterrupted():
                kept.put_back()

    def conclude(self, measurement: Measurement) -> Optimized:
        # A build folder that remembers our compilers goes on using the plan.
        self._builder.compilers.write(self._folder / "tuned.cfg", records=False)
        entries, flag = load_plan(self._plan), f"--config={self._folder / 'tuned.cfg'}"
        improved = sum(bool(entry.edits) for entry in entries)
        result = Optimized(
            measurement, flag, self._folder / "report.html", len(entries), self._state.searched, improved
        )
        workload = (
            "the profile's own workload"
            if self._run == self._workload
            else f"another workload than `{self._run}`"
        )
        preface = [
            f"The baseline is `{self._build}` with clang {self._toolchain.version} and a profile. The candidate "
            f"adds a plan, which changes {improved:,} of {counted(len(entries), 'function')}. "
            f"They are measured on {workload}.",
            f"Later builds get the same code from clang with {shlex.quote(flag)}",
        ]
        measurement.write_html(result.report, preface)
        # Only a run that was stopped resumes: after a finished one, anything may have changed.
        self._state = _State(seconds=self._state.seconds)
        self._save()
        for name in ("baseline", "tuned"):
            shutil.rmtree(self._folder / name)
        return result
