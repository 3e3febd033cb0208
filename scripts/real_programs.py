"""Lua, lz4 and brotli as programs: profile them, build them under a policy, and count what they execute."""

import json
import random
import resource
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.policy.policy import HEURISTIC
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.workflows.capture import capture
from regalloc_ml.workflows.corpus.manifest import read_manifest
from regalloc_ml.workflows.corpus.sources import prepare_sources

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


class Executed(NamedTuple):
    """By cachegrind, for the whole process."""

    instructions: int
    reads: int
    writes: int


class Build(NamedTuple):
    folder: Path
    executed: Executed
    # The bytes of code in its objects.
    code_size: int
    # CPU time of the compiler and of `regalloc-ml cc`, for all sources.
    compile_seconds: float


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
        self._clang = find_toolchain().clang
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


class Program(Sources):
    """Everything it makes stays in its folder and is made once, so a run that is stopped resumes."""

    def __init__(self, name: str, output: Path, corpus: Path, has_profile: bool) -> None:
        if not shutil.which("valgrind"):
            raise RegallocError("counting needs valgrind (Debian: apt install valgrind)")
        super().__init__(name, output / ("profiled" if has_profile else "plain") / name, corpus)
        profile = self._profile()
        self.flags += [f"-fprofile-use={profile}"] * has_profile

    def _profile(self) -> Path:
        """Also keeps this build's output on the measured input, which every other build must repeat."""
        profile, binary, raw = self.folder / "profile.data", self.folder / "instrumented", self.folder / "raw"
        if not profile.exists():
            sources = self.files.values()
            timed(
                [self._clang, *self.flags, f"-fprofile-generate={raw}", *sources, "-lm", "-o", binary],
                self.folder,
            )
            (self.folder / "expected.txt").write_text(timed(self.command(binary), self.folder)[0].stdout)
            shutil.rmtree(raw)
            timed(self.command(binary, "profiled"), self.folder)
            merge = Path(find_toolchain().config("--bindir"), "llvm-profdata")
            timed([merge, "merge", raw, "-o", profile], self.folder)
        return profile

    def capture(self) -> Path:
        traces = self.folder / "traces"
        if not traces.exists():
            partial = self.folder / "partial-traces"
            for result in capture(list(self.files.values()), partial, self.flags):
                if result.error:
                    raise RegallocError(result.error)
            partial.rename(traces)
        return traces

    def build(self, label: str, policy: str) -> Build:
        """Compile with stock clang, check the output, and count."""
        folder = self.folder / "builds" / label
        record, objects = folder / "build.json", [f"{key}.o" for key in self.files]
        if not record.exists():
            print(f"building {self.name} under {label}", file=sys.stderr)
            folder.mkdir(parents=True, exist_ok=True)
            seconds = sum(
                self._compile(source, folder / f"{key}.o", policy) for key, source in self.files.items()
            )
            timed([self._clang, *objects, "-lm", "-o", self.name], folder)
            with atomic_write(record) as stream:
                stream.write(json.dumps([self._count(folder / self.name), seconds]).encode())
        executed, seconds = json.loads(record.read_text())
        sections = timed([find_toolchain().llc.with_name("llvm-size"), "-A", *objects], folder)[0].stdout
        size = sum(int(line.split()[1]) for line in sections.splitlines() if line.startswith(".text"))
        return Build(folder, Executed(*executed), size, seconds)

    def link(self, build: Build, order: int) -> Path:
        """With the objects in the order that this number stands for."""
        objects = random.Random(order).sample([f"{key}.o" for key in self.files], len(self.files))
        binary = build.folder / f"order-{order:03}"
        timed([self._clang, *objects, "-lm", "-o", binary], build.folder)
        return binary

    def _compile(self, source: Path, target: Path, policy: str) -> float:
        launcher = [sys.executable, "-m", "regalloc_ml.cli", "cc", "--policy", policy, "--"]
        command: list[str | Path] = [self._clang, *self.flags, "-c", source, "-o", target]
        finished, seconds = timed(command if policy == HEURISTIC else [*launcher, *command], Path.cwd())
        if "does not match" in finished.stderr:
            raise RegallocError(finished.stderr)
        return seconds

    def _count(self, binary: Path) -> Executed:
        # One name for every build: its length would move the stack, and the C library's work with it.
        counted, counts = self.folder / "counted", binary.parent / "cachegrind.out"
        shutil.copy(binary, counted)
        valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", f"--cachegrind-out-file={counts}"]
        finished, _ = timed([*valgrind, *self.command(counted)], self.folder)
        if finished.stdout != (self.folder / "expected.txt").read_text():
            raise RegallocError(f"{binary} gives other output than the instrumented build")
        fields = dict(
            line.split(": ", 1)
            for line in counts.read_text().splitlines()
            if line[:7] in ("events:", "summary")
        )
        totals = dict(zip(fields["events"].split(), map(int, fields["summary"].split()), strict=True))
        return Executed(totals["Ir"], totals["Dr"], totals["Dw"])
