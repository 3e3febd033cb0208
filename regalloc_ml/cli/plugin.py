"""Usage: regalloc-ml plugin --policy P --output FILE.so

Compile a frozen policy, or a plan, into one library for your LLVM 22. A build then needs no Python.
It prints the flags that make lld load the library under LTO.

Example:
  regalloc-ml plugin --policy x86-64 --output policy.so && clang-22 -O2 -fplugin=./policy.so -c foo.c
"""

import shlex

from absl import flags as absl_flags

from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.commands.plugin import plugin


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string(
        "policy", None, "A shipped model, or a policy's or plan's folder", flag_values=flags
    )
    absl_flags.DEFINE_string("output", None, "The library to write", short_name="o", flag_values=flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough or not flags.policy or not flags.output:
        raise UsageError(
            "plugin needs just --policy P and --output FILE.so (see `regalloc-ml plugin --help`)"
        )
    link_flags = plugin(flags.policy, flags.output)
    report(
        f"wrote {flags.output}; give its path to clang as -fplugin=. Under LTO, link with -fuse-ld=lld and:"
    )
    print(shlex.join(link_flags))
    return 0
