"""Turn a corpus that MLGO's extract_ir wrote into jobs.

corpus_description.json lists the modules. Each has MODULE.bc, and MODULE.cmd with clang's arguments
separated by null characters, unless the description overrides them. Under ThinLTO it also has
MODULE.thinlto.bc, its index.
"""

import codecs
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Self

from regalloc_ml.llvm.capture.profiles import ProfileMap, bitcode_profiles
from regalloc_ml.llvm.compiler_flags import clang_flags
from regalloc_ml.llvm.jobs import CLANG, Job
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import system_text

DESCRIPTION_NAME: Final = "corpus_description.json"


@dataclass(frozen=True)
class MlgoCorpus:
    folder: Path
    modules: list[str]
    override: list[str]
    has_thinlto: bool

    @classmethod
    def from_description(cls, description: object, folder: Path) -> Self:
        if not isinstance(description, dict) or "modules" not in description:
            raise RegallocError('it has no list of "modules"')
        override = _strings(description.get("global_command_override") or [], "global_command_override")
        if override == ["<UNSPECIFIED>"]:
            raise RegallocError('fill in its "global_command_override" with the flags for clang')
        modules = _strings(description["modules"], "modules")
        return cls(folder, modules, override, bool(description.get("has_thinlto")))

    def job(
        self,
        module: str,
        extra_flags: Sequence[str],
        profiles: ProfileMap | None = None,
        note: Callable[[str], None] = lambda message: None,
    ) -> Job:
        words = self.override or self._recorded_command(module)
        words = [word for word in words if not word.startswith("-fthinlto-index=")]
        if self.has_thinlto:
            words += [f"-fthinlto-index={module}.thinlto.bc", "-mllvm", "-thinlto-assume-merged"]
        words = bitcode_profiles(
            [*(profiles.apply(words) if profiles else words), *extra_flags], self.folder, note
        )
        return Job(CLANG, f"{module}.bc", clang_flags([*words, "-x", "ir"]), self.folder)

    def _recorded_command(self, module: str) -> list[str]:
        recorded = (self.folder / f"{module}.cmd").read_bytes().removeprefix(codecs.BOM_UTF8)
        return [os.fsdecode(word) for word in recorded.rstrip(b"\r\n").split(b"\0") if word]


def _strings(value: object, key: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise RegallocError(f'its "{key}" is not a list of strings')
    return list(map(system_text, value))
