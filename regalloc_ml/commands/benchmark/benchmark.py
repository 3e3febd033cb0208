"""Build and run whole programs under policies, check them against stock clang's builds, and count their work."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from regalloc_ml.commands.benchmark.builds import ProgramBuild, has_cxx
from regalloc_ml.commands.benchmark.hosts import stop_hosts_in
from regalloc_ml.commands.benchmark.judge import Judge, capture_build, check_free_for_traces
from regalloc_ml.commands.benchmark.preparation import make_plugins, require_tools
from regalloc_ml.commands.benchmark.programs import Program, SourceFile, list_sources, read_programs, select
from regalloc_ml.commands.benchmark.results import STOCK, Benchmark, JudgedProgram, Setup
from regalloc_ml.commands.benchmark.runs import Workload
from regalloc_ml.commands.benchmark.store import Store
from regalloc_ml.commands.corpus.build import known_names
from regalloc_ml.commands.corpus.manifest import LEVELS, SPLITS, read_manifest
from regalloc_ml.commands.measure.counting import is_native
from regalloc_ml.commands.optimize.orders import LEAST_ORDERS, MOST_ORDERS
from regalloc_ml.commands.report.formats import format_change
from regalloc_ml.episode.settings import Settings
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain
from regalloc_ml.search.registry import PolicyLike, one_or_more
from regalloc_ml.support.cores import check_workers, usable_cores
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore
from regalloc_ml.support.workers.interface import Failure, Item
from regalloc_ml.support.workers.local import open_pool


def benchmark(
    policies: PolicyLike | Iterable[PolicyLike] = (),
    *,
    splits: Sequence[str] = (),
    programs: Sequence[str] = (),
    manifest: str | os.PathLike[str] | None = None,
    target: str = "x86-64",
    level: str = "O2",
    profile: bool = False,
    compile_time: bool = True,
    orders: int = 0,
    settings: Settings | None = None,
    corpus: str | os.PathLike[str] | None = None,
    capture: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = False,
    on_note: OnMessage = ignore,
) -> Benchmark:
    """Judge policies by the programs that they build. A build that does not do what stock's does is an error.

    Every build and result is cached, so a call does only what no earlier one has.

    Args:
        policies: Any policies or allocators, or what `resolve_policy` takes. With none, only stock is counted.
        splits: Some of `train`, `validation` and `test`. By default it is `test`, unless you give `programs` or a
            `manifest`.
        programs: Only these.
        manifest: Programs of your own, in the form of configs/programs.toml.
        target: `x86-64`, `aarch64` or `riscv64`. Another machine's programs are counted under qemu.
        level: `O1`, `O2`, `O3`, `Os` or `Oz`.
        profile: Build all with one profile, from each program's other input.
        compile_time: Measure it, for which stock clang compiles each source again.
        orders: Also time the programs, in so many link orders.
        settings: What the twin runs with, such as the cost model.
        corpus: A folder of `corpus`, for the downloads and the sources; by default one in the cache.
        capture: Write the traces of stock's builds into CAPTURE/TARGET-LEVEL[-profile]/SPLIT/PROGRAM.
        workers: How many programs to build and count at once; by default one for each core.
        progress: Show progress bars on a terminal.
        on_note: Hears of each download and each finished program.
    """
    reporter = Reporter(on_note, shows_progress=progress)
    known_names("target", [target], TARGET_FLAGS)
    known_names("level", [level], LEVELS)
    setup = Setup(target, level, profile)
    _check_orders(orders, target)
    check_workers(workers)
    names, projects = [programs] if isinstance(programs, str) else programs, read_manifest()
    splits = known_names("split", splits, SPLITS) or ([] if names or manifest is not None else ["test"])
    described = read_programs(None if manifest is None else Path(manifest), projects)
    chosen = _for_target(select(described, splits, names), target, bool(names), reporter)
    store = Store()
    # Making them finds what their inputs lack.
    workloads = {each.name: Workload(store, each) for each in chosen}
    for program in chosen if profile else ():
        Workload(store, program, is_for_profile=True)
    toolchain = find_toolchain()
    places = {}
    if capture is not None:
        top = Path(capture, f"{target}-{level}{'-profile' * profile}")
        places = {each.name: top / each.split / each.name for each in chosen}
        with own_folder(Path(capture)):
            for place in places.values():
                check_free_for_traces(place)
    with _scratch_folder() as scratch:
        require_tools(toolchain, setup, False, scratch)
        plugins = make_plugins(store, toolchain, one_or_more(policies), settings, target, scratch, reporter)
        folder = store.folder / "corpus" if corpus is None else Path(corpus)
        jobs = [(each, list_sources(each, projects, folder, reporter)) for each in chosen]
        if any(has_cxx(sources) for _, sources in jobs):
            require_tools(toolchain, setup, True, scratch)
        judge = Judge(store, toolchain, setup, plugins, compile_time, scratch / "hosts")
        done = _judge_all(judge, jobs, workers, reporter)
    for program in chosen:
        judged, build = done[program.name]
        if places:
            capture_build(build, places[program.name], workers, reporter)
        # One at a time, after all else, since any other work would disturb the times.
        for plugin in plugins if orders else ():
            times = workloads[program.name].time_orders(build, plugin, orders, reporter)
            judged.policies[plugin.name] = judged.policies[plugin.name]._replace(times=times)
    return Benchmark(
        setup, [each.name for each in plugins] or [STOCK], [done[each.name][0] for each in chosen]
    )


def _check_orders(orders: int, target: str) -> None:
    check_number("orders", orders, whole=True)
    if orders and not LEAST_ORDERS <= orders <= MOST_ORDERS:
        raise RegallocError(f"timing takes {LEAST_ORDERS} to {MOST_ORDERS} link orders, not {orders}")
    if orders and not is_native(target):
        raise RegallocError(f"programs for {target} cannot be timed here, since they run under qemu")


def _for_target(
    programs: Sequence[Program], target: str, are_named: bool, reporter: Reporter
) -> list[Program]:
    kept = [each for each in programs if each.targets is None or target in each.targets]
    if left := ", ".join(each.name for each in programs if each not in kept):
        if are_named or not kept:
            raise RegallocError(f"{left} cannot be compiled for {target}")
        reporter.note(f"leaving out {left}, which cannot be compiled for {target}")
    return kept


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A worker that is killed cannot stop its hosts, whose sockets are in here."""
    with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
        (hosts := Path(name, "hosts").absolute()).mkdir()
        try:
            yield hosts.parent
        finally:
            for folder in hosts.iterdir():
                stop_hosts_in(folder)


def _judge_all(
    judge: Judge, jobs: Sequence[tuple[Program, list[SourceFile]]], workers: int | None, reporter: Reporter
) -> dict[str, tuple[JudgedProgram, ProgramBuild]]:
    """A failure does not stop the other programs, whose results a later call then finds in the cache."""
    # The largest go first, so that no worker is left with one at the end.
    jobs = sorted(jobs, key=lambda job: -_weight(job[1]))
    done, failures = {}, []
    with open_pool(min(workers or usable_cores(), len(jobs))) as pool:
        finished = pool.map_values(
            lambda job: judge.judge(*job), jobs, lambda job: Item(job[0].name), ordered=False
        )
        for number, ((program, _), result) in zip(
            reporter.track(range(1, len(jobs) + 1), "Building and counting"), finished, strict=True
        ):
            if isinstance(result, Failure):
                failures.append(f"{program.name}: {result.message.removeprefix(f'{program.name}: ')}")
                reporter.note(f"{number}/{len(jobs)} {program.name}: failed")
                continue
            judged, build = done[program.name] = result
            for plugin in judge.plugins:
                if notes := build.notes(plugin):
                    more = f" (and {len(notes) - 1:,} more)" if notes[1:] else ""
                    reporter.note(f"{program.name} under {plugin.name}: {notes[0]}{more}")
            work = judged.stock.count("work")
            changes = [
                f"{name} {format_change(each.count('work') / work - 1)}"
                for name, each in judged.policies.items()
            ]
            reporter.note(
                f"{number}/{len(jobs)} {program.name}: {', '.join(changes) if judge.plugins else 'counted'}"
            )
    if failures:
        raise RegallocError("\n".join(failures))
    return done


def _weight(sources: Sequence[SourceFile]) -> int:
    """C++ takes far longer for its size, and often includes most of its code."""
    return sum((each.root / each.path).stat().st_size + 2_000_000 * has_cxx([each]) for each in sources)
