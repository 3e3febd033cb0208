"""Take the options of LLVM's ML advisors out of a job: a stock LLVM has no model, and a channel has no host."""

import functools
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from typing import Final

from regalloc_ml.llvm.toolchain import find_toolchain

# The patterns read a command whose every word starts with a null character. This is how clang hands LLVM a word.
_NEXT_WORD: Final = r"\0(?:-Xclang\0-mllvm\0-Xclang\0|-Xclang=-mllvm\0-Xclang=|-mllvm[\0=])?"


def _options(with_value: str, switches: str) -> re.Pattern[str]:
    return re.compile(
        rf"{_NEXT_WORD}--?(?:(?:{with_value})(?:=|{_NEXT_WORD})[^\0]*|(?:{switches})(?:=[^\0]*)?(?![^\0]))"
    )


_ALLOCATOR: Final = _options(
    r"regalloc-(?:enable(?:-priority)?-advisor|(?:priority-|mlgo-)?model|(?:priority-)?training-log"
    r"|(?:evict|priority)-interactive-channel-base)",
    "regalloc-enable-development-features",
)
_INLINER: Final = _options(
    r"enable-ml-inliner|inliner-interactive-channel-base|training-log"
    r"|ml-inliner-(?:model-under-training|output-spec-override|model-selector)",
    "inliner-interactive-include-default",
)


def without_advisors(flags: Sequence[str], note: Callable[[str], None]) -> tuple[str, ...]:
    command = "".join(f"\0{flag}" for flag in flags)
    command, dropped = _ALLOCATOR.subn("", command)
    if dropped:
        note(
            "the options of the allocator's ML advisors are dropped, since a trace holds what any advisor is given"
        )
    inliner = "".join(_INLINER.findall(command))
    if inliner and not _runs_here(inliner):
        command = _INLINER.sub("", command)
        note(
            "the ML inliner cannot run here, so LLVM's heuristic inlines, and the code may differ from the build's"
        )
    return tuple(command.split("\0")[1:])


@functools.cache
def _runs_here(options: str) -> bool:
    """The inliner shapes the code, so an LLVM that has its model built in keeps it."""
    if re.search("channel-base|training", options):
        return False
    words = [word for each in re.split(_NEXT_WORD, options)[1:] for word in ("-mllvm", each)]
    command = [str(find_toolchain().clang), "-O2", "-S", "-x", "c", os.devnull, "-o", "-", *words]
    return subprocess.run(command, capture_output=True).returncode == 0
