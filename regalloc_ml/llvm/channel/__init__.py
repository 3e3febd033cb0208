"""The route `channel`: answer a stock compiler's eviction and priority questions over LLVM's interactive channels."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from regalloc_ml.llvm.channel.host import (
    Answerer,
    ChannelHost,
    Context,
    PolicyAnswerer,
    Question,
    policy_answerers,
    serve_channels,
)
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.process import supervise


class Compilation(NamedTuple):
    """`status` is negative after a signal. `decisions` is by channel. The output is empty unless captured."""

    status: int
    modules: int
    decisions: dict[str, int]
    stdout: bytes
    stderr: bytes


def run_compiler(
    command: Sequence[str],
    answerers: Policy | Mapping[str, Answerer],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    capture_output: bool = False,
    streams: Sequence[IO[bytes] | None] = (),
    add_options: Callable[[Sequence[str]], Sequence[str]] | None = None,
    on_context: Callable[[Context], None] | None = None,
    on_answer: Callable[[Question, float], None] | None = None,
) -> Compilation:
    """Run clang or llc under a policy, or under callbacks for `EVICT`, `PRIORITY` or both.

    A decision without an answerer stays the heuristic's, and is not seen. `on_answer` gets the answers as
    they are sent, in the compiler's order across both channels. An illegal answer is never sent: it raises,
    and like any exception that stops the compiler.

    `streams` stand for standard output and error, unless those are captured. `add_options` makes the command
    that carries the channels' options. Nothing here keeps answers from breaking a function: see `guard`.
    """
    if isinstance(answerers, Policy):
        answerers = policy_answerers(answerers)
    # The compiler is stopped before its channels close, so that it gets no SIGPIPE while it cleans up.
    with contextlib.ExitStack() as files, supervise() as supervisor:
        channels = [
            ChannelHost(name, supervisor.folder / name, files, answerer, on_context, on_answer)
            for name, answerer in answerers.items()
        ]
        options = [option for channel in channels for option in channel.options]
        words = (
            (add_options or Invocation(command, env, cwd).with_llvm_options)(options) if options else command
        )
        # Files, unlike pipes, cannot fill up while we serve the channels.
        paths = [supervisor.folder / name for name in ("stdout", "stderr") if capture_output]
        streams = [files.enter_context(path.open("wb")) for path in paths] or streams
        process, ended = supervisor.start(words, env, cwd, *streams)
        serve_channels(channels, ended)
        stdout, stderr = [path.read_bytes() for path in paths] or (b"", b"")
    for answerer in answerers.values():
        if isinstance(answerer, PolicyAnswerer):
            answerer.finish()
    modules = max((channel.modules for channel in channels), default=0)
    decisions = {channel.name: channel.decisions for channel in channels}
    return Compilation(process.returncode, modules, decisions, stdout, stderr)
