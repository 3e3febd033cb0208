"""Turn an entry of compile_commands.json, written for any GCC-like compiler, into a job for clang."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.compiler_flags import clang_flags, expand_response_files, split_options
from regalloc_ml.llvm.jobs import CLANG, SOURCE_SUFFIXES, Job
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import system_text

DATABASE_NAME: Final = "compile_commands.json"

_LAUNCHER: Final = re.compile(r"(.*/)?(s?ccache|buildcache|distcc|icecc|env)|\w+=.*")
_CROSS_COMPILER: Final = re.compile(r"((?:x86_64|aarch64|riscv64)-.+?)-(?:gcc|g\+\+|cc|c\+\+|clang)")
# clang knows these names, but not GCC's plugins, its profiles or all of its assembler's options.
_GCC_ONLY: Final = ("-fplugin", "-fprofile-use", "-fauto-profile", "-Wa,", "-Xassembler")
_REFUSED: Final = re.compile(
    r"error: (?:unknown argument:?|unsupported option) '(?P<option>[^']+)'"
    r"|error: unsupported argument '(?P<value>[^']*)' to option '(?P<prefix>-f[^']+)'"
)


def entry_job(entry: object, folder: Path, extra_flags: Sequence[str]) -> Job | None:
    """The job of an entry of the database in `folder`, or None if it compiles no C or C++ to code."""
    source, directory, words = _read_entry(entry, folder)
    if not source.endswith(SOURCE_SUFFIXES):
        return None
    compiler, arguments = _split_compiler(words)
    arguments = expand_response_files(arguments, directory)
    # Tools that spy on a build also record the driver's call to its own front end.
    if arguments[:1] == ["-cc1"] or any(word.endswith(("c-header", "c++-header")) for word in arguments):
        return None

    options = [option for option in split_options(arguments) if not _is_input(option)]
    options = _without_precompiled_header(options)
    implied = _implied_flags(os.path.basename(compiler))
    if not _is_clang(compiler, directory):
        options = _without_gcc_options(options, implied)
    flags = clang_flags([*implied, *(word for option in options for word in option), *extra_flags])
    return Job(CLANG, source, flags, directory)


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


def _is_input(option: tuple[str, ...]) -> bool:
    """One command may compile several sources and link them with objects; each source has its own entry."""
    return not option[0].startswith("-") and option[0].endswith((*SOURCE_SUFFIXES, ".s", ".S", ".o", ".a"))


def _implied_flags(compiler: str) -> list[str]:
    """What the compiler's name says: aarch64-linux-gnu-g++ picks a target and a language."""
    cross = _CROSS_COMPILER.match(compiler)
    return [
        *([f"--target={cross[1]}"] if cross else []),
        *(["--driver-mode=g++"] if "++" in compiler else []),
    ]


def _without_precompiled_header(options: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """It may be unbuilt or another version's, and CMake also includes the header as text."""
    marker = ("-Xclang", "-include-pch")
    if marker not in options:
        return options
    index = options.index(marker)
    return options[:index] + options[index + 2 :]


def _without_gcc_options(options: list[tuple[str, ...]], implied: list[str]) -> list[tuple[str, ...]]:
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
