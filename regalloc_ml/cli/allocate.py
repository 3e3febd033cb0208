"""Usage: regalloc-ml allocate [TRACES...] [--policy P]

Release mode: allocate every function under a policy, check the result and score it. Lower is better.
TRACES are files or folders; without any, the bundled ones. The table compares with LLVM's heuristic.

Example:
  regalloc-ml allocate my-traces --policy linear
"""

import json

from absl import flags as absl_flags

from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.cli.settings import define_run_flags, settings_from
from regalloc_ml.report.allocation import Allocation
from regalloc_ml.report.summary import AllocationSummary
from regalloc_ml.workflows.allocate import allocate


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string(
        "policy",
        None,
        "heuristic, random[:SEED], a shipped model or a folder (default: the target's model, else heuristic)",
        flag_values=flags,
    )
    absl_flags.DEFINE_boolean("check", True, "Prove each allocation equal to its input", flag_values=flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    failures = 0

    def fail(message: str) -> None:
        nonlocal failures
        failures += 1
        report(message)

    if flags.policy == "":
        raise UsageError("--policy is empty")
    summary = AllocationSummary()
    for result in allocate(
        arguments + passthrough,
        flags.policy,
        settings=settings_from(flags),
        workers=flags.workers,
        check=flags.check,
        baseline=not flags.json,
        progress=True,
        on_note=report,
        on_error=fail,
    ):
        if result.error:
            fail(f"{result.trace}: {result.error}")
        if flags.json:
            print(json.dumps(_fields(result)))
        else:
            summary.add(result)
    if not flags.json and (summary.functions or not failures):
        summary.print()
    return 1 if failures else 0


def _fields(result: Allocation) -> dict[str, object]:
    fields = result._asdict()
    del fields["baseline"]
    return {**fields, "trace": str(result.trace), "counts": result.counts and result.counts._asdict()}
