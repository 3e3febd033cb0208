"""Lua, lz4 and brotli as programs, with one input to profile on and another to measure on."""

import resource
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.commands.corpus.manifest import read_manifest
from regalloc_ml.commands.corpus.sources import prepare_sources
from regalloc_ml.support.errors import RegallocError

PROGRAMS: Final = ("lua", "lz4", "brotli")

_WORKLOADS: Final = Path(__file__).absolute().parent / "workloads"
_FLAGS: Final = {
    # Lua seeds its hashes and its sort from the clock, and then no two runs would count the same.
    "lua": ["-Dluai_makeseed(L)=0", "-Dl_randomizePivot()=0"],
    "lz4": ["-DLZ4", "-Ilz4libs"],
    "brotli": [],
}
# The text that each run works on: C for the profile; English and Python for the measurement.
_TEXTS: Final = {
    "profiled": ("zstandard", "zstd/zstd.c"),
    "measured": ("pillow", "docs/**/*.rst", "src/PIL/*.py"),
}
_TEXT_SIZE: Final = 1_500_000


def timed(command: Sequence[str | Path], folder: Path) -> tuple[subprocess.CompletedProcess[str], float]:
    """Run a command that must succeed. Also gives its CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if finished.returncode:
        words = " ".join(map(str, command))
        raise RegallocError(f"`{words}` ended with status {finished.returncode}\n{finished.stderr}")
    return finished, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class Sources:
    """A program's sources and flags, and its two inputs, which are written into `folder`."""

    def __init__(self, name: str, folder: Path, corpus: Path) -> None:
        self.name = name
        self.folder = folder.absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        manifest = read_manifest()

        def root(project: str) -> Path:
            return prepare_sources(manifest, manifest.projects[project], corpus).root

        self._root, files, own_flags = prepare_sources(manifest, manifest.projects[name], corpus)
        self.files = {key: self._root / path for key, path in files.items() if path.name != "lz4frame.c"}
        if name != "lua":
            self.files["round_trip"] = _WORKLOADS / "round_trip.c"
        flags = [flag.replace("-I", f"-I{self._root}/") for flag in (*own_flags, *_FLAGS[name])]
        self.flags = ["-O2", "-w", *flags]
        for use, (source, *patterns) in _TEXTS.items():
            paths = [path for pattern in patterns for path in sorted(root(source).glob(pattern))]
            (self.folder / f"{use}.txt").write_bytes(b"".join(map(Path.read_bytes, paths))[:_TEXT_SIZE])

    def command(self, binary: Path, use: str = "measured") -> list[str | Path]:
        """To be run in `folder`."""
        return [binary, *([_WORKLOADS / f"{use}.lua"] if self.name == "lua" else []), f"{use}.txt"]
