"""Draw a program, its flags and a policy for each route from a seed, and check those builds."""

import random
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from execution.builds import Builds, Result
from execution.kinds import CSMITH_HEADERS, KINDS
from execution.options import LTO_OPTIONS, draw_options
from execution.platforms import Platform
from execution.program import Program
from execution.routes import DRAW_POLICY, IN_LINKER
from regalloc_ml.support.errors import RegallocError

_LTO: Final = {"thin-lto": "-flto=thin", "full-lto": "-flto=full"}
ROUTES: Final = (*DRAW_POLICY, *_LTO)
_MOST_DRAWS: Final = 30


class Build(NamedTuple):
    """Under LTO, `policy` also names the route by which it enters the linker."""

    route: str
    policy: str
    flags: list[str]
    result: Result


class Case(NamedTuple):
    where: Platform
    kind: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.where.target}-{self.kind}-{self.seed}"

    def missing_part(self) -> str | None:
        if self.kind == "csmith" and not (shutil.which("csmith") and CSMITH_HEADERS.is_dir()):
            return "csmith or its headers are not installed"
        return self.where.missing_part(KINDS[self.kind].is_cpp)

    def check(
        self,
        routes: Sequence[str] = ROUTES,
        *,
        is_unchecked: bool = False,
        policy: str | None = None,
        keep: Path | None = None,
    ) -> list[Build]:
        """A build is the same whichever other routes are asked for. One that stock LTO refuses is left out."""
        with tempfile.TemporaryDirectory() as name:
            folder = keep.absolute() / self.name if keep else Path(name)
            program, flags, plain = self._draw_until_it_runs(folder)
            found = []
            for route in routes:
                draws = random.Random(f"{self.name} {route}")
                builds, carrier = plain, route
                if route in _LTO:
                    extra = draws.choice(LTO_OPTIONS).split() if draws.random() < 0.15 else []
                    builds = Builds(self.where, program, [*flags, _LTO[route], *extra], folder / route)
                    carrier = IN_LINKER[0] if policy else draws.choice(IN_LINKER)
                chosen = policy or DRAW_POLICY[carrier](draws, self.where.target)
                if result := builds.check(carrier, chosen, is_unchecked, plain.stock):
                    label = chosen if carrier == route else f"{chosen} by {carrier}"
                    found.append(Build(route, label, builds.flags, result))
            return found

    def _draw_until_it_runs(self, folder: Path) -> tuple[Program, list[str], Builds]:
        kind, target = KINDS[self.kind], self.where.target
        for attempt in range(_MOST_DRAWS):
            draws = random.Random(f"{self.name} {attempt}")
            program = kind.generate(draws, target)
            options = filter(self.where.has_extensions_for, draw_options(draws, target, kind.favoured))
            flags = [word for option in options for word in option.split()]
            if (builds := Builds(self.where, program, flags, folder)).stock:
                return program, flags, builds
        raise RegallocError(
            f"none of {_MOST_DRAWS} draws for {self.name} builds and runs with the stock compiler"
        )
