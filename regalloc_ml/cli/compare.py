"""Usage: regalloc-ml compare [TRACES...] --policy A [--policy B ...]

Score the same functions under each policy, against LLVM's heuristic or another --baseline. Lower is better.
Without TRACES, the bundled ones. A function's project is its trace's folder.

Example:
  regalloc-ml compare my-traces --policy linear --policy my-model --min_gain 1
"""

import json
from pathlib import Path

from absl import flags as absl_flags

from regalloc_ml.cli.cluster import define_cluster_flag
from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.cli.settings import POLICY_HELP, Errors, define_backend_flag, define_run_flags, settings_from
from regalloc_ml.policy.policy import HEURISTIC
from regalloc_ml.report.comparison import COLUMNS
from regalloc_ml.report.comparison_page import missing_plots
from regalloc_ml.report.comparison_scores import ALL
from regalloc_ml.report.pages import check_replaceable
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import is_stream
from regalloc_ml.support.outputs import check_writable
from regalloc_ml.workflows.compare import compare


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
    absl_flags.DEFINE_string("csv", None, "Write a row for each function and policy here", flag_values=flags)
    absl_flags.DEFINE_string("html", None, "Write a report with plots here, in one file", flag_values=flags)
    define_backend_flag(flags)
    define_cluster_flag(flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if "" in (*flags.policy, flags.baseline, flags.csv, flags.html):
        raise UsageError("--policy, --baseline, --csv and --html cannot be empty")
    if flags.csv:
        _check_csv(Path(flags.csv))
    if flags.html:
        if flags.csv and Path(flags.html).resolve() == Path(flags.csv).resolve():
            raise UsageError("--csv and --html name the same file")
        check_replaceable(Path(flags.html))
    for output in filter(None, (flags.csv, flags.html)):
        check_writable(Path(output))
    errors = Errors()
    comparison = compare(
        arguments + passthrough,
        flags.policy or [None],
        baseline=flags.baseline,
        backend=flags.backend,
        settings=settings_from(flags),
        workers=flags.workers,
        ray_address=flags.ray_address,
        progress=True,
        on_note=report,
        on_error=errors,
    )
    if errors.status and not len(comparison.scores(comparison.baseline, ALL)):
        return errors.status
    # The files first: a reader such as `head` may close the output.
    if flags.csv:
        comparison.write_csv(flags.csv)
    if flags.html:
        comparison.write_html(flags.html)
        if reason := missing_plots():
            report(reason)
    if flags.json:
        for record in comparison.records():
            print(json.dumps(record))
    else:
        comparison.print()
    if flags.min_gain is not None:
        for reason in comparison.shortfalls(flags.min_gain):
            errors(reason)
    return errors.status


def _check_csv(path: Path) -> None:
    """Before the work rather than after it. Only an earlier comparison is replaced."""
    if not path.parent.is_dir():
        raise RegallocError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not is_stream(path):
        header = ",".join(COLUMNS).encode()
        if path.is_file():
            with path.open("rb") as stream:
                if stream.read(len(header)) in (header, b""):
                    return
        raise RegallocError(f"{path} exists and is not an earlier comparison, so it is not replaced")
