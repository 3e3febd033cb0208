"""Usage: regalloc-ml collect TRACES... --output DIR [--policy P]

Development mode: allocate as `allocate` does, and write MLGO training logs, DIR/MODULE.evict.log and
DIR/MODULE.priority.log. Without TRACES, the bundled ones. A rerun skips the modules that are done.

Example:
  regalloc-ml collect my-traces --output logs --policy heuristic
"""

import json

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_backend_flag, define_cluster_flag, define_policy_flag
from regalloc_ml.cli.main import Errors, UsageError, note_ignored_flags, refuse_flags, report
from regalloc_ml.cli.settings import define_run_flags, run_options
from regalloc_ml.commands.collect.collect import collect, summary
from regalloc_ml.policy.sampled import Sampling


def define_flags(flags: absl_flags.FlagValues) -> None:
    default = Sampling()
    absl_flags.DEFINE_string("output", None, "The folder for the logs", short_name="o", flag_values=flags)
    define_policy_flag(flags)
    absl_flags.DEFINE_boolean("sample", False, "Draw the answers around the model's", flag_values=flags)
    absl_flags.DEFINE_integer("seed", default.seed, "For --sample (default: 0)", flag_values=flags)
    absl_flags.DEFINE_float(
        "temperature", default.temperature, "For --sample: divides the eviction logits", flag_values=flags
    )
    absl_flags.DEFINE_float(
        "deviation", default.deviation, "For --sample: noise on the priority's output", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "logits_name", None, "Google's PPO reads CategoricalProjectionNetwork_logits", flag_values=flags
    )
    absl_flags.DEFINE_boolean("overwrite", False, "Replace the logs that exist", flag_values=flags)
    define_backend_flag(flags)
    define_cluster_flag(flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if not flags.output:
        raise UsageError("collect needs --output DIR")
    if flags.policy == "":
        raise UsageError("--policy is empty")
    if not flags.sample:
        refuse_flags(flags, ["temperature", "deviation"], "needs --sample")
        note_ignored_flags(flags, ["seed"], "without --sample")
    errors = Errors()
    results = collect(
        arguments + passthrough,
        flags.output,
        flags.policy,
        sampling=Sampling(flags.seed, flags.temperature, flags.deviation) if flags.sample else None,
        logits_name=flags.logits_name,
        overwrite=flags.overwrite,
        on_note=report,
        **run_options(flags, errors),
    )
    if flags.json:
        for result in results:
            print(json.dumps(result._asdict(), default=str))
    if results:
        report(f"{flags.output}: {summary(results)}")
    return errors.status
