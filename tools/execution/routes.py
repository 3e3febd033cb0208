"""Run the command that allocates, a compile or a link, under a policy on each route."""

import contextlib
import functools
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

from execution import policies
from execution.platforms import shared_folder
from regalloc_ml.commands.cc.launch import launch
from regalloc_ml.commands.plugin import plugin
from regalloc_ml.commands.tune import tune
from regalloc_ml.episode.settings import Settings
from regalloc_ml.llvm.channel import run_compiler
from regalloc_ml.llvm.launch.route import APPLY, CHANNEL, PLUGIN
from regalloc_ml.support.errors import RegallocError

POLICY_FILE: Final = "policy-file"
PLAN_FILE: Final = "plan-file"
DRAW_POLICY: Final[dict[str, Callable[[random.Random, str], str]]] = {
    APPLY: policies.draw_any,
    PLUGIN: policies.draw_for_plugin,
    CHANNEL: policies.draw_for_channel,
    POLICY_FILE: policies.draw_for_plugin,
    PLAN_FILE: policies.draw_budget,
}
IN_LINKER: Final = (APPLY, APPLY, PLUGIN, POLICY_FILE, PLAN_FILE)

_UNCHECKED: Final = "-regalloc-ml-unchecked"
# This pass makes one remark on each function.
_COUNTED_PASS: Final = "prologepilog"
_REMARK: Final = "stack bytes in function"
_FALLBACK: Final = "LLVM's own allocation"


class Job(NamedTuple):
    command: list[str]
    folder: Path
    is_link: bool
    is_unchecked: bool

    @property
    def library_flags(self) -> list[str]:
        """Only a library of ours declares the option, so they must follow the flags that load one."""
        prefix = "-Xlinker" if self.is_link else "-Xclang"
        return [prefix, "-mllvm", prefix, _UNCHECKED] if self.is_unchecked else []


class Served(NamedTuple):
    """How many functions got the policy, and how many LLVM's own allocation. The channel counts modules."""

    status: int
    functions: int = 0
    fell_back: int = 0
    messages: str = ""


def serve(job: Job, route: str, policy: str) -> Served:
    with _standard_error() as read_errors:
        try:
            if route == POLICY_FILE:
                served = _with_file(job, *_policy_library(policy))
            elif route == PLAN_FILE:
                served = _with_plan(job, *policy.split(":", 2)[1:])
            elif route == CHANNEL and job.is_unchecked:
                served = Served(
                    run_compiler(job.command, policies.load(policy).policy, cwd=job.folder).status, 1
                )
            else:
                served = _through_cc(job, route, policy)
        except RegallocError as error:
            served = Served(1, messages=str(error))
        lines = (read_errors() + served.messages).splitlines()
    served = served._replace(messages="\n".join(line for line in lines if _REMARK not in line))
    # When `cc` runs the compiler again alone, no library declares the option.
    if served.status and f"Unknown command line argument '{_UNCHECKED}'" in served.messages:
        return Served(
            subprocess.run(job.command, cwd=job.folder, capture_output=True).returncode, fell_back=1
        )
    return served


def _through_cc(job: Job, route: str, policy: str) -> Served:
    notes: list[str] = []
    command = job.command + job.library_flags
    status = launch(
        command, policies.load(policy), cwd=job.folder, note=notes.append, verbose=True, route=route
    )
    text = "\n".join(notes)
    if counts := re.search(r"served (\d+) of (\d+)", text):
        return Served(status, int(counts[1]), int(counts[2]) - int(counts[1]), text)
    is_served = route == CHANNEL and _FALLBACK not in text
    return Served(status, int(is_served), int(not is_served), text)


def _with_plan(job: Job, budget: str, cost: str = "work") -> Served:
    with tempfile.TemporaryDirectory(dir=job.folder) as name:
        traces, plan, library = Path(name, "traces"), Path(name, "plan"), job.folder / "plan.so"
        # Remarks make clang keep source locations, so the capture must have them too.
        command = job.command + ([] if job.is_link else _counting_flags(job))
        if status := launch(command, cwd=job.folder, capture=traces, note=lambda _: None):
            return Served(status)
        # A function that cannot be tuned is not in the plan, and so counts as one that fell back.
        settings = Settings(cost=cost)
        if not tune(
            [traces], plan, int(budget), settings=settings, workers=1, on_error=lambda _: None
        ).entries:
            # There is no plan, and the capture has left the stock compiler's output.
            return Served(0, fell_back=1)
        return _with_file(job, library, plugin(plan, library))


def _with_file(job: Job, library: Path, link_flags: list[str]) -> Served:
    loading = link_flags if job.is_link else [f"-fplugin={library}"]
    command = [*job.command, *_counting_flags(job), *loading, *job.library_flags]
    ended = subprocess.run(command, cwd=job.folder, capture_output=True, text=True, errors="replace")
    lines = (ended.stdout + ended.stderr).splitlines()
    notes = [line for line in lines if line.startswith("regalloc-ml: note:")]
    # A note is about one function, unless it counts those that a plan does not match.
    fell_back = sum(
        int(match[1]) if (match := re.search(r"not match (\d+) of", note)) else 1 for note in notes
    )
    functions = {line.partition(_REMARK)[2] for line in lines if _REMARK in line}
    return Served(ended.returncode, max(0, len(functions) - fell_back), fell_back, "\n".join(lines))


def _counting_flags(job: Job) -> list[str]:
    if job.is_link:
        return [f"-Wl,-mllvm,-pass-remarks-analysis={_COUNTED_PASS}"]
    return [f"-Rpass-analysis={_COUNTED_PASS}", "-fno-caret-diagnostics"]


@functools.cache
def _policy_library(policy: str) -> tuple[Path, list[str]]:
    library = shared_folder() / f"{policy.replace(':', '-')}-{os.getpid()}.so"
    return library, plugin(policies.load(policy), library)


@contextlib.contextmanager
def _standard_error() -> Iterator[Callable[[], str]]:
    """`launch` passes the compiler's messages on to our own descriptor."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield lambda: os.pread(held.fileno(), 2**20, 0).decode(errors="replace")
        finally:
            os.dup2(original.fileno(), 2)
