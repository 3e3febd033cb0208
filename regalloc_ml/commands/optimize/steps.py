"""The steps from a build command to a tuned build that has passed its checks."""

import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.measure.equivalence import require_steady
from regalloc_ml.commands.optimize import cargo
from regalloc_ml.commands.optimize.builds import Builder
from regalloc_ml.commands.optimize.compilers import CompilerOptions, write_config
from regalloc_ml.commands.optimize.coverage import require_coverage
from regalloc_ml.commands.optimize.evidence import INSTRUMENTED, Evidence, Measuring, UserCommands
from regalloc_ml.commands.optimize.folder import TuningRecord
from regalloc_ml.commands.optimize.orders import (
    SHUFFLING,
    OrderTimes,
    cpu_seconds,
    shuffling_flag,
    time_orders,
)
from regalloc_ml.commands.optimize.outputs import is_code, is_runnable
from regalloc_ml.commands.optimize.profile import (
    COUNTERS,
    SHORT_NAMES,
    build_value_writer,
    counter_sums,
    merge_raw,
    raw_folder,
    steadied,
)
from regalloc_ml.commands.optimize.result import Optimized
from regalloc_ml.commands.optimize.tree import Build, Tree
from regalloc_ml.commands.report.formats import counted
from regalloc_ml.commands.tune import DEFAULT_BUDGET, tune
from regalloc_ml.episode.settings import Settings
from regalloc_ml.llvm.cpp.build import build_plugin
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.plan.storage import load_plan, save_plan
from regalloc_ml.search.tuning import is_finished
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import write_if_changed
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.trace.files import find_traces, read_trace

_STEPS: Final = 6


class Searching(NamedTuple):
    """`seconds` counts only without a `budget`."""

    seconds: float
    budget: int | None
    seed: int
    workers: int | None


class Pipeline:
    """Every run builds anew, since anything may have changed. Only the search goes on from an earlier run."""

    def __init__(
        self,
        commands: UserCommands,
        measuring: Measuring,
        tree: Tree,
        toolchain: Toolchain,
        reporter: Reporter,
    ) -> None:
        self._commands, self._measuring, self._tree = commands, measuring, tree
        self._toolchain, self._reporter = toolchain, reporter
        self._candidate, self._traces = tree.candidate, tree.work / "traces"
        # A run that was stopped has left a plan, which is further on than the last good one.
        self._earlier = tree.candidate if tree.candidate.has_plan else tree.published
        self._earlier_record = self._earlier.read_record()
        self._record = TuningRecord(
            llvm=toolchain.version, uses_cargo=cargo.is_cargo_build(commands.build, tree.root)
        )
        variables = (
            cargo.cargo_variables(tree.compilers, cargo.host_triple(tree.root))
            if self._record.uses_cargo
            else {}
        )
        self._builder = Builder(commands.build, tree, variables, reporter)
        self._evidence = Evidence(commands, measuring, tree, self._builder.variables, toolchain, reporter)
        self._searched = 0
        # What the builds before the baseline have written.
        self._plain: set[Path] = set()
        self._instrumented: set[Path] = set()

    def run(
        self,
        given: tuple[bytes, bool] | None,
        searching: Searching,
        min_gain: float | None,
        max_stale: float | None,
    ) -> Optimized:
        """`given` is the text of the user's own profile, and whether that is sampled."""
        profile, self._record.is_sampled = given or (b"", False)
        self._record.max_stale = (
            self._tree.published.read_record().max_stale if max_stale is None else max_stale
        )
        if self._record.is_sampled and self._record.uses_cargo:
            raise RegallocError("a stable rustc takes no sampled profile; give an instrumented one, or none")
        self._announce(1, "building without a profile")
        self._build_plain()
        self._announce(
            2, "taking the given profile" if given else "building with instrumentation, and profiling"
        )
        write_if_changed(self._candidate.profile_text, profile or self._profile())
        self._announce(3, "building with the profile, and capturing")
        self._build_baseline(is_own=given is None)
        self._announce(4, "searching where the heat is")
        self._search(searching)
        self._announce(5, "building with the plan")
        self._build_tuned()
        self._announce(6, "checking and measuring against the plain profile-guided build")
        return self._judge(min_gain)

    def prepare_again(self) -> None:
        """After the tree is settled, since the preparing step may have copied another build's programs."""
        if self._plain:
            try:
                self._evidence.side(self._commands.workload).prepare()
            except RegallocError as error:
                self._reporter.note(str(error))

    def _announce(self, number: int, description: str) -> None:
        self._reporter.note(f"{number}/{_STEPS} {description}")

    def _build_plain(self) -> None:
        options = CompilerOptions(write_config(self._tree.work / "plain.cfg", []))
        self._plain = self._builder.build_whole("plain", options)
        self._tree.store(Build.PLAIN)
        self._tree.trust(Build.PLAIN, options)

    def _profile(self) -> bytes:
        run, work = self._commands.run, self._tree.work
        assert run is not None
        with raw_folder(self._tree.folder / "raw") as raw:
            build_value_writer(self._toolchain, raw, work / "value-writer")
            # rustc names the C library before clang names the profile's runtime, which needs `atexit` from it.
            linking = ["-Xlinker", "<CFGDIR>/value-writer", "-Wl,--undefined=atexit"]
            # The folder is built in as well, for a process that has lost its environment.
            options = [
                f"-fprofile-generate={raw}",
                "-fprofile-continuous",
                "-fprofile-update=atomic",
                *SHORT_NAMES,
            ]
            config = write_config(work / "instrumented.cfg", options, linking)
            self._instrumented = self._builder.build(
                INSTRUMENTED, CompilerOptions(config, cargo.instrumenting_flags(raw))
            )
            self._tree.store(INSTRUMENTED, only_programs=True)
            side = self._evidence.side(run)
            side.prepare()
            for path in raw.iterdir():
                path.unlink()
            variables = {**side.variables, "LLVM_PROFILE_FILE": str(raw / COUNTERS)}
            self._without_compiling(run, side._replace(variables=variables, prepare=lambda: None).run)
            text = merge_raw(self._toolchain, raw, self._reporter)
        if text is None:
            raise RegallocError(f"`{run}` wrote no profile that can be read, so it ran nothing of the build")
        return steadied(text, self._earlier.read_profile())

    def _without_compiling(self, command: str, run: Callable[[], object]) -> None:
        """What it compiled would not be swapped, so a build would be compared with itself."""
        compilers = self._tree.compilers
        self._tree.note_outputs(())
        compilers.record_anew()
        run()
        if compilers.rustc_calls() or any(call.generates_code for call in compilers.clang_calls()):
            raise RegallocError(
                f"`{command}` builds code of its own; make that in the build command, and only run it here"
            )

    def _build_baseline(self, is_own: bool) -> None:
        tree, candidate, commands, record = self._tree, self._candidate, self._commands, self._record
        candidate.restore_profile(record)
        shutil.rmtree(self._traces, ignore_errors=True)
        # Once, before the build's jobs want it.
        build_plugin(self._toolchain)
        config = write_config(
            tree.folder / "baseline.cfg", candidate.profile_options(record, "<CFGDIR>/work")
        )
        written = self._builder.build("baseline", candidate.compiler_options(config, self._traces))
        # Such as a copy with the time in its name.
        for path in self._instrumented - self._plain - written:
            if is_code(path) or is_runnable(path, path):
                path.unlink(missing_ok=True)
        record.uses_lto = self._builder.uses_lto
        if not self._traces.exists():
            raise RegallocError(
                f"no function reached the register allocator; see {self._builder.log('baseline')}"
            )
        record.sources = _sources_that_ran(self._traces)
        tree.store(Build.BASELINE)
        tree.compilers.write(candidate.compiler_options(config))
        # A command that fails on the baseline says nothing about the tuned build, so it is tried before the search.
        for command in filter(None, dict.fromkeys([commands.run, commands.workload])):
            side = self._evidence.side(command)
            self._without_compiling(
                command, functools.partial(require_steady, side) if self._measuring.checks else side.run
            )
        self._evidence.run_test(Build.BASELINE)
        if commands.run:
            self._check_coverage(commands.run, is_own)
        tree.trust(Build.BASELINE, candidate.compiler_options(config))

    def _check_coverage(self, run: str, is_own: bool) -> None:
        if not self._evidence.counts:
            self._reporter.note(
                "without counts from valgrind, nothing checks that the profile covers the work"
            )
            return
        own = counter_sums(self._candidate.read_profile()) if is_own else None
        counts = self._evidence.count(run, Build.BASELINE, by_symbol=True)
        require_coverage(counts, self._tree.programs(Build.BASELINE), self._traces, run, own)

    def _search(self, searching: Searching) -> None:
        (seconds, budget, seed, workers), earlier, plan = (
            searching,
            self._earlier_record,
            self._candidate.plan,
        )
        entries = load_plan(self._earlier.plan) if self._earlier.has_plan else []
        if budget is not None:
            # The result must not depend on where an earlier search happened to stop.
            is_same = (budget, seed) == (earlier.budget, earlier.seed)
            entries = [entry for entry in entries if is_same and is_finished(entry, 0)]
        save_plan(entries, plan)
        self._record.budget, self._record.seed, self._record.seconds = budget, seed, earlier.seconds
        self._candidate.write_record(self._record)
        tuning = tune(
            [self._traces],
            plan,
            DEFAULT_BUDGET if budget is None else budget,
            seconds=seconds if budget is None else None,
            by_heat=True,
            seed=seed,
            prune=True,
            only_new=budget is None and seconds <= earlier.seconds,
            settings=Settings(cost="work"),
            workers=workers,
            progress=self._reporter.shows_progress,
            # Such a function keeps LLVM's own allocation.
            on_error=self._reporter.note,
        )
        known = {entry.trace: entry.episodes for entry in entries}
        self._searched = sum(entry.episodes > known.get(entry.trace, -1) for entry in tuning.entries)
        self._record.seconds = max(seconds, earlier.seconds) if budget is None else 0.0
        self._candidate.write_record(self._record)

    def _build_tuned(self) -> None:
        tree, candidate = self._tree, self._candidate
        candidate.restore_library(self._record)
        # The objects must depend on the header that later builds will see.
        if not tree.published.header.exists():
            tree.published.header.touch()
        config = candidate.write_tuned_config(self._record, str(tree.published.header))
        # The header takes this time, which must be later than all that was built with the last tuning.
        os.utime(config)
        self._builder.build("tuned", candidate.compiler_options(config))
        tree.store(Build.TUNED)
        if stale := self._builder.log("tuned").read_bytes().count(b"the plan does not match"):
            self._reporter.note(
                f"the plan does not match all of {counted(stale, 'module')}, whose code differs from build to build"
            )

    def _judge(self, min_gain: float | None) -> Optimized:
        tree, evidence, commands, published = self._tree, self._evidence, self._commands, self._tree.published
        evidence.run_test(Build.TUNED)
        measurement = evidence.measure()
        if self._instrumented and commands.workload != commands.run:
            evidence.require_own_workload()
        shortfalls = [] if min_gain is None else measurement.shortfalls(min_gain)
        entries = load_plan(self._candidate.plan)
        config = published.cargo_config if self._record.uses_cargo else published.config
        result = Optimized(
            measurement,
            None if shortfalls else f"--config={config}",
            tree.folder / ("rejected.html" if shortfalls else "report.html"),
            len(entries),
            self._searched,
            sum(bool(entry.edits) for entry in entries),
            shortfalls,
            (
                evidence.code_size(Build.PLAIN),
                evidence.code_size(Build.BASELINE),
                evidence.code_size(Build.TUNED),
            ),
            *evidence.profile_gain(measurement),
            self._time_orders() if self._measuring.orders else None,
        )
        workload = (
            "the profile's own workload"
            if commands.run == commands.workload
            else "another workload than the profile's"
        )
        preface = (
            f"The baseline is `{commands.build}` with clang {self._toolchain.version} and a profile, and the candidate "
            f"adds a plan. They are measured on {workload}."
        )
        result.write_report(result.report if shortfalls else tree.work / result.report.name, preface)
        if not shortfalls:
            tree.trust(Build.TUNED, published.compiler_options(published.config))
        return result

    def _time_orders(self) -> OrderTimes:
        """The control is the baseline in as many other orders."""
        count, candidate = self._measuring.orders, self._candidate
        baseline: tuple[list[str], list[str]] = candidate.profile_options(self._record), []
        tuned = candidate.tuned_options(self._record, str(self._tree.published.header))
        for build, (options, linking), seeds in (
            (Build.BASELINE, baseline, 2 * count),
            (Build.TUNED, tuned, count),
        ):
            self._reporter.note(f"linking the {build} build in {seeds} orders")
            for seed in range(1, seeds + 1):
                config = write_config(
                    candidate.path / "order.cfg", [*options, *SHUFFLING], [*linking, shuffling_flag(seed)]
                )
                (self._builder.build if seed == 1 else self._builder.relink)(
                    "orders", candidate.compiler_options(config)
                )
                self._tree.store(f"{build}-{seed}", only_programs=True)
        names = (
            (f"baseline-{seed}", f"tuned-{seed}", f"baseline-{count + seed}") for seed in range(1, count + 1)
        )
        sides = [[self._evidence.side(self._commands.workload, name) for name in order] for order in names]
        runs = [[functools.partial(cpu_seconds, side) for side in order] for order in sides]
        return time_orders(runs, self._reporter)


def _sources_that_ran(traces: Path) -> list[str]:
    ran = (
        trace
        for trace in map(read_trace, find_traces([traces]))
        if any(each.entry_count for each in trace.stored)
    )
    return sorted({os.path.basename(str(trace.origin["source"])) for trace in ran})
