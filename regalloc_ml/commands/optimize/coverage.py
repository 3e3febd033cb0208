"""Refuse a thin profile. A compiler makes code that the profile never saw small and slow, however hot it really is.

The profile's counts reach a finished function only as branch probabilities, which inlining and loop transformations can
distort a hundredfold. So a function that merely seems too cold counts only if the whole profile is too small as well.
"""

import collections
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from regalloc_ml.commands.measure.measurement import Executed, total
from regalloc_ml.search.schedule import executed_instructions
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.terminal import printable_name
from regalloc_ml.trace.files import find_traces, read_trace

_MOST_MISSING: Final = 0.25
_TOO_COLD: Final = 0.02
# Ordinary code has a counter for about every ten instructions.
_MOST_INSTRUCTIONS_PER_COUNT: Final = 100
_NAMED: Final = 3
_UNNAMED: Final = "code without symbols"


def require_coverage(
    run: Mapping[str, Executed],
    programs: Iterable[Path],
    traces: Path,
    command: str,
    own: Mapping[str, int] | None,
) -> None:
    """`run` has the command's real work by symbol, or else by file.

    `own` has the sum of each function's counters, if the profile is of that very command.
    """
    # The code of stripped programs can only be judged as a whole.
    unnamed = {str(path): run.get(str(path), Executed()) for path in programs}
    real = {**run, _UNNAMED: total(unnamed) if unnamed else Executed()}
    expected: dict[str, float] = collections.defaultdict(float)
    for path in find_traces([traces]):
        for stored in read_trace(path).stored:
            name = stored.name.partition(".llvm.")[0]
            instructions = executed_instructions(stored.decode()) if stored.entry_count else 0.0
            # Inlining may have taken all of a function's calls from its entry count.
            has_run = own is not None and stored.entry_count == 0 and own.get(name, 0) > 0
            expected[name if name in run else _UNNAMED] += instructions + has_run
    whole = total({name: real[name] for name in (*expected, _UNNAMED)})
    is_small = own is not None and _MOST_INSTRUCTIONS_PER_COUNT * sum(own.values()) < whole.instructions
    missing = {
        name: real[name].work
        for name, instructions in expected.items()
        if instructions <= is_small * _TOO_COLD * real[name].instructions
    }
    if (share := sum(missing.values()) / (whole.work or 1)) > _MOST_MISSING:
        names = ", ".join(map(printable_name, sorted(missing, key=lambda name: -missing[name])[:_NAMED]))
        cause = (
            "Take it from the same sources and flags, on work like this"
            if own is None
            else "A process may have been unable to write it, or the command did less when it was profiled"
        )
        raise RegallocError(
            f"the profile misses {share:.0%} of the work that `{command}` does in this build's code, above all in "
            f"{names}, so the build would be slow. {cause}"
        )
