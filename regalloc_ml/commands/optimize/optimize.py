"""Profile a build, search where its heat is, rebuild it, and keep that only if it passes every check."""

import math
import os
import time
from pathlib import Path
from typing import Final

from regalloc_ml.commands.info import require_parts
from regalloc_ml.commands.measure.equivalence import WrongCandidateError
from regalloc_ml.commands.measure.measure import DEFAULT_PAIRS, Command, as_line, check_options
from regalloc_ml.commands.measure.standard_input import standard_input
from regalloc_ml.commands.measure.watch import why_unwatchable
from regalloc_ml.commands.optimize.cargo import is_cargo_build
from regalloc_ml.commands.optimize.evidence import Measuring, UserCommands
from regalloc_ml.commands.optimize.folder import RECORD, TuningFolder
from regalloc_ml.commands.optimize.guard import guarded, locked_tree
from regalloc_ml.commands.optimize.orders import LEAST_ORDERS, MOST_ORDERS
from regalloc_ml.commands.optimize.profile import read_given
from regalloc_ml.commands.optimize.result import Optimized
from regalloc_ml.commands.optimize.steps import Pipeline, Searching
from regalloc_ml.commands.optimize.tree import Tree
from regalloc_ml.commands.tune import MAX_SECONDS
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.support.cores import check_workers
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number, check_seed
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore
from regalloc_ml.support.signals import uninterrupted

DEFAULT_SECONDS: Final = 60.0


def optimize(
    build: Command,
    run: Command | None,
    output: str | os.PathLike[str],
    *,
    workload: Command | None = None,
    test: Command | None = None,
    prepare: Command | None = None,
    timeout: float | None = None,
    profile: str | os.PathLike[str] | None = None,
    seconds: float = DEFAULT_SECONDS,
    budget: int | None = None,
    seed: int = 0,
    min_gain: float | None = None,
    max_stale: float | None = None,
    pairs: int = DEFAULT_PAIRS,
    orders: int = 0,
    count: bool = True,
    check: bool = True,
    cwd: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = False,
    on_note: OnMessage = ignore,
) -> Optimized:
    """Leave a tuned build in place if it passes every check, and else a plain one. An error says which.

    Args:
        build: Builds the program with `$CC` and `$CXX`, or with cargo. It is a line for the shell, or a list of words.
        run: Runs the program on typical work, for the profile. It, `workload` and `test` get our standard input.
        output: The folder for the tuning and the report.
        workload: Runs it on other work, for the measurement; by default `run`.
        test: Must succeed on the tuned build.
        prepare: Is run before each of those three, and is not measured.
        timeout: Seconds after which one of those four is stopped and has failed.
        profile: The user's own instrumented or sampled profile. With it, `run` may be None.
        seconds: About how long to search, if every function is new. More than before searches all again.
        budget: Instead, the hottest function's budget, as for `tune`. The others get less, by their heat.
        seed: With a budget, the same seed gives the same tuning.
        min_gain: Reject the tuned build unless its work, or without counts its time, falls by this many percent.
        max_stale: Make later builds fail when more than this percentage of the heat no longer matches. By default
            the last tuning's limit stays.
        pairs, count, check: As for `measure`.
        orders: Also time both builds in so many shuffled link orders.
        cwd: The folder to run the commands in.
        workers: How many processes search; by default one for each core.
        progress: Show progress bars on a terminal.
        on_note: Hears of each step.
    """
    _check_numbers(seconds, budget, seed, timeout, min_gain, max_stale, orders)
    check_workers(workers)
    check_options(pairs, count, check)
    if run is None and (profile is None or workload is None):
        raise RegallocError(
            "optimize needs a command to run for the profile, or else a profile and a workload"
        )
    lines = [None if each is None else as_line(each) for each in (run, test, prepare)]
    root, folder = Path(cwd or "").resolve(), Path(output).resolve()
    if root.is_relative_to(folder):
        raise RegallocError(f"the output {output} must not hold the project; give it a folder of its own")
    require_parts("optimize")
    if orders or is_cargo_build(as_line(build), root):
        require_parts("cc and optimize under LTO")
    toolchain, reporter = find_toolchain(), Reporter(on_note, shows_progress=progress)
    given_profile = None if profile is None else read_given(toolchain, Path(profile))
    if cause := why_unwatchable():
        reporter.note(f"what the build installs outside {root} can be neither compared nor put back: {cause}")

    with standard_input() as given, locked_tree(root) as lock, own_folder(folder):
        measured = as_line(workload) if workload is not None else str(lines[0])
        commands = UserCommands(as_line(build), lines[0], measured, lines[1], lines[2], timeout, given)
        TuningFolder(folder, toolchain).claim()
        tree = Tree(root, folder, toolchain)
        with guarded(tree, lock):
            tree.settle()
            pipeline = Pipeline(commands, Measuring(pairs, count, check, orders), tree, toolchain, reporter)
            try:
                tree.begin()
                result = pipeline.run(
                    given_profile, Searching(seconds, budget, seed, workers), min_gain, max_stale
                )
            except BaseException as error:
                _settle_after(error, tree, pipeline, reporter)
                raise
            with uninterrupted():
                tree.settle()
                if result.flag and tree.published.read_record().uses_cargo:
                    tree.published.restore_cargo(root)
            pipeline.prepare_again()
    return result


def _settle_after(error: BaseException, tree: Tree, pipeline: Pipeline, reporter: Reporter) -> None:
    with uninterrupted():
        in_place = tree.settle()
    if isinstance(error, Exception):
        pipeline.prepare_again()
    if isinstance(error, WrongCandidateError):
        raise RegallocError(f"the tuned build is wrong, so {in_place}: {error}") from None
    if isinstance(error, RegallocError):
        raise RegallocError(f"{error}\nnothing is tuned by this run, and {in_place}") from None
    if in_place:
        reporter.note(f"optimize has stopped, and {in_place}")


def _check_numbers(
    seconds: float,
    budget: int | None,
    seed: int,
    timeout: float | None,
    min_gain: float | None,
    max_stale: float | None,
    orders: int,
) -> None:
    check_number("seconds", seconds, high=MAX_SECONDS)
    check_seed(seed)
    if budget is not None:
        check_number("the budget", budget, whole=True)
        if seconds != DEFAULT_SECONDS:
            raise RegallocError("seconds have no effect beside a budget; give one of them")
    if timeout is not None:
        check_number("the timeout", timeout, may_be_low=False, high=MAX_SECONDS)
    if min_gain is not None:
        check_number("min_gain", min_gain, low=-math.inf)
    if max_stale is not None:
        check_number("max_stale", max_stale, high=100)
    if orders != 0:
        check_number("orders", orders, whole=True, low=LEAST_ORDERS, high=MOST_ORDERS)


def restore_tuning(
    output: str | os.PathLike[str], *, max_stale: float | None = None, on_note: OnMessage = ignore
) -> str:
    """Make a committed tuning usable in this checkout, and return the flag that builds with it.

    Args:
        output: The folder that `optimize` wrote, or what version control has kept of it.
        max_stale: Replaces the limit that `optimize` was given.
        on_note: Hears if a run that was killed had left the tree without a good build, which is then put back.
    """
    if max_stale is not None:
        check_number("max_stale", max_stale, high=100)
    folder, toolchain = Path(output).resolve(), find_toolchain()
    if root := Tree.unsettled_root(folder):
        with locked_tree(root):
            if in_place := Tree(root, folder, toolchain).settle():
                on_note(f"an earlier optimize was killed; {in_place}")
    tuning = TuningFolder(folder, toolchain)
    for needed in (folder / RECORD, tuning.profile_text, tuning.plan):
        if not needed.exists():
            raise RegallocError(f"{output} holds no finished tuning: {needed.name} is missing")
    with own_folder(folder):
        record = tuning.read_record()
        if record.llvm not in ("", toolchain.version):
            raise RegallocError(
                f"{output} was tuned with LLVM {record.llvm}, and fits no other, such as this {toolchain.version}; "
                "run optimize again"
            )
        record.max_stale = record.max_stale if max_stale is None else max_stale
        library = tuning.read_library()
        tuning.restore_profile(record)
        tuning.restore_library(record)
        tuning.write_tuned_config(record)
        tuning.write_record(record)
        tuning.write_header(time.time_ns(), library)
        if record.uses_cargo:
            tuning.restore_cargo(folder)
    return f"--config={tuning.cargo_config if record.uses_cargo else tuning.config}"
