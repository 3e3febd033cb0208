"""What a user's compiler command will do: which compiler runs, whether it allocates, and for which target."""

import contextlib
import functools
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.compiler_flags import expand_response_files, split_options
from regalloc_ml.support.errors import RegallocError

_PROGRAM: Final = re.compile(r"(?:.*-)?(clang|llc)(?:\+\+)?(?:-[\d.]+)?")
_WRAPPERS: Final = ("ccache", "sccache", "distcc", "icecc")
_QUERY_SECONDS: Final = 30

_NO_CODE: Final = re.compile(
    r"-E|-MM?|-fsyntax-only|-emit-(llvm|llvm-bc|ast|pch)|--(analyze|precompile|preprocess)|-###|-cc1as"
    r"|--?(version|help(-.*)?)|-dump(machine|version)|--?print-(.*-(name|dirs?|triple)(=.*)?|targets)"
)
_NO_SOURCE: Final = re.compile(r".*\.(o|obj|lo|a|so(\.\d+)*|dylib|s|S|h|hh|hpp)", re.DOTALL)
_LEVEL: Final = re.compile(r"--?O=?(\d*|[szg]|fast)")
_OTHER_ALLOCATOR: Final = re.compile(r"--?regalloc=(?!greedy$|default$).*")
_OWN_ADVISOR: Final = re.compile(r"--?regalloc-(enable(-priority)?-advisor|\w+-interactive-channel-base)\b.*")
_TARGETS: Final = {"x86_64": "x86-64", "amd64": "x86-64", "arm64": "aarch64"}


class Invocation:
    """A command, perhaps behind a wrapper such as ccache. In doubt, it is taken to allocate."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        if not command:
            raise RegallocError("the compiler's command is empty")
        self.env, self.cwd = env, cwd
        leading = itertools.takewhile(lambda word: not word.startswith("-"), command)
        last = next(
            (index for index, word in enumerate(leading) if _PROGRAM.fullmatch(os.path.basename(word))),
            int(os.path.basename(command[0]) in _WRAPPERS),
        )
        self.program, self.arguments = list(command[: last + 1]), list(command[last + 1 :])
        self._options = list(split_options(self._expanded_arguments()))
        # What -Xclang and -mllvm hand on counts like the driver's own flags.
        self._flags = [
            option[-1] if option[0] in ("-Xclang", "-mllvm") else option[0] for option in self._options
        ]

    @functools.cached_property
    def kind(self) -> str | None:
        """`clang`, `llc`, or None for any other program."""
        found = shutil.which(self.program[-1], path=(self.env or os.environ).get("PATH"))
        for name in (self.program[-1], os.path.realpath(found or "")):
            if match := _PROGRAM.fullmatch(os.path.basename(name)):
                return match[1]
        version = self._ask("--version")
        return "clang" if "clang version" in version else "llc" if "LLVM version" in version else None

    @property
    def level(self) -> str | None:
        """What follows the last -O."""
        levels = [match[1] for flag in self._flags if (match := _LEVEL.fullmatch(flag))]
        return levels[-1] if levels else None

    @property
    def generates_code(self) -> bool:
        """False if the command stops before the back end, or only answers a question."""
        return not any(map(_NO_CODE.fullmatch, self._flags))

    @property
    def may_allocate(self) -> bool:
        if not self.generates_code or self.level == "0":
            return False
        has_source = any(
            flag == "-" or flag.startswith("-x") or not (flag.startswith("-") or _NO_SOURCE.fullmatch(flag))
            for flag in self._flags
        )
        # Without an input, these two read standard input.
        return has_source or "-cc1" in self._flags or self.kind == "llc"

    @property
    def obstacle(self) -> str | None:
        """Why code that this command optimizes would not meet a policy."""
        if not self.generates_code:
            return None
        lto = [flag for flag in self._flags if re.fullmatch(r"-flto(=.*)?|-fno-lto", flag)]
        if lto and lto[-1] != "-fno-lto":
            return f"with {lto[-1]} (LTO), registers are allocated in the linker"
        for flag in filter(_OTHER_ALLOCATOR.fullmatch, self._flags):
            return f"with {flag}, LLVM does not run the greedy allocator"
        return None

    @property
    def target_flags(self) -> list[str]:
        pattern = r"--?(target|m?triple|march)(=.*)?"
        return [word for option in self._options if re.fullmatch(pattern, option[0]) for word in option]

    @functools.cached_property
    def target(self) -> str | None:
        """Our name for the target, or LLVM's for one that we do not know; None if it does not show."""
        if self.kind == "llc" or "-cc1" in self._flags:
            named = re.findall(r"(?:^| )--?(?:m?triple|march)[= ](\S+)", " ".join(self.arguments))
            triple = named[-1] if named else self._module_triple()
        else:
            triple = self._ask(*self.arguments, "-dumpmachine") if self.kind else ""
        architecture = triple.strip().replace("x86-64", "x86_64").partition("-")[0]
        return _TARGETS.get(architecture, architecture) or None

    def with_llvm_options(self, options: Sequence[str]) -> list[str]:
        """The command with options, spelled as for llc, put where no argument can change their meaning."""
        for flag in filter(_OWN_ADVISOR.fullmatch, self._flags):
            raise RegallocError(f"{flag} conflicts with the policy; drop it from the compiler's command")
        if self.kind is None:
            raise RegallocError(f"{self.program[-1]} is neither clang nor llc, so it cannot take a policy")
        if self.kind == "llc":
            return [*self.program, *options, *self.arguments]
        words = [word for option in options for word in ("-mllvm", option)]
        if self.arguments[:1] == ["-cc1"]:
            return [*self.program, "-cc1", *words, *self.arguments[1:]]
        # A call that turns out to compile nothing would warn about them, and fail under -Werror.
        return [
            *self.program,
            "--start-no-unused-arguments",
            *words,
            "--end-no-unused-arguments",
            *self.arguments,
        ]

    def _expanded_arguments(self) -> list[str]:
        folder = self.cwd or Path()
        words = []
        for word in self.arguments:
            expanded = [word]
            # A pipe can be read only once, and a bad file is for the compiler to report.
            if word.startswith("@") and os.path.isfile(folder / word[1:]):
                with contextlib.suppress(RegallocError):
                    expanded = expand_response_files(expanded, folder)
            words += expanded
        return words

    def _module_triple(self) -> str:
        for flag in self._flags:
            path = (self.cwd or Path()) / flag
            if flag.endswith((".ll", ".mir", ".bc")) and os.path.isfile(path):
                # Bitcode packs its triple into bits, but spells it again in its symbol table.
                bitcode = rb"((?:x86_64|aarch64|arm64|riscv64)-)\w+-"
                pattern = bitcode if flag.endswith(".bc") else rb'target triple = "([\w.-]*)"'
                if match := re.search(pattern, path.read_bytes()):
                    return match[1].decode()
        return ""

    def _ask(self, *arguments: str) -> str:
        try:
            answer = subprocess.run(
                [*self.program, *arguments],
                env=self.env,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_QUERY_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return ""
        except OSError as error:
            raise RegallocError(f"cannot run {self.program[0]}: {error.strerror}") from error
        return answer.stdout.decode(errors="replace")
