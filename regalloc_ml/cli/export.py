"""Usage: regalloc-ml export RUN --output DIR

Write a frozen policy and, in evict/ and priority/, what LLVM's own builds take: a SavedModel, a TFLite model
and a C++ file. Each is checked against the frozen policy. RUN is a run, a checkpoint or any frozen policy.
A FILE.rule becomes only the C++ file, with its formula in a form that people can read.

Example:
  regalloc-ml export runs/quick --output my-policy
"""

import json
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_settings_flags
from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.cli.settings import settings_from


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("output", None, "The folder to write", flag_values=flags)
    absl_flags.DEFINE_string("priority", None, "Take the priority model of this policy", flag_values=flags)
    absl_flags.DEFINE_boolean("overwrite", False, "Replace a policy in that folder", flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "traces", [], "Check on these traces instead of the bundled ones", flag_values=flags
    )
    absl_flags.DEFINE_boolean("json", False, "Print one JSON object per checked file", flag_values=flags)
    define_settings_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    sources = arguments + passthrough
    if len(sources) != 1 or not sources[0] or not flags.output:
        raise UsageError("export takes one run or policy, and --output DIR")
    export_and_report(
        sources[0],
        Path(flags.output),
        flags.json,
        settings=settings_from(flags),
        overwrite=flags.overwrite,
        traces=flags.traces,
        priority=flags.priority,
    )
    return 0


def export_and_report(source: str | Path, output: Path, as_json: bool, **options: Any) -> None:
    # Late, so that --help is quick.
    from regalloc_ml.commands.export import export

    for each in export(source, output, on_note=report, **options):
        if as_json:
            print(json.dumps(each._asdict()))
        else:
            rounded = f", {each.differences} of them up to rounding" if each.differences else ""
            report(f"{each.artifact} agrees on {each.observations} observations{rounded}")
    report(f"exported to {output}")
