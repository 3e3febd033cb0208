"""Our end of LLVM's interactive channels.

For each decision, the compiler writes the log format to the FIFO BASE.out, and then blocks until it can read
the raw answer from BASE.in.
"""

import contextlib
import math
import os
import select
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

from regalloc_ml.decisions.answers import Domain, ModelError
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.decisions.runner import Runner
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.logs.format import HEADER_START, MAX_LINE_SIZE, OBSERVATION_START, parse_event, parse_header
from regalloc_ml.policy.policy import Policy
from regalloc_ml.policy.priority_order import WatchedRunner
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.terminal import printable_name

_PIPE_CAPACITY: Final = 2**16
_DECISIONS: Final = 20_000
_DECISIONS_PER_INSTRUCTION: Final = 20


class Context(NamedTuple):
    """One run of greedy, as one channel sees it. RISC-V vector and AMX functions have two."""

    channel: str
    function: str
    module: int  # Counts the source files that have functions, from 0.
    run: int  # Counts the runs of greedy in this call of the compiler, from 0.
    signature: tuple[TensorSpec, ...]


class Question(NamedTuple):
    context: Context
    ordinal: int  # Counts this channel's decisions in this run, from 0.
    observation: bytes


# Gives a column or a priority.
Answerer = Callable[[Question], float]


def endless_allocation(question: Question, instructions: int) -> str | None:
    """Around tight inline assembly, answers can make ranges evict each other for ever. The complaint, if so."""
    if question.ordinal < _DECISIONS + _DECISIONS_PER_INSTRUCTION * instructions:
        return None
    return f"{printable_name(question.context.function)} was still not allocated after {question.ordinal:,} decisions"


def policy_answerers(policy: Policy) -> dict[str, Answerer]:
    """Callbacks for the decisions that the policy makes."""
    return {decision: PolicyAnswerer(policy) for decision in policy.decisions}


class PolicyAnswerer:
    """Makes a runner once the compiler has named its features."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._signature: tuple[TensorSpec, ...] | None = None
        self._runner: Runner | None = None

    def __call__(self, question: Question) -> Any:
        context = question.context
        if context.signature != self._signature:
            runner = self._policy.runner(context.channel, context.signature)
            if runner is not None and context.channel == PRIORITY:
                runner = WatchedRunner(runner, self._policy.name)
            self._runner, self._signature = runner, context.signature
        assert self._runner is not None
        if question.ordinal == 0:
            self._runner.begin_function(context.function)
        return self._runner.choose(question.observation)

    def finish(self) -> None:
        if isinstance(self._runner, WatchedRunner):
            self._runner.end_function()


def serve_channels(channels: Sequence["ChannelHost"], ended: int) -> None:
    """Answer until the compiler has ended and all that it wrote has been read."""
    by_descriptor = {channel.questions: channel for channel in channels}
    poller = select.poll()
    for descriptor in (*by_descriptor, ended):
        poller.register(descriptor, select.POLLIN)
    while True:
        ready = [descriptor for descriptor, _ in poller.poll()]
        # Nobody reads the answers any more, but the last context lines still count.
        finished = ended in ready
        for descriptor in by_descriptor if finished else ready:
            by_descriptor[descriptor].receive()
        if finished:
            return


def _open_fifo(path: str, files: contextlib.ExitStack) -> int:
    """Make a FIFO, and hold it open for both reading and writing.

    Then no open blocks, in whatever order a compiler makes them, and the end of one job does not look like that of all.
    """
    os.mkfifo(path, 0o600)
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    files.callback(os.close, descriptor)
    return descriptor


class ChannelHost:
    """One decision's pair of FIFOs, which `files` closes, and the state of the stream on it."""

    def __init__(
        self,
        name: str,
        base: Path,
        files: contextlib.ExitStack,
        answerer: Answerer,
        on_context: Callable[[Context], None] | None,
        on_answer: Callable[[Question, float], None] | None,
    ) -> None:
        self.name = name
        self._kind = kind = find_kind(name)
        if kind.channel is None:
            raise RegallocError(
                f"LLVM has no channel for {kind.noun} decisions, so only the twin can ask them"
            )
        self.options = (kind.channel.enable, f"{kind.channel.base}={base}")
        self.modules = self.decisions = 0
        self.questions, self._answers = _open_fifo(f"{base}.out", files), _open_fifo(f"{base}.in", files)
        self._answerer, self._on_context, self._on_answer = answerer, on_context, on_answer
        self._pending = b""
        self._signature: tuple[TensorSpec, ...] = ()
        self._size = self._runs = self._ordinal = 0
        self._domain = Domain()
        self._context: Context | None = None

    def receive(self) -> None:
        """Handle what has arrived, and keep an incomplete record for later."""
        try:
            data = self._pending + os.read(self.questions, _PIPE_CAPACITY)
        except BlockingIOError:
            return
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            if data.startswith(OBSERVATION_START, start) and self._context is not None:
                stop = end + 1 + self._size
                if stop >= len(data):
                    break
                if not data.startswith(b"\n", stop):
                    raise self._broken("an observation is longer than its header says")
                self._answer(Question(self._context, self._ordinal, data[end + 1 : stop]))
                end = stop
            else:
                self._read_line(data[start:end])
            start = end + 1
        self._pending = data[start:]
        if len(self._pending) > MAX_LINE_SIZE + self._size:
            raise self._broken("a line does not end")

    def _read_line(self, line: bytes) -> None:
        try:
            if line.startswith(HEADER_START):
                self._begin_module(line)
                return
            kind, function = parse_event(line)
        except RegallocError as error:
            raise self._broken(str(error)) from None
        if not isinstance(function, str) or not self.modules:
            raise self._broken(f"an unexpected {kind}")
        self._context = Context(self.name, function, self.modules - 1, self._runs, self._signature)
        self._runs += 1
        self._ordinal = 0
        if self._on_context:
            self._on_context(self._context)

    def _begin_module(self, line: bytes) -> None:
        header = parse_header(line)
        wanted, advice = self._kind.answers.spec, header.advice
        if advice is None or advice.type != wanted.type or math.prod(advice.shape) != 1:
            raise RegallocError(f"it does not take one {wanted.type} as the answer")
        self._signature, self._size = header.features, header.observation_size
        self._domain = self._kind.answers.domain(header.features)
        self._context = None
        self.modules += 1

    def _answer(self, question: Question) -> None:
        try:
            answer = self._domain.accept(question.observation, self._answerer(question))
        except ModelError as error:
            place = f"{self.name} decision {question.ordinal} of {printable_name(question.context.function)}"
            raise ModelError(f"{place}: {error}") from None
        self._ordinal += 1
        self.decisions += 1
        try:
            os.write(self._answers, self._kind.answers.encode(answer))
        except BlockingIOError:
            raise self._broken("the answers are not being read") from None
        if self._on_answer:
            self._on_answer(question, answer)

    def _broken(self, cause: str) -> RegallocError:
        return RegallocError(f"the compiler's {self.name} channel is not as expected: {cause}")
