"""Usage: regalloc-ml explain [TRACES...] --function NAME [--policy A [--policy B]] [--output FILE]
       regalloc-ml explain [TRACES...] --importance [--policy P]

One function's allocation: each split, spill and reload with the range and the decision that caused it, what each
other answer would have scored, and where two policies part. Without TRACES, the bundled ones.

Example:
  regalloc-ml explain traces/x86-64 --function cut_chunks --policy heuristic --policy x86-64 --output page.html
"""

import json
import re
from pathlib import Path
from typing import Final

from absl import flags as absl_flags

from regalloc_ml.cli.flags import POLICY_HELP
from regalloc_ml.cli.main import Errors, UsageError, note_ignored_flags, refuse_flags, report
from regalloc_ml.cli.settings import define_run_flags, run_options, settings_from
from regalloc_ml.commands.explain.explain import explain
from regalloc_ml.commands.explain.explanation import check_output
from regalloc_ml.commands.explain.importance import DEFAULT_FUNCTIONS, feature_importance

_FUNCTION_FLAGS: Final = ("function", "output", "rows", "decision", "all", "code", "budget")
_IMPORTANCE_FLAGS: Final = ("sample", "seed")


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string(
        "function", None, "A symbol, or a C++ name such as Graph::ranks", flag_values=flags
    )
    absl_flags.DEFINE_string("module", None, "Look only in this module", flag_values=flags)
    absl_flags.DEFINE_string("target", None, "Look only at this target's traces", flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "policy", [], f"{POLICY_HELP}; without any, the target's default", flag_values=flags
    )
    absl_flags.DEFINE_multi_string(
        "output", [], "Write everything as .html, or the picture as .svg or .png", flag_values=flags
    )
    absl_flags.DEFINE_string("rows", None, "Draw only the rows FIRST:LAST", flag_values=flags)
    absl_flags.DEFINE_multi_integer(
        "decision", [], "Print this decision's candidates and features", lower_bound=0, flag_values=flags
    )
    absl_flags.DEFINE_boolean("all", False, "Print every range and decision", flag_values=flags)
    absl_flags.DEFINE_boolean("code", False, "Print the code before and after", flag_values=flags)
    absl_flags.DEFINE_integer(
        "budget",
        None,
        "Episodes for trying other answers (default: a few seconds' worth)",
        lower_bound=0,
        flag_values=flags,
    )
    absl_flags.DEFINE_boolean(
        "importance", False, "Instead, rank the policy's features by permuting each", flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "sample", DEFAULT_FUNCTIONS, "Functions to measure importance on", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_integer("seed", 0, "Seeds the sample and the permutations", flag_values=flags)
    define_run_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if "" in (*flags.policy, *flags.output, flags.function):
        raise UsageError("--function, --policy and --output cannot be empty")
    if flags.importance:
        refuse_flags(flags, _FUNCTION_FLAGS, "does not go with --importance")
    else:
        refuse_flags(flags, _IMPORTANCE_FLAGS, "needs --importance")
        note_ignored_flags(flags, ["workers"], "without --importance")
    if flags.json:
        note_ignored_flags(flags, ("all", "code"), "with --json")
    errors = Errors()
    (_rank_features if flags.importance else _explain_function)(flags, arguments + passthrough, errors)
    return errors.status


def _rank_features(flags: absl_flags.FlagValues, traces: list[str], errors: Errors) -> None:
    options = run_options(flags, errors)
    for policy in flags.policy or [None]:
        importance = feature_importance(
            traces,
            policy,
            module=flags.module,
            target=flags.target,
            functions=flags.sample,
            seed=flags.seed,
            **options,
        )
        if flags.json:
            print(*map(json.dumps, importance.records()), sep="\n")
        else:
            importance.print()


def _explain_function(flags: absl_flags.FlagValues, traces: list[str], errors: Errors) -> None:
    if flags.function is None:
        raise UsageError(
            "explain needs --function NAME or --importance; `regalloc-ml allocate --json` lists names"
        )
    if len(flags.policy) > 2:
        raise UsageError("explain takes one --policy or two; `regalloc-ml compare` takes more")
    rows = _parse_rows(flags)
    for output in flags.output:
        check_output(Path(output))
    # Whoever asks for single decisions, and nothing else, need not wait for all the others.
    is_narrow = (flags.decision or flags.code) and not (flags.output or flags.json or flags.all)
    if is_narrow:
        note_ignored_flags(flags, ["budget"], "with only --decision or --code; add --all")
    explanation = explain(
        traces,
        flags.function,
        flags.policy or None,
        module=flags.module,
        target=flags.target,
        settings=settings_from(flags),
        budget=0 if is_narrow else flags.budget,
        decisions=flags.decision,
        progress=True,
        on_note=report,
        on_error=errors,
    )
    for output in flags.output:
        explanation.save(output, rows)
    if flags.json:
        print(*map(json.dumps, explanation.records()), sep="\n")
        return
    if flags.decision or flags.all or not flags.code:
        explanation.print(decisions=flags.decision, everything=flags.all)
    if flags.code:
        explanation.print_code()
    if not (flags.decision or flags.all or flags.code or flags.output):
        report("--decision N, --all and --code print more; --output page.html adds the picture")


def _parse_rows(flags: absl_flags.FlagValues) -> tuple[int, int] | None:
    if flags.rows is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", flags.rows)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--rows must be FIRST:LAST, such as 100:300, not {flags.rows!r}")
    if not flags.output:
        raise UsageError("--rows needs --output")
    return int(match[1]), int(match[2])
