"""Check that two commands do the same, count their real work, and time them in shuffled pairs."""

import contextlib
import os
import random
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.commands.measure.callgrind import Counter
from regalloc_ml.commands.measure.counting import VALGRIND
from regalloc_ml.commands.measure.equivalence import EquivalenceCheck, Side
from regalloc_ml.commands.measure.measurement import LEAST_PAIRS, Executed, Measurement, Times, spread
from regalloc_ml.commands.measure.standard_input import standard_input
from regalloc_ml.commands.measure.watch import why_unwatchable
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore

DEFAULT_PAIRS: Final = 15

# Counting is slow, so two runs of each command are enough if their work agrees this closely.
_STEADY_SPREAD: Final = 1e-4
_LEAST_COUNTS: Final = 2
_MOST_COUNTS: Final = 5

Command = str | Sequence[str | os.PathLike[str]]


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
        baseline, candidate: Each a line for the shell, or a list of words. They must succeed. Every run of either
            gets this process's standard input, unless that is a terminal.
        pairs: How often to time them; 0 for never.
        count: Count instructions and data accesses, if valgrind is installed.
        check: Make it an error if they differ in their standard output, or in the files that they write or delete.
        cwd: The folder to run them in.
        progress: Show a progress bar on a terminal.
        on_note: Hears of each slow step.
    """
    folder = None if cwd is None else Path(cwd)
    with standard_input() as given:
        first, second = (Side(as_line(each), folder, given) for each in (baseline, candidate))
        return measure_sides(first, second, pairs, count, check, Reporter(on_note, shows_progress=progress))


def as_line(command: Command) -> str:
    line = command if isinstance(command, str) else shlex.join(os.fspath(word) for word in command)
    if not line.strip():
        raise RegallocError("a command is empty")
    return line


def check_options(pairs: int, counts: bool, checks: bool) -> None:
    check_number("pairs", pairs, whole=True)
    if 0 < pairs < LEAST_PAIRS:
        raise RegallocError(f"an interval takes at least {LEAST_PAIRS} pairs, not {pairs}; 0 does not time")
    if not pairs and not (counts and shutil.which(VALGRIND)):
        raise RegallocError("with no pairs to time and no counts from valgrind, there is nothing to measure")
    if (checks or (counts and shutil.which(VALGRIND))) and (cause := why_unwatchable()):
        raise RegallocError(
            f"the commands' processes and files cannot be watched here: {cause}; --nocheck --nocount only times"
        )


def measure_sides(
    baseline: Side, candidate: Side, pairs: int, counts: bool, checks: bool, reporter: Reporter
) -> Measurement:
    check_options(pairs, counts, checks)
    # These runs also warm the caches.
    equivalence = EquivalenceCheck(baseline, candidate, checks)
    has_valgrind = shutil.which(VALGRIND) is not None
    executed = _count((baseline, candidate), equivalence, checks, reporter) if counts and has_valgrind else []

    # The control is the baseline again.
    sides, shuffler, times = (0, 1, 0), random.Random(), []
    for _ in reporter.track(range(pairs), "Timing"):
        shuffled = {at: equivalence.time(sides[at]) for at in shuffler.sample(range(len(sides)), len(sides))}
        runs = [shuffled[at] for at in range(len(sides))]
        equivalence.check_round(*runs)
        times.append(Times(*(run.seconds for run in runs)))
    equivalence.check_drift()
    return Measurement(
        (baseline.command, candidate.command),
        executed,
        times,
        same_output=True if checks and (equivalence.behaviors[0].printed or equivalence.compared) else None,
        lacks_valgrind=counts and not has_valgrind,
        compared_files=equivalence.compared,
        uncompared_files=sorted(equivalence.uncompared),
    )


def _count(
    sides: Sequence[Side], equivalence: EquivalenceCheck, checks: bool, reporter: Reporter
) -> list[list[dict[str, Executed]]]:
    """For each side, several runs."""
    executed: list[list[dict[str, Executed]]] = [[], []]
    with contextlib.ExitStack() as stack:
        counters = [Counter(*each, stack) for each in zip(sides, equivalence.behaviors, strict=True)]
        for number in range(1, _MOST_COUNTS + 1):
            is_as_usual = []
            for name, counter, runs in zip(("baseline", "candidate"), counters, executed, strict=True):
                reporter.note(
                    f"counting the {name} under valgrind, which makes it about 100 times as slow: run {number}"
                )
                functions, printed = counter.count()
                runs.append(functions)
                is_as_usual.append(printed == equivalence.behaviors[0].printed)
            # Both may print something else there, since valgrind has its own processor and shorter long doubles.
            if checks and len(set(is_as_usual)) > 1:
                raise RegallocError(
                    f"under valgrind, `{sides[is_as_usual.index(False)].command}` prints something else than "
                    "without it, so its counts are of other work; --nocount only times"
                )
            if number == _LEAST_COUNTS and max(map(spread, executed)) <= _STEADY_SPREAD:
                break
    return executed
