"""Draw a program from a seed, and flags and a policy for each route, and check those builds."""

import random
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from execution.builds import Builds, Result
from execution.kinds import CSMITH_HEADERS, KINDS
from execution.options import LTO_OPTION, draw_options
from execution.platforms import Platform
from execution.routes import DRAW_POLICY, IN_LINKER
from regalloc_ml.llvm.launch.route import APPLY
from regalloc_ml.support.errors import RegallocError

_LTO: Final = {"thin-lto": "-flto=thin", "full-lto": "-flto=full"}
ROUTES: Final = (*DRAW_POLICY, *_LTO)
_MOST_DRAWS: Final = 5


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

    def builds(self, folder: Path) -> Builds:
        """Some of csmith's programs never end."""
        for attempt in range(_MOST_DRAWS):
            program = KINDS[self.kind].generate(random.Random(f"{self.name} {attempt}"), self.where.target)
            if (builds := Builds(self.where, program, folder)).reference.status == 0:
                return builds
        raise RegallocError(f"none of {_MOST_DRAWS} programs for {self.name} ends well")

    def check(
        self,
        routes: Sequence[str] = ROUTES,
        *,
        is_unchecked: bool = False,
        policy: str | None = None,
        keep: Path | None = None,
    ) -> list[Build]:
        """A build does not depend on the other routes. It is left out if stock fails with every draw of flags."""
        with tempfile.TemporaryDirectory() as name:
            builds = self.builds(keep.absolute() / self.name if keep else Path(name))
            return list(filter(None, (self._check(builds, route, policy, is_unchecked) for route in routes)))

    def _check(self, builds: Builds, route: str, policy: str | None, is_unchecked: bool) -> Build | None:
        target = self.where.target
        for attempt in range(_MOST_DRAWS):
            draws = random.Random(f"{self.name} {route} {attempt}")
            options, carrier = draw_options(draws, target, KINDS[self.kind].favoured), route
            if route in _LTO:
                options += [_LTO[route], *[LTO_OPTION] * (draws.random() < 0.15)]
                carrier = APPLY if policy else draws.choice(IN_LINKER)
            flags = [
                word for option in filter(self.where.has_extensions_for, options) for word in option.split()
            ]
            chosen = policy or DRAW_POLICY[carrier](draws, target)
            if result := builds.check(flags, carrier, chosen, is_unchecked):
                return Build(route, chosen if carrier == route else f"{chosen} by {carrier}", flags, result)
        return None
