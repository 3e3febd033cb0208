"""Usage: regalloc-ml cc [--policy P] -- COMPILER ARGS...

Run a stock clang or llc, with a policy allocating its registers. Under LTO, run the link through it too.
The arguments, environment, output and exit status are the compiler's.

Examples:
  regalloc-ml cc -- clang-22 -O2 -c foo.c
  make -j CC="regalloc-ml cc --policy x86-64-full -- clang-22"
  cmake -B build -DCMAKE_C_COMPILER=clang-22 '-DCMAKE_C_COMPILER_LAUNCHER=regalloc-ml;cc;--'
"""

from typing import Any

from absl import flags as absl_flags

from regalloc_ml.cli.flags import POLICY_HELP, changes_settings, define_settings_flags
from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.commands.cc.launch import launch
from regalloc_ml.commands.cc.routes import AUTO, ROUTES
from regalloc_ml.llvm.launch.stand_in import inherited_environment, stand_in


def define_flags(flags: absl_flags.FlagValues) -> None:
    text = f"{POLICY_HELP} (default: search; with just the channel, x86-64 or else LLVM's heuristic)"
    absl_flags.DEFINE_string("policy", None, text, flag_values=flags)
    absl_flags.DEFINE_enum("route", AUTO, ROUTES, "How the policy enters the compiler", flag_values=flags)
    absl_flags.DEFINE_boolean(
        "strict", False, "Fail if a function gets LLVM's own allocation instead", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "capture", None, "Use no policy, and write a trace of each module into this folder", flag_values=flags
    )
    absl_flags.DEFINE_boolean(
        "verbose", False, "Name the route, and say what the policy did", flag_values=flags
    )
    define_settings_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or not passthrough:
        raise UsageError("cc needs `--` and then the compiler's command (see `regalloc-ml cc --help`)")
    if flags.capture == "":
        raise UsageError("--capture needs a folder")
    options: dict[str, Any] = {name: flags[name].value for name in ("verbose", "route", "strict", "capture")}
    if changes_settings(flags):
        from regalloc_ml.cli.settings import settings_from

        options["settings"] = settings_from(flags)
    return stand_in(
        lambda: launch(passthrough, flags.policy, env=inherited_environment(), note=report, **options)
    )
