"""Usage: regalloc-ml log FILE...

Print MLGO training logs, ours or LLVM's, as text. An eviction decision shows its unmasked columns.

Example:
  regalloc-ml log logs/foo.evict.log --function main
"""

from absl import flags as absl_flags

from regalloc_ml.cli.main import Errors, UsageError
from regalloc_ml.commands.log import log_lines
from regalloc_ml.support.errors import RegallocError


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("function", None, "Show only the function with this symbol", flag_values=flags)
    absl_flags.DEFINE_boolean("summary", False, "Show one line per function", flag_values=flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if not arguments and not passthrough:
        raise UsageError("log needs a FILE (see `regalloc-ml log --help`)")
    errors = Errors()
    for path in arguments + passthrough:
        try:
            for line in log_lines(path, flags.function, flags.summary):
                print(line)
        except RegallocError as error:
            errors(str(error))
    return errors.status
