"""Usage: regalloc-ml measure --baseline COMMAND --candidate COMMAND

Check that two commands print and write the same, count the instructions and data accesses that each executes, and
time them in shuffled pairs. Each is a line for the shell, and every run gets the same standard input. Without
valgrind, they are only timed. Lower is better.

Example:
  regalloc-ml measure --baseline 'plain/app input.txt' --candidate 'tuned/app input.txt' --min_gain 0
"""

import json
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from regalloc_ml.cli.main import Errors, UsageError, report
from regalloc_ml.commands.measure.measure import DEFAULT_PAIRS, measure
from regalloc_ml.support.outputs import check_replaceable


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("baseline", None, "The command to compare with", flag_values=flags)
    absl_flags.DEFINE_string("candidate", None, "The command to judge", flag_values=flags)
    absl_flags.DEFINE_string("html", None, "Write a report here, in one file", flag_values=flags)
    define_measuring_flags(flags)


def define_measuring_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_integer(
        "pairs", DEFAULT_PAIRS, "How often to time both; 0 for never", 0, flag_values=flags
    )
    absl_flags.DEFINE_boolean("count", True, "Count real work under valgrind", flag_values=flags)
    absl_flags.DEFINE_boolean("check", True, "Fail unless both print and write the same", flag_values=flags)
    text = "Exit with 1 unless the work, or without counts the time, falls by this many percent"
    absl_flags.DEFINE_float("min_gain", None, text, flag_values=flags)
    absl_flags.DEFINE_boolean("json", False, "Print one JSON object", flag_values=flags)


def measuring_options(flags: absl_flags.FlagValues) -> dict[str, Any]:
    return {name: flags[name].value for name in ("pairs", "count", "check")} | {
        "progress": True,
        "on_note": report,
    }


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough or not (flags.baseline and flags.candidate):
        raise UsageError("measure needs --baseline COMMAND and --candidate COMMAND, each in quotes")
    if flags.html is not None:
        check_replaceable(Path(flags.html))
    measurement = measure(flags.baseline, flags.candidate, **measuring_options(flags))
    if flags.html:
        measurement.write_html(flags.html)
    if flags.json and flags.count and measurement.work is None:
        report("valgrind is not installed, so the commands were only timed")
    if flags.json:
        print(json.dumps(measurement.record()))
    else:
        measurement.print()
    errors = Errors()
    for reason in () if flags.min_gain is None else measurement.shortfalls(flags.min_gain):
        errors(reason)
    return errors.status
