"""Build generated programs under policies, run them, and compare with an unoptimized build.

Each seed gives a program of every kind for every target, and builds it on every route, each time with other flags.
Other targets than this machine's run under qemu. The exit status is 1 if a policy broke a program that the stock
compiler gets right with the same flags.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import itertools
import multiprocessing
import shlex
import sys
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path

from execution.builds import BROKEN
from execution.cases import ROUTES, Build, Case
from execution.kinds import KINDS
from execution.platforms import Platform
from execution.totals import Totals

from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain
from regalloc_ml.support.errors import RegallocError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", type=int, default=300, help="stop after the program that reaches so many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--targets", nargs="+", choices=TARGET_FLAGS, default=list(TARGET_FLAGS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--policy", help="instead of the drawn ones; `tune:BUDGET[:COST]` for plan-file")
    parser.add_argument(
        "--unchecked", action="store_true", help="without the check of finished code and the channel's guard"
    )
    parser.add_argument("--keep", type=Path, help="leave sources, commands and programs in this folder")
    parser.add_argument("--clang", help="the compiler (default: LLVM 22's)")
    return parser.parse_args()


def in_order(
    check: Callable[[Case], list[Build]], cases: Iterator[Case], jobs: int
) -> Generator[tuple[Case, list[Build]], None, None]:
    """So that the number of jobs does not change which builds are counted."""
    if jobs == 1:
        yield from ((case, check(case)) for case in cases)
        return
    pool = concurrent.futures.ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"))
    try:
        waiting = collections.deque(
            (case, pool.submit(check, case)) for case in itertools.islice(cases, 4 * jobs)
        )
        for case in cases:
            waiting.append((case, pool.submit(check, case)))
            first, future = waiting.popleft()
            yield first, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def describe_broken(case: Case, build: Build, arguments: argparse.Namespace) -> str:
    command = [
        "python",
        sys.argv[0],
        "--targets",
        case.where.target,
        "--kinds",
        case.kind,
        "--routes",
        build.route,
    ]
    command += ["--first-seed", str(case.seed), "--builds", "1", "--keep", "kept"]
    command += ["--unchecked"] * arguments.unchecked
    for name in ("policy", "clang"):
        command += [f"--{name}", value] if (value := getattr(arguments, name)) else []
    return (
        f"broken: {case.name} on {build.route} under {build.policy}: {build.result.symptom}\n"
        f"  {shlex.join(build.flags)}\n  {shlex.join(command)}"
    )


def main() -> int:
    arguments = parse_arguments()
    clang = arguments.clang or str(find_toolchain().clang)
    pairs = [(Platform(clang, target), kind) for kind in arguments.kinds for target in arguments.targets]
    for missing in filter(None, (Case(*pair, 0).missing_part() for pair in pairs)):
        raise RegallocError(missing)

    cases = (Case(*pair, seed) for seed in itertools.count(arguments.first_seed) for pair in pairs)
    check = partial(
        Case.check,
        routes=arguments.routes,
        is_unchecked=arguments.unchecked,
        policy=arguments.policy,
        keep=arguments.keep,
    )
    totals = Totals()
    with contextlib.closing(in_order(check, cases, arguments.jobs)) as checked:
        for case, builds in checked:
            for build in builds:
                totals.add(case.where.target, build)
                if build.result.verdict == BROKEN:
                    print(describe_broken(case, build, arguments), flush=True)
            if totals.overall["builds"] >= arguments.builds:
                break
            if (case.where, case.kind) == pairs[-1]:
                print(f"{totals.line()}; --first-seed {case.seed + 1} goes on from here", flush=True)
    print(totals.table())
    return int(totals.overall[BROKEN] > 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RegallocError as error:
        sys.exit(str(error))
