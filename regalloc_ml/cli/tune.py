"""Usage: regalloc-ml tune TRACES... --output PLAN [--budget N]

Search and refine each function's allocation on the twin, and write the best to the folder PLAN.
A new plan lowers work, and an existing one keeps its cost, unless --cost says otherwise.
PLAN then serves as a policy, also for `cc`. Running it again resumes the plan, or with a larger budget improves it.

Example:
  regalloc-ml tune my-traces --output plan && regalloc-ml cc --policy plan -- clang-22 -O2 -c foo.c
"""

import json

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_cluster_flag
from regalloc_ml.cli.main import Errors, UsageError, note_ignored_flags, report
from regalloc_ml.cli.settings import define_run_flags, run_options
from regalloc_ml.commands.tune import DEFAULT_BUDGET, MAX_SECONDS, tune


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("output", None, "The plan's folder", short_name="o", flag_values=flags)
    absl_flags.DEFINE_integer(
        "budget",
        DEFAULT_BUDGET,
        "Search for each function, in units of about an episode, earlier runs included",
        lower_bound=0,
        flag_values=flags,
    )
    absl_flags.DEFINE_float(
        "seconds",
        None,
        "Instead, search about this long, mostly on hot functions",
        0,
        MAX_SECONDS,
        flag_values=flags,
    )
    text = "Then give each function to the solver for at most so many seconds"
    absl_flags.DEFINE_float("solve", None, text, flag_values=flags)
    absl_flags.DEFINE_integer("seed", 0, "The search's seed", flag_values=flags)
    absl_flags.DEFINE_boolean(
        "prune", False, "Drop the plan's entries that match none of TRACES", flag_values=flags
    )
    absl_flags.DEFINE_boolean(
        "only_new", False, "Search only the functions that the plan lacks", flag_values=flags
    )
    define_cluster_flag(flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if not arguments or not flags.output:
        raise UsageError("tune needs TRACES and --output PLAN (see `regalloc-ml tune --help`)")
    if flags.seconds is not None:
        note_ignored_flags(flags, ["budget"], "with --seconds")
    errors = Errors()
    tuning = tune(
        arguments + passthrough,
        flags.output,
        flags.budget,
        seconds=flags.seconds,
        solve=flags.solve,
        seed=flags.seed,
        prune=flags.prune,
        only_new=flags.only_new,
        on_note=report,
        **run_options(flags, errors),
    )
    for entry in tuning.entries if flags.json else ():
        scores = {"score": entry.score, "heuristic_score": entry.heuristic_score}
        facts = {"episodes": entry.episodes, "cost": tuning.cost.name, "stopped": entry.search.get("stopped")}
        print(json.dumps({"function": entry.name, **scores, **facts}))
    report(
        f"{flags.output} answers for these {len(tuning.entries):,} functions; the {len(tuning.searched):,} that "
        f"were searched are {tuning.gain:.2%} below the heuristic in {tuning.cost.noun} (geometric mean)"
    )
    return errors.status
