"""A tuning as files. The few that are worth committing are all that `restore` needs to make the rest.

A run makes its tuning in a second such folder, and copies it over the last good one only once it has passed.
"""

import hashlib
import json
import os
import shutil
import struct
from pathlib import Path
from typing import Annotated, Final

import msgspec

from regalloc_ml.commands.optimize.cargo import cargo_config, host_triple, profiled_flags
from regalloc_ml.commands.optimize.compilers import CompilerOptions, Compilers, write_config
from regalloc_ml.commands.optimize.profile import SHORT_NAMES, portable, write_indexed
from regalloc_ml.llvm.cpp.build import linker_flags
from regalloc_ml.llvm.plugin.library import link_library, plan_library
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.plan.storage import PLAN_FILE, load_plan, open_plan, save_plan
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import write_if_changed
from regalloc_ml.support.outputs import LOCK_FILE
from regalloc_ml.support.reading import read_json, validated

RECORD: Final = "optimize.json"
VERSION: Final = 2

# The largest line number that C89 allows.
_MOST_LINES: Final = 32767
_MAX_RECORD_SIZE: Final = 2**24
_GITIGNORE: Final = f"""\
# `regalloc-ml optimize --restore` makes the other files from these.
/*
!/.gitattributes
!/.gitignore
!/{RECORD}
!/plan/
!/profile.proftext
!/tuned.cfg
!/tuned.h
""".encode()
_CONFIG_HEADER: Final = (
    "# In a new checkout, `regalloc-ml optimize --restore --output DIR` makes the files that this names.\n"
)
# After an edit the profile no longer fits everywhere, which must not stop a build under -Werror.
_QUIET: Final = tuple(
    f"-Wno-{name}" for name in ("backend-plugin", "profile-instr-out-of-date", "profile-instr-unprofiled")
)
# ccache reads no file that `--config=` names, but it and the build systems do follow what a source includes. The line
# numbers are a hash, which shows in the preprocessor's output and nowhere in the code.
_HEADER: Final = (
    "/* Every source includes this, so that caches and builds notice a new tuning. */\n" + "#line {}\n" * 8
)
# Each function that no longer matches has a byte in this section for every hundredth of a percent of the heat.
_STALE_SCRIPT: Final = """\
SECTIONS {{ regalloc_ml_stale : {{ KEEP(*(regalloc_ml_stale)) }} }} INSERT AFTER .text;
ASSERT(SIZEOF(regalloc_ml_stale) <= {limit},
  "regalloc-ml: more than {percent:g}% of the heat no longer matches the tuning; run optimize again")
"""


class TuningRecord(msgspec.Struct):
    """How a tuning was made, and how builds are to use it."""

    version: int = VERSION
    llvm: str = ""
    is_sampled: bool = False
    uses_lto: bool = False
    uses_cargo: bool = False
    # The names of the source files in which something ran.
    sources: list[str] = []
    # Those of the longest search so far.
    seconds: float = 0.0
    budget: int | None = None
    seed: int = 0
    max_stale: Annotated[float, msgspec.Meta(ge=0, le=100)] | None = None


class TuningFolder:
    def __init__(self, path: Path, toolchain: Toolchain) -> None:
        self.path, self._toolchain = path, toolchain
        self.plan, self.config, self.library = path / "plan", path / "tuned.cfg", path / "plan.so"
        self.profile_text, self.profile = path / "profile.proftext", path / "profile.profdata"
        self.header, self.cargo_config = path / "tuned.h", path / "cargo.toml"

    def claim(self) -> None:
        """Mark it as an output of `optimize`, unless it holds something else."""
        ignore = self.path / ".gitignore"
        is_ours = (self.path / RECORD).exists() or _content(ignore) == _GITIGNORE
        if not is_ours and any(entry.name != LOCK_FILE for entry in self.path.iterdir()):
            raise RegallocError(f"{self.path} is neither empty nor an output of `optimize`; choose another")
        write_if_changed(ignore, _GITIGNORE)
        write_if_changed(self.path / ".gitattributes", b"* -text\n")

    @property
    def has_plan(self) -> bool:
        return (self.plan / PLAN_FILE).exists()

    def read_record(self) -> TuningRecord:
        path = self.path / RECORD
        try:
            record = (
                validated(read_json(path, _MAX_RECORD_SIZE), TuningRecord)
                if path.exists()
                else TuningRecord()
            )
        except RegallocError as error:
            raise RegallocError(
                f"{path} is damaged ({error!s:.100}); write {{}} into it to start over"
            ) from None
        if record.version == 1:
            # It forgot this at the end of a run.
            record.uses_lto = b"-load=" in _content(self.config)
        elif record.version != VERSION:
            raise RegallocError(
                f"{path} has format version {record.version}, and this regalloc-ml reads up to {VERSION}"
            )
        return msgspec.structs.replace(record, version=VERSION)

    def write_record(self, record: TuningRecord) -> None:
        write_if_changed(
            self.path / RECORD, json.dumps(msgspec.to_builtins(record), indent=1).encode() + b"\n"
        )

    def read_profile(self) -> bytes:
        return portable(_content(self.profile_text))

    def restore_profile(self, record: TuningRecord) -> None:
        write_indexed(self._toolchain, self.read_profile(), record.is_sampled, self.profile)

    def restore_library(self, record: TuningRecord) -> None:
        library = plan_library(open_plan(self.plan), self._identity(), record.sources)
        write_if_changed(self.library, link_library(self._toolchain, library))

    def restore_cargo(self, root: Path) -> None:
        compilers = Compilers(self.path / "cargo", self.path / "cargo" / "calls", self._toolchain)
        compilers.write(self.compiler_options(self.config))
        write_if_changed(self.cargo_config, cargo_config(compilers, host_triple(root)))

    def compiler_options(self, config: Path, capture: Path | None = None) -> CompilerOptions:
        return CompilerOptions(config, profiled_flags(self.profile, self._toolchain), capture)

    def profile_options(self, record: TuningRecord, place: str = "<CFGDIR>") -> list[str]:
        """clang's, for the plain profile-guided build."""
        flag = "-fprofile-sample-use" if record.is_sampled else "-fprofile-use"
        return [f"{flag}={place}/{self.profile.name}", *SHORT_NAMES, *_QUIET]

    def tuned_options(self, record: TuningRecord, header: str) -> tuple[list[str], list[str]]:
        """clang's options for all calls, and for links. Caches hash them, so they hold the tuning's identity."""
        identity, library = self._identity(), f"<CFGDIR>/{self.library.name}"
        own = [f"-regalloc-ml-tuning={identity}"]
        linking = []
        if record.max_stale is not None:
            own.append(f"-regalloc-ml-max-stale={record.max_stale:g}")
            script = _STALE_SCRIPT.format(limit=round(100 * record.max_stale), percent=record.max_stale)
            write_if_changed(self.path / "stale.ld", script.encode())
            linking += ["-Xlinker", "--script=<CFGDIR>/stale.ld"]
        options = [
            *self.profile_options(record),
            f"-fplugin={library}",
            *("-Xclang", "-include", "-Xclang", header),
        ]
        if record.uses_lto:
            options.append("-fuse-ld=lld")
            linking += linker_flags(Path(library), identity)
            linking += [word for option in own for word in ("-Xlinker", "-mllvm", "-Xlinker", option)]
        else:
            options.append(f"-fpass-plugin={library}")
            own.append("-regalloc-ml-tuned-without-lto")
        # Plain -mllvm would reach the assembler too, which loads no plugin.
        return [
            *options,
            *(word for option in own for word in ("-Xclang", "-mllvm", "-Xclang", option)),
        ], linking

    def write_tuned_config(self, record: TuningRecord, header: str = "<CFGDIR>/tuned.h") -> Path:
        return write_config(self.config, *self.tuned_options(record, header), _CONFIG_HEADER)

    def write_header(self, time: int, library: bytes) -> None:
        """If it changes, or plan.so has from `library`, builds must take the tuning for as new as `time`."""
        numbers = struct.unpack_from("<8H", hashlib.sha256(self.config.read_bytes()).digest())
        text = _HEADER.format(*(1 + number % _MOST_LINES for number in numbers)).encode()
        if _content(self.header) != text or self.read_library() != library:
            write_if_changed(self.header, text)
            # make and Ninja go by the first, and cargo by the second.
            for path in (self.header, self.profile):
                os.utime(path, ns=(time, time))

    def read_library(self) -> bytes:
        return _content(self.library)

    def take_over(self, other: "TuningFolder") -> None:
        """Copy a finished tuning, such that what was built with it is up to date. Repeating it after a kill is safe."""
        record, library = other.read_record(), self.read_library()
        save_plan(load_plan(other.plan), self.plan)
        for name in (other.profile_text.name, other.profile.name, other.library.name):
            write_if_changed(self.path / name, (other.path / name).read_bytes())
        self.write_record(record)
        self.write_tuned_config(record)
        self.write_header(other.config.stat().st_mtime_ns, library)

    def _identity(self) -> str:
        allocations = open_plan(self.plan).allocations.data
        return hashlib.sha256(hashlib.sha256(allocations).digest() + self.read_profile()).hexdigest()[:32]


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def replace_folder(source: Path, target: Path) -> None:
    if source.exists():
        shutil.rmtree(target, ignore_errors=True)
        source.rename(target)
