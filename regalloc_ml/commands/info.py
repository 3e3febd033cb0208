"""What this machine has, what that allows, and what to install for the rest."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from regalloc_ml.commands.report.pages import Printable
from regalloc_ml.commands.report.tables import Block, TextTable
from regalloc_ml.llvm.plugin.hosts import running_hosts
from regalloc_ml.llvm.toolchain import LLVM_MAJOR, Toolchain, find_toolchain
from regalloc_ml.support.errors import RegallocError

_OLDEST_CHANNEL: Final = 19


class _Part(NamedTuple):
    """`find` gives what it has found, or None."""

    find: Callable[[], object]
    apt: str = ""
    conda: str = ""
    pip: str = ""


def _toolchain() -> Toolchain | None:
    try:
        return find_toolchain()
    except RegallocError:
        return None


def _of_llvm(find: Callable[[Toolchain], Path | None]) -> Callable[[], Path | None]:
    def found() -> Path | None:
        path = find(toolchain) if (toolchain := _toolchain()) else None
        return path if path and path.exists() else None

    return found


def _printed(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.strip()
    except OSError:
        return ""


def _profile_runtime(toolchain: Toolchain) -> Path | None:
    builtins = Path(_printed(toolchain.clang, "--rtlib=compiler-rt", "-print-libgcc-file-name") or "/")
    resources = Path(_printed(toolchain.clang, "-print-resource-dir"))
    places = [
        *builtins.parent.glob("libclang_rt.profile*.a"),
        *resources.glob("lib/*/libclang_rt.profile*.a"),
    ]
    return places[0] if places else None


def _any_clang() -> str | None:
    if toolchain := _toolchain():
        return str(toolchain.clang)
    names = ["clang", *(f"clang-{major}" for major in range(_OLDEST_CHANNEL, LLVM_MAJOR + 4))]
    for path in filter(None, map(shutil.which, names)):
        major = _printed(path, "-dumpversion").partition(".")[0]
        if major.isdigit() and int(major) >= _OLDEST_CHANNEL:
            return path
    return None


def _compiled_build() -> str | None:
    spec = importlib.util.find_spec("regalloc_ml.greedy.allocator")
    return "yes" if spec and not str(spec.origin).endswith(".py") else None


def _extra(name: str, **packages: str) -> _Part:
    """`packages` has each one's name by its module."""

    def versions() -> str | None:
        if not all(map(importlib.util.find_spec, packages)):
            return None
        known = (
            each for package in packages.values() for each in importlib.metadata.distributions(name=package)
        )
        return ", ".join(dict.fromkeys(f"{each.name} {each.version}" for each in known)) or "yes"

    return _Part(versions, pip=name)


_CLANG: Final = f"clang-{LLVM_MAJOR}"
_LLVM: Final = f"LLVM {LLVM_MAJOR}"
_PARTS: Final = {
    _LLVM: _Part(
        lambda: (found := _toolchain()) and f"{found.version} in {found.clang.parent}",
        f"{_CLANG} llvm-{LLVM_MAJOR}",
        f"clang={LLVM_MAJOR} clangxx={LLVM_MAJOR} llvmdev={LLVM_MAJOR}",
    ),
    "LLVM's headers": _Part(
        _of_llvm(lambda found: Path(found.config("--includedir")) if found.has_headers else None),
        f"llvm-{LLVM_MAJOR}-dev",
        f"llvmdev={LLVM_MAJOR}",
    ),
    "lld": _Part(_of_llvm(lambda found: found.lld), f"lld-{LLVM_MAJOR}", f"lld={LLVM_MAJOR}"),
    "llvm-profdata": _Part(
        _of_llvm(lambda found: found.llc.with_name("llvm-profdata")),
        f"llvm-{LLVM_MAJOR}",
        f"llvm-tools={LLVM_MAJOR}",
    ),
    "profile runtime": _Part(
        _of_llvm(_profile_runtime), f"libclang-rt-{LLVM_MAJOR}-dev", f"compiler-rt={LLVM_MAJOR}"
    ),
    f"clang {_OLDEST_CHANNEL} or later": _Part(_any_clang, _CLANG, f"clang={LLVM_MAJOR}"),
    "valgrind": _Part(lambda: shutil.which("valgrind"), "valgrind", "valgrind"),
    "compiled build": _Part(_compiled_build, "build-essential python3-dev", "c-compiler"),
    "extra train": _extra(
        "train", tensorflow="tensorflow", tensorboard="tensorboard", ai_edge_litert="ai-edge-litert"
    ),
    "extra notebook": _extra("notebook", pandas="pandas", matplotlib="matplotlib"),
    "extra gym": _extra("gym", gymnasium="gymnasium"),
    "extra onnx": _extra("onnx", onnx="onnx", onnxruntime="onnxruntime"),
    "extra tflite": _extra("tflite", ai_edge_litert="ai-edge-litert"),
    "extra ray": _extra("ray", ray="ray"),
    "extra optimal": _extra("optimal", highspy="highspy"),
    "extra parquet": _extra("parquet", pyarrow="pyarrow"),
}
_WITH_HEADERS: Final = (_LLVM, "LLVM's headers")
_USES: Final[dict[str, tuple[str, ...]]] = {
    "allocate, collect, compare, tune, explain, log": (),
    "The twin at full speed": ("compiled build",),
    "capture, corpus, fidelity, plugin": _WITH_HEADERS,
    "cc, by the routes apply and plugin": _WITH_HEADERS,
    "cc, by the route channel": (f"clang {_OLDEST_CHANNEL} or later",),
    "cc and optimize under LTO": (*_WITH_HEADERS, "lld"),
    "optimize": (*_WITH_HEADERS, "llvm-profdata", "profile runtime"),
    "benchmark": (*_WITH_HEADERS, "lld", "valgrind"),
    "measure: times": (),
    "measure: real work": ("valgrind",),
    "train, export": ("extra train",),
    "Plots and DataFrames": ("extra notebook",),
    "Gymnasium": ("extra gym",),
    "ONNX models": ("extra onnx",),
    "TFLite and Keras models": ("extra tflite",),
    "Clusters": ("extra ray",),
    "The optimum and its bounds": ("extra optimal",),
    "Data sets of regrets": ("extra parquet",),
}


class Installation(Printable):
    """What `info` has found.

    Attributes:
        found: For each part, its place or version; None if it is missing.
        missing: For each route or command, the parts that it lacks.
        hosts: The resident hosts that this user's plugins have started.
    """

    def __init__(self) -> None:
        self.found = {name: str(found) if (found := part.find()) else None for name, part in _PARTS.items()}
        self.missing = {use: [name for name in parts if not self.found[name]] for use, parts in _USES.items()}
        self.hosts = running_hosts()

    def record(self) -> dict[str, Any]:
        """As JSON."""
        hosts = [host._asdict() for host in self.hosts]
        return {"found": self.found, "missing": self.missing, "install": self._commands(), "hosts": hosts}

    def __repr__(self) -> str:
        return f"<Installation that lacks {', '.join(self._absent()) or 'nothing'}>"

    def _absent(self) -> list[str]:
        return [name for name, found in self.found.items() if not found]

    def _commands(self) -> dict[str, str]:
        return _install_commands(self._absent())

    def _blocks(self) -> Iterator[Block]:
        title = f"regalloc-ml {importlib.metadata.version('regalloc-ml')}"
        yield TextTable(
            title, ["Part", "Found"], [[name, found or "no"] for name, found in self.found.items()], names=2
        )
        rows = [
            [use, f"no, without {', '.join(lacks)}" if lacks else "yes"]
            for use, lacks in self.missing.items()
        ]
        yield TextTable("What that allows", ["Route or command", "Works"], rows, names=2)
        if self.hosts:
            rows = [[host.policy, str(host.pid), f"{host.functions:,}"] for host in self.hosts]
            yield TextTable("Resident hosts", ["Policy", "Process", "Functions served"], rows)
            yield "A host ends by itself when it is idle. `regalloc-ml plugin --stop_hosts` stops all now."
        labels = {
            "apt": "On Debian or Ubuntu",
            "conda": "Or from conda-forge",
            "pip": "In regalloc-ml's source folder",
        }
        yield from (f"{labels[tool]}: {command}" for tool, command in self._commands().items())
        if not self.found["compiled build"]:
            yield "The package is compiled when it is installed, so install it again once there is a C compiler."


def _install_commands(names: list[str]) -> dict[str, str]:
    def words(tool: str) -> list[str]:
        return list(dict.fromkeys(word for name in names for word in getattr(_PARTS[name], tool).split()))

    commands = {
        "apt": f"apt install {' '.join(words('apt'))}",
        "conda": f"conda install -c conda-forge {' '.join(words('conda'))}",
        "pip": f"pip install '.[{','.join(words('pip'))}]'",
    }
    return {tool: command for tool, command in commands.items() if words(tool)}


def info() -> Installation:
    """Look for LLVM, valgrind, the extras and running hosts. Nothing is built or imported."""
    return Installation()


def require_parts(use: str) -> None:
    find_toolchain()
    if missing := [name for name in _USES[use] if not _PARTS[name].find()]:
        raise RegallocError(
            f"{use} needs {', '.join(missing)}: {', or '.join(_install_commands(missing).values())}"
        )
