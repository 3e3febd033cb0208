"""Run the user's build with our compilers, find what it has made, and see that it has used them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from regalloc_ml.commands.measure.shell import run_shell
from regalloc_ml.commands.measure.watch import files_written_by, why_unwatchable
from regalloc_ml.commands.optimize.compilers import CompilerOptions, outputs_of
from regalloc_ml.commands.optimize.outputs import files_in, follows_code, is_code, is_linked, is_probe
from regalloc_ml.commands.optimize.tree import Tree
from regalloc_ml.commands.report.formats import counted
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter

_VARIABLES: Final = {
    # A cache's hit would neither instrument nor capture, and a configure script's programs are no workload.
    "CCACHE_DISABLE": "1",
    "LLVM_PROFILE_FILE": os.devnull,
    # Else it takes a file for installed if their times are within a second.
    "CMAKE_INSTALL_ALWAYS": "1",
}


class Builder:
    """`variables` are for all of the user's commands, since tests may compile too."""

    def __init__(self, command: str, tree: Tree, variables: Mapping[str, str], reporter: Reporter) -> None:
        self._command, self._tree, self._reporter = command, tree, reporter
        self.variables = {**tree.compilers.variables(), **variables, **_VARIABLES}
        self.uses_lto = False

    def build(self, name: str, options: CompilerOptions) -> set[Path]:
        """Make all again that our compilers have made before. Returns the files that the build has written."""
        tree, log = self._tree, self.log(name)
        written = self._run(options, log)
        calls = [
            call for call in tree.compilers.clang_calls() if any(path in written for path in outputs_of(call))
        ]
        levels = [
            call.level for call in calls if call.compiles and not is_probe(Path(call.cwd or "", call.output))
        ]
        crates = tree.compilers.rustc_calls()
        if not levels and not crates:
            raise RegallocError(
                _why_nothing(any(is_linked(path) and not is_probe(path) for path in written), log)
            )
        if {*levels} <= {None, "0"} and not any(
            word.startswith("opt-level=") for _, words in crates for word in words
        ):
            raise RegallocError(
                "the build does not optimize, so it has no registers to allocate; "
                "give it -O2, -DCMAKE_BUILD_TYPE=Release, --buildtype=release or --release"
            )
        self.uses_lto = any(call.lto_flag for call in calls)
        if stale := [path for path in tree.compiled() if path not in written and _is_object(path)]:
            self._reporter.note(
                f"the build did not make {len(stale):,} of its objects again, such as {stale[0]}"
            )
        return written

    def build_whole(self, name: str, options: CompilerOptions) -> set[Path]:
        """Also the objects and libraries that another compiler has left, as in a tree that was half built."""
        tree = self._tree
        written, calls = self.build(name, options), tree.compilers.clang_calls()
        linked = {
            os.path.basename(name)
            for word in (word for call in calls for word in call.arguments)
            for name in ((f"lib{word[2:]}.so", f"lib{word[2:]}.a") if word.startswith("-l") else (word,))
        }

        def used_code() -> set[Path]:
            found = (
                path for path in files_in(tree.root, tree.folder) if path.name in linked or _is_object(path)
            )
            return set(filter(is_code, found)) - set(tree.compiled())

        if others := used_code() - written:
            tree.outdate_others(others)
            written |= self._run(options, self.log(name), outdates=False)
            tree.restore_times()
        # An archive that the build has made is as good as its members.
        if untuned := sorted(
            path for path in used_code() if (_is_object(path) if path in written else path.name in linked)
        ):
            self._reporter.note(
                f"the build does not compile {counted(len(untuned), 'file')} of its code with $CC or $CXX, "
                f"such as {untuned[0]}; that code is not tuned"
            )
        return written

    def relink(self, name: str, options: CompilerOptions) -> None:
        self._tree.outdate(only_linked=True)
        self._run(options, self.log(name), outdates=False)

    def log(self, name: str) -> Path:
        return self._tree.folder / f"{name}-build.txt"

    def _run(self, options: CompilerOptions, log: Path, outdates: bool = True) -> set[Path]:
        tree = self._tree
        # Tests may have compiled since the last build.
        tree.note_outputs(())
        if outdates:
            tree.outdate()
        tree.compilers.record_anew()
        tree.compilers.write(options)
        if why_unwatchable():
            earlier = {path: path.stat().st_ctime_ns for path in files_in(tree.root, tree.folder)}
            run_shell(self._command, tree.root, self.variables, log=log)
            changed = {
                path
                for path in files_in(tree.root, tree.folder)
                if earlier.get(path) != path.stat().st_ctime_ns
            }
            written = set(filter(is_code, changed))
        else:
            files = files_written_by(self._command, tree.root, self.variables, log)
            written = {
                path for path, is_appended in files.items() if follows_code(path, tree.root, is_appended)
            }
        tree.note_outputs(written)
        return written | {path for path in tree.compiled() if path.stat().st_mtime > 1}


def _is_object(path: Path) -> bool:
    return path.suffix == ".o" and not is_probe(path) and is_code(path)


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
