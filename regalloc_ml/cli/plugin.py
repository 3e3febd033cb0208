"""Usage: regalloc-ml plugin --policy P --output FILE.so
       regalloc-ml plugin --stop_hosts

Make any policy into one library for your LLVM 22. A build then adds only -fplugin=FILE.so.
It prints the flags that make lld load the library under LTO.

Example:
  regalloc-ml plugin --policy search --output search.so && clang-22 -O2 -fplugin=./search.so -c foo.c
"""

import shlex

from absl import flags as absl_flags

from regalloc_ml.cli.flags import POLICY_HELP, changes_settings, define_settings_flags
from regalloc_ml.cli.main import UsageError, refuse_flags, report
from regalloc_ml.cli.settings import settings_from
from regalloc_ml.commands.plugin import plugin
from regalloc_ml.llvm.plugin.hosts import stop_hosts


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("policy", None, POLICY_HELP, flag_values=flags)
    absl_flags.DEFINE_string("output", None, "The library to write", short_name="o", flag_values=flags)
    absl_flags.DEFINE_boolean(
        "stop_hosts", False, "Stop the resident hosts that plugins have started", flag_values=flags
    )
    define_settings_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough or not (flags.stop_hosts or (flags.policy and flags.output)):
        raise UsageError(
            "plugin needs just --policy P and --output FILE.so (see `regalloc-ml plugin --help`)"
        )
    if flags.stop_hosts:
        refuse_flags(flags, ["policy", "output"], "does not go with --stop_hosts, which stops all")
        stopped = [f"{host.policy} (process {host.pid})" for host in stop_hosts()]
        report(f"stopped the hosts of {', '.join(stopped)}" if stopped else "no host is running")
        return 0
    link_flags = plugin(flags.policy, flags.output, settings_from(flags) if changes_settings(flags) else None)
    report(
        f"wrote {flags.output}; give its path to clang as -fplugin=. Under LTO, link with -fuse-ld=lld and:"
    )
    print(shlex.join(link_flags))
    return 0
