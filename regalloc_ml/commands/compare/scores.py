"""Every function's score and work under every policy, and the figures drawn from them."""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.commands.backends import LLVM
from regalloc_ml.commands.compare.gap import Gap, GapEnds, measure_gap
from regalloc_ml.commands.compare.origins import Subject
from regalloc_ml.commands.report.changes import ratio
from regalloc_ml.commands.report.statistics import TIE_TOLERANCE, Figures, Floats, Spread, figures, spread
from regalloc_ml.cost.model import Cost, CostModel
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number

# The two measures: the cost that was chosen, and work. The twin estimates work, and a compiler counts it.
SCORE: Final = "score"
WORK: Final = "work"
WORK_MODEL: Final = WorkWeights()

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


class PolicyResult(NamedTuple):
    """One function under one policy."""

    score: Cost
    work: Cost
    # Whether the policy is a plan that does not match the function.
    is_stale: bool = False
    # Whether its priorities lost their order.
    lost_order: bool = False
    # Why the compiler kept LLVM's own allocation, unless for being stale.
    refusal: str | None = None


class ScoredFunction(NamedTuple):
    function: str
    # Whether it meets an eviction decision under the heuristic.
    deciding: bool
    # For each policy.
    results: Sequence[PolicyResult]
    # Equal for the builds of one function. An empty one is equal to no other.
    identity: bytes = b""
    # The function's work in the profile's run.
    heat: float = 0.0
    # Why its results mean nothing: under some policy, LLVM's allocator breaks it.
    fault: str | None = None
    # By measure, where a bound was asked for and there is one.
    limits: Mapping[str, GapEnds] | None = None
    # A worker does not know the rest.
    project: str = ""
    module: str = ""
    # For each policy, such as `TRAINED`.
    seen: Sequence[str] = ()


class Measure(NamedTuple):
    """The score or the work. The arrays are by policy and function, and `parts` then by the model's parts."""

    noun: str
    model: CostModel
    totals: Floats
    parts: Floats


class Regression(NamedTuple):
    """A function that a policy changes.

    Attributes:
        project, module, function: Which.
        baseline, score, change: Its score under the baseline and under the policy, and the relative change.
        work_change: The relative change in its work; None if that is unknown.
    """

    project: str
    module: str
    function: str
    baseline: float
    score: float
    change: float
    work_change: float | None = None


class Scores:
    """A function that was built several times counts once: once in each of its projects, and once in all together.

    The methods select by these arguments:
        policy: One of `policies`.
        scope: "deciding" for the functions that meet an eviction decision under the heuristic, or "all".
        project: One of `projects`, or None for all together.
        measure: "score" for the chosen cost, or "work".
    """

    def __init__(
        self,
        policies: Sequence[str],
        functions: Sequence[ScoredFunction],
        cost: CostModel,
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
        self.cost, self.parts = cost, cost.part_names
        self.backend = backend
        self.projects = tuple(dict.fromkeys(each.project for each in functions))
        # A project that was built in several ways has a folder, and so an entry of `projects`, for each.
        wholes = [(whole_projects or {}).get(each.project, each.project) for each in functions]
        self._whole_project = np.array(wholes, object)
        self.project_count = len(set(wholes))
        self.resample = resample if self.project_count > 1 else FUNCTIONS
        self._functions = functions
        self._deciding: NDArray[np.bool_] = np.array([each.deciding for each in functions], bool)
        self._project = np.array([each.project for each in functions], object)
        identities = [each.identity or number for number, each in enumerate(functions)]
        self._first = _firsts(identities)
        self._first_in_project = _firsts(list(zip(identities, self._project, strict=True)))
        self._heat: Floats = np.array([each.heat for each in functions], float)
        self._stale = self._by_policy([[own.is_stale for own in each.results] for each in functions], bool)
        self._seen = self._by_policy([each.seen or [UNSEEN] * len(policies) for each in functions], object)
        self._figures: dict[tuple[str, str, str | None, str], Figures] = {}

        self._work_field = "final_work" if backend == LLVM else "work"
        work_noun = "final work" if backend == LLVM else "estimated work"
        self.measures = {
            SCORE: self._gather(SCORE, work_noun if cost == WORK_MODEL else cost.noun, cost),
            WORK: self._gather(WORK, work_noun, WORK_MODEL),
        }
        # A compiler whose pipeline is cut short finishes no code.
        if np.isnan(self.measures[WORK].totals).any():
            del self.measures[WORK]

    def _by_policy(self, by_function: Sequence[Any], dtype: type, *inner: int) -> NDArray[Any]:
        return (
            np.array(by_function, dtype).reshape(len(by_function), len(self.policies), *inner).swapaxes(0, 1)
        )

    def _gather(self, measure: str, noun: str, model: CostModel) -> Measure:
        costs = [[getattr(own, measure) for own in each.results] for each in self._functions]
        totals = self._by_policy([[cost.score for cost in own] for own in costs], float)
        parts = self._by_policy([[cost.parts for cost in own] for own in costs], float, len(model.part_names))
        return Measure(noun, model, totals, parts)

    @property
    def shown(self) -> dict[str, str]:
        """The nouns of the measures that tables and plots show. Where the chosen cost is work, that is shown once."""
        return {
            name: each.noun
            for name, each in self.measures.items()
            if name == SCORE or self.cost != WORK_MODEL
        }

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

    def scores(
        self, policy: str, scope: str = ALL, project: str | None = None, measure: str = SCORE
    ) -> Floats:
        """Each function's score or work, in the order of the traces."""
        scores: Floats = self._measure(measure).totals[self._number(policy), self._selection(scope, project)]
        return scores

    def figures(
        self, policy: str, scope: str = DECIDING, project: str | None = None, measure: str = SCORE
    ) -> Figures:
        """The changes against the baseline."""
        key = (policy, scope, project, measure)
        if key not in self._figures:
            scores, baselines = (
                self.scores(each, scope, project, measure) for each in (policy, self.baseline)
            )
            draws_projects = self.resample == PROJECTS and project is None
            projects = self._whole_project[self._selection(scope, None)] if draws_projects else None
            self._figures[key] = figures(scores, baselines, projects)
        return self._figures[key]

    def final_work(self, policy: str, scope: str = DECIDING, project: str | None = None) -> Figures | None:
        """The `figures` of work if a compiler has counted it; None on the twin, which only estimates it."""
        is_counted = self.backend == LLVM and WORK in self.measures
        return self.figures(policy, scope, project, WORK) if is_counted else None

    def gap(
        self, policy: str, scope: str = ALL, project: str | None = None, measure: str = SCORE
    ) -> Gap | None:
        """How much of the gap between LLVM and the bound the policy closes. None if there is no bound."""
        chosen = [self._functions[at] for at in np.flatnonzero(self._selection(scope, project)).tolist()]
        limits = [each.limits[measure] for each in chosen if each.limits and measure in each.limits]
        return measure_gap(self._number(policy), limits, [each.heat for each in chosen]) if limits else None

    def spread(
        self, group: str, scope: str = DECIDING, project: str | None = None, measure: str = SCORE
    ) -> Spread | None:
        """Among the seeds of one of `groups`; None if there are no functions."""
        if group not in self.groups:
            raise RegallocError(f"there is no group {group!r}; the groups are {list(self.groups)}")
        found = (self.figures(policy, scope, project, measure) for policy in self.groups[group])
        changes = [each.geomean for each in found if each.geomean is not None]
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

    def split(
        self, policy: str, scope: str = DECIDING, project: str | None = None, measure: str = SCORE
    ) -> dict[str, float]:
        """The summed score or work, by its parts."""
        own = self._measure(measure)
        sums = own.parts[self._number(policy), self._selection(scope, project)].sum(axis=0)
        return dict(zip(own.model.part_names, sums.tolist(), strict=True))

    def part_changes(
        self, policy: str, project: str | None = None, measure: str = SCORE
    ) -> list[float | None]:
        """Each part's share of the change in the sum, over the deciding functions."""
        before, after = (self.split(each, DECIDING, project, measure) for each in (self.baseline, policy))
        total = sum(before.values())
        return [(after[part] - before[part]) / total if total else None for part in before]

    def worst_function(self, policy: str, measure: str) -> str:
        """The one that loses the most."""
        totals = self._measure(measure).totals
        losses = np.where(self._first, totals[self._number(policy)] - totals[0], -np.inf)
        return self._functions[int(losses.argmax())].function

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
                    gain = f"{0 - change:.2%} in {self.shown[SCORE]}"
                    reasons.append(f"{policy}: the {label} gains {gain}, less than {wanted:g}%")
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
                "cost": self.cost.name,
                **self._fields(policy, scope, project, SCORE),
                **self._work_fields(policy, scope, project),
                **self._gap_fields(policy, scope, project),
                "repeats": self.repeats(scope, project),
                "stale": self.stale_share(policy, scope, project),
                "seen": sum(self.seen(policy, scope, project).values()),
                "group": self._group_of(policy),
                "resample": self.resample if project is None else FUNCTIONS,
                **self.subject._asdict(),
                "regressions": [each._asdict() for each in self.regressions(policy, 5, scope, project)],
            }
            for project in (None, *self.projects)
            for scope in SCOPES
            for policy in self.policies
        ]

    def _group_of(self, policy: str) -> str | None:
        return next((name for name, members in self.groups.items() if policy in members), None)

    def _fields(self, policy: str, scope: str, project: str | None, measure: str) -> dict[str, Any]:
        group = self._group_of(policy)
        seeds = None if group is None else self.spread(group, scope, project, measure)
        return {
            **self.figures(policy, scope, project, measure)._asdict(),
            **self.split(policy, scope, project, measure),
            **{f"group_{name}": seeds and getattr(seeds, name) for name in Spread._fields},
        }

    def _work_fields(self, policy: str, scope: str, project: str | None) -> dict[str, Any]:
        """The same fields as the score has, with the work's name before each, and in the place of `score`."""
        fields = self._fields(policy, scope, project, WORK) if WORK in self.measures else {}
        work = self._work_field
        return {work if name == SCORE else f"{work}_{name}": value for name, value in fields.items()}

    def _gap_fields(self, policy: str, scope: str, project: str | None) -> dict[str, Any]:
        """They are in the twin's prices on either backend, so none is called final work."""
        gaps = {"": self.gap(policy, scope, project), "work_": self.gap(policy, scope, project, WORK)}
        return {
            start + name: gap and getattr(gap, name) for start, gap in gaps.items() for name in Gap._fields
        }

    def _furthest(
        self, policy: str, count: int, selection: NDArray[np.bool_], by_ratio: bool, direction: int
    ) -> list[Regression]:
        number, totals = self._number(policy), self.measures[SCORE].totals
        scores, baselines = totals[number], totals[0]
        changes = ratio(scores, baselines) - 1
        moved = np.flatnonzero((direction * changes > TIE_TOLERANCE) & selection)
        distances = direction * (changes if by_ratio else scores - baselines)
        furthest = moved[np.argsort(-distances[moved], kind="stable")[:count]]
        return [self._regression(self._functions[at], number) for at in furthest]

    def _regression(self, scored: ScoredFunction, number: int) -> Regression:
        before, after = scored.results[0], scored.results[number]
        scores = before.score.score, after.score.score, ratio(after.score.score, before.score.score) - 1
        work_change = ratio(after.work.score, before.work.score) - 1 if WORK in self.measures else None
        return Regression(scored.project, scored.module, scored.function, *scores, work_change)

    def _measure(self, measure: str) -> Measure:
        if measure not in self.measures:
            raise RegallocError(f"the measure must be {' or '.join(self.measures)}, not {measure!r}")
        return self.measures[measure]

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
