"""Usage: regalloc-ml corpus --output DIR [--split S] [--target T]

Download the standard corpus's pinned source packages, compile them with your LLVM 22, and capture them into
DIR/traces/TARGET-LEVEL/SPLIT/PROJECT. Run it again to go on where it stopped. Train on `train`, choose on
`validation`, and keep `test` for the final measurement. PIP_INDEX_URL names a mirror to download from.

Example:
  regalloc-ml corpus --output corpus --split validation
"""

import json

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_batch_flags
from regalloc_ml.cli.main import Errors, UsageError, report
from regalloc_ml.commands.corpus.build import corpus
from regalloc_ml.commands.corpus.manifest import LEVELS, SPLITS, STANDARD_LEVELS
from regalloc_ml.llvm.toolchain import TARGET_FLAGS


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("output", None, "The folder for the corpus", short_name="o", flag_values=flags)
    for name, known, default in (
        ("split", SPLITS, "all"),
        ("target", TARGET_FLAGS, "x86-64"),
        ("level", LEVELS, ", ".join(STANDARD_LEVELS)),
    ):
        absl_flags.DEFINE_multi_enum(name, [], list(known), f"By default {default}", flag_values=flags)
    absl_flags.DEFINE_multi_string("project", [], "Only this project", flag_values=flags)
    absl_flags.DEFINE_string(
        "manifest", None, "A corpus of your own, like configs/corpus.toml", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "downloads", None, "The folder for the archives (default: DIR/downloads)", flag_values=flags
    )
    define_batch_flags(flags, "project")


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough or not flags.output:
        raise UsageError("corpus takes no arguments, and needs --output DIR")
    errors = Errors()
    built = corpus(
        flags.output,
        splits=flags.split or SPLITS,
        targets=flags.target or ["x86-64"],
        levels=flags.level or STANDARD_LEVELS,
        projects=flags.project,
        manifest=flags.manifest,
        downloads=flags.downloads,
        workers=flags.workers,
        progress=True,
        on_note=report,
        on_error=errors,
    )
    for project in built if flags.json else ():
        print(json.dumps(project._asdict(), default=str))
    return errors.status
