"""What one allocation did. A range is named by its virtual register; its *root* is its ancestor in the input."""

import collections
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from regalloc_ml.commands.explain.names import Names
from regalloc_ml.cost.model import CostModel
from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.features.observation import Observation
from regalloc_ml.machine.code import Code
from regalloc_ml.refine import Move

# What happens to a range.
ASSIGNED: Final = "assigned"
EVICTED: Final = "evicted"
REFUSED: Final = "refused"  # Nothing was evicted for it.
REQUEUED: Final = "requeued"  # It lost a use, and with that its register.
SPLIT: Final = "split"
SPILLED: Final = "spilled"

# What the allocator adds to the code.
SPILL: Final = "spill"
RELOAD: Final = "reload"
COPY: Final = "copy"
REMAT: Final = "remat"
ADDED_KINDS: Final = (SPILL, RELOAD, COPY, REMAT)

_LLVM: Final = ScoreWeights()
_WEIGHTS: Final = {SPILL: _LLVM.store, RELOAD: _LLVM.load, COPY: _LLVM.copy, REMAT: _LLVM.cheap_remat}


class Event(NamedTuple):
    kind: str
    register: int
    # What happened to the range before this or, for a new piece, the split that made it.
    previous: "Event | None"
    # The eviction decision that did this.
    decision: int | None = None
    physical: int = 0
    # The range that took its place.
    other: int | None = None
    # Why it was evicted, split or spilled: one of the reasons in greedy/events.py.
    reason: str = ""
    pieces: tuple[int, ...] = ()

    def chain(self) -> list["Event"]:
        """All that led here since the range, or the one that it is a piece of, last had a register."""
        events, event = [self], self.previous
        while event is not None and event.kind != ASSIGNED:
            events.append(event)
            event = event.previous
        return events[::-1]

    def decisions(self) -> list[int]:
        return [event.decision for event in self.chain() if event.decision is not None]

    def cause(self) -> int | None:
        """The first decision in the chain: it took the range's register or, failing that, denied it one."""
        return next(iter(self.decisions()), None)


class Added(NamedTuple):
    """An instruction, or a folded operand, of the final code that the input did not have."""

    kind: str
    row: int
    root: int
    frequency: float
    # The split or spill that made it.
    event: Event
    is_folded: bool = False
    # A spill that stands for several, in a colder block.
    is_hoisted: bool = False


def burden(added: Iterable[Added]) -> float:
    """Roughly what LLVM's score charges for these. It only puts things in order, and is never shown."""
    return sum(_WEIGHTS[each.kind] * each.frequency for each in added)


def _grouped(added: Iterable[Added], key: Callable[[Event], int | None]) -> dict[int | None, list[Added]]:
    """By something of the event that made each."""
    groups: dict[int | None, list[Added]] = collections.defaultdict(list)
    for each in added:
        groups[key(each.event)].append(each)
    return groups


def costliest(added: Iterable[Added], key: Callable[[Event], int | None]) -> Event:
    """An event of the group that is behind the costliest part of this code."""
    return max(_grouped(added, key).values(), key=burden)[0].event


@dataclass
class Candidate:
    """A legal answer to an eviction decision."""

    column: int
    # 0 for evicting nothing, and then `ranges` is the range being allocated.
    physical: int
    ranges: list[int]
    # With this answer, and the policy's to all later decisions. None if it was not tried or failed.
    score: float | None = None
    error: str | None = None


@dataclass
class Eviction:
    ordinal: int
    register: int
    # The register that was cleared, or 0.
    physical: int
    victims: list[int]
    # None, without candidates, where the eviction cap masks every answer and only the heuristic can go on.
    observation: Observation | None
    candidates: list[Candidate]
    is_tried: bool = False

    @property
    def other_answers(self) -> list[Candidate]:
        return [each for each in self.candidates if each.physical != self.physical]

    def best_other(self) -> Candidate | None:
        scored = [each for each in self.other_answers if each.score is not None]
        return min(scored, key=lambda each: each.score or 0, default=None)


class Priority(NamedTuple):
    ordinal: int
    register: int
    value: int
    observation: Observation


@dataclass
class OtherDecision:
    """One of a kind that has no section of its own."""

    kind: str
    ordinal: int
    answer: float
    observation: Observation
    # For a choice, by column: the score with that answer, and the policy's to all later decisions. Empty if not tried,
    # and without a column whose episode failed.
    scores: dict[int, float]
    # How many turns had begun.
    turns: int


class Turn(NamedTuple):
    """A range leaves the queue or is the subject of an eviction decision."""

    register: int
    # The decision that gave it its priority.
    priority: int
    eviction: int | None = None


class Searched(NamedTuple):
    """What a search made of a function in the end. The moves are in order."""

    score: float
    code: Code
    moves: tuple[Move, ...]
    # The noun of the cost that they save.
    lowered: str


@dataclass
class History:
    """One function under one policy. `observe` fills it in."""

    policy: str
    agent: Agent
    names: Names
    # Greedy's own, whose rows the events name.
    outcome: Outcome = field(init=False)
    evictions: list[Eviction] = field(default_factory=list)
    priorities: list[Priority] = field(default_factory=list)
    others: list[OtherDecision] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    # The splits and spills, in order.
    events: list[Event] = field(default_factory=list)
    added: list[Added] = field(default_factory=list)
    # By register.
    roots: list[int] = field(default_factory=list)
    # Pairs of rows, from and to: where each register is live in the end, with its physical register,
    # and where each root is in its stack slot.
    assigned: dict[int, tuple[int, list[tuple[int, int]]]] = field(default_factory=dict)
    on_stack: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    # By kind and ordinal, in the order of asking: what the policy said, as `Episode.replay` takes it.
    answers: dict[tuple[str, int], Any] = field(default_factory=dict)
    # For a policy that goes on where greedy ends.
    searched: Searched | None = None

    @property
    def score(self) -> float:
        return (self.searched or self.outcome).score

    @property
    def code(self) -> Code:
        return (self.searched or self.outcome).code

    @property
    def cost(self) -> CostModel:
        """What its scores are in."""
        return self.agent.settings.weights

    @functools.cached_property
    def caused(self) -> dict[int | None, list[Added]]:
        """The spill code, by the eviction decision that is its cause."""
        return _grouped(self.added, Event.cause)

    def range_name(self, register: int) -> str:
        """`%80 of %12 sum`, for a piece."""
        names, root = self.names, self.roots[register]
        return names.root(root) if root == register else f"{names.virtual(register)} of {names.root(root)}"

    def added_by_root(self) -> dict[int, list[Added]]:
        """Every root that was split or spilled or has code of the allocator's, the most burdened first."""
        groups: dict[int, list[Added]] = {self.roots[event.register]: [] for event in self.events}
        for added in self.added:
            groups.setdefault(added.root, []).append(added)
        return dict(sorted(groups.items(), key=lambda group: -burden(group[1])))


class Parting(NamedTuple):
    """The first decision at which two allocations of one function differ."""

    kind: str
    # How many ranges had left the queue.
    served: int
    # For each policy: the range that is up, and the decision of this kind about it.
    registers: tuple[int, int]
    ordinals: tuple[int, int]


def find_parting(first: History, second: History) -> Parting | None:
    """None if the same ranges come up in the same order, and the same are evicted, whatever the priorities are."""
    served, other = 0, first_other_difference(first, second)
    for number, (ours, theirs) in enumerate(zip(first.turns, second.turns, strict=False)):
        registers = ours.register, theirs.register
        if other and other.turns <= number:
            # Whatever differs from here on follows from that answer.
            return Parting(other.kind, served, registers, (other.ordinal, other.ordinal))
        if (ours.register, ours.eviction) != (theirs.register, theirs.eviction):
            # The queue differs or, within one step, the order in which recoloring took its ranges.
            return Parting(PRIORITY, served, registers, (ours.priority, theirs.priority))
        if ours.eviction is None:
            served += 1
        elif first.evictions[ours.eviction].physical != second.evictions[ours.eviction].physical:
            return Parting(EVICT, served, registers, (ours.eviction, ours.eviction))
    return None


def first_other_difference(first: History, second: History) -> OtherDecision | None:
    """The first decision of another kind that both were asked, and answered differently."""
    answers = {(each.kind, each.ordinal): each.answer for each in second.others}
    differing = (
        each for each in first.others if answers.get((each.kind, each.ordinal), each.answer) != each.answer
    )
    return next(differing, None)
