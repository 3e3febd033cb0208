"""Which features a policy depends on, by permutation: give one feature the values that it had elsewhere.

The draws of one function and feature depend only on the seed, so the result does not depend on the workers.
"""

import copy
import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.commands.explain.lookup import narrow
from regalloc_ml.commands.report.formats import counted, format_change, format_share
from regalloc_ml.commands.report.pages import Printable
from regalloc_ml.commands.report.statistics import CONFIDENCE, figures
from regalloc_ml.commands.report.tables import Block, TextTable
from regalloc_ml.cost.model import CostModel
from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import PerTarget, Resident, Work
from regalloc_ml.features.observation import record_type
from regalloc_ml.features.tensor_spec import MASK
from regalloc_ml.policy.policy import Policy
from regalloc_ml.search.registry import AllocatorChoice, PolicyLike
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number, check_seed
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.places import Places

DEFAULT_FUNCTIONS: Final = 300

# Each function gives the pool at most so many observations of each kind, so that the largest do not fill it.
_DONATED: Final = 16
_BAR_WIDTH: Final = 20

# A decision and a feature.
_Key = tuple[str, str]
_Records = NDArray[np.void]


class FeatureImportance(NamedTuple):
    """What permuting one feature does.

    Attributes:
        decision: The kind of decision.
        feature: Its name.
        changed: The share of the policy's own choices that change, or of its successive numbers that change order.
        score_change: The geometric mean of the score with the feature permuted throughout over that without, minus 1.
        score_change_low: The lower end of its bootstrap interval.
        score_change_high: The upper end.
    """

    decision: str
    feature: str
    changed: float
    score_change: float | None
    score_change_low: float | None
    score_change_high: float | None


class Importance(Printable):
    """The result of `feature_importance`. Printed, it is a table for each kind of decision.

    Attributes:
        policy: Its name.
        cost: The cost model that the scores are in.
        functions: How many were measured.
        seed: Of the sample and the draws.
        features: Each kind's, those that change the most answers first.
    """

    def __init__(
        self, policy: str, cost: CostModel, functions: int, seed: int, features: Sequence[FeatureImportance]
    ) -> None:
        self.policy, self.cost, self.functions, self.seed = policy, cost, functions, seed
        self.features = sorted(features, key=lambda each: (each.decision, -each.changed))

    def records(self) -> list[dict[str, Any]]:
        """As JSON: an object for each feature."""
        shared = {
            "policy": self.policy,
            "cost": self.cost.name,
            "functions": self.functions,
            "seed": self.seed,
        }
        return [{**shared, **each._asdict()} for each in self.features]

    def __repr__(self) -> str:
        return f"<Importance of {len(self.features)} features to {self.policy}>"

    def _blocks(self) -> Iterator[Block]:
        for decision in dict.fromkeys(each.decision for each in self.features):
            own = [each for each in self.features if each.decision == decision]
            is_choice = isinstance(find_kind(decision).answers, Choice)
            yield TextTable(
                f"{self.policy}: {decision} features, each permuted in {counted(self.functions, 'function')}",
                ["Feature", "Score change", "Answers changed" if is_choice else "Order changed", ""],
                [
                    [
                        each.feature,
                        format_change(each.score_change, each.score_change_low, each.score_change_high),
                        format_share(each.changed),
                        "\N{FULL BLOCK}" * round(_BAR_WIDTH * each.changed / (own[0].changed or 1)),
                    ]
                    for each in own
                ],
                notes=1,
            )
        yield (
            f"The score change is a geometric mean of {self.cost.noun}, with its {CONFIDENCE:.0%} bootstrap interval; "
            "above 0, the feature helps. Features that carry the same information hide each other's importance."
        )


def _seed(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:8])


class _Permuted(Runner):
    """A runner that is shown one feature's values from the pool."""

    def __init__(self, runner: Runner, kind: DecisionKind, feature: str, pool: _Records, seed: int) -> None:
        self._runner, self._feature, self._layout, self._seed = runner, feature, pool.dtype, seed
        # Columns, and the values that they draw from; None stands for a feature without columns.
        self._pools: list[tuple[slice | None, NDArray[Any]]] = [(None, pool[feature])]
        if pool[feature].ndim > 1 and (
            kind.has_register_columns or feature in (each.name for each in kind.features if each.per_column)
        ):
            # The range being allocated is another kind of thing than the registers, and has a pool of its own.
            parts = [slice(-1), slice(-1, None)] if kind.has_register_columns else [slice(None)]
            self._pools = [(part, pool[feature][:, part][pool[MASK][:, part] != 0]) for part in parts]
        self.begin_function("")

    def begin_function(self, name: str) -> None:
        self._runner.begin_function(name)
        self._random = np.random.default_rng(_seed(self._seed, name, self._feature))

    def fork(self) -> Self:
        clone = super().fork()
        clone._runner, clone._random = self._runner.fork(), copy.deepcopy(self._random)
        return clone

    def choose(self, observation: bytes) -> Any:
        record = np.frombuffer(observation, self._layout, 1).copy()
        for part, pool in self._pools:
            values = record[self._feature] if part is None else record[self._feature][0, part]
            legal = [0] if part is None else np.flatnonzero(record[MASK][0, part])
            if len(pool):
                values[legal] = pool[self._random.integers(len(pool), size=len(legal))]
        return self._runner.choose(record.tobytes() + observation[record.nbytes :])


class _Experiment:
    def __init__(self, policy: Policy, settings: Settings, seed: int) -> None:
        self.policy, self.settings, self.seed = policy, settings, seed
        self.pools: dict[str, _Records] = {}
        self._agents = PerTarget(lambda _: Agent(policy, settings))

    def _episode(self, resident: Resident) -> tuple[Agent, float, dict[str, list[bytes]]]:
        agent = self._agents[resident.function.target]
        heard: dict[str, list[bytes]] = {decision: [] for decision in self.policy.decisions}
        start = resident.prepared(self.settings.options)
        outcome = run_episode(start, agent, lambda kind, seen, _: heard.get(kind, []).append(seen))
        is_met = outcome.decisions or any(heard[kind] for kind in heard if not find_kind(kind).channel)
        return agent, outcome.score, heard if is_met else {}

    def donate(self, resident: Resident, argument: None) -> dict[str, list[bytes]]:
        """Some of its observations; none if it meets neither an eviction decision nor one that only the twin asks."""
        random = np.random.default_rng(_seed(self.seed, resident.stored.name))
        return {
            decision: [heard[at] for at in random.permutation(len(heard))[:_DONATED]]
            for decision, heard in self._episode(resident)[2].items()
        }

    def permute(self, resident: Resident, argument: None) -> tuple[float, dict[_Key, tuple[int, int, float]]]:
        """The score and, for each feature, the changed answers, all answers and the score with it permuted."""
        agent, score, heard = self._episode(resident)
        name, results = resident.stored.name, {}
        for decision, pool in self.pools.items():
            kind, runner, observations = find_kind(decision), agent.runners[decision], heard.get(decision, [])
            own = _answers(runner, name, observations)
            for feature in _features(pool):
                permuted = _Permuted(runner, kind, feature, pool, self.seed)
                answers = _answers(permuted, name, observations)
                changed_score = score
                # With the same answers to the same questions, the episode would be the same.
                if answers != own:
                    start = resident.prepared(self.settings.options)
                    changed_score = run_episode(start, agent.with_runners({decision: permuted})).score
                before, after = _compared(kind, own), _compared(kind, answers)
                changed = sum(old != new for old, new in zip(before, after, strict=True))
                results[decision, feature] = int(changed), len(before), changed_score
        return score, results


def _features(pool: _Records) -> list[str]:
    """All but the mask, which says what may be answered."""
    return [name for name in pool.dtype.names or () if name != MASK]


def _answers(runner: Runner, name: str, observations: Iterable[bytes]) -> list[Any]:
    runner.begin_function(name)
    return list(map(runner.choose, observations))


def _compared(kind: DecisionKind, answers: list[Any]) -> list[Any]:
    """Choices as they are. Of numbers, whether each is above, equal to or below the one before; a default is 0."""
    if isinstance(kind.answers, Choice):
        return answers
    numbers = np.clip([float(each or 0) for each in answers], kind.answers.low, kind.answers.high)
    signs: list[float] = np.sign(np.diff(numbers)).tolist()
    return signs


def _only_policy(choice: AllocatorChoice, work: Iterable[Work]) -> Policy:
    targets = sorted({piece.function.target for piece in work})
    policy = choice.for_target(targets[0]).policy
    if any(choice.for_target(target).name != policy.name for target in targets):
        raise RegallocError(
            f"{', '.join(targets)} have different default policies; name a policy or a target"
        )
    if not policy.decisions:
        raise RegallocError(
            f"{policy.name} does not read the features; name a model or an advisor as the policy"
        )
    if not policy.reads_features:
        raise RegallocError(
            f"{policy.name} is a plan, which recognizes whole observations and weighs no feature"
        )
    return policy


def feature_importance(
    traces: Places = (),
    policy: PolicyLike = None,
    *,
    module: str | None = None,
    target: str | None = None,
    functions: int = DEFAULT_FUNCTIONS,
    seed: int = 0,
    settings: Settings | None = None,
    workers: int | None = None,
    progress: bool = False,
    on_error: OnMessage = raise_error,
) -> Importance:
    """Permute each feature in turn, and measure what that does to the answers and the score.

    Args:
        traces: Files and folders; the bundled ones if there are none.
        policy: A model or an advisor; by default the target's.
        module: Look only in this module.
        target: Look only at this target's traces.
        functions: The size of the sample, among those that meet an eviction decision or one that only the twin asks.
        seed: Fixes the sample and the draws.
        settings: What the episodes run with.
        workers: Processes; by default one for each core.
        progress: Show bars on a terminal.
        on_error: Hears of each trace or function that fails. By default that raises.
    """
    check_number("the number of functions", functions, whole=True, low=1)
    check_seed(seed)
    choice, settings = AllocatorChoice(policy), settings or Settings()
    reporter = Reporter(ignore, on_error, progress)

    def work(description: str | None, reporter: Reporter) -> Iterator[Work]:
        description = description if reporter.shows_progress else None
        return narrow(stream_work(traces, description, reporter.error), module, target)

    chosen = _only_policy(choice, work(None, reporter))
    settings = Agent(chosen, settings).settings
    experiment = _Experiment(chosen, settings, seed)
    with open_pool(workers) as worker_pool:
        # The first reading has reported the unreadable traces.
        donors = _successes(
            worker_pool.map(experiment.donate, work("Observing", reporter._replace(error=ignore))), reporter
        )
        sample = heapq.nsmallest(
            functions,
            _distinct((piece, donated) for piece, donated in donors if donated),
            key=lambda donor: _seed(seed, donor[0].label.module, donor[0].function.name),
        )
        for decision in chosen.decisions:
            # Tables come last, and stay as they are, since their rows refer to each other.
            layout = record_type(settings.signature(decision))
            pool = b"".join(seen[: layout.itemsize] for _, donated in sample for seen in donated[decision])
            if not pool:
                kind = find_kind(decision)
                wanted = "an eviction" if kind.channel and not sample else f"any {kind.noun}"
                raise RegallocError(
                    f"no function in these traces meets {wanted} decision under {chosen.name}"
                )
            experiment.pools[decision] = np.frombuffer(pool, layout)
        pieces = reporter.track([piece for piece, _ in sample], "Permuting")
        results = [result for _, result in _successes(worker_pool.map(experiment.permute, pieces), reporter)]
    if not results:
        raise RegallocError("every function failed with its features permuted")

    scores, measured = np.array([score for score, _ in results]), []
    for decision, feature in results[0][1]:
        changed, asked, permuted = np.array([by_key[decision, feature] for _, by_key in results]).T
        change = figures(permuted, scores)
        share = float(changed.sum() / max(asked.sum(), 1))
        interval = change.geomean_low, change.geomean_high
        measured.append(FeatureImportance(decision, feature, share, change.geomean, *interval))
    return Importance(chosen.name, settings.weights, len(results), seed, measured)


def _distinct(results: Iterable[tuple[Work, Any]]) -> Iterator[tuple[Work, Any]]:
    """A function that was built twice would narrow the intervals."""
    seen = set()
    for piece, result in results:
        if (identity := piece.function.identity) not in seen:
            seen.add(identity)
            yield piece, result


def _successes(results: Iterable[tuple[Work, Any]], reporter: Reporter) -> Iterator[tuple[Work, Any]]:
    for piece, result in results:
        if isinstance(result, Failure):
            reporter.error(f"{piece.label.path}: {result.message}")
        else:
            yield piece, result
