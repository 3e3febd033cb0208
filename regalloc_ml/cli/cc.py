"""Usage: regalloc-ml cc [--policy P] -- COMPILER ARGS...

Run a stock clang or llc, with a policy answering its register allocator's questions.
The arguments, environment, output and exit status are the compiler's.

Examples:
  regalloc-ml cc --policy linear -- clang-22 -O2 -c foo.c
  make -j CC="regalloc-ml cc --policy linear -- clang-22"
  cmake -B build -DCMAKE_C_COMPILER=clang-22 '-DCMAKE_C_COMPILER_LAUNCHER=regalloc-ml;cc;--policy;linear;--'
"""

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_policy_flag
from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.llvm.channel.stand_in import inherited_environment, stand_in
from regalloc_ml.llvm.launcher import launch


def define_flags(flags: absl_flags.FlagValues) -> None:
    define_policy_flag(flags)
    absl_flags.DEFINE_boolean(
        "verbose", False, "Say which policy ran and how many decisions it made", flag_values=flags
    )


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or not passthrough:
        raise UsageError("cc needs `--` and then the compiler's command (see `regalloc-ml cc --help`)")
    return stand_in(
        lambda: launch(
            passthrough, flags.policy, env=inherited_environment(), note=report, verbose=flags.verbose
        )
    )
