"""Usage: regalloc-ml allocate [TRACES...] [--policy P]

Release mode: allocate every function under a policy, check the result and score it. Lower is better.
TRACES are files or folders; without any, the bundled ones. The table compares with LLVM's heuristic.

Example:
  regalloc-ml allocate my-traces --policy linear
"""

import json

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_policy_flag
from regalloc_ml.cli.main import Errors, UsageError, report
from regalloc_ml.cli.settings import define_run_flags, run_options
from regalloc_ml.commands.allocate.allocate import allocate
from regalloc_ml.commands.allocate.allocation import Allocation
from regalloc_ml.commands.allocate.summary import AllocationSummary


def define_flags(flags: absl_flags.FlagValues) -> None:
    define_policy_flag(flags)
    absl_flags.DEFINE_boolean("check", True, "Prove each allocation equal to its input", flag_values=flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if flags.policy == "":
        raise UsageError("--policy is empty")
    errors, summary = Errors(), AllocationSummary()
    for result in allocate(
        arguments + passthrough,
        flags.policy,
        check=flags.check,
        baseline=not flags.json,
        on_note=report,
        **run_options(flags, errors),
    ):
        if result.error:
            errors(f"{result.trace}: {result.error}")
        if flags.json:
            print(json.dumps(_fields(result)))
        else:
            summary.add(result)
    if not flags.json and (summary.functions or not errors.status):
        summary.print()
    return errors.status


def _fields(result: Allocation) -> dict[str, object]:
    fields = result._asdict()
    del fields["baseline"]
    return {**fields, "trace": str(result.trace), "counts": result.counts and result.counts._asdict()}
