"""Compile and link one program: with stock clang, for a profile, and under policies' plugins."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess
from typing import Final, NamedTuple

import msgspec

from regalloc_ml.commands.benchmark.hosts import PrivateHost, stop_hosts_in
from regalloc_ml.commands.benchmark.programs import Program, SourceFile
from regalloc_ml.commands.benchmark.store import Store, changed_meanwhile, digest, key_of, stamp
from regalloc_ml.commands.measure.shell import children_seconds
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path
from regalloc_ml.support.process import run_supervised

# The first two are the corpus's. With a section for each function, the same objects serve for shuffled link orders.
_COMMON_FLAGS: Final = ("-fPIC", "-w", "-ffunction-sections", "-fno-crash-diagnostics")
# Debian 12's valgrind gives up on clang's debug information.
_LINK_FLAGS: Final = ("-fuse-ld=lld", "-Wl,--strip-debug")
# A flag that may bring a file of the user's into a project's sources.
_OUTSIDE: Final = re.compile(r"(@|-I|-i(nclude|macros|system|quote|dirafter)|-[\w-]+=)?(/|(.*/)?\.\.(/|$))")
_MESSAGE_LENGTH: Final = 1500
_NOTE: Final = re.compile(r"^regalloc-ml: (?:note: )?(.*)", re.MULTILINE)


class PolicyPlugin(NamedTuple):
    """`identity` covers all that the library's allocations depend on."""

    name: str
    identity: str
    library: Path


class CompileTime(msgspec.Struct, frozen=True):
    """CPU seconds. `policy` includes `host`, and `stock` was measured beside it."""

    stock: float
    policy: float
    host: float


def has_cxx(sources: Sequence[SourceFile]) -> bool:
    return any(each.is_cxx for each in sources)


def run_tool(
    words: Sequence[str | Path], cwd: Path, failure: str, **variables: str
) -> "CompletedProcess[bytes]":
    # __DATE__ and __TIME__ must be the same in all builds.
    result = run_supervised(list(map(str, words)), b"", cwd, SOURCE_DATE_EPOCH="0", **variables)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip() or f"status {result.returncode}"
        if len(cause) > 2 * _MESSAGE_LENGTH:
            # A compiler's first error is at the start, and a traceback's cause at the end.
            cause = f"{cause[:_MESSAGE_LENGTH]}\n...\n{cause[-_MESSAGE_LENGTH:]}"
        raise RegallocError(f"{failure}:\n{cause}")
    return result


class ProgramBuild:
    """Making one builds the program with stock clang, and finds which sources the link needs.

    `flags` are the level and those of a profile, whose file must be named after its content.
    """

    def __init__(
        self,
        store: Store,
        toolchain: Toolchain,
        program: Program,
        sources: Sequence[SourceFile],
        target: str,
        flags: Sequence[str],
    ) -> None:
        self._store, self._toolchain, self._program = store, toolchain, program
        self._target, self._flags = TARGET_FLAGS[target], flags
        self._has_cxx = has_cxx(sources)
        self._keys = {each: self._source_key(each) for each in sources}
        self.sources = list(sources)
        for source in sources:
            if not store.is_whole(self._object(source)):
                self._compile(source)
        # The linker leaves out what the program does not use of its projects, so no policy need compile that.
        is_optional = [bool(each.pin and program.described.sources) for each in sources]
        words = [str(self._object(each)) for each in sources]
        words.insert(is_optional.count(False), "-Wl,--start-lib")
        with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as scratch:
            taken = os.fsdecode(self._link([*words, "-Wl,--end-lib,--trace"], Path(scratch, "program")))
            # Unlike the objects' keys, this covers the libraries.
            self._linked = digest(Path(scratch, "program"))
        self.sources = [each for each in sources if self._object(each).name in taken]

    def command(self, source: SourceFile) -> list[str]:
        """For `source.root`. It lacks an action and an output."""
        path = f"./{source.path}" if str(source.path).startswith(("-", "@")) else str(source.path)
        # Where the programs are installed must not reach the code through __FILE__.
        unplaced = f"-fmacro-prefix-map={self._program.folder}/="
        flags = [*self._target, *_COMMON_FLAGS, unplaced, *source.own_flags(), *self._flags]
        return [str(self._toolchain.clang), *flags, path]

    def key(self, plugin: PolicyPlugin | None = None) -> str:
        return key_of(self._linked, [self._object(each, plugin).name for each in self.sources])

    def program(self, plugin: PolicyPlugin | None = None) -> Path:
        """Linked from what `compile_under` has left."""
        if not self._store.is_whole(path := self._store.path(self.key(plugin), ".program")):
            with atomic_path(path) as scratch:
                self.link(plugin, scratch)
        return path

    def link(self, plugin: PolicyPlugin | None, output: Path, *flags: str) -> None:
        self._link([*(str(self._object(each, plugin)) for each in self.sources), *flags], output)

    def code_size(self, program: Path) -> int:
        tool = self._toolchain.llc.with_name("llvm-size")
        listing = run_tool([tool, "-A", program], program.parent, "llvm-size failed").stdout
        return sum(int(line.split()[1]) for line in listing.splitlines() if line.startswith(b".text"))

    def compile_under(
        self, plugins: Sequence[PolicyPlugin], is_timed: bool, scratch: Path
    ) -> list[CompileTime | None]:
        """Machines drift, so to be timed, each source is compiled by stock clang again and then under each policy."""
        known = {each: self._store.read(self.key(each), CompileTime) for each in plugins if is_timed}
        untimed = dict.fromkeys((each for each, found in known.items() if found is None), 0.0)
        stock = 0.0
        with contextlib.ExitStack() as stack:
            hosts = {}
            for plugin in plugins:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                stack.callback(stop_hosts_in, folder)
                hosts[plugin] = PrivateHost(self._store.folder.parent, folder)
            for source in self.sources:
                stock += self._compile(source) if untimed else 0
                for plugin, host in hosts.items():
                    if plugin in untimed:
                        untimed[plugin] += self._compile(source, plugin, host.variables)
                    elif not self._store.is_whole(self._object(source, plugin)):
                        self._compile(source, plugin, host.variables)
            for plugin, seconds in untimed.items():
                hosted = hosts[plugin].seconds()
                known[plugin] = self._store.write(
                    self.key(plugin), CompileTime(stock, seconds + hosted, hosted)
                )
        return [known.get(each) for each in plugins]

    def notes(self, plugin: PolicyPlugin) -> list[str]:
        """What the plugin has said while it compiled, such as that a plan does not match."""
        kept = (self._store.read(self._object(each, plugin).stem, list[str]) for each in self.sources)
        return [note for notes in kept for note in notes or ()]

    def _source_key(self, source: SourceFile) -> str:
        """A project's headers are pinned. Any other source is preprocessed, which notices every change to those."""
        content = digest(source.root / source.path)
        if not source.pin or any(map(_OUTSIDE.match, self._program.described.flags)):
            text = run_tool(
                [*self.command(source), "-E", "-o", "-"], source.root, self._failure(source)
            ).stdout
            # Such as a profile, or a response file.
            named = [source.root / re.sub("^@|^-[^=]*=", "", flag) for flag in source.flags]
            unplaced = hashlib.sha256(text.replace(bytes(self._program.folder), b"")).hexdigest()
            content = key_of(content, unplaced, [digest(path) for path in named if os.path.isfile(path)])
        name = source.path.name if source.path.is_absolute() else str(source.path)
        compiler = self._toolchain.version, stamp(self._toolchain.clang), self._target, _COMMON_FLAGS
        return key_of(compiler, list(self._flags), source.flags, source.pin, name, content)

    def _object(self, source: SourceFile, plugin: PolicyPlugin | None = None) -> Path:
        key = self._keys[source]
        return self._store.path(key_of(key, plugin.identity) if plugin else key, ".o")

    def _compile(
        self,
        source: SourceFile,
        plugin: PolicyPlugin | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> float:
        """Returns its CPU seconds."""
        words = [*self.command(source), "-c", *([f"-fplugin={plugin.library}"] if plugin else [])]
        with atomic_path(self._object(source, plugin)) as scratch:
            before = children_seconds()
            result = run_tool(
                [*words, "-o", scratch], source.root, self._failure(source, plugin), **variables or {}
            )
            seconds = children_seconds() - before
            if self._source_key(source) != self._keys[source]:
                raise changed_meanwhile(source.root / source.path)
            if notes := _NOTE.findall(result.stderr.decode(errors="replace")):
                self._store.write(self._object(source, plugin).stem, notes)
            else:
                self._store.forget(self._object(source, plugin).stem)
        return seconds

    def _failure(self, source: SourceFile, plugin: PolicyPlugin | None = None) -> str:
        return f"{source.root / source.path} does not compile{f' under {plugin.name}' if plugin else ''}"

    def _link(self, words: Sequence[str], output: Path) -> bytes:
        driver = self._toolchain.clangxx if self._has_cxx else self._toolchain.clang
        described = self._program.described
        threads = [flag for flag in described.flags if flag in ("-pthread", "-fopenmp")]
        flags = [*self._target, *_LINK_FLAGS, "-w", *threads, *self._flags]
        command = [str(driver), *flags, *words, *described.libraries, "-o", str(output)]
        return run_tool(command, self._program.folder, "it does not link").stdout
