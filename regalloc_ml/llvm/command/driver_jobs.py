"""What clang's driver says that it will run, and the plain flags that would make it run the same.

Configuration files, CCC_OVERRIDE_OPTIONS and wrapper scripts all change a command in ways that its text does not show.
"""

import os
import re
from collections.abc import Iterator
from typing import Final

from regalloc_ml.llvm.command.flags import Option, split_options

LIST_JOBS: Final = "-###"

_WORD: Final = rb' "([^"\\]*(?:\\.[^"\\]*)*)"'
_JOB: Final = re.compile(rb"^(?:%b)+$" % _WORD, re.MULTILINE | re.DOTALL)
_TARGET: Final = re.compile(rb"^Target: (\S+)", re.MULTILINE)
# What the driver runs beside the front end and the linker.
_OTHER_TOOL: Final = re.compile(
    r"(.*-)?(as|ar|objcopy|dsymutil|dwarfdump|lipo|ptxas|fatbinary|offload-\w+|ifs)(-[\d.]+)?"
)

_MACHINE_CODE: Final = ("-emit-obj", "-S", "-emit-codegen-only")
_BITCODE: Final = ("-emit-llvm", "-emit-llvm-bc")
_ACTION: Final = re.compile(r"-[ES]|-Eonly|-fsyntax-only|-analyze|-emit-(?!llvm-uselists$).*")
_LTO: Final = re.compile(r"-flto(=.*)?")
# The front end's options that the driver spells alike, and those that it spells otherwise.
_KEPT: Final = re.compile(
    r"-O(\d*|[szg]|fast)|-mllvm|-x|-include|-imacros|-ffat-lto-objects|-no-integrated-as"
    r"|-g(no-)?codeview(-command-line)?|-fembed-bitcode=.*"
    r"|-enable-tlsdesc|-fsplit-machine-functions|-fbasic-block-sections=.*"
)
_RESPELLED: Final = {
    "-dependency-file": "-MD",
    "-record-command-line": "-frecord-command-line",
    "-dwarf-debug-flags": "-grecord-command-line",
}


class DriverJobs:
    """The driver's answer to `LIST_JOBS`. It has no jobs if the command is wrong, or if this is no clang."""

    def __init__(self, answer: bytes) -> None:
        self.commands = [_words(job[0]) for job in _JOB.finditer(answer)]
        target = _TARGET.search(answer)
        self._target = os.fsdecode(target[1]) if target else ""
        self._front_ends = [list(split_options(job[2:])) for job in self.commands if job[1:2] == ["-cc1"]]

    @property
    def triple(self) -> str:
        named = _values(self._front_ends[-1], "-triple") if self._front_ends else []
        return named[-1] if named else self._target

    @property
    def link(self) -> list[str]:
        """The linker and its arguments; empty if nothing is linked."""
        for job in reversed(self.commands):
            is_compiler = job[1:2] in (["-cc1"], ["-cc1as"]) or "-c" in job
            if not is_compiler and not _OTHER_TOOL.fullmatch(os.path.basename(job[0])):
                return job
        return []

    @property
    def linker_llvm_options(self) -> list[str]:
        """What the linker hands on to LLVM, spelled as for llc."""
        options = []
        for before, word in zip(self.link, self.link[1:], strict=False):
            if before in ("-mllvm", "--mllvm"):
                options.append(word)
            elif match := re.fullmatch(r"--?(?:mllvm|plugin-opt)=(-.*)", word, re.DOTALL):
                options.append(match[1])
        return options

    @property
    def record_flags(self) -> list[str]:
        """Driver flags that make an object record the user's command line, whatever we add to it."""
        flags = []
        for name in ("-record-command-line", "-dwarf-debug-flags"):
            for line in [line for job in self._front_ends for line in _values(job, name)][-1:]:
                flags += ["-Xclang", name, "-Xclang", line.replace(f" {LIST_JOBS}", "", 1)]
        return flags

    def as_arguments(self) -> list[str]:
        """Driver arguments that agree with these jobs in all that matters to allocation."""
        words = [f"--target={self.triple}", *([] if self.link else ["-c"])]
        if any(re.match("--?plugin-opt=(mcpu=|O[0-3]$|thinlto$)", word) for word in self.link):
            words.append("-flto=thin" if "-plugin-opt=thinlto" in self.link else "-flto")
        sources = []
        for job in filter(_makes_code, self._front_ends):
            words += _driver_flags(job)
            sources.append(self._source_of(job))
        if not sources and not self.link:
            words.append("-fsyntax-only")
        return [*words, "--", *sources]

    def _source_of(self, job: list[Option]) -> str:
        """Under -save-temps or -fembed-bitcode, a job's input is an earlier one's output."""
        source = job[-1][-1]
        for earlier in reversed(self._front_ends[: self._front_ends.index(job)]):
            if source != "-" and source in _values(earlier, "-o"):
                source = earlier[-1][-1]
        return source


def _words(job: bytes) -> list[str]:
    quoted = re.findall(_WORD, job, re.DOTALL)
    return [os.fsdecode(re.sub(rb"\\(.)", rb"\1", word, flags=re.DOTALL)) for word in quoted]


def _values(job: list[Option], name: str) -> list[str]:
    return [option[-1] for option in job if option[0] == name]


def _action(job: list[Option]) -> str:
    return next((option[0] for option in reversed(job) if _ACTION.fullmatch(option[0])), "")


def _makes_code(job: list[Option]) -> bool:
    """Machine code, or bitcode for LTO. Under -save-temps, a job that runs no passes comes before that."""
    is_for_lto = any(_LTO.fullmatch(option[0]) for option in job) and ("-disable-llvm-passes",) not in job
    return _action(job) in _MACHINE_CODE or (_action(job) in _BITCODE and is_for_lto)


def _driver_flags(job: list[Option]) -> Iterator[str]:
    for option in job:
        if option == ("-fembed-bitcode=bitcode",) and job.count(option) == 1:
            # The driver's own flag comes twice, and leaves no room for LLVM's options. This one was handed on.
            yield from ("-Xclang", *option)
        elif _KEPT.fullmatch(option[0]) or _LTO.fullmatch(option[0]) or option == ("-o", "-"):
            yield from option
        elif option[0] in _RESPELLED:
            yield _RESPELLED[option[0]]
