"""Turn an entry of compile_commands.json, written for any GCC-like compiler, into a job for clang."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.llvm.capture.precompiled_headers import SUFFIXES, Headers, with_headers_as_text
from regalloc_ml.llvm.capture.profiles import ProfileMap
from regalloc_ml.llvm.command.flags import Option, clang_flags, expand_response_files, split_options
from regalloc_ml.llvm.jobs import CLANG, SOURCE_SUFFIXES, Job
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import system_text

DATABASE_NAME: Final = "compile_commands.json"

_LAUNCHER: Final = re.compile(r"(.*/)?(s?ccache|buildcache|distcc|icecc|env)|\w+=.*")
_CROSS_COMPILER: Final = re.compile(r"((?:x86_64|aarch64|riscv64)-.+?)-(?:gcc|g\+\+|cc|c\+\+|clang)")
# clang knows these names, but not GCC's profiles, its plugins or all of its assembler's options.
_GCC_PROFILES: Final = ("-fprofile-use", "-fauto-profile", "-fbranch-probabilities")
_GCC_ONLY: Final = (*_GCC_PROFILES, "-fplugin", "-Wa,", "-Xassembler")
_REFUSED: Final = re.compile(
    r"error: (?:unknown argument:?|unsupported option) '(?P<option>[^']+)'"
    r"|error: unsupported argument '(?P<value>[^']*)' to option '(?P<prefix>-f[^']+)'"
)

# The values of -x, and the suffixes, that clang compiles through LLVM for the host.
_LANGUAGES: Final = re.compile(r"(objective-)?c(\+\+)?(-module)?(-cpp-output)?|(objc(\+\+)?-)?cpp-output|ir")
_SUFFIXES: Final = (*SOURCE_SUFFIXES, ".m", ".mi", ".mm", ".M", ".mii", ".ll", ".bc")
_HEADER_SUFFIXES: Final = (".h", ".H", ".hh", ".hp", ".hpp", ".HPP", ".hxx", ".h++", ".tcc")
_ASSEMBLY_SUFFIXES: Final = (".s", ".S", ".sx", ".asm")


class _Command(NamedTuple):
    source: str
    directory: Path
    compiler: str
    # Without inputs and -x.
    options: list[Option]
    # What -x says of the source, if anything.
    language: str

    @property
    def is_header(self) -> bool:
        return "header" in self.language if self.language else self.source.endswith(_HEADER_SUFFIXES)


def entry_job(
    entry: object,
    folder: Path,
    extra_flags: Sequence[str],
    headers: Headers,
    profiles: ProfileMap,
    note: Callable[[str], None],
) -> Job | None:
    """The job of an entry of the database in `folder`, or None after a note on why it has no code to capture."""
    command = _parse(entry, folder)
    if reason := _reason_to_skip(command):
        note(f"skipped, because {reason}")
        return None
    options = with_headers_as_text(command.options, command.directory, headers)
    implied = _implied_flags(os.path.basename(command.compiler))
    if not _is_clang(command.compiler, command.directory):
        if any(option[0].startswith(_GCC_PROFILES) for option in options):
            note("GCC's profile is dropped, since clang cannot read it, so block frequencies are estimated")
        options = _without_gcc_options(options, implied)
    if command.language:
        options.append(("-x", command.language))
    words = [*implied, *(word for option in options for word in option)]
    flags = clang_flags([*profiles.apply(words), *extra_flags])
    return Job(CLANG, command.source, flags, command.directory)


def precompiled_headers(entries: Sequence[object], folder: Path) -> Headers:
    """Those that the database's own entries make."""
    headers = {}
    for entry in entries:
        # Splitting a command is slow, and few entries can be a header's.
        if not isinstance(entry, dict) or not (
            str(entry.get("file")).endswith(_HEADER_SUFFIXES) or "-header" in str(entry)
        ):
            continue
        # A bad entry is reported when its job is asked for.
        with contextlib.suppress(RegallocError):
            command = _parse(entry, folder)
            outputs = [option[-1] for option in command.options if option[0] == "-o"]
            for output in outputs or [command.source + suffix for suffix in SUFFIXES]:
                if command.is_header:
                    headers[os.path.realpath(command.directory / output)] = command.source
    return headers


def _parse(entry: object, folder: Path) -> _Command:
    source, directory, words = _read_entry(entry, folder)
    compiler, arguments = _split_compiler(words)
    path = os.path.realpath(directory / source)
    options = []
    # An -x holds for the inputs after it. One command may compile several; each has its own entry.
    current, language = "", None
    for option in split_options(expand_response_files(arguments, directory)):
        word = option[0]
        if word.startswith("-x"):
            current = "".join(option).removeprefix("-x").replace("none", "")
        elif word.startswith("-"):
            options.append(option)
        elif os.path.realpath(directory / word) == path:
            language = current
        elif not word.endswith((*_SUFFIXES, *_ASSEMBLY_SUFFIXES, ".o", ".a")) and not (
            current and os.path.isfile(directory / word)
        ):
            options.append(option)
    return _Command(source, directory, compiler, options, current if language is None else language)


def _reason_to_skip(command: _Command) -> str | None:
    language, source = command.language, command.source
    # Tools that spy on a build record these beside the command that made the call.
    if command.options[:1] == [("-cc1",)]:
        return "it is the driver's call to its own front end"
    if command.is_header:
        return "it precompiles a header"
    if _LANGUAGES.fullmatch(language) if language else source.endswith(_SUFFIXES):
        return None
    if language.startswith("assembler") or source.endswith(_ASSEMBLY_SUFFIXES):
        return "it is assembly"
    if source.endswith(".pcm"):
        return "it is a precompiled module, whose code is captured from its source's entry"
    return "neither its suffix nor -x makes it C, C++, Objective-C or LLVM IR"


def _read_entry(entry: object, folder: Path) -> tuple[str, Path, list[str]]:
    match entry:
        case {"file": str(source), "arguments": list(words)} if all(isinstance(word, str) for word in words):
            pass
        case {"file": str(source), "command": str(command)}:
            try:
                words = shlex.split(command)
            except ValueError as error:
                raise RegallocError(f"its command is malformed: {error}") from error
        case _:
            raise RegallocError('it needs a "file", and a "command" or a list of "arguments"')
    assert isinstance(entry, dict)
    directory = entry.get("directory", ".")
    if not isinstance(directory, str):
        raise RegallocError('its "directory" is not a string')
    return system_text(source), folder / system_text(directory), list(map(system_text, words))


def _split_compiler(words: list[str]) -> tuple[str, list[str]]:
    """The compiler and its arguments, past any launchers in front of it."""
    if words and os.path.basename(words[0]) == "regalloc-ml" and "--" in words:
        return _split_compiler(words[words.index("--") + 1 :])
    if words and _LAUNCHER.fullmatch(words[0]):
        return _split_compiler(words[1:])
    if not words or words[0].startswith("-"):
        raise RegallocError("its command names no compiler")
    return words[0], words[1:]


@functools.cache
def _is_clang(compiler: str, directory: Path) -> bool:
    """By its name, or by where a name such as `cc` leads. It is never run."""
    found = directory / compiler if os.sep in compiler else shutil.which(compiler) or compiler
    return any("clang" in os.path.basename(name) for name in (compiler, os.path.realpath(found)))


def _implied_flags(compiler: str) -> list[str]:
    """What the compiler's name says: aarch64-linux-gnu-g++ picks a target and a language."""
    cross = _CROSS_COMPILER.match(compiler)
    return [
        *([f"--target={cross[1]}"] if cross else []),
        *(["--driver-mode=g++"] if "++" in compiler else []),
    ]


def _without_gcc_options(options: list[Option], implied: list[str]) -> list[Option]:
    options = [option for option in options if not option[0].startswith(_GCC_ONLY)]
    # Only these kinds differ between the compilers, and few sets of them occur in one build.
    suspects = [option[0] for option in options if len(option) == 1 and re.match("-[fmg]|--", option[0])]
    refused = _refused_by_clang((*implied, *suspects)) if suspects else frozenset()
    return [option for option in options if not refused & {option[0], option[0].partition("=")[0] + "="}]


@functools.cache
def _refused_by_clang(flags: tuple[str, ...]) -> frozenset[str]:
    command = [str(find_toolchain().clang), "-###", "-c", "-x", "c", os.devnull, *flags]
    messages = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    return frozenset(
        found["option"] or found["prefix"] + found["value"] for found in _REFUSED.finditer(messages)
    )
