"""Does a lower score mean less work? Build Lua, lz4 and brotli with stock clang under several policies, and see.

    python scripts/real_work.py

Each program is profiled on one input and measured on another. Everything is kept in OUTPUT, so a second run
resumes, and repeats only the timing. Needs LLVM 22, its profile runtime (Debian: libclang-rt-22-dev) and valgrind.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from real_programs import PROGRAMS, Build, Program, timed

import regalloc_ml as ra
from regalloc_ml.policy.policy import HEURISTIC
from regalloc_ml.scoring.work import estimate_work

SHIPPED: Final = "x86-64"
COST_MODELS: Final = {"score": ra.Settings(), "work": ra.Settings(weights=ra.WorkWeights())}
# For the study of predictions: policies and plans from much worse than the heuristic to much better.
STUDY_POLICIES: Final = ("linear", "aarch64", "random:1", "random:2")
STUDY_TIME_SHARES: Final = (1 / 64, 1 / 16, 1 / 4)


class Estimates(NamedTuple):
    """Sums over a program's functions."""

    score: float
    score_by_calls: float
    instructions: float
    accesses: float


class Trial(NamedTuple):
    label: str
    build: Build
    estimates: Estimates


def estimate(program: Program, policy: str) -> Estimates:
    agent = ra.Agent(ra.resolve_policy(policy))
    rows = []
    for path in ra.find_traces([program.traces]):
        for function in ra.read_trace(path):
            outcome = ra.run_episode(function, agent)
            work = estimate_work(function, outcome.code)
            by_calls = outcome.score * (function.entry_count or 0)
            rows.append((outcome.score, by_calls, work.instructions, work.reads + work.writes))
    return Estimates(*map(math.fsum, zip(*rows, strict=True)))


def tuned(program: Program, model: str, seconds: float) -> str:
    plan = program.folder / "plans" / f"{model}-{seconds:g}"
    if not plan.exists():
        print(f"tuning {program.name} for {seconds:g} seconds by {model}", file=sys.stderr)
        partial = plan.with_name(f"partial-{plan.name}")
        ra.tune([program.traces], partial, seconds=seconds, settings=COST_MODELS[model], workers=1)
        partial.rename(plan)
    return str(plan)


def trials(program: Program, policies: list[str], tuning_times: list[float]) -> Iterator[Trial]:
    plans = {
        f"plan by {model}, {seconds:g} s": tuned(program, model, seconds)
        for seconds in tuning_times
        for model in COST_MODELS
    }
    for label, policy in ({policy: policy for policy in policies} | plans).items():
        yield Trial(label, program.build(Path(policy).name, policy), estimate(program, policy))


def time_changes(program: Program, binaries: list[Path], rounds: int) -> list[str]:
    """Against the first. Each round runs all in a new order, and gives one ratio for each."""
    order, logarithms = random.Random(0), [[0.0] * rounds for _ in binaries]
    for number in range(rounds):
        for at in order.sample(range(len(binaries)), len(binaries)):
            logarithms[at][number] = math.log(timed(program.command(binaries[at]), program.folder)[1])
    cells = []
    for own in logarithms[1:]:
        ratios = [mine - first for mine, first in zip(own, logarithms[0], strict=True)]
        error = 1.96 * statistics.stdev(ratios) / math.sqrt(rounds)
        cells.append(f"{math.expm1(statistics.fmean(ratios)):+.1%} ± {error:.1%}")
    return cells


def print_table(title: str, headers: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(row)} |")


def report_builds(program: Program, compared: list[Trial], rounds: int) -> None:
    def figures(trial: Trial) -> list[float]:
        executed, estimates = trial.build.executed, trial.estimates
        accesses = executed.reads + executed.writes
        return [estimates.score, estimates.accesses, *executed, accesses]

    baseline = compared[0]
    # The heuristic's build is timed against itself too, which shows the noise.
    times = time_changes(program, [trial.build.binary for trial in (baseline, *compared)], rounds)
    rows = [
        [
            trial.label,
            *(
                f"{own:,.0f}" if trial is baseline else f"{own / first - 1:+.2%}"
                for own, first in zip(figures(trial), figures(baseline), strict=True)
            ),
            time,
            f"{trial.build.compile_seconds:.1f} s",
        ]
        for trial, time in zip(compared, times, strict=True)
    ]
    headers = ["Policy", "Score", "Estimated accesses", "Instructions", "Reads", "Writes", "Accesses"]
    print_table(program.name, [*headers, "Run time", "Compile time"], rows)


def report_predictions(by_program: dict[str, list[Trial]]) -> None:
    """How each estimate's change follows cachegrind's, over the builds that differ from the heuristic's."""
    rows = []
    for counted in ("instructions", "accesses"):
        for model in ("score", "score_by_calls", counted):
            pairs = {name: list(_changes(own, model, counted)) for name, own in by_program.items()}
            pooled = [pair for own in pairs.values() for pair in own]
            rows.append(
                [
                    counted,
                    "work" if model == counted else model,
                    *(f"{statistics.correlation(*zip(*own, strict=True)):.2f}" for own in pairs.values()),
                    f"{sum(guess * truth > 0 for guess, truth in pooled)} of {len(pooled)}",
                    f"{100 * statistics.median(abs(guess - truth) for guess, truth in pooled):.2f}",
                ]
            )
    headers = [
        "Counted",
        "Model",
        *(f"r, {name}" for name in by_program),
        "Right sign",
        "Median error, points",
    ]
    print_table("Predictions", headers, rows)


def _changes(compared: list[Trial], model: str, counted: str) -> Iterator[tuple[float, float]]:
    def figures(trial: Trial) -> tuple[float, float]:
        instructions, reads, writes = trial.build.executed
        return getattr(trial.estimates, model), instructions if counted == "instructions" else reads + writes

    first_guess, first_truth = figures(compared[0])
    for guess, truth in map(figures, compared[1:]):
        if guess != first_guess:
            yield guess / first_guess - 1, truth / first_truth - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--corpus", type=Path, default=Path("corpus"), help="for downloads and sources; default: corpus")
    add("--output", type=Path, help="default: CORPUS/real-work")
    add("--program", action="append", choices=PROGRAMS, help="repeatable; default: all")
    add("--seconds", type=float, default=128, help="of tuning on one core, for each plan; default: 128")
    add("--rounds", type=int, default=100, help="of timing; default: 100")
    add("--study", action="store_true", help="also measure how well each cost model predicts cachegrind")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("the noise takes at least 2 rounds")
    studied = {}
    for name in arguments.program or PROGRAMS:
        program = Program(name, arguments.output or arguments.corpus / "real-work", arguments.corpus)
        compared = list(trials(program, [HEURISTIC, SHIPPED], [arguments.seconds]))
        report_builds(program, compared, arguments.rounds)
        if arguments.study:
            shorter = [share * arguments.seconds for share in STUDY_TIME_SHARES]
            studied[name] = [*compared, *trials(program, list(STUDY_POLICIES), shorter)]
    if studied:
        report_predictions(studied)


if __name__ == "__main__":
    try:
        main()
    except (ra.RegallocError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
