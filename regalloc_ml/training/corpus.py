"""The functions that a run trains and validates on, with the heuristic's scores."""

import collections
import functools
import hashlib
import heapq
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.spool import Spool
from regalloc_ml.episode.work import Resident, Work
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.interface import Failure, Pool, Result
from regalloc_ml.support.workers.local import InlinePool
from regalloc_ml.trace.corpus_layout import is_for_testing
from regalloc_ml.trace.files import find_traces, read_origin
from regalloc_ml.trace.module import StoredFunction
from regalloc_ml.trace.places import IN_MEMORY, as_paths, trace_in_memory
from regalloc_ml.trace.toy import TARGET as TOY
from regalloc_ml.training.config import Data
from regalloc_ml.training.tasks import Baseline, Models, Score, Task, log_ratio

# Without validation traces, one in this many modules is held out, or else functions.
_HOLD_OUT: Final = 5
# A function with more rows is drawn less often, since its episodes cost more and tell less about each answer.
_TYPICAL_ROWS: Final = 300
# So that functions which a profile never saw can still be drawn where there are no others.
_LEAST_HEAT: Final = 0.01


class Member(NamedTuple):
    function: StoredFunction
    project: str
    module: str
    digest: bytes
    trace: Path
    # Under the heuristic.
    score: float = 0.0
    decisions: int = 0
    # The trained kinds that it meets, as `_marker` names them.
    kinds: frozenset[str] = frozenset()
    # Only where the run weighs by it.
    heat: float = 0.0


class Corpus:
    """Functions, and the workers that keep them."""

    def __init__(
        self,
        members: Sequence[Member],
        pool: Pool,
        settings: Settings,
        score_share: float = 0.0,
        heat_power: float = 0.0,
        only_target: str | None = None,
        held_out: Sequence[Member] = (),
    ) -> None:
        self.members = list(members)
        self.deciding = [member for member in members if member.decisions]
        self.settings = settings
        self._pool = pool
        self._score_share = score_share
        self._heat_power = heat_power
        self.only_target = only_target
        self._held_out = held_out
        # What stages learn from, as `demonstrations.py` keeps it for the whole run.
        self.sources: dict[object, Any] = {}
        self._distributions: dict[tuple[bool, frozenset[str]], tuple[list[Member], NDArray[np.float64]]] = {}

    @functools.cached_property
    def held_out(self) -> frozenset[bytes]:
        """The identities of the functions that are for validation alone."""
        return frozenset(member.function.identity for member in self._held_out)

    def weights(self, heats: Sequence[float]) -> NDArray[np.float64]:
        """How much functions with these heats count."""
        return np.maximum(np.array(heats, np.float64), _LEAST_HEAT) ** self._heat_power

    def _shares(self, members: Sequence[Member]) -> NDArray[np.float64]:
        """Their weights within their projects, whose heats have no common scale. In each, the mean is 1."""
        weights = self.weights([each.heat for each in members])
        if not self._heat_power:
            return weights
        builds = [f"{each.project} {each.function.entry_count is None}" for each in members]
        _, groups = np.unique(builds, return_inverse=True)
        shares: NDArray[np.float64] = weights / (np.bincount(groups, weights) / np.bincount(groups))[groups]
        return shares

    def fingerprint(self) -> str:
        """Depends on the functions alone, and not on where their traces lie."""
        return hashlib.sha256(b"".join(member.digest for member in self.members)).hexdigest()

    def draw(
        self, count: int, random: np.random.Generator, deciding: bool = True, kinds: Sequence[str] = ()
    ) -> list[Member]:
        """Functions that meet a decision, of one of these kinds if any does; or else any function. With replacement.

        A project's share grows with the square root of its size, so that no single one sets the style.
        """
        markers = frozenset(map(_marker, kinds))
        if (deciding, markers) not in self._distributions:
            meeting = [member for member in self.deciding if member.kinds & markers] or self.deciding
            members = meeting if deciding else self.members
            sizes = collections.Counter(member.project for member in members)
            weights = self._shares(members) / np.array(
                [
                    sizes[each.project] ** 0.5 * max(each.function.rows, _TYPICAL_ROWS) ** 1.5
                    for each in members
                ]
            )
            self._distributions[deciding, markers] = members, weights / weights.sum()
        members, probabilities = self._distributions[deciding, markers]
        return [members[index] for index in random.choice(len(members), count, p=probabilities)]

    def map(
        self,
        task: Callable[[Resident, Any], Result],
        members: Sequence[Member],
        arguments: Sequence[Any] | None = None,
    ) -> list[Result]:
        """The heuristic allocated every member, so a failure is the policy's or a bug, and ends the run."""
        if isinstance(task, Task):
            task.score_share = self._score_share
        pairs = zip(members, arguments or [None] * len(members), strict=True)
        results = []
        for _, result in self._pool.map(task, (Work(one.function, own) for one, own in pairs), keep=True):
            if isinstance(result, Failure):
                raise RegallocError(result.message)
            results.append(result)
        return results

    def map_here(self, task: Callable[[Resident, Any], Result], members: Sequence[Member]) -> list[Result]:
        """Likewise, in this process."""
        return Corpus(members, InlinePool(), self.settings, self._score_share).map(task, members)

    def meets(self, kind: str) -> bool:
        return any(_marker(kind) in member.kinds for member in self.deciding)

    def cost(self, models: Models, members: Sequence[Member] | None = None) -> float:
        """The mean `log_ratio` to the heuristic; by default over the functions that meet a decision."""
        # Members that were drawn have had their weights.
        weights = self._shares(self.deciding) if members is None else None
        members = self.deciding if members is None else members
        pairs = zip(self.map(Score(models, self.settings), members), members, strict=True)
        return float(np.average([log_ratio(score, member.score) for score, member in pairs], weights=weights))


def _marker(kind: str) -> str:
    """Of LLVM's own questions only eviction marks a function in which the answers matter."""
    return EVICT if find_kind(kind).channel else kind


def load_corpora(
    data: Data,
    pool: Pool,
    settings: Settings,
    reporter: Reporter,
    trained: Sequence[str] = (EVICT,),
    score_share: float = 0.0,
    holds_functions_out: bool = True,
    heat_power: float = 0.0,
    is_offline: bool = False,
) -> tuple[Corpus, Corpus]:
    """The training and the validation functions, for a run that trains these kinds of decision.

    Without `holds_functions_out`, a single module is validated on itself. A run that `is_offline` and names its
    validation reads no other traces, so those functions serve for its checks too.
    """
    traces, validated = as_paths(data.traces), as_paths(data.validation)
    for setting, places in (("Data.traces", traces), ("Data.validation", validated)):
        for path in find_traces(places) if places else ():
            if is_for_testing(path, read_origin(path)):
                raise test_split_error(setting, path)
    baseline = Baseline(
        {}, settings, sorted(set(map(_marker, trained))), heat_power > 0, score_share=score_share
    )
    training = [] if is_offline and validated else _load(traces, data, pool, baseline, reporter)
    if validated:
        validation = _load(validated, data, pool, baseline, reporter)
    elif len({member.module for member in training if member.decisions}) > 1:
        training, validation = _hold_out(training, lambda member: member.module)
    elif holds_functions_out:
        # By name, so that a function's builds for other levels and targets go with it.
        training, validation = _hold_out(training, lambda member: member.function.name)
        if not validation:
            raise RegallocError(
                f"only one function of {_named(traces)} meets a decision, so none can "
                "be held out for validation; capture more, or name other traces in Data.validation"
            )
        reporter.note(
            "only one module meets a decision, so some of its functions are held out for validation"
        )
    else:
        validation = training
    digests = {member.digest for member in training}
    held_out = [member for member in validation if member.digest not in digests]
    shared = pool, settings, score_share, heat_power, data.target
    return Corpus(training or validation, *shared, held_out), Corpus(validation, *shared)


def _named(places: Sequence[Path]) -> str:
    names = (str(place) if trace_in_memory(place) is None else "the functions given" for place in places)
    return ", ".join(dict.fromkeys(names)) or "the bundled traces"


def test_split_error(setting: str, path: Path) -> RegallocError:
    return RegallocError(
        f"{setting} reaches {path}, which is from the test split. That is for final measurements only, so no policy "
        "may be trained or chosen on it; name the folders of the train and validation splits"
    )


def _hold_out(members: Sequence[Member], key: Callable[[Member], str]) -> tuple[list[Member], list[Member]]:
    held_out = set(sorted({key(member) for member in members if member.decisions})[1::_HOLD_OUT])
    return (
        [member for member in members if key(member) not in held_out],
        [member for member in members if key(member) in held_out],
    )


def _load(
    places: Sequence[Path], data: Data, pool: Pool, baseline: Baseline, reporter: Reporter
) -> list[Member]:
    found = _sample(_distinct(places, data.target), data.function_limit)
    members = []
    for work, result in pool.map(baseline, (Work(one.function, label=one) for one in found), keep=True):
        if isinstance(result, Failure):
            reporter.note(f"left out {result.message}")
        else:
            score, heat, counts = result
            members.append(
                work.label._replace(
                    score=score, decisions=sum(counts.values()), kinds=frozenset(counts), heat=heat
                )
            )
    if not any(member.decisions for member in members):
        kind = f"{data.target} functions" if data.target else "functions"
        nouns = " or ".join(find_kind(name).noun for name in baseline.decisions)
        raise RegallocError(
            f"there is nothing to learn from {_named(places)}: none of its "
            f"{len(members)} {kind} meets {'an' if nouns[0] in 'aeiou' else 'a'} {nouns} decision; "
            "capture larger functions, optimized"
        )
    return members


def _sample(members: Iterator[Member], limit: int) -> list[Member]:
    """Those with the smallest digests, in that order: a fair sample. Their functions move to a spool."""
    spool = Spool()
    # The largest digest is on top.
    heap: list[tuple[int, int, Member]] = []
    for number, member in enumerate(members):
        rank = -int.from_bytes(member.digest)
        if len(heap) < limit or rank > heap[0][0]:
            enter = heapq.heappush if len(heap) < limit else heapq.heapreplace
            enter(heap, (rank, -number, member._replace(function=spool.add(member.function))))
    return [member for *_, member in sorted(heap, reverse=True)]


def _distinct(places: Sequence[Path], target: str | None) -> Iterator[Member]:
    """A C++ template recurs in many modules, but counts once. A project is a place's subfolder."""
    seen: set[bytes] = set()
    given: Sequence[Path | None] = places
    for place in given or [None]:
        for work in stream_work([place] if place else [], "Reading traces"):
            function, (path, module) = work.function, work.label
            # Functions that a program generates often share their name and size.
            key = (
                function.identity
                if function.target == TOY
                else (function.target, function.name, function.rows)
            )
            if (
                target in (None, function.target)
                and (hashed := hashlib.sha256(ascii(key).encode()).digest()) not in seen
            ):
                seen.add(hashed)
                yield Member(
                    function,
                    _project(path, place),
                    module,
                    hashlib.sha256(function.body_without_encodings).digest(),
                    path,
                )


def _project(trace: Path, place: Path | None) -> str:
    if place is None or trace_in_memory(place) is not None:
        return "" if place is None else IN_MEMORY
    folders = trace.relative_to(place).parts[:-1]
    return folders[0] if folders else str(place)
