"""Usage: regalloc-ml compare [TRACES...] --policy A [--policy B ...]

Score the same functions under each policy, against LLVM's heuristic or another --baseline, and show their
work beside the score. Lower is better. Without TRACES, the bundled ones. A function's project is its trace's folder.

Example:
  regalloc-ml compare my-traces --policy linear --policy my-model --min_gain 1
"""

import json
from pathlib import Path

from absl import flags as absl_flags

from regalloc_ml.cli.flags import POLICY_HELP, define_backend_flag, define_cluster_flag
from regalloc_ml.cli.main import Errors, UsageError, command_line, refuse_same_file, report
from regalloc_ml.cli.settings import define_run_flags, run_options
from regalloc_ml.commands.compare.compare import compare
from regalloc_ml.commands.compare.page import missing_plots
from regalloc_ml.commands.compare.scores import ALL, DEFAULT_MAX_STALE, FUNCTIONS, PROJECTS
from regalloc_ml.policy.policy import HEURISTIC
from regalloc_ml.support.outputs import check_replaceable


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "policy", [], f"{POLICY_HELP}; without any, each target's default", flag_values=flags
    )
    absl_flags.DEFINE_string("baseline", HEURISTIC, "The policy to compare with", flag_values=flags)
    absl_flags.DEFINE_float(
        "min_gain",
        None,
        "Exit with 1 unless each policy's geometric mean gains this many percent and its sum is no worse",
        flag_values=flags,
    )
    absl_flags.DEFINE_float(
        "max_stale",
        DEFAULT_MAX_STALE,
        "With this or --min_gain, exit with 1 if more percent of the heat is in functions that a plan does not match",
        0,
        100,
        flag_values=flags,
    )
    absl_flags.DEFINE_string("csv", None, "Write a row for each function and policy here", flag_values=flags)
    absl_flags.DEFINE_string("html", None, "Write a report with plots here, in one file", flag_values=flags)
    absl_flags.DEFINE_string("markdown", None, "Write the figures as Markdown here", flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "group", [], "NAME=A,B,...: policies that are seeds of one method", flag_values=flags
    )
    absl_flags.DEFINE_enum(
        "resample", FUNCTIONS, [FUNCTIONS, PROJECTS], "What the intervals resample", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "validation_of", None, "Take only this run's validation functions", flag_values=flags
    )
    text = "Show how much of the gap between LLVM and the bound each policy closes, with so many seconds for a bound"
    absl_flags.DEFINE_float("bound", None, text, flag_values=flags)
    define_backend_flag(flags)
    define_cluster_flag(flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if "" in (*flags.policy, flags.baseline, flags.csv, flags.html, flags.markdown, flags.validation_of):
        raise UsageError(
            "--policy, --baseline, --csv and --html cannot be empty, nor --markdown and --validation_of"
        )
    refuse_same_file(flags, ["csv", "html", "markdown"])
    for output in filter(None, (flags.csv, flags.html, flags.markdown)):
        check_replaceable(Path(output))
    errors = Errors()
    comparison = compare(
        arguments + passthrough,
        flags.policy or ([] if flags.group else [None]),
        groups=_groups(flags.group),
        resample=flags.resample,
        validation_of=flags.validation_of,
        bound=flags.bound,
        baseline=flags.baseline,
        on_note=report,
        **run_options(flags, errors),
    )
    if errors.status and not len(comparison.scores(comparison.baseline, ALL)):
        return errors.status
    # The files first: a reader such as `head` may close the output.
    if flags.csv:
        comparison.write_csv(flags.csv)
    if flags.markdown:
        comparison.write_markdown(flags.markdown, command_line())
    if flags.html:
        comparison.write_html(flags.html)
        if reason := missing_plots():
            report(reason)
    if flags.json:
        for record in comparison.records():
            print(json.dumps(record))
    else:
        comparison.print()
    if flags.min_gain is not None or flags["max_stale"].present:
        for reason in comparison.shortfalls(flags.min_gain, flags.max_stale):
            errors(reason)
    return errors.status


def _groups(given: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in given:
        name, _, listed = text.partition("=")
        members = [member.strip() for member in listed.split(",")]
        if not name.strip() or not all(members):
            raise UsageError(f"--group takes NAME=A,B,..., not {text!r}")
        groups.setdefault(name.strip(), []).extend(members)
    return groups
