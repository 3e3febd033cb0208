"""Turn a corpus that MLGO's extract_ir wrote into jobs.

corpus_description.json lists the modules. Each has MODULE.bc, and MODULE.cmd with clang's arguments
separated by null characters, unless the description overrides them. Under ThinLTO it also has
MODULE.thinlto.bc, its index.
"""

import codecs
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

import msgspec

from regalloc_ml.llvm.capture.profiles import ProfileMap, bitcode_profiles
from regalloc_ml.llvm.command.flags import clang_flags
from regalloc_ml.llvm.jobs import CLANG, Job
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import system_text, validated

DESCRIPTION_NAME: Final = "corpus_description.json"


class _CorpusDescription(msgspec.Struct):
    modules: list[str]
    global_command_override: list[str] | None = None
    has_thinlto: object = False


class MlgoCorpus:
    def __init__(self, description: object, folder: Path) -> None:
        try:
            fields = validated(description, _CorpusDescription)
        except RegallocError as error:
            raise RegallocError(f"it does not describe a corpus: {error}") from None
        self.folder, self.has_thinlto = folder, bool(fields.has_thinlto)
        self.modules = list(map(system_text, fields.modules))
        self.override = list(map(system_text, fields.global_command_override or ()))
        if self.override == ["<UNSPECIFIED>"]:
            raise RegallocError('fill in its "global_command_override" with the flags for clang')

    def job(
        self, module: str, extra_flags: Sequence[str], profiles: ProfileMap, note: Callable[[str], None]
    ) -> Job:
        words = self.override or self._recorded_command(module)
        words = [word for word in words if not word.startswith("-fthinlto-index=")]
        if self.has_thinlto:
            words += [f"-fthinlto-index={module}.thinlto.bc", "-mllvm", "-thinlto-assume-merged"]
        words = bitcode_profiles([*profiles.apply(words), *extra_flags], self.folder, note)
        return Job(CLANG, f"{module}.bc", clang_flags([*words, "-x", "ir"]), self.folder)

    def _recorded_command(self, module: str) -> list[str]:
        recorded = (self.folder / f"{module}.cmd").read_bytes().removeprefix(codecs.BOM_UTF8)
        return [os.fsdecode(word) for word in recorded.rstrip(b"\r\n").split(b"\0") if word]
