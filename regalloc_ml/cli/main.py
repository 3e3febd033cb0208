"""The `regalloc-ml` program: pick a command, parse its flags and turn errors into one message.

A command is a module of this package with

    a docstring                            its help, with an example
    define_flags(flags)                    declares absl flags on a FlagValues of its own
    run(flags, arguments, passthrough)     returns the exit status; `passthrough` is what follows `--`

Only the chosen command is imported, because `cc` starts once for every file of a build.
"""

import contextlib
import importlib
import io
import itertools
import math
import os
import re
import shlex
import signal
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Final

from absl import flags as absl_flags

from regalloc_ml.support.errors import RegallocError, RegallocWarning
from regalloc_ml.support.files import NO_ROOM
from regalloc_ml.support.signals import Stopped, stoppable
from regalloc_ml.support.terminal import harmless

PROGRAM: Final = "regalloc-ml"

COMMANDS: Final = {
    "optimize": "From a build command to a tuned build, with the evidence",
    "measure": "Count the real work of two commands, and time them",
    "benchmark": "Build and run the standard programs under policies",
    "info": "Say what is installed, and what that allows",
    "capture": "Write traces of C, C++ or LLVM IR, with your LLVM 22",
    "corpus": "Download and capture the standard corpus",
    "allocate": "Allocate, check and score traces under a policy",
    "collect": "Write MLGO training logs of traces under a policy",
    "compare": "Score traces under several policies, side by side",
    "train": "Train a policy, or resume a run",
    "export": "Write a policy in the forms that LLVM's own builds take",
    "tune": "Search each function's allocation, and write the best as a plan",
    "explain": "Show one function's decisions and their cost, or what a policy reads",
    "fidelity": "Compare this allocator with the installed LLVM",
    "cc": "Run a stock clang or llc under a policy",
    "plugin": "Make a policy into a library that clang loads with one flag",
    "log": "Print training logs as text",
}

_HELP_FLAGS: Final = ("-h", "-help", "--help")
_HELP_WIDTH: Final = 100
_ABSL_REPEATABLE: Final = ";\n    repeat this option to specify a list of values"


class UsageError(RegallocError):
    """The command line itself is wrong."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, given without the program's name, and return the exit status."""
    _prepare_streams()
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        # A full disk or a closed pipe may show only now, while it can still be reported.
        sys.stdout.flush()
    except RegallocError as error:
        report(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        cause = error.strerror or str(error)
        # Our own outputs are named when a write fails.
        culprit = error.filename or (
            "standard output or a temporary file" if error.errno in NO_ROOM else None
        )
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        report(f"{culprit}: {cause}" if culprit else cause)
        return 1
    except MemoryError:
        report("out of memory")
        return 1
    except KeyboardInterrupt as interrupt:
        number = interrupt.number if isinstance(interrupt, Stopped) else signal.SIGINT
        # The terminal may be gone, or the reader of our output.
        with contextlib.suppress(OSError):
            report("interrupted" if number == signal.SIGINT else f"stopped by {signal.Signals(number).name}")
        return 128 + number
    return status


def report(message: str) -> None:
    """Tell the user something, on standard error."""
    print(f"{PROGRAM}: {harmless(message)}", file=sys.stderr)


class Errors:
    """Reports each error that a command goes on after, and remembers that there was one."""

    def __init__(self) -> None:
        self.status = 0

    def __call__(self, message: str) -> None:
        self.status = 1
        report(message)


def note_ignored_flags(flags: absl_flags.FlagValues, names: Iterable[str], reason: str) -> None:
    """For flags that are merely redundant: the result is still the one that was asked for."""
    for name in names:
        if flags[name].present:
            report(f"--{name} has no effect {reason}")


def refuse_flags(flags: absl_flags.FlagValues, names: Iterable[str], reason: str) -> None:
    """For flags that ask for what the command would not do, with the reason, such as `needs --sample`."""
    for name in names:
        if flags[name].present:
            raise UsageError(f"--{name} {reason}")


def refuse_same_file(flags: absl_flags.FlagValues, names: Iterable[str]) -> None:
    """For flags that each name an output."""
    paths = {name: Path(value).resolve() for name in names if (value := flags[name].value)}
    for first, second in itertools.combinations(paths, 2):
        if paths[first] == paths[second]:
            raise UsageError(f"--{first} and --{second} name the same file")


def command_line() -> str:
    """For a page that says how to make it again."""
    return shlex.join([PROGRAM, *sys.argv[1:]])


def _prepare_streams() -> None:
    # Python has None for a stream that our caller closed.
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A symbol need not be UTF-8, nor the terminal.
        sys.stdout.reconfigure(errors="backslashreplace")


def _discard_output() -> None:
    """Keep Python from failing again, with a traceback, when it flushes standard output at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(words: list[str]) -> int:
    if not words:
        print(_overview(), file=sys.stderr)
        return 2
    name, *words = words
    if name == "help" and words:
        return _dispatch([words[0], "--help"])
    if name in ("help", *_HELP_FLAGS):
        print(_overview())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(PROGRAM, version(PROGRAM))
        return 0
    if name not in COMMANDS:
        raise UsageError(f"there is no command {name!r}; the commands are {', '.join(COMMANDS)}")

    command, flags = _load(name)
    end = words.index("--") if "--" in words else len(words)
    if any(word in _HELP_FLAGS for word in words[:end]):
        print(command_help(name))
        return 0
    try:
        arguments = flags([PROGRAM, *words[:end]])[1:]
    except absl_flags.Error as error:
        cause = _usage_cause(error, takes_compiler="-- COMPILER" in (command.__doc__ or ""))
        raise UsageError(f"{cause} (see `{PROGRAM} {name} --help`)") from error
    for flag in flags:
        # absl's bounds let NaN through.
        if isinstance(value := flags[flag].value, float) and not math.isfinite(value):
            raise UsageError(f"--{flag} must be a finite number, not {value}")
    with stoppable(), _warnings_as_notes():
        status: int = command.run(flags, arguments, words[end + 1 :])
    return status


@contextlib.contextmanager
def _warnings_as_notes() -> Iterator[None]:
    usual, told = warnings.showwarning, set()

    def show(message: Warning | str, *others: Any, **named: Any) -> None:
        if not isinstance(message, RegallocWarning):
            usual(message, *others, **named)
        elif str(message) not in told:
            told.add(str(message))
            report(str(message))

    with warnings.catch_warnings(action="always", category=RegallocWarning):
        warnings.showwarning = show
        yield


def _load(name: str) -> tuple[ModuleType, absl_flags.FlagValues]:
    command = importlib.import_module(f"regalloc_ml.cli.{name}")
    flags = absl_flags.FlagValues()  # type: ignore[no-untyped-call]
    command.define_flags(flags)
    return command, flags


def _usage_cause(error: absl_flags.Error, *, takes_compiler: bool) -> str:
    cause = str(error).removeprefix("ERROR:: ").rstrip(".")
    cause = re.sub(r"invalid literal for int\(\).*", "it is not a whole number", cause)
    cause = re.sub(r"could not convert string to float.*", "it is not a number", cause)
    if takes_compiler and isinstance(error, absl_flags.UnrecognizedFlagError) and "Did you" not in cause:
        cause += "; the compiler's flags go after `--`"
    return cause


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        f"Usage: {PROGRAM} COMMAND ...\n\n{commands}\n\n"
        f"`{PROGRAM} COMMAND --help` shows a command's flags and an example."
    )


def command_help(command_name: str) -> str:
    command, flags = _load(command_name)
    description = command.__doc__ or COMMANDS[command_name]
    # A flag with a short name is listed under both of its names.
    own = [flags[name] for name in flags if flags[name].name == name]
    spellings = [f"--[no]{flag.name}" if flag.boolean and flag.default else f"--{flag.name}" for flag in own]
    lines = [description.strip(), *(["", "Flags:"] if own else [])]
    indent = max(map(len, spellings), default=0) + 4
    for spelling, flag in zip(spellings, own, strict=True):
        text = (flag.help or "").replace(_ABSL_REPEATABLE, " (repeatable)")
        if flag.default:
            text += f" (default: {'on' if flag.boolean else flag.default})"
        first = f"  {spelling}".ljust(indent)
        lines.append(textwrap.fill(text, _HELP_WIDTH, initial_indent=first, subsequent_indent=" " * indent))
    return "\n".join(lines)
