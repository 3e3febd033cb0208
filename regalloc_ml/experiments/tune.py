"""Search the answers of every function in some traces, and keep them as a plan."""

import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.experiments.search_task import SearchTask, trace_hash
from regalloc_ml.greedy.options import Options
from regalloc_ml.policy.frozen import MANIFEST
from regalloc_ml.policy.plan import PLAN_FILE, Entry, load_plan, save_plan
from regalloc_ml.rollout.corpus import Places, stream_work
from regalloc_ml.rollout.episode import Agent, run_episode
from regalloc_ml.rollout.interface import Failure, Resident, Work
from regalloc_ml.rollout.local import open_rollout
from regalloc_ml.rollout.settings import Settings
from regalloc_ml.support.cores import usable_cores
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.progress import track

DEFAULT_BUDGET: Final = 256
# The plan is saved after each group of functions of about this many instructions times episodes a worker.
_GROUP_COST: Final = 5_000_000
_MAX_TIMED_EPISODES: Final = 20_000
# A search episode takes about this many times as long as a plain one.
_SEARCH_OVERHEAD: Final = 2.0


class Tuning(NamedTuple):
    """The plan's entries for the traces that were given."""

    entries: list[Entry]

    @property
    def searched(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.episodes]

    @property
    def gain(self) -> float:
        """The geometric mean of the searched functions' scores, as a fraction below the heuristic's."""
        ratios = [entry.score / entry.heuristic_score for entry in self.searched if entry.score > 0]
        return -math.expm1(math.fsum(map(math.log, ratios)) / len(ratios)) if ratios else 0.0


def _heat(resident: Resident, agent: Agent | None) -> tuple[float, float]:
    """What a function costs the program, or 0 if there is nothing to search, and the seconds of an episode."""
    outcome = run_episode(resident.function, agent)
    calls = resident.function.entry_count
    return outcome.score * (1 if calls is None else calls) * bool(outcome.decisions), outcome.seconds


def share_time(measured: list[tuple[float, float]], seconds: float) -> list[int]:
    """Episodes for each function. Its time follows the square root of its heat, as gains level off quickly."""
    per_share = seconds / (math.fsum(math.sqrt(heat) for heat, _ in measured) or 1.0)
    return [
        min(_MAX_TIMED_EPISODES, round(per_share * math.sqrt(heat) / (_SEARCH_OVERHEAD * max(cost, 1e-4))))
        for heat, cost in measured
    ]


def _cost(piece: Work) -> int:
    return piece.function.rows * max(1, int(piece.argument[1]))


def _groups(work: list[Work], workers: int) -> Iterator[list[Work]]:
    """The cheapest first, so that a run that is cut short has done most functions."""
    group: list[Work] = []
    cost = 0
    for piece in sorted(work, key=_cost):
        group.append(piece)
        cost += _cost(piece)
        if cost >= _GROUP_COST * workers and len(group) >= workers:
            yield group
            group, cost = [], 0
    if group:
        yield group


def tune(
    traces: Places,
    output: str | os.PathLike[str],
    budget: int = DEFAULT_BUDGET,
    *,
    seconds: float | None = None,
    seed: int = 0,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: bool = False,
    on_error: Callable[[str], None] | None = None,
) -> Tuning:
    """Bring every function that meets a decision up to `budget` episodes, and write the plan to `output`.

    With `seconds`, spend about that much time on further episodes instead, most of it on hot functions. An
    existing plan is continued, and no function in it gets worse or is dropped.
    """
    folder, settings, started = Path(output), settings or Settings(), time.monotonic()
    if settings != Settings(Options(), settings.weights):
        raise RegallocError("a plan must be one that LLVM can follow, so only the score's weights may change")
    if (folder / MANIFEST).exists() or (folder.exists() and not folder.is_dir()):
        raise RegallocError(f"{folder} is in use for something other than a plan")
    plan = {entry.trace: entry for entry in load_plan(folder)} if (folder / PLAN_FILE).exists() else {}
    functions = {trace_hash(piece.function): piece.function for piece in stream_work(traces, None, on_error)}

    workers = workers or usable_cores()
    with open_rollout(workers, ray_address) as rollout:
        budgets = [budget] * len(functions)
        if seconds is not None:
            heats = [result for _, result in rollout.map(_heat, map(Work, functions.values()))]
            measured = [(0.0, 1.0) if isinstance(heat, Failure) else heat for heat in heats]
            shares = share_time(measured, seconds * workers)
            budgets = [
                more + (plan[key].episodes if key in plan else 0)
                for key, more in zip(functions, shares, strict=True)
            ]
        work = [
            Work(function, (plan.get(key), episodes))
            for (key, function), episodes in zip(functions.items(), budgets, strict=True)
            if key not in plan or (plan[key].episodes < episodes and plan[key].steps["evict"])
        ]
        task = SearchTask(settings, seed)
        for group in track(list(_groups(work, workers)), "Tuning" if progress else None):
            if seconds is not None and time.monotonic() - started > seconds:
                # Out of time: the rest only need the heuristic's answers, if they have none.
                group = [piece._replace(argument=(None, 0)) for piece in group if not piece.argument[0]]
            for _, result in rollout.map(task, group):
                if not isinstance(result, Failure):
                    plan[result.trace] = result
                elif on_error is None:
                    raise RegallocError(result.message)
                else:
                    on_error(result.message)
            save_plan(list(plan.values()), folder)
    return Tuning([plan[key] for key in functions if key in plan])
