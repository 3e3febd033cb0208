"""Count builds by target and route."""

import collections
from typing import Final

from execution.builds import BROKEN, STOCK_IS_WRONG
from execution.cases import Build

_COLUMNS: Final = ("builds", "served", "fell back", STOCK_IS_WRONG, BROKEN)


class Totals:
    def __init__(self) -> None:
        self.overall = collections.Counter[str]()
        self._rows = collections.defaultdict[tuple[str, str], collections.Counter[str]](collections.Counter)

    def add(self, target: str, build: Build) -> None:
        verdict, served, _ = build.result
        for counts in (self.overall, self._rows[target, build.route]):
            counts.update(
                {"builds": 1, "served": served.functions, "fell back": served.fell_back, verdict: 1}
            )

    def line(self) -> str:
        return ", ".join(f"{name} {self.overall[name]}" for name in _COLUMNS)

    def table(self) -> str:
        lines = [f"{'target':9}{'route':13}{'  '.join(_COLUMNS)}"]
        for (target, route), counts in [*sorted(self._rows.items()), (("all", ""), self.overall)]:
            lines.append(
                f"{target:9}{route:13}" + "  ".join(f"{counts[name]:{len(name)}}" for name in _COLUMNS)
            )
        return "\n".join([*lines, "`served` and `fell back` count functions, and on the channel modules."])
