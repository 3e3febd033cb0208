"""A job is one run of clang or llc over one module. This file spells its command and its origin."""

import codecs
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import decode_text, system_text

CLANG: Final = "clang"
LLC: Final = "llc"

SOURCE_SUFFIXES: Final = (
    *(".c", ".i", ".C", ".c++", ".cc", ".cp", ".cpp", ".cxx", ".ii", ".C++", ".CC", ".CPP", ".CXX"),
    *(".cppm", ".ccm", ".cxxm", ".c++m", ".iim"),
)

# What the compiler writes, inside the scratch folder that `compiler_command` is given.
OBJECT_NAME: Final = "module.o"

# Set to 1, it lets a trace's recorded flags load code into the compiler.
TRUST_VARIABLE: Final = "REGALLOC_ML_TRUST_TRACES"

# Flags that load a library, choose the programs that clang runs, or bring in further flags. -Wp may wrap them.
_LOADS_CODE: Final = re.compile(
    r"(?:^|[,=])(?:@|-B|--?(?:load|[\w-]*plugin(?![\w-])|config|ccc-|prefix|f?no-integrated-as))"
)

_MESSAGE_BYTES: Final = 2**16
_MESSAGE_LINES: Final = 20
_LINE_LENGTH: Final = 400
_FULL_DISK_BYTES: Final = 2**20
_CRASH_REPORT: Final = re.compile(r"^(PLEASE submit a bug report|Stack dump).*", re.MULTILINE | re.DOTALL)
_UNREADABLE_MODULE: Final = re.compile(r"error: (module file '.*\.pcm'|module '.*' not found)")


@dataclass(frozen=True)
class Job:
    """`compiler` runs in `directory` on `source`. `flags` name no input, no output and no action."""

    compiler: str
    source: str
    flags: tuple[str, ...]
    directory: Path
    module: str = ""

    @property
    def path(self) -> Path:
        """The source's one true path, however it was spelled."""
        return Path(os.path.realpath(self.directory / self.source))


def compiler_command(job: Job, toolchain: Toolchain, scratch: Path, plugin: Path | None = None) -> list[str]:
    """The command to run in `job.directory`. It writes only to `scratch`, an existing absolute folder."""
    source = _readable_source(job, scratch)
    output = ["-o", str(scratch / OBJECT_NAME)]
    load = ["-load", str(plugin)] if plugin else []
    if job.compiler == LLC:
        return [str(toolchain.llc), *load, *job.flags, "-filetype=obj", source, *output]

    # Warnings change no code, but under -Werror those of another compiler version would end the job.
    # So would those that are errors by default, such as an implicit declaration, which older compilers accept.
    command = [str(toolchain.clang), *job.flags, "-w", "-Wno-everything"]
    if job.flags[:1] == ("-cc1",):
        return [*command, *load, "-emit-obj", source, *output]
    load = [f"-fplugin={plugin}"] if plugin else []
    return [*command, *load, "-fno-crash-diagnostics", "-c", source, *output]


def _readable_source(job: Job, scratch: Path) -> str:
    """The source as an argument, or a clean copy of IR text that LLVM's parsers would refuse."""
    if job.source.endswith((".ll", ".mir")):
        text = job.path.read_bytes()
        has_mark = text.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # The YAML parser needs a line break after the last `...`.
        if has_mark or text.endswith(b"\n..."):
            copy = scratch / Path(job.source).name
            copy.write_bytes(decode_text(text).encode(errors="surrogateescape") + b"\n")
            return str(copy)
    # These would read as an option and as a response file.
    return f"./{job.source}" if job.source.startswith(("-", "@")) else job.source


def job_origin(job: Job, toolchain: Toolchain, folder: Path) -> dict[str, object]:
    """What a trace in `folder` records of its job.

    The directory is relative to `folder`, so that traces kept beside their sources can move with them.
    """
    return {
        "llvm_version": toolchain.version,
        "compiler": job.compiler,
        "flags": list(job.flags),
        "source": job.source,
        "directory": os.path.relpath(job.directory.resolve(), folder.resolve()),
    }


def job_from_origin(origin: Mapping[str, object], trace: Path, *, trusted: bool = False) -> Job:
    """The job that wrote the file `trace`. Unless that is `trusted`, flags that load code are refused."""
    match origin:
        case {
            "compiler": "clang" | "llc" as compiler,
            "source": str(source),
            "flags": list(flags),
            "directory": str(directory),
        }:
            pass
        case _:
            raise RegallocError(f"{trace} does not record the compiler command that made it")
    try:
        source, directory, *words = (system_text(str(text)) for text in (source, directory, *flags))
    except RegallocError as error:
        raise RegallocError(f"{trace}: its recorded command is damaged: {error}") from None
    if not trusted and os.environ.get(TRUST_VARIABLE) != "1":
        for flag in filter(_may_load_code, words):
            raise RegallocError(
                f"{trace} was captured with {flag}, which can make the compiler run other code; "
                f"if you trust the trace, set {TRUST_VARIABLE}=1"
            )
    place = Path(os.path.realpath(trace.parent / directory))
    return Job(str(compiler), source, tuple(words), place, trace.stem)


def _may_load_code(flag: str) -> bool:
    return not flag.startswith(("-D", "-I")) and _LOADS_CODE.search(flag) is not None


def failure_message(job: Job, status: int, output: bytes, scratch: Path) -> str:
    # The compiler's own message had no room either.
    if not output and shutil.disk_usage(scratch).free < _FULL_DISK_BYTES:
        return f"{job.compiler} failed, and there is no space left in {tempfile.gettempdir()}; set TMPDIR"
    text = output[:_MESSAGE_BYTES].decode(errors="replace")
    # LLVM prints its stack after any fatal error, even one that only says that a target is not supported.
    shown = _CRASH_REPORT.sub("", text).strip() or text.strip()
    lines = [
        line if len(line) <= _LINE_LENGTH else line[:_LINE_LENGTH] + "..." for line in shown.splitlines()
    ]
    if len(lines) > _MESSAGE_LINES:
        lines[_MESSAGE_LINES:] = ["..."]
    if _UNREADABLE_MODULE.search(text):
        lines.append("a C++ module must be built before its importers are captured, and by this same clang")
    verdict = f"was ended by a signal ({signal.strsignal(-status)})" if status < 0 else "failed"
    return "\n  ".join([f"{job.compiler} {verdict}" + (":" if lines else ""), *lines])
