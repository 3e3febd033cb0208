"""Usage: regalloc-ml fidelity [INPUT...] [--policy P]... [-- COMPILER FLAGS]

Give the twin and your LLVM 22 the same answers, and compare every observation and the final score.
An INPUT is whatever `capture` takes, or traces, whose recorded compiler commands are then run again.
Without any, the bundled traces. For each function that differs, it shows where the two first part.

Example:
  regalloc-ml fidelity foo.c --policy random -- -O2
"""

import collections
import json

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_batch_flags
from regalloc_ml.cli.main import Errors, report
from regalloc_ml.commands.fidelity import DEFAULT_POLICIES, fidelity
from regalloc_ml.commands.report.formats import MISSING, format_share
from regalloc_ml.commands.report.tables import TextTable, print_blocks
from regalloc_ml.support.terminal import harmless


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "policy",
        None,
        f"A policy to compare under (default: {', '.join(DEFAULT_POLICIES)})",
        flag_values=flags,
    )
    absl_flags.DEFINE_float(
        "min_share",
        0.0,
        "Exit non-zero if a share in the table is below this percentage",
        lower_bound=0,
        upper_bound=100,
        flag_values=flags,
    )
    define_batch_flags(flags, "function and policy")


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    errors = Errors()
    # By target and policy, then by whether the function meets a decision and whether it agrees.
    tallies: dict[tuple[str, str], collections.Counter[tuple[bool, bool]]] = {}
    policies = flags.policy or DEFAULT_POLICIES
    for result in fidelity(
        arguments,
        policies,
        passthrough,
        workers=flags.workers,
        progress=True,
        on_error=errors,
        on_note=report,
    ):
        tally = tallies.setdefault((result.target, result.policy), collections.Counter())
        tally[result.decisions > 0, result.difference is None] += 1
        if flags.json:
            print(json.dumps({**result._asdict(), "agrees": result.difference is None}))
        elif result.difference:
            print(harmless(f"{result.module}: {result.function} under {result.policy}: {result.difference}"))

    table = TextTable("", ["Target", "Policy", "Agree, with a decision", "Agree, without one"], [], names=2)
    for (target, policy), tally in tallies.items():
        cells = []
        for decides in (True, False):
            agreeing, count = tally[decides, True], tally[decides, True] + tally[decides, False]
            cells.append(
                f"{agreeing:,} of {count:,} ({format_share(agreeing / count)})" if count else MISSING
            )
            if 100 * agreeing < flags.min_share * count:
                errors(f"{target} under {policy}: only {cells[-1]} agree")
        table.rows.append([target, policy, *cells])
    if tallies and not flags.json:
        print_blocks([table])
    return errors.status
