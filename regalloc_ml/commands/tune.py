"""Search the allocation of every function in some traces, and keep the best as a plan."""

import collections
import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.report.changes import geomean_change
from regalloc_ml.cost.model import CostModel
from regalloc_ml.cost.named import as_it_stands, parse_cost
from regalloc_ml.cost.own import recorded_name
from regalloc_ml.cost.work import WorkWeights
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.corpus import read_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.spool import Spool
from regalloc_ml.episode.work import Resident, Work
from regalloc_ml.optimal.solve import require_solver
from regalloc_ml.plan.entry import Entry
from regalloc_ml.plan.folder import check_free_for_plan
from regalloc_ml.plan.storage import PLAN_FILE, load_plan, save_plan, trace_keys
from regalloc_ml.search.schedule import episodes_per_unit
from regalloc_ml.search.tuning import TuningTask, cost_of, is_finished
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number, check_seed
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.support.signals import uninterrupted
from regalloc_ml.support.workers.interface import Failure
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import find_traces
from regalloc_ml.trace.module import StoredFunction
from regalloc_ml.trace.places import Places

DEFAULT_BUDGET: Final = 256
MAX_SECONDS: Final = 10_000_000
# Functions are searched in groups of about this many instructions times episodes a worker.
_GROUP_COST: Final = 5_000_000
# The plan is written whole, so it is saved no more often than this, and for no more than this part of the time.
_SAVE_SECONDS: Final = 10.0
_SAVE_SHARE: Final = 0.02
_MAX_TIMED_EPISODES: Final = 20_000


class Tuning(NamedTuple):
    """What a search found.

    Attributes:
        entries: The plan's, for the traces that were given.
        cost: The model that their scores are under.
    """

    entries: list[Entry]
    cost: CostModel

    @property
    def searched(self) -> list[Entry]:
        """Those that had episodes, or the solver."""
        return [entry for entry in self.entries if entry.episodes or "solved" in entry.search]

    @property
    def gain(self) -> float:
        """The geometric mean of the searched functions' scores, as a fraction below the heuristic's."""
        scores = [entry.score for entry in self.searched]
        return 0 - (geomean_change(scores, [entry.heuristic_score for entry in self.searched]) or 0.0)


def _heat(resident: Resident, settings: Settings) -> tuple[float, float]:
    """What a function costs the program, and the seconds of an episode."""
    outcome, calls = run_episode(resident.function, Agent(None, settings)), resident.function.entry_count
    if not settings.weights.is_for_speed:
        return outcome.score, outcome.seconds
    return outcome.score / settings.weights.calls(calls) * (1 if calls is None else calls), outcome.seconds


def share_time(measured: list[tuple[float, float]], seconds: float) -> list[int]:
    """Episodes for each function. Its time follows the square root of its heat, as gains level off quickly."""
    per_share = seconds / (math.fsum(math.sqrt(heat) for heat, _ in measured) or 1.0)
    return [
        min(_MAX_TIMED_EPISODES, round(per_share * math.sqrt(heat) / max(cost, 1e-4)))
        for heat, cost in measured
    ]


def _cost(piece: Work) -> int:
    return piece.function.rows * max(1, piece.repeats)


def _search_order(work: list[Work], workers: int) -> list[Work]:
    """Cheap groups first, so that a run that is cut short has done most functions.

    Within a group the costliest go first, so that none is left to run alone at the end.
    """
    groups: list[list[Work]] = [[]]
    cost = 0
    for piece in sorted(work, key=_cost, reverse=True):
        if cost >= _GROUP_COST * workers and len(groups[-1]) >= workers:
            groups.append([])
            cost = 0
        groups[-1].append(piece)
        cost += _cost(piece)
    return [piece for group in reversed(groups) for piece in group]


@contextlib.contextmanager
def _saving(
    plan: dict[str, Entry], folder: Path, replaced: Mapping[str, str], current: Collection[str]
) -> Iterator[Callable[[Entry], None]]:
    """Yield a function that enters a result. The plan is saved now and then, and however the block ends.

    `replaced` has the old key of each entry that has one. Entries are sorted, so the files do not depend on the order
    of the search. Of one name, the `current` come first, since a channel prefers the first of two that start alike.
    """

    def rank(entry: Entry) -> tuple[str, bool, str]:
        return entry.name, entry.trace not in current, entry.trace

    # Entries may have been pruned, or have become the current ones again.
    due, is_saved = time.monotonic() + _SAVE_SECONDS, not plan

    def save() -> None:
        nonlocal due, is_saved
        started = time.monotonic()
        save_plan(sorted(plan.values(), key=rank), folder)
        ended = time.monotonic()
        due, is_saved = ended + max(_SAVE_SECONDS, (ended - started) / _SAVE_SHARE), True

    def enter(entry: Entry) -> None:
        nonlocal is_saved
        # A worker reports its result at once, and then returns it in its turn.
        if plan.get(entry.trace) == entry:
            return
        plan.pop(replaced.get(entry.trace, entry.trace), None)
        plan[entry.trace], is_saved = entry, False
        if time.monotonic() >= due:
            save()

    try:
        yield enter
    finally:
        if not is_saved:
            with uninterrupted():
                save()


def _deal_with_dead(plan: dict[str, Entry], dead: Collection[str], prunes: bool, reporter: Reporter) -> None:
    if dead and prunes:
        reporter.note(f"dropped {len(dead):,} of the plan's entries, which match none of these functions")
        for key in dead:
            del plan[key]
    elif dead:
        reporter.note(
            f"{len(dead):,} of the plan's entries match none of these functions; --prune drops them"
        )


def _with_cost(settings: Settings, entries: Iterable[Entry], reporter: Reporter) -> Settings:
    """With the cost that is chosen, or else that of most entries, or else work."""
    texts = collections.Counter(map(cost_of, entries))
    if settings.weights.is_chosen:
        cost = as_it_stands(settings.weights)
        if stale := sum(
            texts[text] for text in texts if recorded_name(text) == cost.name and text != repr(cost)
        ):
            reporter.note(
                f"the code of the cost {cost.name} has changed, so {stale:,} functions are searched again"
            )
        return dataclasses.replace(settings, weights=cost)
    for text, _ in texts.most_common():
        if name := recorded_name(text):
            raise RegallocError(
                f"the plan lowers your own cost {name}, whose code it does not hold; name it again with --cost"
            )
        if model := parse_cost(text):
            return settings.by_default(model)
    return settings.by_default(WorkWeights())


def tune(
    traces: Places,
    output: str | os.PathLike[str],
    budget: int = DEFAULT_BUDGET,
    *,
    seconds: float | None = None,
    by_heat: bool = False,
    solve: float | None = None,
    seed: int = 0,
    prune: bool = False,
    only_new: bool = False,
    settings: Settings | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: bool = False,
    on_error: OnMessage | None = None,
    on_note: OnMessage = ignore,
) -> Tuning:
    """Search and refine every function's allocation, and write the best as a plan.

    Args:
        traces: Files and folders; the bundled ones if there are none.
        output: The plan's folder. An existing plan is continued, and no function in it gets worse or is dropped.
        budget: For each function, beyond what `search` does and earlier runs included. A unit is about an episode.
        seconds: Instead, spend about this long on further episodes, most of it on hot functions.
        by_heat: Only the hottest function gets the whole budget, and the others less, as they do of `seconds`.
        solve: Then give each function to the solver for at most so many seconds, as `optimal` does.
        seed: With a budget, the same seed gives the same plan.
        prune: Drop the entries that match none of these traces' functions, unless a trace cannot be read.
        only_new: Leave alone the functions that the plan has. The others get only their share of `seconds`.
        settings: Only the cost model may differ from the default. Unless they name one, an existing plan keeps its
            own, and a new plan lowers work.
        workers: How many processes; by default one for each core.
        ray_address: The HOST:PORT of a Ray cluster to run the workers on, or `auto`.
        progress: Show a progress bar on a terminal.
        on_error: Hears of a bad trace or a failing function, which then does not stop the rest.
        on_note: Hears of entries that match none of the functions, and of a cost whose code has changed.
    """
    errors: list[str] = []

    def hear_error(message: str) -> None:
        errors.append(message)
        (on_error or raise_error)(message)

    reporter = Reporter(on_note, hear_error, progress)
    folder, settings, started = Path(output), settings or Settings(), time.monotonic()
    if not settings.is_as_in_llvm:
        raise RegallocError("a plan must be one that LLVM can follow, so only the cost model may change")
    check_number("the budget", budget, whole=True)
    check_seed(seed)
    if solve is not None:
        require_solver(solve)
    if seconds is not None:
        check_number("seconds", seconds, high=MAX_SECONDS)
        if solve is not None:
            raise RegallocError(
                "the solver's time is for each function, so it cannot share the seconds; give a budget"
            )
        if budget != DEFAULT_BUDGET:
            raise RegallocError("a budget has no effect beside seconds; give one of them")

    def in_time(work: Iterable[Work]) -> Iterator[Work]:
        for piece in work:
            if seconds is None or time.monotonic() - started <= seconds:
                yield piece
            elif piece.argument[0] is None:
                # Out of time: it gets only the first steps of the search.
                yield piece._replace(argument=(None, 0), repeats=1)

    with own_folder(folder), open_pool(workers, ray_address) as pool:
        check_free_for_plan(folder)
        plan = {entry.trace: entry for entry in load_plan(folder)} if (folder / PLAN_FILE).exists() else {}
        spool = Spool()
        functions: dict[str, StoredFunction] = {}
        earlier: dict[str, Entry] = {}
        for piece in read_work(reporter.track(find_traces(traces), "Reading traces"), reporter):
            if (key := piece.function.digest.hex()) not in functions:
                functions[key] = spool.add(piece.function)
                if old := next(filter(plan.__contains__, trace_keys(piece.function)), None):
                    earlier[key] = plan[old]
        replaced = {key: entry.trace for key, entry in earlier.items()}
        _deal_with_dead(plan, plan.keys() - set(replaced.values()), prune and not errors, reporter)
        settings = _with_cost(settings, (earlier or plan).values(), reporter)
        priced = {key: entry for key, entry in earlier.items() if cost_of(entry) == repr(settings.weights)}
        # Only pricing a function again shows whether what a user's cost reads has changed.
        trusts_entries = settings.weights.users_model is None
        budgets, heat = [int(budget)] * len(functions), {}
        if seconds is not None or by_heat:
            heats = [
                result for _, result in pool.map(_heat, (Work(each, settings) for each in functions.values()))
            ]
            measured = [(0.0, 1.0) if isinstance(each, Failure) else each for each in heats]
            heat = {key: own for key, (own, _) in zip(functions, measured, strict=True)}
            hottest = max(heat.values(), default=0.0) or 1.0
            budgets = [round(budget * math.sqrt(own / hottest)) for own in heat.values()]
        if seconds is not None:
            shares = share_time(measured, seconds * pool.size / episodes_per_unit(settings.weights))
            budgets = [
                more + (priced[key].episodes if key in priced else 0)
                for key, more in zip(functions, shares, strict=True)
            ]
        work = [
            Work(function, (earlier.get(key), episodes), key, episodes)
            for (key, function), episodes in zip(functions.items(), budgets, strict=True)
            if key not in priced
            or priced[key].trace != key
            or not (only_new or (trusts_entries and is_finished(priced[key], episodes, solve)))
        ]
        # Should the time run out, it is the coldest functions that go without.
        ordered = (
            _search_order(work, pool.size)
            if seconds is None
            else sorted(work, key=lambda piece: -heat[piece.label])
        )
        queue = reporter.track(ordered, "Tuning")
        with _saving(plan, folder, replaced, functions) as enter:

            def enter_interim(entry: Entry) -> None:
                # This may run within the search, which a failure to save must not end. The next save tells of it.
                with contextlib.suppress(OSError, RegallocError):
                    enter(entry)

            pool.on_interim = enter_interim
            for _, result in pool.map(TuningTask(settings, seed, solve), in_time(queue)):
                if isinstance(result, Failure):
                    reporter.error(result.message)
                else:
                    enter(result)
    return Tuning([plan[key] for key in functions if key in plan], settings.weights)
