"""Usage: regalloc-ml optimize --build COMMAND --run COMMAND --output DIR

Build with a profile, search for better allocations where the heat is, rebuild, and measure that against the plain
profile-guided build. The build must take its compilers from CC and CXX. The tuned build stays in place.

Example:
  regalloc-ml optimize --build 'make -j4' --run './app typical.txt' --workload './app other.txt' --output tuning
"""

import shlex

from absl import flags as absl_flags

from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.cli.measure import define_measuring_flags, measuring_options, show_and_judge
from regalloc_ml.commands.optimize.optimize import DEFAULT_SECONDS, optimize


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("build", None, "Builds the program", flag_values=flags)
    absl_flags.DEFINE_string("run", None, "Runs it on typical work, for the profile", flag_values=flags)
    absl_flags.DEFINE_string(
        "workload", None, "Runs it on other work, for the measurement", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "output",
        None,
        "The folder for the profile, the plan and the report",
        short_name="o",
        flag_values=flags,
    )
    absl_flags.DEFINE_float("seconds", DEFAULT_SECONDS, "About how long to search", 0, flag_values=flags)
    absl_flags.DEFINE_integer(
        "workers", None, "Processes that search (default: one per core)", 1, flag_values=flags
    )
    define_measuring_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough or not (flags.build and flags.run and flags.output):
        raise UsageError("optimize needs --build COMMAND and --run COMMAND, each in quotes, and --output DIR")
    options = {name: getattr(flags, name) for name in ("workload", "seconds", "workers")}
    result = optimize(flags.build, flags.run, flags.output, **options, **measuring_options(flags))
    fields = result._asdict()
    status = show_and_judge(flags, fields.pop("measurement"), fields)
    report(
        f"the tuned build is in place. {result.searched:,} of {result.functions:,} functions were searched, "
        f"and the plan changes {result.improved:,}. The report is {result.report}"
    )
    report(f"in later builds, give clang 22 this flag when it compiles and links: {shlex.quote(result.flag)}")
    return status
