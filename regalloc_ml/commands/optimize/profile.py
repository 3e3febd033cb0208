"""A profile as text that another checkout can use: from a training run, or from the user's own file."""

import collections
import contextlib
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from regalloc_ml.commands.report.formats import counted
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import write_if_changed
from regalloc_ml.support.process import run_supervised, supervise
from regalloc_ml.support.reporter import Reporter

# Else a static function's name in a profile holds its source's whole path.
SHORT_NAMES: Final = ("-mllvm", "-static-func-full-module-prefix=false")
_FOLDERS_IN_NAME: Final = re.compile(rb"^[^;\n]*/(?=[^/;\n]*;)", re.MULTILINE)

# With `%c` the counters live in the file, so they are right after `fork`, `_exit` and any signal.
COUNTERS: Final = "counters-%c%m.profraw"
# In that mode the runtime never writes the targets of indirect calls. This has a program that exits write them, with
# counters of zero, to a second file.
_VALUE_WRITER: Final = """
int __llvm_profile_is_continuous_mode_enabled(void), __llvm_profile_dump(void);
void __llvm_profile_disable_continuous_mode(void), __llvm_profile_set_filename(const char *);
__attribute__((destructor)) static void regalloc_ml_write_values(void) {
  static const char name[] = {NAME};
  if (__llvm_profile_is_continuous_mode_enabled()) {
    __llvm_profile_disable_continuous_mode();
    __llvm_profile_set_filename(name);
    __llvm_profile_dump();
  }
}
"""
# Of a raw profile in LLVM 22: the magic number, the version, the size of the build IDs and the count of functions; and
# for each function, how many sites of each kind record values.
_RAW_HEADER: Final = struct.Struct("<4Q96x")
_RAW_FUNCTION: Final = struct.Struct("<52x3H6x")

# In the text format: a function's name and the hash of its control flow, its counters, and then the rest.
_RECORD: Final = re.compile(
    rb"^(.*\n# Func Hash:\n\d+\n)# Num Counters:\n\d+\n# Counter Values:\n((?:\d+\n)*)(?:.+\n)*", re.MULTILINE
)
# Counts that have moved by less than this part of their sum are the same behaviour.
_DRIFT: Final = 0.2


@contextlib.contextmanager
def raw_folder(folder: Path) -> Iterator[Path]:
    """An empty folder for raw profiles, by a link, since the runtime would take a `%` in its path for a pattern."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with supervise() as supervisor:
        (supervisor.folder / "raw").symlink_to(folder)
        yield supervisor.folder / "raw"


def build_value_writer(toolchain: Toolchain, raw: Path, output: Path) -> None:
    name = ",".join(map(str, bytes(raw / "values-%m.profraw") + b"\0"))
    words = [str(toolchain.clang), "-O1", "-w", "-fPIC", "-c", "-xc", "-", "-o", str(output)]
    if (result := run_supervised(words, _VALUE_WRITER.replace("NAME", name).encode())).returncode:
        raise RegallocError(f"clang failed: {result.stderr.decode(errors='replace').strip():.500}")


def merge_raw(toolchain: Toolchain, raw: Path, reporter: Reporter) -> bytes | None:
    """The profile's text, or None if there is no raw profile that can be read."""
    files = sorted(raw.glob("*.profraw"))
    for path in files:
        if path.name.startswith(("counters-", "default_")):
            with contextlib.suppress(struct.error):
                values = _no_values(path.read_bytes())
                with path.open("ab") as stream:
                    stream.write(values)
    readable = [path for path in files if _profdata(toolchain, "show", str(path), must=False) is not None]
    if damaged := [path.name for path in files if path not in readable]:
        reporter.note(f"skipped {counted(len(damaged), 'damaged raw profile')}: {', '.join(damaged[:5])}")
    return _profdata(toolchain, "merge", "--text", *map(str, readable), "-o", "-") if readable else None


def _no_values(raw: bytes) -> bytes:
    """What llvm-profdata expects after the counters: for each function with sites, that none has seen a value."""
    *_, ids_size, count = _RAW_HEADER.unpack_from(raw)
    records = []
    for number in range(count):
        sites = _RAW_FUNCTION.unpack_from(raw, _RAW_HEADER.size + ids_size + number * _RAW_FUNCTION.size)
        kinds = [
            struct.pack("<II", kind, own) + bytes(own + -own % 8) for kind, own in enumerate(sites) if own
        ]
        if kinds:
            records += [struct.pack("<II", 8 + sum(map(len, kinds)), len(kinds)), *kinds]
    return b"".join(records)


def read_given(toolchain: Toolchain, path: Path) -> tuple[bytes, bool]:
    """The text of the user's own profile, and whether it is sampled."""
    if not path.exists():
        raise RegallocError(f"the profile {path} does not exist")
    for kind in ("--instr", "--sample"):
        if text := _profdata(toolchain, "merge", kind, "--text", str(path.absolute()), "-o", "-", must=False):
            return portable(text), kind == "--sample"
    raise RegallocError(
        f"{path} is neither an instrumented nor a sampled profile that LLVM {toolchain.version} can read, or it is "
        "empty; llvm-profgen makes one of a perf.data"
    )


def portable(text: bytes) -> bytes:
    return _FOLDERS_IN_NAME.sub(b"", text.replace(b"\r\n", b"\n"))


def steadied(text: bytes, earlier_text: bytes) -> bytes:
    """A plan knows a function by its frequencies too, and many programs count a little differently each time."""
    earlier = {record[1]: record for record in _RECORD.finditer(portable(earlier_text))}

    def kept(record: re.Match[bytes]) -> bytes:
        old = earlier.get(record[1], record)
        before, after = (list(map(int, each[2].split())) for each in (old, record))
        drift = sum(abs(first - second) for first, second in zip(before, after, strict=False))
        return (old if len(before) == len(after) and drift <= _DRIFT * sum(before) else record)[0]

    return _RECORD.sub(kept, text)


def counter_sums(text: bytes) -> dict[str, int]:
    """By symbol, which follows the file's name in that of a static function."""
    sums: collections.Counter[str] = collections.Counter()
    for record in _RECORD.finditer(text):
        sums[os.fsdecode(record[1].partition(b"\n")[0].rpartition(b";")[2])] += sum(
            map(int, record[2].split())
        )
    return sums


def write_indexed(toolchain: Toolchain, text: bytes, is_sampled: bool, output: Path) -> None:
    """The form that compilers read."""
    with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
        source, indexed = Path(name, output.with_suffix(".proftext").name), Path(name, output.name)
        source.write_bytes(text)
        _profdata(
            toolchain, "merge", "--sample" if is_sampled else "--instr", str(source), "-o", str(indexed)
        )
        write_if_changed(output, indexed.read_bytes())


def _profdata(toolchain: Toolchain, *arguments: str, must: bool = True) -> bytes | None:
    result = run_supervised([str(toolchain.llc.with_name("llvm-profdata")), *arguments])
    if result.returncode and must:
        raise RegallocError(f"llvm-profdata failed: {result.stderr.decode(errors='replace').strip():.500}")
    return None if result.returncode else result.stdout
