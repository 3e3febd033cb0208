"""What a user's compiler command will do: which compiler runs, whether it allocates, and for which target."""

import contextlib
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.command.bitcode import bitcode_input
from regalloc_ml.llvm.command.compiler import Compiler
from regalloc_ml.llvm.command.driver_jobs import LIST_JOBS, DriverJobs
from regalloc_ml.llvm.command.flags import (
    IR_SUFFIXES,
    Option,
    expand_response_files,
    last_flag,
    split_options,
)
from regalloc_ml.support.errors import RegallocError

_NO_CODE: Final = re.compile(
    r"-E|-MM?|-fsyntax-only|-emit-(llvm|llvm-bc|ast|pch)|--(analyze|precompile|preprocess)|-###|-cc1as"
    r"|--?(version|help(-.*)?)|-dump(machine|version)|--?print-(.*-(name|dirs?|triple)(=.*)?|targets)"
)
_NO_SOURCE: Final = re.compile(r".*\.(o|obj|lo|a|so(\.\d+)*|dylib|s|S|h|hh|hpp)", re.DOTALL)
_LEVEL: Final = re.compile(r"--?O=?(\d*|[szg]|fast)")
_STANDARD_INPUT: Final = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_STANDARD_OUTPUT: Final = re.compile(r"(--?o=?|-MF|.*[=,])?(-|/dev/stdout|/dev/fd/1|/proc/self/fd/1)")
# Options of LLVM and of -cc1 whose value may be the next word, where that could be misread.
_TAKES_VALUE: Final = re.compile(
    r"--?(regalloc|run-pass|passes|(start|stop|print)-(before|after)|mtriple|march|mcpu|filetype|load[\w-]*"
    r"|mlink-[\w-]+|pass-remarks-output|info-output-file)"
)
_OWN_ADVISOR: Final = re.compile(r"--?regalloc-(enable(-priority)?-advisor|\w+-interactive-channel-base)\b.*")
_RECORDING_FLAG: Final = re.compile(r"-[fg]record-(command-line|gcc-switches)")
# After the user's flags, these stop the driver from recording the line that it really got.
_NO_RECORD: Final = ("-fno-record-command-line", "-gno-record-command-line")
# Arguments whose effect only the driver knows: they bring in other flags, or change the target or the meaning of flags.
_OPAQUE: Final = re.compile(
    r"--config.*|@.*|-no-canonical-prefixes|-ccc-.*|--driver-mode=.*|--optimize.*|-Xarch_.*|-Xpreprocessor"
    r"|-Wp,(?!-[DUM]).*|-m(16|x?32|64|iamcu|(big|little)-endian)|-E[BL]|-arch",
    re.DOTALL,
)
_TARGETS: Final = {"x86_64": "x86-64", "amd64": "x86-64", "arm64": "aarch64"}


class Invocation:
    """A command, perhaps behind a wrapper such as ccache. In doubt, it is taken to allocate.

    Starting clang costs as much as compiling a small file. So the driver is asked what it will run only for a link,
    and where something beside the arguments' text has a say.
    """

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        if not command:
            raise RegallocError("the compiler's command is empty")
        self.command, self.env, self.cwd = list(command), env, cwd
        self.compiler = Compiler(command, env, cwd)
        self.program = self.compiler.words
        self.arguments = self.command[len(self.program) :]
        # Files that the object depends on, beside its sources.
        self.dependencies: Sequence[Path] = ()
        self._words = self._expanded_arguments()
        self._written_options = list(split_options(self._words))
        self.written_flags = _flags_of(self._written_options)

    @property
    def kind(self) -> str | None:
        """`clang`, `llc`, or None for any other program."""
        return self.compiler.kind

    @property
    def is_driver(self) -> bool:
        """Whether it is clang without -cc1."""
        return "-cc1" not in self.written_flags and self.kind != "llc"

    @property
    def level(self) -> str | None:
        """What follows the last -O."""
        levels = [match[1] for flag in self.flags if (match := _LEVEL.fullmatch(flag))]
        return levels[-1] if levels else None

    @property
    def generates_code(self) -> bool:
        """False if the command stops before the back end, or only answers a question."""
        return not any(map(_NO_CODE.fullmatch, self.flags))

    @property
    def may_allocate(self) -> bool:
        """Whether the compiler itself may run greedy. With `may_link_bitcode`, the linker may too."""
        return self.compiles and self.level != "0" and not self.defers_to_linker

    @property
    def compiles(self) -> bool:
        if not self.generates_code:
            return False
        has_source = self._sources or any(flag.startswith(("-x", "-fthinlto-index=")) for flag in self.flags)
        # Without an input, these two read standard input.
        return bool(has_source) or not self.is_driver

    @property
    def output(self) -> str:
        named = (
            re.fullmatch(r"-o ?(.+)", " ".join(option), re.DOTALL)
            for option in reversed(self._written_options)
        )
        return next((match[1] for match in named if match), "")

    @property
    def lto_flag(self) -> str | None:
        return self._last(r"-flto(=.*)?|-fno-lto", unless="-fno-lto") if self.is_driver else None

    @property
    def defers_to_linker(self) -> bool:
        """Whether its objects hold only bitcode."""
        is_fat = self._last("-f(no-)?fat-lto-objects", unless="-fno-.*") and not self._links
        return bool(self.lto_flag) and not is_fat

    @property
    def may_link_bitcode(self) -> bool:
        """lld takes bitcode objects even without -flto."""
        if not (self.is_driver and self._links and self.generates_code):
            return False
        is_lld = self.linker is not None and "lld" in f"{self.linker.name} {self.linker.resolve().name}"
        return is_lld or bool(self.lto_cause)

    @functools.cached_property
    def lto_cause(self) -> str | None:
        """The flag that asks for LTO, or else an input of the linker that holds bitcode."""
        if self.lto_flag or not self._link:
            return self.lto_flag
        return bitcode_input(self._link, self.cwd or Path())

    @property
    def linker(self) -> Path | None:
        """The program that the driver would link with."""
        return self._path(self._link[0]) if self._link else None

    @property
    def obstacle(self) -> str | None:
        """Why code that this command optimizes would not meet a policy."""
        if not self.generates_code:
            return None
        flag = _against_greedy(self.flags)
        if not flag and not self.may_allocate and self.may_link_bitcode and self.lto_cause:
            flag = _against_greedy(_with_values_joined(self._jobs.linker_llvm_options))
            flag = flag or last_flag(self._link, "--?lto-CGO.*", unless=".*[1-9]")
        if flag:
            return f"with {flag}, LLVM does not run the greedy allocator"
        if not self.may_allocate:
            return None
        embeds = self._last("-fembed-bitcode.*", unless=".*=off")
        if embeds and (
            embeds != "-fembed-bitcode=bitcode" or (self.is_driver and (embeds,) in self._options)
        ):
            return f"with {embeds}, clang would refuse the policy's options or store them in the object"
        if "-gcodeview" in self.flags and "-gno-codeview-command-line" not in self.flags:
            return (
                "with -gcodeview, the object would store the policy's options; add -gno-codeview-command-line"
            )
        return None

    @property
    def rerun_obstacle(self) -> str | None:
        for name in (*self._sources, *self._included):
            path = self._path(name.removeprefix("@"))
            if name not in _STANDARD_INPUT and os.path.exists(path) and path.is_fifo():
                return f"{name} is a pipe, which could not be read again if the policy proved unsafe"
        return None

    @property
    def target_flags(self) -> list[str]:
        pattern = r"--?(target|m?triple|march)(=.*)?"
        options = [(word,) for word in self.flags] if self.kind == "llc" else self._options
        return [word for option in options if re.fullmatch(pattern, option[0]) for word in option]

    @property
    def pipeline_options(self) -> list[str]:
        """The LLVM options that choose which passes of the back end run."""
        pattern = r"--?((start|stop)-(before|after)|enable-new-pm|passes|regalloc-npm)(=.*)?"
        return [flag for flag in self.flags if re.fullmatch(pattern, flag)]

    @property
    def input_files(self) -> list[Path]:
        paths = [self._path(name) for name in self._sources if name not in _STANDARD_INPUT]
        return list(filter(os.path.isfile, paths))

    @functools.cached_property
    def reads_standard_input(self) -> bool:
        if any(name in _STANDARD_INPUT for name in (*self._sources, *self._included)):
            return True
        is_named = self.input_files or any(name.endswith((*IR_SUFFIXES, ".c")) for name in self._sources)
        return not self.is_driver and not is_named

    @property
    def writes_standard_output(self) -> bool:
        return (
            not self.is_driver
            or any(map(_STANDARD_OUTPUT.fullmatch, self._words))
            or ("-o", "-") in self._options
        )

    @functools.cached_property
    def has_several_sources(self) -> bool:
        return self.is_driver and len(self.input_files) + self.reads_standard_input > 1

    @property
    def has_temporary_files(self) -> bool:
        """Whether the driver hands files from one of its jobs to the next."""
        return self.is_driver and (self._links or bool(self._last("-f?no-integrated-as")))

    @functools.cached_property
    def target(self) -> str | None:
        """Our name for the target, or LLVM's for one that we do not know; None if it does not show."""
        if not self.is_driver:
            named = re.findall(r"(?:^| )--?(?:m?triple|march)[= ](\S+)", " ".join(self.arguments))
            triple = named[-1] if named else self._module_triple()
        else:
            triple = self._driver_triple() if self.kind else ""
        architecture = triple.strip().replace("x86-64", "x86_64").partition("-")[0]
        return _TARGETS.get(architecture, architecture) or None

    def require_own_advisors(self) -> None:
        """Raise if this command sets the advisors itself, or cannot be given LLVM's options."""
        for flag in filter(_OWN_ADVISOR.fullmatch, self.flags):
            raise RegallocError(f"{flag} conflicts with the policy; drop it from the compiler's command")
        if self.kind is None:
            raise RegallocError(f"{self.program[-1]} is neither clang nor llc, so it cannot take a policy")

    @property
    def alone(self) -> list[str]:
        """The command for a run without the policy, whose files still go into the dependency file."""
        return self.with_llvm_options([]) if self._dependency_flags else self.command

    @property
    def _dependency_flags(self) -> list[str]:
        writes_file = self.is_driver and self.kind and self._last("-MM?D|-Wp,-MM?D,.*") and self.compiles
        files = self.dependencies if writes_file else ()
        return [word for file in files for word in ("-Xclang", f"-fdepfile-entry={file}")]

    def with_llvm_options(self, options: Sequence[str], driver_flags: Sequence[str] = ()) -> list[str]:
        """The command with options, spelled as for llc, put where no argument can change their meaning.

        The command line that clang's driver records in an object shows neither them nor `driver_flags`.
        """
        self.require_own_advisors()
        if self.kind == "llc":
            return [*self.program, *driver_flags, *options, *self.arguments]
        words = [*(word for option in options for word in ("-mllvm", option)), *driver_flags]
        if self.arguments[:1] == ["-cc1"]:
            return [*self.program, "-cc1", *words, *self.arguments[1:]]
        if self._words[:1] == ["-cc1"]:
            return [*self.program, *self.arguments, *words]
        words += self._dependency_flags
        if not any(map(_RECORDING_FLAG.fullmatch, self.flags)):
            return [*self.program, *_quietly(words), *self.arguments]
        words += [*_NO_RECORD, *self._jobs.record_flags]
        arguments = self._words if "--" in self._words else self.arguments
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return [*self.program, *arguments[:end], *_quietly(words), *arguments[end:]]

    @functools.cached_property
    def _jobs(self) -> DriverJobs:
        # A compiler that cannot be started is reported when it is to run.
        with contextlib.suppress(RegallocError):
            if self.is_driver and self.kind == "clang" and self.compiler.folder:
                answer = self.compiler.ask(LIST_JOBS, *self._rereadable_arguments)
                # A wrapper script may join the two streams.
                return DriverJobs(answer.stderr + answer.stdout)
        return DriverJobs(b"")

    @property
    def _link(self) -> list[str]:
        return self._jobs.link if self.is_driver and self._links and self.generates_code else []

    @functools.cached_property
    def _options(self) -> list[Option]:
        """The options in effect."""
        makes_no_code = any(map(_NO_CODE.fullmatch, self.written_flags))
        if makes_no_code or self._is_as_written or not self._jobs.commands:
            return self._written_options
        # What the driver could not be shown may hold anything.
        unread = [word for word in self.arguments if not self._is_rereadable(word)]
        return list(split_options([*self._jobs.as_arguments(), *unread]))

    @functools.cached_property
    def flags(self) -> list[str]:
        """Those in effect, with LLVM's own among them."""
        return _flags_of(self._options)

    @functools.cached_property
    def _is_as_written(self) -> bool:
        """Whether the arguments' text shows all that the compiler will go by."""
        if not self.is_driver:
            return True
        is_opaque = any(_OPAQUE.fullmatch(option[0]) for option in self._written_options)
        return not is_opaque and not self.compiler.may_add_flags

    @property
    def _links(self) -> bool:
        return not self._last("-[cS]|--compile|--assemble")

    @property
    def _sources(self) -> list[str]:
        """The arguments that may be inputs to compile. Only the driver goes by their suffixes."""
        end = self.flags.index("--") if "--" in self.flags else len(self.flags)
        names = [flag for flag in self.flags[:end] if flag == "-" or not flag.startswith("-")]
        return [
            name
            for name in names + self.flags[end + 1 :]
            if not (_NO_SOURCE.fullmatch(name) and self.is_driver)
        ]

    @property
    def _included(self) -> list[str]:
        return [option[-1] for option in self._options if option[0] in ("-include", "-imacros")]

    @property
    def _rereadable_arguments(self) -> list[str]:
        return list(filter(self._is_rereadable, self.arguments))

    def _is_rereadable(self, word: str) -> bool:
        """A query would use up a response file that is a pipe."""
        return word[:1] != "@" or os.path.isfile(self._path(word[1:]))

    def _last(self, pattern: str, unless: str | None = None) -> str | None:
        return last_flag(self.flags, pattern, unless)

    def _path(self, name: str) -> Path:
        return (self.cwd or Path()) / name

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

    def _driver_triple(self) -> str:
        if self._is_as_written:
            return self.compiler.triple(self.target_flags)
        return self._jobs.triple or os.fsdecode(
            self.compiler.ask("-dumpmachine", *self._rereadable_arguments).stdout
        )

    def _module_triple(self) -> str:
        for flag in self.flags:
            path = self._path(flag)
            if flag.endswith(IR_SUFFIXES) and os.path.isfile(path):
                # Bitcode packs its triple into bits, but spells it again in its symbol table.
                bitcode = rb"((?:x86_64|aarch64|arm64|riscv64|wasm32|wasm64|nvptx64)-)\w+-"
                pattern = bitcode if flag.endswith(".bc") else rb'target triple = "([\w.-]*)"'
                if match := re.search(pattern, path.read_bytes()):
                    return match[1].decode()
        return ""


def _quietly(flags: Sequence[str]) -> list[str]:
    """A call that turns out to compile nothing would warn about them, and fail under -Werror."""
    return ["--start-no-unused-arguments", *flags, "--end-no-unused-arguments"]


def _flags_of(options: Sequence[Option]) -> list[str]:
    """What -Xclang and -mllvm hand on counts like the driver's own flags."""
    handed_on = [
        option[-1] if option[0] in ("-Xclang", "-mllvm") else re.sub("^-(Xclang|mllvm)=", "", option[0])
        for option in options
    ]
    return _with_values_joined([flag for flag in handed_on if flag != "-mllvm"])


def _against_greedy(flags: Sequence[str]) -> str | None:
    return (
        last_flag(flags, "--?regalloc=.*", unless=".*=(greedy|default)")
        or last_flag(flags, "--?optimize-regalloc(=.*)?", unless="[^=]*(=(1|true|True|TRUE)?)?")
        or last_flag(flags, "--?run-pass=.*", unless=".*greedy.*")
    )


def _with_values_joined(flags: Sequence[str]) -> list[str]:
    """LLVM reads `-regalloc basic` as `-regalloc=basic`."""
    remaining = iter(flags)
    return [f"{flag}={next(remaining, '')}" if _TAKES_VALUE.fullmatch(flag) else flag for flag in remaining]
