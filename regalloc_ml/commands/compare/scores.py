"""Every function's score under every policy, and the figures drawn from them."""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.commands.compare.subject import Subject
from regalloc_ml.commands.report.changes import ratio
from regalloc_ml.commands.report.statistics import TIE_TOLERANCE, Figures, Floats, Spread, figures, spread
from regalloc_ml.cost.model import Cost
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number

# The functions that meet an eviction decision under the heuristic, and all of them.
DECIDING: Final = "deciding"
ALL: Final = "all"
SCOPES: Final = (DECIDING, ALL)

# What an interval resamples.
FUNCTIONS: Final = "functions"
PROJECTS: Final = "projects"

# How a policy knows a function. Of the shipped models, only the splits of the corpus are recorded.
UNSEEN: Final = ""
TRAINED: Final = "was trained on"
TRAINED_ON_SPLIT: Final = "was trained on a sample of the corpus's train split, which holds"
VALIDATED: Final = "was validated, and so chosen, on"
VALIDATED_ON_SPLIT: Final = "was chosen on the corpus's validation split, which holds"

# With more of the heat stale, in percent, a plan's gain says little about the program.
DEFAULT_MAX_STALE: Final = 10.0

# The sign of a change.
WORSE: Final = 1
BETTER: Final = -1


class Measurement(NamedTuple):
    project: str
    module: str
    function: str
    deciding: bool
    # For each policy.
    costs: Sequence[Cost]
    # Equal for the builds of one function. None is equal to no other.
    identity: bytes | None = None
    # For each policy, whether it is a plan that does not match the function.
    stale: Sequence[bool] = ()
    # The function's work in the profile's run.
    heat: float = 0.0
    # For each policy, if a compiler made the code.
    final_work: Sequence[float] = ()
    # For each policy, such as `TRAINED`.
    seen: Sequence[str] = ()


class Regression(NamedTuple):
    """The `function` of a `project` and `module`, with its `baseline` score, its `score`, and the relative `change`."""

    project: str
    module: str
    function: str
    baseline: float
    score: float
    change: float


class Scores:
    """A function that was built several times counts once: once in each of its projects, and once in all together.

    The methods select by these arguments:
        policy: One of `policies`.
        scope: "deciding" for the functions that meet an eviction decision under the heuristic, or "all".
        project: One of `projects`, or None for all together.
    """

    def __init__(
        self,
        policies: Sequence[str],
        measurements: Sequence[Measurement],
        parts: Sequence[str],
        backend: str,
        *,
        groups: Mapping[str, Sequence[str]] | None = None,
        resample: str = FUNCTIONS,
        subject: Subject | None = None,
        whole_projects: Mapping[str, str] | None = None,
    ) -> None:
        self.groups = {name: tuple(members) for name, members in (groups or {}).items()}
        self.subject = subject or Subject()
        self.policies = tuple(policies)
        self.parts = tuple(parts)
        self.backend = backend
        self.projects = tuple(dict.fromkeys(each.project for each in measurements))
        # A project that was built in several ways has a folder, and so an entry of `projects`, for each.
        wholes = [(whole_projects or {}).get(each.project, each.project) for each in measurements]
        self._whole_project = np.array(wholes, object)
        self.project_count = len(set(wholes))
        self.resample = resample if self.project_count > 1 else FUNCTIONS
        self._functions: list[tuple[str, str, str, bool]] = [
            (each.project, each.module, each.function, each.deciding) for each in measurements
        ]
        self._deciding: NDArray[np.bool_] = np.array([each.deciding for each in measurements], bool)
        self._project = np.array([each.project for each in measurements], object)
        identities = [each.identity or number for number, each in enumerate(measurements)]
        self._first = _firsts(identities)
        self._first_in_project = _firsts(list(zip(identities, self._project, strict=True)))
        shape = len(measurements), len(policies)
        # Both are arrays by policy and function.
        costs = [cost for each in measurements for cost in each.costs]
        self._scores: Floats = np.array([cost.score for cost in costs], float).reshape(shape).T
        table = np.array([cost.parts for cost in costs], float).reshape(*shape, len(parts))
        self._parts: Floats = table.swapaxes(0, 1)
        works = np.array([work for each in measurements for work in each.final_work], float)
        has_work = len(works) > 0 and not np.isnan(works).any()
        self._final_work: Floats | None = works.reshape(shape).T if has_work else None
        self._heat: Floats = np.array([each.heat for each in measurements], float)
        stale = [each.stale or [False] * len(policies) for each in measurements]
        self._stale: NDArray[np.bool_] = np.array(stale, bool).reshape(shape).T
        seen = [each.seen or [UNSEEN] * len(policies) for each in measurements]
        self._seen = np.array(seen, object).reshape(shape).T
        self._figures: dict[tuple[str, str, str | None], Figures] = {}

    @property
    def baseline(self) -> str:
        return self.policies[0]

    @property
    def challengers(self) -> tuple[str, ...]:
        """The other policies; the baseline itself if there are none."""
        return self.policies[1:] or self.policies

    @property
    def several_projects(self) -> tuple[str, ...]:
        """`projects`; none if there is just one, whose figures are those of all together."""
        return self.projects if len(self.projects) > 1 else ()

    def scores(self, policy: str, scope: str = ALL, project: str | None = None) -> Floats:
        """Each function's score, in the order of the traces."""
        scores: Floats = self._scores[self._number(policy), self._selection(scope, project)]
        return scores

    def figures(self, policy: str, scope: str = DECIDING, project: str | None = None) -> Figures:
        """The changes against the baseline."""
        key = (policy, scope, project)
        if key not in self._figures:
            self._figures[key] = self._against_baseline(self._scores, *key)
        return self._figures[key]

    def final_work(self, policy: str, scope: str = DECIDING, project: str | None = None) -> Figures | None:
        """The changes in the work of the finished machine code; None on the twin, which has no such code."""
        works = self._final_work
        return None if works is None else self._against_baseline(works, policy, scope, project)

    def _against_baseline(self, costs: Floats, policy: str, scope: str, project: str | None) -> Figures:
        selection = self._selection(scope, project)
        projects = self._whole_project[selection] if self.resample == PROJECTS and project is None else None
        return figures(costs[self._number(policy), selection], costs[0, selection], projects)

    def spread(
        self, group: str, scope: str = DECIDING, project: str | None = None, final_work: bool = False
    ) -> Spread | None:
        """Among the seeds of one of `groups`, of the score or the `final_work`; None if there are no such figures."""
        if group not in self.groups:
            raise RegallocError(f"there is no group {group!r}; the groups are {list(self.groups)}")
        measure = self.final_work if final_work else self.figures
        found = (measure(policy, scope, project) for policy in self.groups[group])
        changes = [each.geomean for each in found if each and each.geomean is not None]
        return spread(changes) if changes else None

    def stale_share(self, policy: str, scope: str = ALL, project: str | None = None) -> float:
        """The part of the profile's heat that lies in functions which a plan does not match."""
        selection = self._builds(scope, project)
        heat = self._heat[selection]
        return float(heat[self._stale[self._number(policy), selection]].sum() / (heat.sum() or 1.0))

    def seen(self, policy: str, scope: str = ALL, project: str | None = None) -> dict[str, int]:
        """How many of the functions the policy knows from its training, by the way in which it knows them."""
        ways = self._seen[self._number(policy), self._selection(scope, project)]
        return dict(collections.Counter(way for way in ways if way != UNSEEN))

    def repeats(self, scope: str = ALL, project: str | None = None) -> int:
        """How many further builds of the counted functions there were."""
        return int(self._builds(scope, project).sum() - self._selection(scope, project).sum())

    def split(self, policy: str, scope: str = DECIDING, project: str | None = None) -> dict[str, float]:
        """The summed score by `parts`."""
        sums = self._parts[self._number(policy), self._selection(scope, project)].sum(axis=0)
        return dict(zip(self.parts, sums.tolist(), strict=True))

    def regressions(
        self,
        policy: str,
        count: int = 5,
        scope: str = ALL,
        project: str | None = None,
        by_ratio: bool = False,
    ) -> list[Regression]:
        """The `count` functions that lose the most score or, `by_ratio`, the largest part of theirs."""
        return self._furthest(policy, count, self._selection(scope, project), by_ratio, WORSE)

    def extremes(self, policy: str, count: int, direction: int) -> list[Regression]:
        """The `count` functions that get `WORSE`, or `BETTER`, by the most score; then those by the largest ratio."""
        chosen = (
            self._furthest(policy, count, self._first, by_ratio, direction) for by_ratio in (False, True)
        )
        return list(dict.fromkeys(each for functions in chosen for each in functions))

    def shortfalls(self, min_gain: float | None, max_stale: float = DEFAULT_MAX_STALE) -> list[str]:
        """Why each policy that misses a gain of `min_gain` percent does so.

        The geometric mean over the deciding functions must gain that much. And the sum over all functions
        must not get worse, or no more than a negative `min_gain` allows. A plan also fails if more than
        `max_stale` percent of the heat is stale; without a `min_gain`, only that is tested.
        """
        check_number("max_stale", max_stale, high=100)
        reasons = [
            f"{policy}: {self.stale_share(policy):.1%} of the heat is stale, more than {max_stale:g}%"
            for policy in self.challengers
            if self.stale_share(policy) > max_stale / 100
        ]
        if min_gain is None:
            return reasons
        check_number("min_gain", min_gain, low=-math.inf)
        for policy in self.challengers:
            for label, change, wanted in (
                ("geometric mean", self.figures(policy).geomean, min_gain),
                ("sum", self.figures(policy, ALL).sum, min(min_gain, 0.0)),
            ):
                if change is None:
                    reasons.append(f"{policy}: there are no functions to take the {label} of")
                elif not -change + TIE_TOLERANCE >= wanted / 100:
                    reasons.append(f"{policy}: the {label} gains {0 - change:.2%}, less than {wanted:g}%")
        return reasons

    def records(self) -> list[dict[str, Any]]:
        """The figures for each policy, scope and project, as JSON; `project` is None for all together."""
        return [
            {
                "policy": policy,
                "baseline": self.baseline,
                "backend": self.backend,
                "scope": scope,
                "project": project,
                **self.figures(policy, scope, project)._asdict(),
                "repeats": self.repeats(scope, project),
                "stale": self.stale_share(policy, scope, project),
                "seen": sum(self.seen(policy, scope, project).values()),
                **self._final_work_fields(policy, scope, project),
                **self.split(policy, scope, project),
                **self._group_fields(policy, scope, project),
                "resample": self.resample if project is None else FUNCTIONS,
                **self.subject._asdict(),
                "regressions": [each._asdict() for each in self.regressions(policy, 5, scope, project)],
            }
            for project in (None, *self.projects)
            for scope in SCOPES
            for policy in self.policies
        ]

    def _group_fields(self, policy: str, scope: str, project: str | None) -> dict[str, Any]:
        group = next((name for name, members in self.groups.items() if policy in members), None)
        found = None if group is None else self.spread(group, scope, project)
        return {"group": group} | {f"group_{name}": found and getattr(found, name) for name in Spread._fields}

    def _final_work_fields(self, policy: str, scope: str, project: str | None) -> dict[str, Any]:
        if (work := self.final_work(policy, scope, project)) is None:
            return {}
        changes = {f"final_work_{name}": value for name, value in work._asdict().items()}
        return {"final_work": changes.pop("final_work_score"), **changes}

    def _furthest(
        self, policy: str, count: int, selection: NDArray[np.bool_], by_ratio: bool, direction: int
    ) -> list[Regression]:
        scores, baselines = self._scores[self._number(policy)], self._scores[0]
        changes = ratio(scores, baselines) - 1
        moved = np.flatnonzero((direction * changes > TIE_TOLERANCE) & selection)
        distances = direction * (changes if by_ratio else scores - baselines)
        return [
            Regression(*self._functions[at][:3], float(baselines[at]), float(scores[at]), float(changes[at]))
            for at in map(int, moved[np.argsort(-distances[moved], kind="stable")[:count]])
        ]

    def _number(self, policy: str) -> int:
        if policy not in self.policies:
            raise RegallocError(f"{policy!r} was not compared; the policies are {', '.join(self.policies)}")
        return self.policies.index(policy)

    def _selection(self, scope: str, project: str | None) -> NDArray[np.bool_]:
        return self._builds(scope, project) & (self._first if project is None else self._first_in_project)

    def _builds(self, scope: str, project: str | None) -> NDArray[np.bool_]:
        if scope not in SCOPES:
            raise RegallocError(f"the scope must be {' or '.join(SCOPES)}, not {scope!r}")
        if project is not None and project not in self.projects:
            raise RegallocError(f"there is no project {project!r}; they are {', '.join(self.projects)}")
        selected = self._deciding | (scope == ALL)
        if project is not None:
            selected &= self._project == project
        return selected


def _firsts(keys: Sequence[Hashable]) -> NDArray[np.bool_]:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, at) == at for at, key in enumerate(keys)], bool)
