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
from regalloc_ml.commands.allocate.summary import AllocationSummary


def define_flags(flags: absl_flags.FlagValues) -> None:
    define_policy_flag(flags)
    absl_flags.DEFINE_boolean("check", True, "Prove each allocation equal to its input", flag_values=flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if flags.policy == "":
        raise UsageError("--policy is empty")
    errors = Errors()
    options = run_options(flags, errors)
    summary = AllocationSummary(options["settings"].weights)
    traces = arguments + passthrough
    for result in allocate(
        traces, flags.policy, check=flags.check, baseline=not flags.json, on_note=report, **options
    ):
        if result.error:
            errors(f"{result.trace}: {result.error}")
        if flags.json:
            print(json.dumps(result.record()))
        else:
            summary.add(result)
    if not flags.json and (summary.functions or not errors.status):
        summary.print()
    return errors.status
