"""The scripts that a build gets as its compilers, and the record of how it called them.

Builds remember their compiler's path, so the path stays and the scripts change from step to step.
"""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.files import atomic_path, write_if_changed

# Build systems tell a compiler by its name too.
CLANG: Final = "regalloc-ml-clang"
CLANGXX: Final = "regalloc-ml-clang++"
RUSTC: Final = "regalloc-ml-rustc"
LINKER_PLUGIN: Final = "-Clinker-plugin-lto"
# They look for these beside it, or on PATH, and an older LLVM's cannot read our bitcode.
_BITCODE_TOOLS: Final = ("llvm-ar", "llvm-ranlib", "llvm-nm")

_START: Final = """\
#!/bin/sh
[ ! -d {calls} ] || printf '%s\\0' "$PWD" "$@" > "$(mktemp {calls}/{kind}-XXXXXXXX)"
"""
# Only lld can load a plan under LTO. The build's own choice of linker comes later, and wins.
# A build that already names a tuning must not get that one too.
_CLANG: Final = """\
case "$*" in *--config*tuned.cfg*)
  previous=
  for word; do
    shift
    case "$previous:$word" in
      *:--config|--config:*tuned.cfg|*:--config=*tuned.cfg) ;;
      --config:*) set -- "$@" "--config=$word";;
      *) set -- "$@" "$word";;
    esac
    previous=$word
  done;;
esac
case " $* " in *" -flto"*) set -- --start-no-unused-arguments -fuse-ld=lld --end-no-unused-arguments "$@";; esac
exec {command} "$@"
"""
# Cargo gives rustc's own path first. It does not optimize what only runs during the build.
_RUSTC: Final = """\
case " $* " in *" -C lto "*|*" -C lto=fat "*|*" -C lto=true "*) set -- "$@" {lto_flags};; esac
case " $* " in *" opt-level="[123sz]*) exec "$@" {flags};; esac
exec "$@"
"""


class CompilerOptions(NamedTuple):
    """What the scripts add: a configuration file of clang's, flags of rustc's, and a folder to write traces to."""

    config: Path
    rust_flags: Sequence[str] = ()
    capture: Path | None = None


class Compilers:
    """The scripts are in `folder`. They record each call while the folder `calls` exists."""

    def __init__(self, folder: Path, calls: Path, toolchain: Toolchain) -> None:
        self.folder, self._calls, self._toolchain = folder, calls, toolchain

    def variables(self) -> dict[str, str]:
        # make would split a path with spaces.
        is_plain = shlex.quote(str(self.folder)) == str(self.folder)
        names = {"CC": CLANG, "CXX": CLANGXX}
        return {
            **{variable: str(self.folder / name) if is_plain else name for variable, name in names.items()},
            "PATH": os.pathsep.join([str(self.folder), os.environ.get("PATH", os.defpath)]),
        }

    def write(self, options: CompilerOptions, folder: Path | None = None) -> None:
        """Write the scripts, or a copy of them into another folder."""
        folder, toolchain = folder or self.folder, self._toolchain
        folder.mkdir(parents=True, exist_ok=True)
        for tool in filter(Path.exists, map(toolchain.llc.with_name, _BITCODE_TOOLS)):
            (folder / tool.name).unlink(missing_ok=True)
            (folder / tool.name).symlink_to(tool)
        launcher = [sys.executable, "-P", "-m", "regalloc_ml.cli", "cc", f"--capture={options.capture}", "--"]
        for name, program in ((CLANG, toolchain.clang), (CLANGXX, toolchain.clangxx)):
            words = [*(launcher if options.capture else ()), str(program), f"--config={options.config}"]
            self._write_script(folder / name, "clang", _CLANG.format(command=shlex.join(words)))
        # After rustc's fat LTO, lld only generates code. Optimizing again would crash it on the call graph's profile.
        lto_flags = "-Clink-arg=-Wl,--lto-O0,--lto-CGO3" * (LINKER_PLUGIN in options.rust_flags)
        self._write_script(
            folder / RUSTC, "rustc", _RUSTC.format(flags=shlex.join(options.rust_flags), lto_flags=lto_flags)
        )

    def clang_calls(self) -> list[Invocation]:
        clang = str(self._toolchain.clang)
        return [Invocation([clang, *words], cwd=cwd) for cwd, words in self._recorded("clang")]

    def rustc_calls(self) -> list[tuple[Path, list[str]]]:
        """Those that compile a crate. Cargo also calls it to ask questions."""
        return [(cwd, words) for cwd, words in self._recorded("rustc") if "--out-dir" in words]

    def _recorded(self, kind: str) -> Iterator[tuple[Path, list[str]]]:
        """The folder and the arguments of each call of `clang` or `rustc`."""
        for path in self._calls.glob(f"{kind}-*"):
            if words := [os.fsdecode(word) for word in path.read_bytes().split(b"\0")[:-1]]:
                yield Path(words[0]), words[1:]

    def record_anew(self) -> None:
        self._calls.mkdir(parents=True, exist_ok=True)
        for path in self._calls.iterdir():
            path.unlink()

    def _write_script(self, path: Path, kind: str, body: str) -> None:
        with atomic_path(path) as script:
            script.write_bytes(
                os.fsencode(_START.format(calls=shlex.quote(str(self._calls)), kind=kind) + body)
            )
            script.chmod(0o755)


def write_config(
    path: Path, options: Sequence[str], link_options: Sequence[str] = (), header: str = ""
) -> Path:
    """A configuration file of clang's, none of whose options it warns of as unused. <CFGDIR> is its folder."""
    escaped = (
        each.replace("\\", "\\\\").replace('"', '\\"')
        for each in (*options, *(f"${each}" for each in link_options))
    )
    write_if_changed(path, os.fsencode(header + "".join(f'"{each}"\n' for each in escaped)))
    return path


def outputs_of(call: Invocation) -> list[Path]:
    """Those that still exist; a configure script removes its own."""
    if not call.generates_code:
        return []
    names = [call.output] if call.output else ["a.out", *(f"{each.stem}.o" for each in call.input_files)]
    paths = [Path(os.path.realpath(Path(call.cwd or "", name))) for name in names]
    # Under libtool, make knows an object only by this stand-in.
    paths += [
        (path.parent.parent if path.parent.name == ".libs" else path.parent) / f"{path.stem}.lo"
        for path in paths
        if path.suffix == ".o"
    ]
    return [path for path in paths if path.is_file()]
