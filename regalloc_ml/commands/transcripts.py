"""Give the twin the answers that LLVM got, or the reverse, and find where the two first ask different questions."""

import collections
import math
import struct
from collections.abc import Sequence
from typing import Final, NamedTuple

from regalloc_ml.decisions.runner import Runner
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT
from regalloc_ml.llvm.backend import compile_job
from regalloc_ml.llvm.channel.host import Context, Question
from regalloc_ml.llvm.jobs import Job
from regalloc_ml.logs.format import logged_name
from regalloc_ml.machine.function import Function
from regalloc_ml.policy.policy import Policy
from regalloc_ml.trace.decode import MAX_ROWS

SCORE_TOLERANCE: Final = 1e-5
FEATURE_TOLERANCE: Final = 1e-4


class Exchange(NamedTuple):
    kind: str
    observation: bytes
    answer: float


class Transcript(NamedTuple):
    """LLVM's work on one function: the exchanges of each run of greedy, and the score."""

    runs: list[list[Exchange]]
    score: float

    def main_run(self, function: Function) -> list[Exchange]:
        """Without the run for vectors or tiles, which came before the capture."""
        return self.runs[-1] if len(self.runs) > function.follows_earlier_run else []


class DivergenceError(Exception):
    """The twin and LLVM have parted; the message says at which decision and feature."""


def transcribe(job: Job, policy: Policy, rows: int = MAX_ROWS) -> list[tuple[str, Transcript]]:
    """Compile a module under a policy. The functions come in order, since several may have no name."""
    runs: dict[str, dict[int, list[Exchange]]] = {}

    def on_context(context: Context) -> None:
        runs.setdefault(context.function, {}).setdefault(context.run, [])

    def on_answer(question: Question, answer: float) -> None:
        context = question.context
        runs[context.function][context.run].append(Exchange(context.channel, question.observation, answer))

    scores = compile_job(job, policy, rows=rows, on_context=on_context, on_answer=on_answer)
    namesakes = collections.Counter(logged_name(name) for name, _ in scores)
    waiting = {name: list(own.values()) for name, own in runs.items()}
    transcripts = []
    for name, (score, *_) in scores:
        # A channel does not say where one of several namesakes ends, so each gets its share of the runs.
        left = waiting.get(logged_name(name), [])
        share = len(left) // namesakes[logged_name(name)]
        transcripts.append((name, Transcript(left[:share], score.total)))
        namesakes[logged_name(name)] -= 1
        del left[:share]
    return transcripts


class Follower:
    """Gives one side the answers that the other got, for as long as it asks the same questions."""

    def __init__(self, exchanges: Sequence[Exchange], is_from_llvm: bool) -> None:
        self._remaining = iter(exchanges)
        self._ordinals: collections.Counter[str] = collections.Counter()
        self._is_from_llvm = is_from_llvm
        self._leader, self._follower = ("LLVM", "the twin") if is_from_llvm else ("the twin", "LLVM")

    def answer(self, kind: str, observation: bytes) -> float:
        place = f"{kind} decision {self._ordinals[kind]}"
        self._ordinals[kind] += 1
        expected = next(self._remaining, None)
        if expected is None or expected.kind != kind:
            instead = f"asks for {expected.kind}" if expected else "has finished"
            raise DivergenceError(f"{place}: {self._leader} {instead}")
        both = (
            (observation, expected.observation) if self._is_from_llvm else (expected.observation, observation)
        )
        if observation != expected.observation and (feature := first_difference(kind, *both)):
            raise DivergenceError(f"{place}: {feature}")
        return expected.answer

    def finish(self) -> None:
        if unasked := next(self._remaining, None):
            raise DivergenceError(
                f"{unasked.kind} decision {self._ordinals[unasked.kind]}: {self._follower} has finished"
            )


class _Following(Runner):
    def __init__(self, follower: Follower, kind: str) -> None:
        self._follower, self._kind = follower, kind

    def choose(self, observation: bytes) -> float:
        return self._follower.answer(self._kind, observation)


def replay(function: Function, exchanges: Sequence[Exchange], channels: Sequence[str]) -> Outcome:
    """Raises DivergenceError at the first question that is not LLVM's."""
    follower = Follower(exchanges, is_from_llvm=True)
    outcome = run_episode(
        function, Agent().with_runners({kind: _Following(follower, kind) for kind in channels})
    )
    follower.finish()
    return outcome


def first_difference(kind: str, twin: bytes, llvm: bytes) -> str | None:
    """The first feature of two observations that differs by more than rounding."""
    offset = 0
    for spec in llvm_signature(kind):
        layout = struct.Struct(f"={math.prod(spec.shape)}{'f' if spec.type == FLOAT else 'q'}")
        pairs = zip(layout.unpack_from(twin, offset), layout.unpack_from(llvm, offset), strict=True)
        for column, (ours, theirs) in enumerate(pairs):
            is_close = math.isclose(ours, theirs, rel_tol=FEATURE_TOLERANCE if spec.type == FLOAT else 0.0)
            if not is_close and not (math.isnan(ours) and math.isnan(theirs)):
                name = f"{spec.name}[{column}]" if len(spec.shape) > 1 else spec.name
                return f"{name} is {ours:.7g} in the twin and {theirs:.7g} in LLVM"
        offset += spec.size
    return None
