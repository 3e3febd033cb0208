"""Usage: regalloc-ml collect TRACES... --output DIR [--policy P] [--regrets]

Development mode: allocate as `allocate` does, and write MLGO training logs, DIR/MODULE.evict.log and
DIR/MODULE.priority.log. Without TRACES, the bundled ones. A rerun skips the modules that are done.

With --regrets, fork sampled decisions instead, and write what each answer to them costs to
DIR/KIND/*.parquet, for pandas or for the training stage Offline.

Example:
  regalloc-ml collect my-traces --output logs --policy heuristic
  regalloc-ml collect my-traces --output regrets --regrets --decision evict --cost work
"""

import json
from typing import Any

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_backend_flag, define_cluster_flag, define_policy_flag
from regalloc_ml.cli.main import Errors, UsageError, note_ignored_flags, refuse_flags, report
from regalloc_ml.cli.settings import define_run_flags, run_options
from regalloc_ml.commands.backends import TWIN
from regalloc_ml.commands.collect import collect, regrets
from regalloc_ml.policy.sampled import Sampling


def define_flags(flags: absl_flags.FlagValues) -> None:
    default = Sampling()
    absl_flags.DEFINE_string(
        "output", None, "The folder for the logs or regrets", short_name="o", flag_values=flags
    )
    define_policy_flag(flags)
    absl_flags.DEFINE_boolean("sample", False, "Draw the answers around the model's", flag_values=flags)
    absl_flags.DEFINE_integer(
        "seed", default.seed, "For --sample and --regrets (default: 0)", flag_values=flags
    )
    absl_flags.DEFINE_float(
        "temperature", default.temperature, "For --sample: divides the eviction logits", flag_values=flags
    )
    absl_flags.DEFINE_float(
        "deviation", default.deviation, "For --sample: noise on the priority's output", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "logits_name", None, "Google's PPO reads CategoricalProjectionNetwork_logits", flag_values=flags
    )
    absl_flags.DEFINE_boolean(
        "regrets", False, "Store the costs of forked answers, not logs", flag_values=flags
    )
    absl_flags.DEFINE_multi_string(
        "decision", [], "For --regrets: a kind to fork (default: all that are asked)", flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "samples",
        regrets.DEFAULT_SAMPLES,
        "For --regrets: decisions of a kind in a function",
        1,
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "answers",
        None,
        "For --regrets: answers to try at each (default: all columns, or 7 numbers)",
        2,
        flag_values=flags,
    )
    absl_flags.DEFINE_boolean("overwrite", False, "Replace the logs or regrets that exist", flag_values=flags)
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
    if flags.regrets:
        refuse_flags(flags, ["logits_name"], "is for logs, not for --regrets")
        if flags.backend != TWIN:
            raise UsageError("--regrets needs the twin, since a compiler's allocation cannot be forked")
    else:
        refuse_flags(flags, ["decision", "samples", "answers"], "needs --regrets")
        note_ignored_flags(flags, [] if flags.sample else ["seed"], "without --sample")
    errors = Errors()
    given = arguments + passthrough, flags.output, flags.policy
    options: dict[str, Any] = run_options(flags, errors) | {
        "sampling": Sampling(flags.seed, flags.temperature, flags.deviation) if flags.sample else None,
        "overwrite": flags.overwrite,
        "on_note": report,
    }
    if flags.regrets:
        del options["backend"]
        options |= {"decisions": flags.decision, "samples": flags.samples, "answers": flags.answers}
        parts = regrets.collect_regrets(*given, seed=flags.seed, **options)
        records, summary = [each._asdict() for each in parts], regrets.summary(parts)
    else:
        logs = collect.collect(*given, logits_name=flags.logits_name, **options)
        records, summary = [each._asdict() for each in logs], collect.summary(logs)
    for record in records if flags.json else ():
        print(json.dumps(record, default=str))
    if records:
        report(f"{flags.output}: {summary}")
    return errors.status
