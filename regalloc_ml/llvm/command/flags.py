"""Split a compiler's flags, and reduce them to those that shape the code, so that a job writes no user's file."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import read_text, system_text

# A flag, with its value where that is the next word.
Option = tuple[str, ...]

IR_SUFFIXES: Final = (".ll", ".bc", ".mir")

_DEFAULT_LEVEL: Final = "-O2"
_RESPONSE_FILE_DEPTH: Final = 16
_MAX_RESPONSE_FILE_SIZE: Final = 16 * 2**20

# Clang options whose value is the next word, which must never be taken for an option or an input.
_TAKES_VALUE: Final = re.compile(
    r"-[DFIULBlxoz]|-M[FJQT]|-X(clang|assembler|linker|preprocessor|analyzer)|-mllvm|-target|-triple|-arch"
    r"|-i(nclude|nclude-pch|macros|system|quote|dirafter|sysroot|prefix|withprefix|vfsoverlay)"
    r"|--(param|sysroot|output|include)|--?serialize-diagnostics|-dump(dir|base|base-ext)|-aux-info"
    r"|-dependency-file|-split-dwarf-(file|output)|-opt-record-file|-stack-usage-file|-main-file-name"
    r"|-serialize-diagnostic-file|-header-include-file|-record-command-line|-dwarf-debug-flags"
)

# Matched against an option joined to its value by a space.
_CLANG_DROPPED: Final = re.compile(
    "|".join(
        (
            # Actions: a job always compiles to an object.
            r"-[cSE]|-fsyntax-only|(-Xclang )?-emit-(llvm.*|obj)|-###|--|-fembed-bitcode.*",
            r"--precompile|(-Xclang )?-emit-(reduced-)?module-interface",
            # Outputs.
            r"-o(?!bj|pt-).*|--output[ =].*|--?save-(temps|stats).*|--?serialize-diagnostic.*",
            r"-ftime-trace.*|-f(save-)?optimization-record.*|-opt-record-file .*|-fmodule-output.*",
            r"-dump(dir|base).*|-aux-info.*|-split-dwarf-.*|-stack-usage-file .*|-header-include-file .*",
            r"-coverage-notes-file=.*|-fproc-stat-report.*|-stats-file=.*",
            # Dependency files.
            r"-M(M?D?|[GPV])|-M[FJQT].*|-Wp,-M.*|-dependency-file .*|--write(-user)?-dependencies",
            r"-sys-header-deps",
            # Link-time optimization moves register allocation into the linker.
            r"-flto.*|-ffat-lto-objects|-fwhole-program-vtables|-fvirtual-function-elimination",
            r"-fthin-link-bitcode=.*",
            # Messages are quoted in ours.
            r"-fcolor-diagnostics|-fdiagnostics-color.*",
        )
    ),
    re.DOTALL,
)
_CLANG_LEVEL: Final = re.compile(r"-O(\d*|[szg]|fast)")

_LLC_DROPPED: Final = re.compile(r"--?(o|filetype)(=.*)?", re.DOTALL)
_OTHER_ALLOCATOR: Final = re.compile(r"--?regalloc=(?!greedy$|default$).*")


def clang_flags(words: Sequence[str]) -> tuple[str, ...]:
    """The flags of a clang job, for the driver or for -cc1."""
    options = [option for option in split_options(words) if not _CLANG_DROPPED.fullmatch(" ".join(option))]
    if options and len(options[-1]) == 1 and _TAKES_VALUE.fullmatch(options[-1][0]):
        raise RegallocError(f"the compiler flag {options[-1][0]} needs a value")
    # Its checks are made at link time, and clang refuses it without -flto.
    if any(re.match("-fsanitize=(.*,)?cfi", option[0]) for option in options) and "-cc1" not in words:
        options.append(("-fno-sanitize=cfi",))
    levels = [option[0] for option in options if _CLANG_LEVEL.fullmatch(option[0])]
    flags = [word for option in options for word in option]
    _require_greedy(flags, levels)
    return (*flags, *([] if levels else [_DEFAULT_LEVEL]))


def llc_flags(words: Sequence[str], source: str) -> tuple[str, ...]:
    """The flags of an llc job."""
    flags = []
    remaining = iter(words)
    for word in remaining:
        if not _LLC_DROPPED.fullmatch(word):
            flags.append(word)
        elif "=" not in word:
            next(remaining, None)
    levels = [f"-O{found[1]}" for flag in flags if (found := re.fullmatch(r"--?O=?(\w)", flag))]
    _require_greedy(flags, levels)
    if not levels:
        flags.append(_DEFAULT_LEVEL)
    # Starting any later would skip the plugin's passes.
    if source.endswith(".mir") and not any(re.match("--?start-(before|after)", flag) for flag in flags):
        flags.append("-start-before=machine-scheduler")
    return tuple(flags)


def _require_greedy(flags: list[str], levels: list[str]) -> None:
    if levels[-1:] == ["-O0"]:
        raise RegallocError("at -O0 LLVM does not run the greedy allocator; end the command with `-- -O2`")
    for flag in filter(_OTHER_ALLOCATOR.fullmatch, flags):
        raise RegallocError(f"with {flag} LLVM does not run the greedy allocator")


def split_options(words: Sequence[str]) -> Iterator[Option]:
    """Group clang's arguments, keeping an option with its value."""
    remaining = iter(words)
    for word in remaining:
        value = next(remaining, None) if _TAKES_VALUE.fullmatch(word) else None
        yield (word,) if value is None else (word, value)


def last_flag(flags: Sequence[str], pattern: str, unless: str | None = None) -> str | None:
    """The last flag of a kind, which overrides the others; None if it is one of the harmless ones."""
    flag = next((flag for flag in reversed(flags) if re.fullmatch(pattern, flag)), None)
    return None if flag and unless and re.fullmatch(unless, flag) else flag


def expand_response_files(words: Sequence[str], directory: Path, depth: int = 0) -> list[str]:
    """Replace each @FILE by its words, where outputs could otherwise hide."""
    expanded = []
    for word in words:
        if not word.startswith("@"):
            expanded.append(word)
            continue
        path = directory / word[1:]
        if depth == _RESPONSE_FILE_DEPTH:
            raise RegallocError(f"the response file {path} includes itself")
        try:
            inner = shlex.split(system_text(read_text(path, _MAX_RESPONSE_FILE_SIZE)))
        except OSError as error:
            # CMake learns which C++ modules a source imports only while it builds.
            hint = "; build the project first" if path.suffix == ".modmap" else ""
            raise RegallocError(f"cannot read the response file {path}: {error.strerror}{hint}") from error
        except (ValueError, RegallocError) as error:
            raise RegallocError(f"the response file {path} is malformed: {error}") from error
        expanded += expand_response_files(inner, directory, depth + 1)
    return expanded
