"""Usage: regalloc-ml capture INPUT... --output DIR [-- COMPILER FLAGS]

Compile each module with your LLVM 22 and write what its register allocator is given to DIR/MODULE.trace.
An INPUT is a C, C++, .ll, .bc or .mir file, a folder of these, a compile_commands.json or an MLGO corpus.
The compiler flags are clang's for sources and llc's for IR; without an -O flag, -O2 is added.

Example:
  regalloc-ml capture foo.c --output my-traces -- -O2 -Iinclude
"""

import json
import os

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_batch_flags
from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.commands.capture import capture
from regalloc_ml.commands.report.formats import counted


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("output", None, "The folder for the traces", short_name="o", flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "profile_map",
        [],
        "OLD=NEW: a profile, or its folder, that was recorded as OLD is now NEW",
        flag_values=flags,
    )
    define_batch_flags(flags, "module")


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if not arguments:
        raise UsageError("capture needs an INPUT (see `regalloc-ml capture --help`)")
    if not flags.output:
        raise UsageError("capture needs --output DIR, before any `--`")
    profile_map = dict(map(_old_and_new, flags.profile_map))
    results = capture(
        arguments, flags.output, passthrough, workers=flags.workers, profile_map=profile_map, on_note=report
    )
    for result in results:
        if result.error:
            report(result.error)
        if flags.json:
            trace = str(result.trace) if result.trace else None
            print(json.dumps({**result._asdict(), "trace": trace, "error": result.error or None}))
    failures = sum(not result.trace for result in results)
    if failures < len(results):
        functions = counted(sum(result.functions for result in results), "function")
        modules = counted(len(results) - failures, "module")
        failed = f"; {failures} failed" if failures else ""
        report(f"captured {functions} of {modules} into {flags.output}{failed}")
    return 1 if any(result.error for result in results) else 0


def _old_and_new(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise UsageError(f"--profile_map needs OLD=NEW, not {text!r}")
    return old, os.path.expanduser(new)
