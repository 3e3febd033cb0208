"""Run a job in the stock compiler under a policy, and get LLVM's own scores."""

import os
from collections.abc import Callable, Mapping
from typing import Final

from regalloc_ml.llvm.channel.host import Answerer, Context, Question, endless_allocation, run_compiler
from regalloc_ml.llvm.jobs import Job, compiler_command, failure_message
from regalloc_ml.llvm.plugin_build import CAPTURE_VARIABLE, build_plugin
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import supervise
from regalloc_ml.trace.decode import MAX_ROWS
from regalloc_ml.trace.module import RecordedScore, Trace
from regalloc_ml.trace.raw import convert, read_scores

_SCORE_ONLY_VARIABLE: Final = "REGALLOC_ML_SCORE_ONLY"


def compile_job(
    job: Job,
    answerers: Policy | Mapping[str, Answerer],
    *,
    rows: int = MAX_ROWS,
    on_context: Callable[[Context], None] | None = None,
    on_answer: Callable[[Question, float], None] | None = None,
) -> list[tuple[str, RecordedScore]]:
    """Each function's name and score, in the compiler's order. The callbacks are those of `run_compiler`.

    `rows`, the size of the largest function, bounds how many decisions one may take.
    """

    def hear(question: Question, answer: float) -> None:
        if problem := endless_allocation(question, rows):
            raise RegallocError(f"{job.source}: {problem}")
        if on_answer:
            on_answer(question, answer)

    return read_scores(_plugin_output(job, answerers, {_SCORE_ONLY_VARIABLE: "1"}, on_context, hear))


def capture_under(job: Job, policy: Policy) -> Trace:
    """The module's functions as they are after the policy has answered LLVM's earlier run, for vectors or tiles."""
    return convert(_plugin_output(job, policy, {}, None, None), module=job.module, origin={})


def _plugin_output(
    job: Job,
    answerers: Policy | Mapping[str, Answerer],
    variables: Mapping[str, str],
    on_context: Callable[[Context], None] | None,
    on_answer: Callable[[Question, float], None] | None,
) -> bytes:
    toolchain = find_toolchain()
    if not job.path.exists():
        raise RegallocError(f"{job.path} is missing, so LLVM cannot compile it again")
    # Ctrl-C kills workers outright, and a supervised folder goes even then.
    with supervise() as supervisor:
        scratch = supervisor.folder
        output = scratch / "plugin.raw"
        compilation = run_compiler(
            compiler_command(job, toolchain, scratch, plugin=build_plugin(toolchain)),
            answerers,
            env={**os.environ, CAPTURE_VARIABLE: str(output), **variables},
            cwd=job.directory,
            capture_output=True,
            on_context=on_context,
            on_answer=on_answer,
        )
        if compilation.status != 0:
            raise RegallocError(
                f"{job.source}: {failure_message(job, compilation.status, compilation.stderr, scratch)}"
            )
        return output.read_bytes() if output.exists() else b""
