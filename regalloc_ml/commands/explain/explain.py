"""Allocate one function under one or two policies, and keep all that happened."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.checker import CheckError, check
from regalloc_ml.commands.explain.explanation import Explanation
from regalloc_ml.commands.explain.history import History, Searched, find_parting, first_other_difference
from regalloc_ml.commands.explain.lookup import find_function, narrow
from regalloc_ml.commands.explain.names import Names
from regalloc_ml.commands.explain.observer import observe
from regalloc_ml.commands.explain.what_if import try_other_answers
from regalloc_ml.commands.report.formats import format_score
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.greedy.state import State
from regalloc_ml.policy.priority_order import lost_orders, tell_lost_order
from regalloc_ml.search.loop import OTHER_STRATEGY
from regalloc_ml.search.registry import AllocatorChoice, PolicyLike, one_or_more
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.numbers import check_number
from regalloc_ml.support.reading import read_text
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore, raise_error
from regalloc_ml.trace.files import read_header
from regalloc_ml.trace.places import Places
from regalloc_ml.trace.source import CODE_SUFFIXES, Source

_MAX_SOURCE_SIZE: Final = 64 * 2**20


def explain(
    traces: Places,
    function: str | None = None,
    policies: PolicyLike | Sequence[PolicyLike] = None,
    *,
    module: str | None = None,
    target: str | None = None,
    settings: Settings | None = None,
    budget: int | None = None,
    decisions: Sequence[int] = (),
    progress: bool = False,
    on_note: OnMessage = ignore,
    on_error: OnMessage = raise_error,
) -> Explanation:
    """Allocate one function, and trace its spill code to the decisions that caused it.

    Args:
        traces: Files, folders or functions; the bundled traces if there are none.
        function: Its symbol, or as much of its C++ name as tells it apart. None if the traces hold only one.
        policies: One or two. None stands for the target's default policy.
        module: Look only in this module.
        target: Look only at this target's traces.
        settings: What the episodes run with.
        budget: About so many episodes for each policy try the other answers; by default fewer the larger the function.
        decisions: Evictions whose other answers are tried whatever the budget.
        progress: Show bars on a terminal.
        on_note: Hears remarks, such as that a policy was trained for another target.
        on_error: Hears of each trace that cannot be read. By default that raises.
    """
    given = one_or_more(policies)
    if not 1 <= len(given) <= 2:
        raise RegallocError(f"explain takes one policy or two, not {len(given)}")
    if budget is not None:
        check_number("the budget", budget, whole=True)
    for decision in decisions:
        check_number("a decision", decision, whole=True)
    choices, settings = [AllocatorChoice(policy) for policy in given], settings or Settings()
    reporter = Reporter(on_note, on_error, progress)
    work = stream_work(traces, "Searching" if reporter.shows_progress else None, reporter.error)
    found = find_function(narrow(work, module, target), function, reporter)
    source = found.function.decode_source()
    names = Names(found.function.decode(), source, _source_text(found.label.path, source))
    start = prepare(names.function, settings.options)

    histories: list[History] = []
    notes: list[str] = []
    for choice in choices:
        agent = Agent(choice.for_target(names.function.target), settings)
        policy = agent.policy
        if note := policy.target_note(names.function.target):
            reporter.note(note)
        name = f"{policy.name} (2)" if histories and histories[0].policy == policy.name else policy.name
        with lost_orders() as lost:
            histories.append(History(name, agent, names))
            notes += _allocate(start, histories[-1])
        tell_lost_order(reporter.note, name, lost[:1])
        # The episodes that try other answers would only say it again.
        agent.watches_priorities = False
    parting = find_parting(*histories) if len(histories) == 2 else None
    if len(histories) == 2 and parting is None and (other := first_other_difference(*histories)):
        notes.append(
            f"They first differ at {histories[0].agent.layouts[other.kind].kind.noun} decision {other.ordinal}."
        )

    first = [*decisions, *(parting.ordinals if parting and parting.kind == EVICT and budget != 0 else ())]
    for history in histories:
        notes += try_other_answers(start, history, budget, first, reporter)
    if names.source is None:
        notes.append("Capture with -g to see the source's names and lines.")
    heuristic = run_episode(start, Agent(None, settings)).score
    return Explanation(found.label.module, histories, heuristic, parting, notes)


def _source_text(trace: Path, source: Source | None) -> list[str]:
    """Only C or C++ beside the file that was compiled: a trace must not get any other file into a page."""
    origin = read_header(trace).get("origin")
    if (
        source is None
        or not isinstance(origin, dict)
        or Path(source.declared.file).suffix not in CODE_SUFFIXES
    ):
        return []
    folder = trace.parent / str(origin["directory"]) if "directory" in origin else Path()
    try:
        path = (folder / str(origin.get("source"))).with_name(source.declared.file)
        return read_text(path, _MAX_SOURCE_SIZE).split("\n") if path.is_file() else []
    except (OSError, ValueError, RegallocError):
        return []


def _searched(start: State, history: History) -> Searched | None:
    """None if the policy's allocation is the one that its answers give."""
    agent = history.agent
    if agent.allocator.is_greedy:
        return None
    outcome = run_episode(start, agent)
    has_moves = any(move.kind != OTHER_STRATEGY for move in outcome.moves)
    if not has_moves and math.isclose(outcome.score, history.outcome.score):
        return None
    return Searched(outcome.score, outcome.code, outcome.moves, agent.allocator.lowers(agent.settings))


def _allocate(start: State, history: History) -> Iterator[str]:
    """Fill in the history, and yield the notes on it."""
    name, policy = history.policy, history.agent.policy
    # Other answers that were tried earlier count as mismatches too.
    policy.take_mismatches()
    try:
        observe(start, history)
    except RegallocError as error:
        raise RegallocError(f"under {name}: {error}") from None
    if history.searched:
        yield f"Under {name}, the score and the code are after refining. The picture is of greedy alone."
    elif searched := _searched(start, history):
        history.searched = searched
        yield (
            f"Under {name}, the score and the code are the search's. The counts, decisions and picture are of greedy "
            f"alone, which scores {format_score(history.outcome.score)}."
        )
    try:
        check(start.function, history.code)
    except CheckError as error:
        yield f"Under {name}, {error}."
    if not policy.reads_features:
        is_stale = policy.take_mismatches()
        when = "does not fit this function" if is_stale else "stops fitting after any other answer"
        yield f"{name} is a plan that {when}, so its fallback decides the rest."
