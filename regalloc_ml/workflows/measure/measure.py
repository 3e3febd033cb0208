"""Check that two commands print the same, count their real work, and time them in shuffled pairs."""

import os
import random
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.report.measurement import LEAST_PAIRS, Measurement, Times
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore
from regalloc_ml.workflows.measure.cachegrind import VALGRIND, count
from regalloc_ml.workflows.measure.shell import Ran, run_shell

DEFAULT_PAIRS: Final = 15

Command = str | Sequence[str | os.PathLike[str]]


class DifferentOutputError(RegallocError):
    pass


class Side(NamedTuple):
    """`prepare` is called before each run, and is not measured."""

    command: str
    cwd: Path | None = None
    prepare: Callable[[], None] = lambda: None

    def run(self) -> Ran:
        self.prepare()
        return run_shell(self.command, self.cwd)


def measure(
    baseline: Command,
    candidate: Command,
    *,
    pairs: int = DEFAULT_PAIRS,
    count: bool = True,
    check: bool = True,
    cwd: str | os.PathLike[str] | None = None,
    progress: bool = False,
    on_note: OnMessage = ignore,
) -> Measurement:
    """Compare two commands, such as two builds of one program on one input.

    Args:
        baseline, candidate: Each a line for the shell, or a list of words. They must succeed.
        pairs: How often to time them; 0 for never.
        count: Count instructions and data accesses, if valgrind is installed.
        check: Make it an error if they print different things on their standard output.
        cwd: The folder to run them in.
        progress: Show a progress bar on a terminal.
        on_note: Hears of each slow step.
    """
    folder = None if cwd is None else Path(cwd)
    first, second = (Side(as_line(each), folder) for each in (baseline, candidate))
    return measure_sides(first, second, pairs, count, check, Reporter(on_note, shows_progress=progress))


def as_line(command: Command) -> str:
    line = command if isinstance(command, str) else shlex.join(os.fspath(word) for word in command)
    if not line.strip():
        raise RegallocError("a command is empty")
    return line


def check_pairs(pairs: int, counts: bool) -> None:
    check_number("pairs", pairs, whole=True)
    if 0 < pairs < LEAST_PAIRS:
        raise RegallocError(f"an interval takes at least {LEAST_PAIRS} pairs, not {pairs}; 0 does not time")
    if not pairs and not (counts and shutil.which(VALGRIND)):
        raise RegallocError("with no pairs to time and no counts from valgrind, there is nothing to measure")


def steady_output(side: Side) -> str:
    """What it prints, which must be the same each time."""
    if (printed := side.run().printed) != side.run().printed:
        raise RegallocError(
            f"`{side.command}` prints something else each time, so no other output can be checked against it; "
            "filter out what varies, such as times, or pass --nocheck"
        )
    return printed


def require_same_output(baseline: Side, candidate: Side) -> str:
    if (printed := baseline.run().printed) != candidate.run().printed:
        steady_output(baseline)
        raise DifferentOutputError(
            f"the candidate `{candidate.command}` does not print what the baseline does"
        )
    return printed


def measure_sides(
    baseline: Side, candidate: Side, pairs: int, counts: bool, checks: bool, reporter: Reporter
) -> Measurement:
    check_pairs(pairs, counts)
    # These runs also warm the caches.
    printed = require_same_output(baseline, candidate) if checks else None
    has_valgrind, executed = shutil.which(VALGRIND) is not None, []
    for name, side in (("baseline", baseline), ("candidate", candidate)) if counts and has_valgrind else ():
        reporter.note(f"counting the {name} under cachegrind, which makes it about 50 times as slow")
        side.prepare()
        executed.append(count(side.command, side.cwd))

    sides, chance, times = (baseline, candidate, baseline), random.Random(), []
    for _ in reporter.track(range(pairs), "Timing"):
        runs = {at: sides[at].run() for at in chance.sample(range(len(sides)), len(sides))}
        if checks and runs[1].printed != printed:
            require_same_output(baseline, candidate)
            raise DifferentOutputError(
                f"now and then, `{candidate.command}` does not print what the baseline does"
            )
        times.append(Times(*(runs[at].seconds for at in range(len(sides)))))
    return Measurement(
        (baseline.command, candidate.command),
        executed,
        times,
        same_output=None if not printed else True,
        lacks_valgrind=counts and not has_valgrind,
    )
