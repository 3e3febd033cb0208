"""The two scripts that a build gets as CC and CXX, and the record of how it called them.

Builds remember their compiler's path, so the path stays and the scripts change from step to step.
"""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.files import atomic_path, write_if_changed

# Build systems tell a compiler by its name too.
_NAMES: Final = {"CC": "regalloc-ml-clang", "CXX": "regalloc-ml-clang++"}
# They look for these beside it, or on PATH, and an older LLVM's cannot read our bitcode.
_BITCODE_TOOLS: Final = ("llvm-ar", "llvm-ranlib", "llvm-nm")

# Only lld can load a plan under LTO. The build's own choice of linker comes later, and wins.
_SCRIPT: Final = """\
#!/bin/sh
{record}
case " $* " in *" -flto"*) set -- --start-no-unused-arguments -fuse-ld=lld --end-no-unused-arguments "$@";; esac
exec {command} "$@"
"""


class Compilers:
    def __init__(self, folder: Path, toolchain: Toolchain) -> None:
        self._bin, self._calls = folder / "bin", folder / "calls"
        self._programs = {"CC": toolchain.clang, "CXX": toolchain.clangxx}
        self._tools = [toolchain.llc.with_name(name) for name in _BITCODE_TOOLS]

    def variables(self) -> dict[str, str]:
        # make would split a path with spaces.
        is_plain = shlex.quote(str(self._bin)) == str(self._bin)
        return {
            **{variable: str(self._bin / name) if is_plain else name for variable, name in _NAMES.items()},
            "PATH": os.pathsep.join([str(self._bin), os.environ.get("PATH", os.defpath)]),
        }

    def write(self, config: Path, capture: Path | None = None, records: bool = True) -> None:
        """From now on they read clang's options from `config`, and write traces to `capture`."""
        for folder in (self._bin, self._calls):
            folder.mkdir(exist_ok=True)
        for tool in filter(Path.exists, self._tools):
            (self._bin / tool.name).unlink(missing_ok=True)
            (self._bin / tool.name).symlink_to(tool)
        record = f"""printf '%s\\0' "$PWD" "$@" > "$(mktemp {shlex.quote(str(self._calls / "XXXXXXXX"))})\""""
        launcher = (
            [sys.executable, "-P", "-m", "regalloc_ml.cli", "cc", f"--capture={capture}", "--"]
            if capture
            else []
        )
        for variable, name in _NAMES.items():
            command = shlex.join([*launcher, str(self._programs[variable]), f"--config={config}"])
            with atomic_path(self._bin / name) as script:
                script.write_bytes(
                    os.fsencode(_SCRIPT.format(record=record if records else "", command=command))
                )
                script.chmod(0o755)

    def calls(self) -> Iterator[Invocation]:
        for path in self._calls.glob("*"):
            if words := [os.fsdecode(word) for word in path.read_bytes().split(b"\0")[:-1]]:
                yield Invocation([str(self._programs["CC"]), *words[1:]], cwd=Path(words[0]))

    def forget_calls(self) -> None:
        for path in self._calls.glob("*"):
            path.unlink()


def write_config(path: Path, options: Sequence[str], link_options: Sequence[str] = ()) -> Path:
    """A configuration file of clang's, none of whose options it warns of as unused. <CFGDIR> is its folder."""
    lines = (
        f'"{escaped}"\n' for escaped in map(_escaped, [*options, *(f"${each}" for each in link_options)])
    )
    write_if_changed(path, os.fsencode("".join(lines)))
    return path


def _escaped(option: str) -> str:
    return option.replace("\\", "\\\\").replace('"', '\\"')
