"""The program that a user's command starts: which compiler it is, and what it says of itself."""

import functools
import glob
import hashlib
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError

_PROGRAM: Final = re.compile(r"(?:.*-)?(clang|llc)(?:\+\+)?(?:-[\d.]+)?")
_REMOTE_WRAPPERS: Final = ("sccache", "distcc", "icecc")
_WRAPPERS: Final = ("ccache", *_REMOTE_WRAPPERS)
_QUERY_SECONDS: Final = 30
_CONFIG_FOLDER: Final = re.compile(rb"^(?:System|User) configuration file directory: (.+)", re.MULTILINE)


class Compiler:
    """`words` are those of the command up to the compiler's name, with any wrapper before it."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None, cwd: Path | None) -> None:
        self._env, self._cwd = env, cwd
        self._variables = os.environ if env is None else env
        leading = itertools.takewhile(lambda word: not word.startswith("-"), command)
        last = next(
            (index for index, word in enumerate(leading) if _PROGRAM.fullmatch(os.path.basename(word))),
            int(os.path.basename(command[0]) in _WRAPPERS),
        )
        self.words = list(command[: last + 1])
        self._wrappers = list(map(os.path.basename, self.words[:-1]))

    @functools.cached_property
    def kind(self) -> str | None:
        """`clang`, `llc`, or None for any other program."""
        for name in (self.words[-1], self._file.name if self._file else ""):
            if match := _PROGRAM.fullmatch(os.path.basename(name)):
                return match[1]
        version = self._version
        return "clang" if b"clang version" in version else "llc" if b"LLVM version" in version else None

    @property
    def remote_wrapper(self) -> str | None:
        """One that hands the compile to a server or to another machine."""
        return next((name for name in self._wrappers if name in _REMOTE_WRAPPERS), None)

    @functools.cached_property
    def folder(self) -> Path | None:
        """Where its own LLVM has its programs, behind any link or wrapper."""
        if self._real_program:
            return self._real_program.parent
        named = re.search(rb"^InstalledDir: (.+)", self._version, re.MULTILINE)
        return Path(os.fsdecode(named[1])) if named else None

    @functools.cached_property
    def may_add_flags(self) -> bool:
        """Whether a script, the environment or a default configuration file could change a command for the driver."""
        program = self._real_program
        if program is None or not set(self._wrappers) <= set(_WRAPPERS):
            return True
        if "CCC_OVERRIDE_OPTIONS" in self._variables:
            return True
        folders = [str(program.parent), *map(os.fsdecode, _CONFIG_FOLDER.findall(self._describe()))]
        return any(glob.glob("*.cfg", root_dir=folder) for folder in folders)

    def triple(self, target_flags: Sequence[str]) -> str:
        """The driver's target under these flags, if nothing adds any."""
        named = re.search(rb"^Target: (.+)", self._describe(*target_flags), re.MULTILINE)
        return os.fsdecode(named[1]) if named else ""

    def ask(self, *arguments: str, given: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        """Run it with other arguments. One that is too slow has answered nothing."""
        command = [*self.words, *arguments]
        try:
            # An argument may name an inherited descriptor, as after a shell's `<(...)`.
            return subprocess.run(
                command,
                env=self._env,
                cwd=self._cwd,
                input=given,
                capture_output=True,
                timeout=_QUERY_SECONDS,
                close_fds=False,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, b"", b"")
        except OSError as error:
            raise RegallocError(f"cannot run {self.words[0]}: {error.strerror}") from error

    @functools.cached_property
    def _version(self) -> bytes:
        return self.ask("--version").stdout

    def _describe(self, *arguments: str) -> bytes:
        """What the driver says under -v. The cache keeps it, since every compile needs it."""

        def ask() -> bytes:
            answer = self.ask("-v", *arguments)
            if answer.returncode:
                raise RegallocError("a wrapper's failure is not worth keeping")
            return answer.stderr

        program = self._real_program
        assert program is not None
        # The user's folder of configuration files may be named from the home folder.
        name, home = os.path.basename(self.words[-1]), self._variables.get("HOME")
        key = hashlib.sha256(ascii((program, name, program.stat().st_mtime_ns, home, arguments)).encode())
        try:
            return cached_library("compilers", key.hexdigest()[:32], ask, ".txt").read_bytes()
        except RegallocError:
            return self.ask("-v", *arguments).stderr

    @functools.cached_property
    def _file(self) -> Path | None:
        name = self.words[-1]
        found = (
            (self._cwd or Path()) / name
            if os.sep in name
            else shutil.which(name, path=self._variables.get("PATH"))
        )
        return Path(os.path.realpath(found)) if found else None

    @functools.cached_property
    def _real_program(self) -> Path | None:
        """The compiler's file, unless a script or a link to ccache stands for it."""
        file = self._file
        return (
            file
            if file and _PROGRAM.fullmatch(file.name) and file.is_file() and not _is_script(file)
            else None
        )


def _is_script(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(2) == b"#!"
