"""Compile each project of a corpus to bitcode, and capture that. A second run does only what is left."""

import functools
import itertools
import os
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.commands.capture import capture
from regalloc_ml.commands.corpus.manifest import LEVELS, SPLITS, STANDARD_LEVELS, read_manifest
from regalloc_ml.commands.corpus.sources import Sources, prepare_sources
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, write_if_changed
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.process import run_supervised
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.workers.interface import Failure, Item
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.places import SUFFIX


class CorpusProject(NamedTuple):
    """One build of one project.

    Attributes:
        project, split, target, level: Which.
        traces: Its folder of traces.
        modules: How many that holds.
        captured: How many of them this call has written.
    """

    project: str
    split: str
    target: str
    level: str
    traces: Path
    modules: int
    captured: int


def corpus(
    output: str | os.PathLike[str],
    *,
    splits: Sequence[str] = SPLITS,
    targets: Sequence[str] = ("x86-64",),
    levels: Sequence[str] = STANDARD_LEVELS,
    projects: Sequence[str] = (),
    manifest: str | os.PathLike[str] | None = None,
    downloads: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = False,
    on_note: OnMessage = ignore,
    on_error: OnMessage = raise_error,
) -> list[CorpusProject]:
    """Download, compile and capture the standard corpus, into OUTPUT/traces/TARGET-LEVEL/SPLIT/PROJECT.

    Args:
        output: Whatever it holds already is not done again.
        splits: Some of `train`, `validation` and `test`.
        targets: Some of `x86-64`, `aarch64` and `riscv64`.
        levels: Some of `O1`, `O2`, `O3`, `Os` and `Oz`.
        projects: Only these; by default all.
        manifest: A corpus of your own, in the form of configs/corpus.toml.
        downloads: Where the archives are kept; by default OUTPUT/downloads.
        workers: How many compilers to run at once; by default one for each core.
        progress: Show progress bars on a terminal.
        on_note: Hears of each download and each finished project.
        on_error: Hears of a package or a source that fails, which then does not stop the rest.
    """
    folder, reporter = Path(output), Reporter(on_note, on_error, progress)
    splits, targets = known_names("split", splits, SPLITS), known_names("target", targets, TARGET_FLAGS)
    described = read_manifest(None if manifest is None else Path(manifest))
    chosen = described.select(splits, [projects] if isinstance(projects, str) else projects)
    builds = [
        (target, level, project)
        for target, level, project in itertools.product(targets, known_names("level", levels, LEVELS), chosen)
        if target in (project.targets or TARGET_FLAGS)
    ]
    clang, built = str(find_toolchain().clang), []
    archives = None if downloads is None else Path(downloads)
    unavailable: set[str] = set()
    for number, (target, level, project) in enumerate(builds, 1):
        # Another level would only wait for the same failure.
        if project.name in unavailable:
            continue
        place = Path(f"{target}-{level}", project.split, project.name)
        bitcode, traces = folder / "bitcode" / place, folder / "traces" / place
        try:
            sources = prepare_sources(described, project, folder, archives, reporter)
        except RegallocError as error:
            unavailable.add(project.name)
            reporter.error(str(error))
            continue
        command = [clang, *TARGET_FLAGS[target], f"-{level}", "-fPIC", "-w", *sources.flags]
        with own_folder(bitcode):
            modules = _compile_all(sources, command, bitcode, workers, reporter)
            captured = _capture_all(modules, traces, level, workers, reporter)
        count = len(list(traces.glob(f"*{SUFFIX}")))
        built.append(CorpusProject(project.name, project.split, target, level, traces, count, captured))
        reporter.note(f"{number}/{len(builds)} {traces}: {count} modules, {captured} of them new")
    return built


def known_names(noun: str, given: Sequence[str], known: Collection[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(dict.fromkeys(given))
    for name in names:
        if name not in known:
            raise RegallocError(f"there is no {noun} {name!r}; the {noun}s are {', '.join(known)}")
    return names


def _is_current(made: Path, source: Path) -> bool:
    return made.exists() and made.stat().st_mtime_ns >= source.stat().st_mtime_ns


def _compile_all(
    sources: Sources, command: list[str], folder: Path, workers: int | None, reporter: Reporter
) -> list[Path]:
    """The bitcode of the sources that compile. Another command, or another release, makes it all out of date."""
    recipe = folder / "command.txt"
    write_if_changed(recipe, os.fsencode(f"cd {sources.root}\n{shlex.join(command)}\n"))
    outputs = {source: folder / f"{name}.bc" for name, source in sources.files.items()}
    jobs = [job for job in outputs.items() if not _is_current(job[1], recipe)]
    with open_pool(workers) as pool:
        task = functools.partial(_compile, command, sources.root)
        finished = pool.map_values(task, jobs, lambda job: Item(str(job[0])), ordered=False)
        for _, (_, result) in zip(reporter.track(jobs, f"Compiling {folder.name}"), finished, strict=True):
            if isinstance(result, Failure):
                reporter.error(result.message)
    return [path for path in outputs.values() if _is_current(path, recipe)]


def _compile(command: list[str], root: Path, job: tuple[Path, Path]) -> None:
    source, bitcode = job
    with atomic_path(bitcode.absolute()) as scratch:
        result = run_supervised([*command, "-emit-llvm", "-c", str(source), "-o", str(scratch)], cwd=root)
        if result.returncode:
            lines = result.stderr.decode(errors="replace").splitlines()
            cause = next((line for line in lines if "error" in line), f"status {result.returncode}")
            raise RegallocError(f"{root / source} does not compile: {cause}")


def _capture_all(
    modules: list[Path], folder: Path, level: str, workers: int | None, reporter: Reporter
) -> int:
    """Returns how many traces it wrote."""
    left = [path for path in modules if not _is_current(folder / f"{path.stem}{SUFFIX}", path)]
    # llc has no -Os or -Oz: the bitcode carries them as function attributes.
    flags = ["-O2" if level in ("Os", "Oz") else f"-{level}", "-relocation-model=pic"]
    results = (
        capture(left, folder, flags, workers=workers, on_note=reporter.note, progress=reporter.shows_progress)
        if left
        else []
    )
    for result in results:
        if result.error:
            reporter.error(result.error)
    return sum(result.trace is not None for result in results)
