"""What one allocation did. A range is named by its virtual register; its *root* is its ancestor in the input."""

from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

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

# Why, where no decision says so.
FOR_HINT: Final = "hint"
FOR_RECOLORING: Final = "recoloring"
BY_CHOICE: Final = (
    "choice"  # A register was free, but it was not the hint, or was an unused callee-saved one.
)

# What the allocator adds to the code.
SPILL: Final = "spill"
RELOAD: Final = "reload"
COPY: Final = "copy"
REMAT: Final = "remat"
ADDED_KINDS: Final = (SPILL, RELOAD, COPY, REMAT)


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
    # What the policy said; None leaves it to the heuristic.
    answer: int | None
    # None, without candidates, where the eviction cap masks every answer and only the heuristic can go on.
    observation: Observation | None
    candidates: list[Candidate]
    is_tried: bool = False

    def best(self) -> Candidate | None:
        """The answer that scores lowest; of equals, the one that was given."""
        scored = [each for each in self.candidates if each.score is not None] if self.is_tried else []
        return min(scored, key=lambda each: (each.score, each.physical != self.physical), default=None)


class Priority(NamedTuple):
    ordinal: int
    register: int
    value: int
    answer: float | None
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
    # What their savings are in.
    unit: str


@dataclass
class History:
    policy: str
    agent: Agent
    outcome: Outcome
    evictions: list[Eviction]
    priorities: list[Priority]
    others: list[OtherDecision]
    turns: list[Turn]
    # The splits and spills, in order.
    events: list[Event]
    added: list[Added]
    # By register.
    roots: list[int]
    # Pairs of rows, from and to: where each register is live in the end, with its physical register,
    # and where each root is in its stack slot.
    assigned: dict[int, tuple[int, list[tuple[int, int]]]]
    on_stack: dict[int, list[tuple[int, int]]]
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
