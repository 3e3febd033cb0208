"""What do programs really execute? Build Lua, lz4 and brotli with stock clang under several policies, and count.

    python scripts/real_work.py
    python scripts/real_work.py --no-profile

Each program is profiled on one input and measured on another. Everything is kept in OUTPUT, so a second run
resumes, and repeats only the timing. Needs LLVM 22, its profile runtime (Debian: libclang-rt-22-dev) and valgrind.
"""

import argparse
import math
import random
import statistics
import sys
from pathlib import Path
from typing import Final

from real_programs import PROGRAMS, Build, Program, timed

import regalloc_ml as ra
from regalloc_ml.policy.policy import HEURISTIC

POLICIES: Final = ("x86-64", "search:1", "search")
# Stands for a plan that is tuned here, by the work model.
TUNE: Final = "tune"
FIGURES: Final = ("Instructions", "Accesses", "Code size")


def tuned(program: Program) -> str:
    plan = program.folder / "plan"
    ra.tune([program.capture()], plan, settings=ra.Settings(weights=ra.WorkWeights()))
    return str(plan)


def figures(build: Build) -> tuple[int, int, int]:
    return build.executed.instructions, build.executed.reads + build.executed.writes, build.code_size


def time_changes(program: Program, builds: list[Build], orders: int, rounds: int) -> list[str]:
    """Against the first build. Relinking alone moves a program's time, so each link order gives one ratio.

    The first build's own cell is the control: that build in other orders, against itself.
    """
    chance, logarithms = random.Random(0), []
    for order in range(orders):
        binaries = [program.link(builds[0], order), program.link(builds[0], orders + order)]
        binaries += [program.link(build, order) for build in builds[1:]]
        best = [math.inf] * len(binaries)
        for _ in range(rounds):
            for at in chance.sample(range(len(binaries)), len(binaries)):
                best[at] = min(best[at], timed(program.command(binaries[at]), program.folder)[1])
        logarithms.append([math.log(seconds / best[0]) for seconds in best[1:]])
    return [
        f"{math.expm1(statistics.fmean(ratios)):+.1%} ± {2 * statistics.stdev(ratios) / math.sqrt(orders):.1%}"
        for ratios in zip(*logarithms, strict=True)
    ]


def print_table(headers: list[str], rows: list[list[str]]) -> None:
    print()
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def report(program: Program, policies: list[str], orders: int, rounds: int) -> list[list[float]]:
    """Returns each policy's figures over the heuristic's."""
    labels = [HEURISTIC, *policies]
    builds = [program.build(Path(each).name, tuned(program) if each == TUNE else each) for each in labels]
    stock = figures(builds[0])
    ratios = [[own / first for own, first in zip(figures(each), stock, strict=True)] for each in builds[1:]]
    cells = [[f"{figure:,}" for figure in stock], *([f"{ratio - 1:+.2%}" for ratio in own] for own in ratios)]
    times = time_changes(program, builds, orders, rounds) if rounds else [""] * len(builds)
    print_table(
        [program.name, *FIGURES, "Run time", "Compile time"],
        [
            [label, *own, time, f"{build.compile_seconds:.1f} s"]
            for label, own, time, build in zip(labels, cells, times, builds, strict=True)
        ],
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--corpus", type=Path, default=Path("corpus"), help="for downloads and sources; default: corpus")
    add("--output", type=Path, help="default: CORPUS/real-work")
    add("--program", action="append", choices=PROGRAMS, help="repeatable; default: all")
    add(
        "--policy",
        action="append",
        help=f"repeatable, or `{TUNE}` for a plan; default: {', '.join(POLICIES)}",
    )
    add("--no-profile", action="store_true", help="build all, the stock one too, without a profile")
    add("--orders", type=int, default=8, help="link orders to time; default: 8")
    add("--rounds", type=int, default=5, help="runs in each order, of which the fastest counts; default: 5")
    arguments = parser.parse_args()
    if arguments.orders < 2:
        parser.error("the noise takes at least 2 link orders")
    policies, output = arguments.policy or list(POLICIES), arguments.output or arguments.corpus / "real-work"
    by_program = [
        report(
            Program(name, output, arguments.corpus, not arguments.no_profile),
            policies,
            arguments.orders,
            arguments.rounds,
        )
        for name in arguments.program or PROGRAMS
    ]
    print_table(
        ["Geometric mean", *FIGURES],
        [
            [policy, *(f"{statistics.geometric_mean(ratios) - 1:+.2%}" for ratios in zip(*own, strict=True))]
            for policy, *own in zip(policies, *by_program, strict=True)
        ],
    )


if __name__ == "__main__":
    try:
        main()
    except (ra.RegallocError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
