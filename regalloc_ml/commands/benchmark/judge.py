"""All that is done to one program: build it with stock clang and under each policy, run it, and check it."""

import json
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.benchmark.builds import PolicyPlugin, ProgramBuild
from regalloc_ml.commands.benchmark.programs import Program, SourceFile
from regalloc_ml.commands.benchmark.results import STOCK, Built, JudgedProgram, Setup
from regalloc_ml.commands.benchmark.runs import Workload
from regalloc_ml.commands.benchmark.store import Store
from regalloc_ml.commands.capture import capture
from regalloc_ml.commands.measure.counting import is_native
from regalloc_ml.commands.optimize.profile import SHORT_NAMES
from regalloc_ml.llvm.capture.compile_commands import DATABASE_NAME
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import write_if_changed
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.trace.places import SUFFIX

NATIVE_TARGET: Final = platform.machine().replace("_", "-")

# In a folder of traces, it tells which build they are of.
_BUILD_FILE: Final = ".build"


class Judge(NamedTuple):
    store: Store
    toolchain: Toolchain
    setup: Setup
    plugins: Sequence[PolicyPlugin]
    times_compiles: bool
    scratch: Path

    def judge(self, program: Program, sources: Sequence[SourceFile]) -> tuple[JudgedProgram, ProgramBuild]:
        target, workload = self.setup.target, Workload(self.store, program)
        flags = [f"-{self.setup.level}"]
        if self.setup.profile:
            flags += [*SHORT_NAMES, f"-fprofile-use={self._profile(program, sources)}"]
        build = ProgramBuild(self.store, self.toolchain, program, sources, target, flags)
        binary = build.program()
        stock = Built(binary, build.code_size(binary), workload.stock_run(binary, target).functions)
        times, built = build.compile_under(self.plugins, self.times_compiles, self.scratch), {}
        for plugin, compile_time in zip(self.plugins, times, strict=True):
            binary = build.program(plugin)
            run = workload.checked_run(binary, stock.binary, target, plugin.name)
            built[plugin.name] = Built(binary, build.code_size(binary), run.functions, compile_time)
        kind = program.described.kind
        return JudgedProgram(program.name, kind, program.split, stock, built or {STOCK: stock}), build

    def _profile(self, program: Program, sources: Sequence[SourceFile]) -> Path:
        """Distributions have the profile's runtime only for this machine, so the program always runs here.

        The usual counters are placed in optimized IR, which differs by target. The front end's fit all targets.
        """
        counters = "-fprofile-generate" if is_native(self.setup.target) else "-fprofile-instr-generate"
        flags = [f"-{self.setup.level}", *SHORT_NAMES, counters]
        instrumented = ProgramBuild(
            self.store, self.toolchain, program, sources, NATIVE_TARGET, flags
        ).program()
        return Workload(self.store, program, is_for_profile=True).profile(instrumented, self.toolchain)


def check_free_for_traces(folder: Path) -> None:
    """A later capture deletes all traces in it. `corpus` lays its own out in the same way."""
    if not (folder / _BUILD_FILE).exists() and any(folder.glob(f"*{SUFFIX}")):
        raise RegallocError(f"{folder} holds traces that `benchmark` has not written; choose another folder")


def capture_build(build: ProgramBuild, folder: Path, workers: int | None, reporter: Reporter) -> None:
    """Make `folder` hold the traces of the sources that are linked, and none of an earlier build."""
    with own_folder(folder):
        mark = folder / _BUILD_FILE
        if mark.exists():
            if mark.read_text().split() == [build.key(), *_trace_sizes(folder)]:
                return
            for trace in folder.glob(f"*{SUFFIX}"):
                trace.unlink()
        write_if_changed(mark, b"")
    entries = [
        {"directory": str(each.root), "file": str(each.path), "arguments": [*build.command(each), "-c"]}
        for each in build.sources
    ]
    with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as scratch:
        (database := Path(scratch, DATABASE_NAME)).write_text(json.dumps(entries))
        results = capture(
            [database], folder, workers=workers, progress=reporter.shows_progress, on_note=reporter.note
        )
    if errors := [each.error for each in results if each.error]:
        raise RegallocError("\n".join(errors))
    write_if_changed(mark, " ".join([build.key(), *_trace_sizes(folder)]).encode())


def _trace_sizes(folder: Path) -> list[str]:
    return [str(trace.stat().st_size) for trace in sorted(folder.glob(f"*{SUFFIX}"))]
