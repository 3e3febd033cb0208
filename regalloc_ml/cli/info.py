"""Usage: regalloc-ml info [--json]

Say what was found of LLVM, valgrind and the extras, which routes and commands that allows, and what to install
for the rest. List the resident hosts that are running.

Example:
  regalloc-ml info
"""

import json

from absl import flags as absl_flags

from regalloc_ml.cli.main import UsageError
from regalloc_ml.commands.info import info


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_boolean("json", False, "Print one JSON object", flag_values=flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough:
        raise UsageError("info takes no arguments")
    if flags.json:
        print(json.dumps(info().record()))
    else:
        info().print()
    return 0
