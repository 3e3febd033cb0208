"""Usage: regalloc-ml optimize --build COMMAND --run COMMAND --output DIR
       regalloc-ml optimize --restore --output DIR

Build with a profile, search for better allocations where the heat is, rebuild, and check and measure that against the
plain profile-guided build. The build must take its compilers from CC and CXX, or be cargo's. However it ends, the tree
holds the tuned build that passed every check, or a plain one. With --restore, make a committed DIR usable here.

Example:
  regalloc-ml optimize --build 'make -j4' --run './app typical.txt' --workload './app other.txt' --output tuning
"""

import json
import shlex
from typing import Any, Final

from absl import flags as absl_flags

from regalloc_ml.cli.main import UsageError, note_ignored_flags, report
from regalloc_ml.cli.measure import define_measuring_flags, measuring_options
from regalloc_ml.commands.optimize.optimize import DEFAULT_SECONDS, optimize, restore_tuning

_TEXTS: Final = {
    "build": "Builds the program",
    "run": "Runs it on typical work, for the profile",
    "workload": "Runs it on other work, for the measurement",
    "test": "Must succeed on the tuned build",
    "prepare": "Is run before each run, workload and test, and is not measured",
    "profile": "Your own instrumented or sampled profile, in place of one from --run",
}
_NUMBERS: Final = ("timeout", "seconds", "budget", "seed", "orders", "workers", "min_gain")


def define_flags(flags: absl_flags.FlagValues) -> None:
    for name, text in _TEXTS.items():
        absl_flags.DEFINE_string(name, None, text, flag_values=flags)
    text = "The folder for the tuning and the report"
    absl_flags.DEFINE_string("output", None, text, short_name="o", flag_values=flags)
    text = "Only make the files that a checkout of DIR lacks"
    absl_flags.DEFINE_boolean("restore", False, text, flag_values=flags)
    text = "Seconds after which any command but the build has failed"
    absl_flags.DEFINE_float("timeout", None, text, flag_values=flags)
    absl_flags.DEFINE_float("seconds", DEFAULT_SECONDS, "About how long to search", 0, flag_values=flags)
    text = "Instead, the hottest function's budget, as for tune; it repeats exactly"
    absl_flags.DEFINE_integer("budget", None, text, 0, flag_values=flags)
    absl_flags.DEFINE_integer("seed", 0, "The search's seed", flag_values=flags)
    text = "Make later builds fail when more than this percentage of the heat no longer matches"
    absl_flags.DEFINE_float("max_stale", None, text, 0, 100, flag_values=flags)
    absl_flags.DEFINE_integer(
        "orders", 0, "Also time both builds in so many link orders", 0, flag_values=flags
    )
    text = "Processes that search (default: one per core)"
    absl_flags.DEFINE_integer("workers", None, text, 1, flag_values=flags)
    define_measuring_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    is_complete = flags.restore or (flags.build and (flags.run or (flags.profile and flags.workload)))
    if arguments or passthrough or not (is_complete and flags.output):
        raise UsageError("optimize needs --build COMMAND and --run COMMAND, each in quotes, and --output DIR")
    if flags.restore:
        note_ignored_flags(flags, [*_TEXTS, *_NUMBERS, "pairs", "count", "check"], "with --restore")
        flag = restore_tuning(flags.output, max_stale=flags.max_stale, on_note=report)
        if flags.json:
            print(json.dumps({"flag": flag}))
        return _recommend(flag)
    options: dict[str, Any] = {
        name: flags[name].value for name in (*_TEXTS, *_NUMBERS, "max_stale", "output")
    }
    result = optimize(**options, **measuring_options(flags))
    if flags.json:
        print(json.dumps(result.record()))
    else:
        result.print()
    if result.flag is None:
        report(
            f"{' and '.join(result.shortfalls)}, so the plain one is back in place. The report is {result.report}"
        )
        return 1
    report(
        f"the tuned build is in place. {result.searched:,} of {result.functions:,} functions were searched, "
        f"and the plan changes {result.improved:,}. The report is {result.report}"
    )
    return _recommend(result.flag)


def _recommend(flag: str) -> int:
    whom = "cargo this flag" if flag.endswith(".toml") else "clang 22 this flag when it compiles and links"
    report(f"in later builds, give {whom}: {shlex.quote(flag)}")
    return 0
