"""Record a module's decisions in a stock compiler.

LLVM shows a decision only over a channel, and whoever opens the channel must answer it: the heuristic cannot
be watched. So where the policy leaves a decision to the heuristic, the twin's answers are sent. The
observations and the score are still the compiler's, and a function is kept only if the compiler asked the
twin's questions and reached the score that it reaches on its own.
"""

import math
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.commands.backends import compiled_costs
from regalloc_ml.commands.transcripts import SCORE_TOLERANCE, DivergenceError, Exchange, Follower
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import WITH_CHANNEL, find_kind
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.recording import Recorder, Recording
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.llvm.backend import compile_job
from regalloc_ml.llvm.channel.host import Answerer, Context, Question, policy_answerers
from regalloc_ml.llvm.jobs import job_from_origin
from regalloc_ml.logs.format import logged_name
from regalloc_ml.machine.function import Function
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.files import read_trace
from regalloc_ml.trace.module import Refusal


class Unverified(NamedTuple):
    """In place of the recording of a function whose heuristic answers the compiler did not confirm."""

    function: str
    cause: str


class _Script:
    """The twin's answers for one function, to the decisions in `kinds`."""

    def __init__(self, function: Function, agent: Agent, kinds: list[str]) -> None:
        exchanges: list[Exchange] = []
        episode = Episode(
            function, agent, (), listener=lambda *exchange: exchanges.append(Exchange(*exchange))
        )
        episode.finish()
        exchanges = [exchange for exchange in exchanges if exchange.kind in kinds]
        self.problem: str | None = None
        if function.follows_earlier_run:
            self.problem = "greedy runs twice on it, and the twin knows only the second run"
        elif sum(map(episode.asked, kinds)) > len(exchanges):
            self.problem = "the heuristic makes a choice that the channel masks"
        self._follower = Follower(exchanges, is_from_llvm=False)
        self.last_answer = 0.0
        # The channel's float32 cannot hold the heuristic's 32-bit priorities, but it holds their order.
        priorities = sorted({exchange.answer for exchange in exchanges if exchange.kind == PRIORITY})
        self._ranks = {priority: rank for rank, priority in enumerate(priorities)}

    def answer(self, question: Question) -> float:
        kind = question.context.channel
        try:
            if self.problem is None:
                self.last_answer = self._follower.answer(kind, question.observation)
                return self._ranks[self.last_answer] if kind == PRIORITY else self.last_answer
        except DivergenceError as error:
            self.problem = str(error)
        return _any_legal_answer(question)


def _any_legal_answer(question: Question) -> float:
    """It lets the compiler get on to the next function."""
    context = question.context
    answer: float = (
        find_kind(context.channel)
        .answers.domain(context.signature)
        .draw(question.observation, question.ordinal)
    )
    return answer


class _FunctionsByRun:
    """Which function of a trace a run of greedy is about. Several may have one name, the empty one."""

    def __init__(self, functions: list[Function], refused: list[Refusal]) -> None:
        self._refused = {logged_name(refusal.name) for refusal in refused}
        self._waiting: dict[str, list[int]] = {}
        for place, function in enumerate(functions):
            runs = 2 if function.follows_earlier_run else 1
            self._waiting.setdefault(logged_name(function.name), []).extend([place] * runs)
        self._by_run: dict[int, int] = {}

    def lacks(self, context: Context) -> bool:
        """Whether the run is about a function that could not be captured."""
        return context.function in self._refused and context.function not in self._waiting

    def of(self, context: Context) -> int:
        if context.run not in self._by_run:
            if not (waiting := self._waiting.get(context.function)):
                raise RegallocError("its source now has other functions; capture it again")
            self._by_run[context.run] = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return self._by_run[context.run]


def record_module(path: Path, recorder: Recorder) -> list[Recording | Unverified]:
    trace = read_trace(path)
    job = job_from_origin(trace.origin, path)
    policy, settings = recorder.agent.policy, recorder.agent.settings
    replayed = [kind for kind in WITH_CHANNEL if kind not in policy.decisions]
    functions = list(trace)
    places = _FunctionsByRun(functions, trace.refused)
    scripts = [_Script(function, recorder.agent, replayed) for function in functions if replayed]
    records: list[dict[str, list[bytes]]] = [{kind: [] for kind in WITH_CHANNEL} for _ in functions]

    def on_context(context: Context) -> None:
        if context.signature != llvm_signature(context.channel):
            raise RegallocError(f"the compiler's {context.channel} features are not those of LLVM 22")
        # Like the twin's, the log has only the last run of greedy.
        if not places.lacks(context):
            records[places.of(context)][context.channel].clear()

    def on_answer(question: Question, answer: float) -> None:
        if places.lacks(question.context):
            return
        kind, place = question.context.channel, places.of(question.context)
        if kind in replayed:
            if scripts[place].problem:
                return
            answer = scripts[place].last_answer
        records[place][kind].append(recorder.record(kind, question.observation, answer))

    def replay(question: Question) -> float:
        if places.lacks(question.context):
            return _any_legal_answer(question)
        return scripts[places.of(question.context)].answer(question)

    answerers: dict[str, Answerer] = policy_answerers(policy) | dict.fromkeys(replayed, replay)
    scores = compile_job(job, answerers, rows=trace.most_rows, on_context=on_context, on_answer=on_answer)
    reached = compiled_costs(trace, scores, settings.weights)
    expected = compiled_costs(trace, compile_job(job, policy), settings.weights) if replayed else reached

    results: list[Recording | Unverified] = []
    for place, function in enumerate(functions):
        name, score, own_score = function.name, reached[place].score, expected[place].score
        problem = scripts[place].problem if replayed else None
        if problem is None and not math.isclose(score, own_score, rel_tol=SCORE_TOLERANCE):
            problem = f"the twin's answers score {score:.7g} in LLVM, and its own {own_score:.7g}"
        results.append(Unverified(name, problem) if problem else Recording(name, score, records[place]))
    return results
