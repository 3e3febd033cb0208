"""Usage: regalloc-ml train --gin_file F [--gin_param BINDING...] --output RUN

Train a policy, or resume the run in RUN. The best policy by validation is then RUN itself, which any
command takes as --policy. Percentages compare with LLVM's heuristic, and lower is better. A run lowers LLVM's
score unless you give --cost work.

Example:
  regalloc-ml train --gin_file configs/quick.gin --output runs/quick
"""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from regalloc_ml.cli.export import export_and_report
from regalloc_ml.cli.flags import define_cluster_flag
from regalloc_ml.cli.gin_training import configure
from regalloc_ml.cli.main import UsageError, report
from regalloc_ml.cli.settings import define_run_flags
from regalloc_ml.commands.report.formats import format_change, format_share
from regalloc_ml.policy.policy import HEURISTIC
from regalloc_ml.training.run_folder import Progress, best_round

if TYPE_CHECKING:
    from regalloc_ml.training.run import Round


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("output", None, "The run's folder", flag_values=flags)
    define_cluster_flag(flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough:
        raise UsageError("train takes no arguments; name traces with --gin_param \"Data.traces = ['DIR']\"")
    if not flags.output or not (flags.gin_file or flags.gin_param):
        raise UsageError("train needs --gin_file F, such as configs/quick.gin, and --output RUN")
    training, settings, gin_config = configure(flags, report)
    # TensorFlow takes seconds to import, which --help and a mistyped binding must not.
    from regalloc_ml.training.loop import train

    output = Path(flags.output)
    rounds = train(
        dataclasses.replace(training, export=False),
        output,
        settings,
        workers=flags.workers,
        ray_address=flags.ray_address,
        gin_config=gin_config,
        on_note=report,
    )
    # Closed here, so that an error or Ctrl-C in this loop stops the workers too.
    with contextlib.closing(rounds):
        for finished in rounds:
            if flags.json:
                print(json.dumps(finished._asdict()), flush=True)
            else:
                report(_describe(finished))
    report(_verdict(output, training.start, best_round(output)))
    if training.export:
        export_and_report(
            output,
            output / "export",
            as_json=False,
            settings=settings,
            overwrite=True,
            traces=training.data.traces,
        )
    return 0


def _verdict(output: Path, start: str | None, best: Progress) -> str:
    validation = f"validation {format_change(best.validation - 1)}"
    if best.validation >= 1:
        validation += ", no better than LLVM's heuristic"
    if best.rounds:
        return f"the best policy is {output}, from round {best.rounds} ({validation})"
    held = "an untrained network" if (start or HEURISTIC) == HEURISTIC else f"the starting policy, {start}"
    return f"no round beat the start, so {output} holds {held} ({validation})"


def _describe(finished: "Round") -> str:
    minutes, seconds = divmod(round(finished.seconds), 60)
    parts = [f"round {finished.number}/{finished.total}", f"{minutes}:{seconds:02}", finished.method]
    for name, value in finished.metrics.items():
        if name == "cost":
            parts.append(f"training {format_change(value)}")
        elif name.endswith("/agreement"):
            parts.append(f"{name} {format_share(value)}")
    if finished.validation is not None:
        remark = " (start)" if finished.number == 0 else " (best)" if finished.is_best else ""
        parts.append(f"validation {format_change(finished.validation - 1)}{remark}")
    return "  ".join(parts)
