"""Run a job in the stock compiler under a policy, and get LLVM's own scores and the final work."""

import collections
import contextlib
import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.cost.counts import ExecutedWork
from regalloc_ml.llvm.apply.host import run_hosted
from regalloc_ml.llvm.apply.session import Serve, Session, Unserved
from regalloc_ml.llvm.channel import run_compiler
from regalloc_ml.llvm.channel.host import Answerer, Context, Question, endless_allocation
from regalloc_ml.llvm.cpp.build import CAPTURE_VARIABLE, PASSES_VARIABLE, build_plugin
from regalloc_ml.llvm.jobs import Job, compiler_command, failure_message
from regalloc_ml.llvm.launch.rerun import Part, RerunError
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import supervise
from regalloc_ml.trace.columns import ColumnReader, split_records
from regalloc_ml.trace.decode import MAX_ROWS
from regalloc_ml.trace.module import RecordedScore, Trace
from regalloc_ml.trace.raw import convert, read_scores

# The tag of the record with a function's final work, as in Record.h.
_WORK: Final = 7
_PRICING: Final = ("score", "work")


class Priced(NamedTuple):
    """`work` is that of the finished machine code, for one entry into the function, and `size` its bytes."""

    score: RecordedScore
    work: ExecutedWork
    size: float


def compile_job(
    job: Job,
    answerers: Policy | Mapping[str, Answerer],
    *,
    rows: int = MAX_ROWS,
    on_context: Callable[[Context], None] | None = None,
    on_answer: Callable[[Question, float], None] | None = None,
) -> list[tuple[str, Priced]]:
    """Answer over the channels, and give each function's name and prices, in the compiler's order.

    The callbacks are those of `run_compiler`. `rows`, the size of the largest function, bounds
    how many decisions one may take.
    """

    def hear(question: Question, answer: float) -> None:
        if problem := endless_allocation(question, rows):
            raise RegallocError(f"{job.source}: {problem}")
        if on_answer:
            on_answer(question, answer)

    return _read_prices(_plugin_output(job, answerers, _PRICING, on_context, hear))


def apply_job(
    job: Job, serve: Serve, passes: Sequence[str], spared: Sequence[Part] = ()
) -> tuple[list[tuple[str, Priced]], list[Unserved]]:
    """`compile_job` for the allocations that `serve` gives. As in a build, some functions may keep LLVM's own."""
    session = Session(serve)
    try:
        with _prepared(job) as (command, scratch), (scratch / "messages").open("wb") as messages:
            status = run_hosted(
                command, [*passes, *_PRICING], session, None, job.directory, [messages] * 2, spared
            )
            _require_success(job, status, (scratch / "messages").read_bytes(), scratch)
    except RerunError as error:
        return apply_job(job, serve, passes, [*spared, *error.parts])
    described = (records for module in session.modules for records in module.records)
    return _read_prices(b"".join(described)), session.unserved


def capture_under(job: Job, policy: Policy) -> Trace:
    """The module's functions as they are after the policy has answered LLVM's earlier run, for vectors or tiles."""
    return convert(_plugin_output(job, policy, ("capture", "score")), module=job.module, origin={})


def _read_prices(raw: bytes) -> list[tuple[str, Priced]]:
    # Late passes may add functions of their own, which have no score.
    works: dict[str, collections.deque[tuple[ExecutedWork, float]]] = collections.defaultdict(
        collections.deque
    )
    for reader in (ColumnReader(body) for tag, body in split_records(raw) if tag == _WORK):
        name = reader.text()
        *work, size = struct.unpack("<4d", reader.raw())
        works[name].append((ExecutedWork(*work), size))
    # A pipeline that is cut short finishes no code.
    unknown = ExecutedWork(math.nan, math.nan, math.nan), math.nan
    return [
        (name, Priced(score, *(works[name].popleft() if works[name] else unknown)))
        for name, score in read_scores(raw)
    ]


def _plugin_output(
    job: Job,
    answerers: Policy | Mapping[str, Answerer],
    passes: Sequence[str],
    on_context: Callable[[Context], None] | None = None,
    on_answer: Callable[[Question, float], None] | None = None,
) -> bytes:
    with _prepared(job) as (command, scratch):
        output = scratch / "plugin.raw"
        compilation = run_compiler(
            command,
            answerers,
            env={**os.environ, CAPTURE_VARIABLE: str(output), PASSES_VARIABLE: ",".join(passes)},
            cwd=job.directory,
            capture_output=True,
            on_context=on_context,
            on_answer=on_answer,
        )
        _require_success(job, compilation.status, compilation.stderr, scratch)
        return output.read_bytes() if output.exists() else b""


@contextlib.contextmanager
def _prepared(job: Job) -> Iterator[tuple[list[str], Path]]:
    """The job's command with the plugin, and its scratch folder."""
    toolchain = find_toolchain()
    if not job.path.exists():
        raise RegallocError(f"{job.path} is missing, so LLVM cannot compile it again")
    # Ctrl-C kills workers outright, and a supervised folder goes even then.
    with supervise() as supervisor:
        scratch = supervisor.folder
        yield compiler_command(job, toolchain, scratch, plugin=build_plugin(toolchain)), scratch


def _require_success(job: Job, status: int, messages: bytes, scratch: Path) -> None:
    if status != 0:
        raise RegallocError(f"{job.source}: {failure_message(job, status, messages, scratch)}")
