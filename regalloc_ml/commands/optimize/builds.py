"""Run the user's build with our compilers, and see that it has used them."""

import os
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.commands.measure.shell import run_shell
from regalloc_ml.commands.optimize.compilers import Compilers
from regalloc_ml.commands.optimize.tree import files_in, is_linked, make_outdated, outputs_of
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write
from regalloc_ml.support.reporter import Reporter

_VARIABLES: Final = {
    # A cache's hit would neither instrument nor capture, and a configure script's programs are no workload.
    "CCACHE_DISABLE": "1",
    "LLVM_PROFILE_FILE": os.devnull,
}


class Built(NamedTuple):
    """`programs` has the shared libraries too, and the copies that the build has made of either."""

    programs: list[str]
    uses_lto: bool


class Builder:
    def __init__(
        self, command: str, root: Path, folder: Path, toolchain: Toolchain, reporter: Reporter
    ) -> None:
        self._command, self._root, self._folder, self._reporter = command, root, folder, reporter
        self.compilers = Compilers(folder, toolchain)

    def build(self, name: str, config: Path, capture: Path | None = None) -> Built:
        """All that our compilers have made before is made again."""
        self.outdate()
        earlier = {path: path.stat().st_ctime_ns for path in files_in(self._root, self._folder)}
        self.compilers.forget_calls()
        self.compilers.write(config, capture)
        log = self._folder / f"{name}-build.txt"
        run_shell(self._command, self._root, self.compilers.variables() | _VARIABLES, log=log)
        outputs = self._outputs()
        changed = {
            path
            for path in files_in(self._root, self._folder)
            if earlier.get(path) != path.stat().st_ctime_ns
        }
        calls = [call for call in self.compilers.calls() if any(map(_is_fresh, outputs_of(call)))]
        programs = sorted(str(path) for path in {*changed, *filter(_is_fresh, outputs)} if is_linked(path))
        compiles = [call for call in calls if call.compiles and not _is_probe(f"{call.cwd}/{call.output}")]
        if not compiles:
            raise RegallocError(_why_nothing(any(not _is_probe(path) for path in programs), log))
        if all(call.level in (None, "0") for call in compiles):
            raise RegallocError(
                "the build does not optimize, so it has no registers to allocate; "
                "give it -O2, -DCMAKE_BUILD_TYPE=Release or --buildtype=release"
            )
        if stale := [
            path
            for path in outputs
            if not _is_fresh(path) and path.suffix == ".o" and not _is_probe(str(path))
        ]:
            self._reporter.note(
                f"the build did not make {len(stale):,} of its objects again, such as {stale[0]}"
            )
        return Built(programs, any(call.lto_flag for call in calls))

    def outdate(self) -> None:
        make_outdated(self._outputs())

    def _outputs(self) -> set[Path]:
        """Of all builds so far, also of one that was killed."""
        listing = self._folder / "outputs.txt"
        listed = listing.read_bytes().split(b"\0") if listing.exists() else []
        outputs = {path for path in map(Path, map(os.fsdecode, listed)) if path.is_file()}
        outputs.update(path for call in self.compilers.calls() for path in outputs_of(call))
        with atomic_write(listing) as stream:
            stream.write(b"\0".join(map(os.fsencode, sorted(outputs))))
        return outputs


def _is_fresh(path: Path) -> bool:
    return path.stat().st_mtime > 1


def _is_probe(path: str) -> bool:
    """What CMake and Meson keep of their checks of the compiler."""
    return any(part in path for part in ("/CompilerIdC", "/CMakeDetermineCompiler", "/meson-private/"))


def _why_nothing(has_linked: bool, log: Path) -> str:
    if has_linked:
        return (
            "the build ignored its compiler: it made programs, but compiled nothing with $CC or $CXX. "
            f'Configure it afresh in the build command, or pass them on, as in `make CC="$CC"`; its output is in {log}'
        )
    return (
        "the build rebuilt nothing, so it was up to date already. "
        f"Clean it once, or start the build command with `make clean` or the like; its output is in {log}"
    )
