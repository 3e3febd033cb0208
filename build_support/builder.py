"""Build the compiled modules, and keep the result of each step for the next build."""

import collections
import concurrent.futures
import functools
import gc
import hashlib
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final

_HERE: Final = Path(__file__).parent
_FLAGS: Final = (
    *("-fPIC", "-fno-plt", "-fvisibility=hidden", "-fwrapv", "-DNDEBUG", "-g0"),
    # A fused multiply-add would round differently from LLVM.
    *("-ffp-contract=off", "-fno-fast-math"),
    "-Werror=implicit-function-declaration",
)

# One of these stands in for each module. It spells out its few declarations, as Python.h would take most of its time.
_STUB: Final = """
void *PyImport_ImportModule(const char *), *PyObject_GetAttrString(void *, const char *);
void *PyCapsule_GetPointer(void *, const char *), Py_DecRef(void *);
static void *start(const char *library, const char *attribute, const char *name) {
    void *module = PyImport_ImportModule(library);
    void *capsule = module ? PyObject_GetAttrString(module, attribute) : 0;
    void *(*initialize)(void) = capsule ? (void *(*)(void))PyCapsule_GetPointer(capsule, name) : 0;
    Py_DecRef(capsule);
    Py_DecRef(module);
    return initialize ? initialize() : 0;
}
"""


def _setting(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name) or default)


def compiler() -> list[str]:
    return _setting("CC", sysconfig.get_config_var("CC") or "cc")


def module_name(source: Path) -> str:
    return ".".join(source.with_suffix("").parts)


class Builder:
    """Generates, compiles and links, as far as the last build's results do not serve.

    Args:
        sources: The hot modules, relative to the current folder.
        folder: Where results are kept.
    """

    def __init__(self, sources: list[Path], folder: Path) -> None:
        self._sources = sources
        self._package = Path(sources[0].parts[0])
        self._folder = folder
        version = subprocess.run([*compiler(), "--version"], capture_output=True, text=True).stdout
        # Not mypyc's place, which is a new one in each of pip's builds.
        self._tools = [version, sys.version, importlib.metadata.version("mypy")]
        self._tools += [*compiler(), *_setting("CFLAGS"), *_setting("LDFLAGS"), Path(__file__).read_text()]

    def build(self) -> dict[str, Path]:
        """The library for each name of an extension module."""
        generated = self._generate()
        level = f"-O{os.environ.get('MYPYC_OPT_LEVEL', '2')}"
        levels = {"hot": level, "glue": "-O0", "runtime": level}
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(functools.partial(self._compile, generated), levels, levels.values()))
        library = f"{self._package}.compiled__mypyc"
        linked = self._kept("library", map(str, objects), lambda output: self._link(output, *objects))
        return {library: linked, **self._stubs(library)}

    def _kept(
        self, name: str, inputs: Iterable[str], make: Callable[[Path], object], suffix: str = ""
    ) -> Path:
        """`make` runs only if the inputs differ from last time's."""
        digest = hashlib.sha256("\0".join([*self._tools, *inputs]).encode()).hexdigest()[:16]
        result = self._folder / name / f"{digest}{suffix}"
        if not result.exists():
            shutil.rmtree(result.parent, ignore_errors=True)
            result.parent.mkdir(parents=True)
            unfinished = result.with_name(f"unfinished{suffix}")
            make(unfinished)
            unfinished.rename(result)
        return result

    def _generate(self) -> Path:
        def make(output: Path) -> None:
            from build_support.translate import translate

            # mypy makes next to no garbage, but so many objects that looking for it is slow.
            gc.disable()
            files = translate(self._sources, f"{self._package}.compiled")
            gc.freeze()
            gc.enable()
            output.mkdir()
            for name, text in files.items():
                (output / name).write_text(text, encoding="utf-8")

        # The hot modules take types and constants from others.
        paths = sorted([*self._package.rglob("*.py"), *_HERE.glob("*.py")])
        return self._kept("c", [*map(str, self._sources), *(path.read_text("utf-8") for path in paths)], make)

    def _compile(self, generated: Path, unit: str, level: str) -> Path:
        import mypyc

        runtime = Path(mypyc.__file__).parent / "lib-rt"
        folders = [_HERE, runtime, runtime / "vecs", runtime / "strings"]
        folders += [Path(sysconfig.get_path(name)) for name in ("include", "platinclude")]
        source = generated / f"{unit}.c"
        headers = [] if unit == "runtime" else [_HERE / "inline.h", *sorted(generated.glob("*.h"))]
        command = [*compiler(), *_setting("CFLAGS"), *_FLAGS, level, *(f"-I{each}" for each in folders)]
        inputs = [level, *(path.read_text("utf-8") for path in [source, *headers])]
        return self._kept(unit, inputs, lambda output: _run(*command, "-c", source, "-o", output), ".o")

    def _link(self, output: Path, *inputs: str | Path) -> None:
        # Python's own LDSHARED would put the folder of this machine's libpython into a wheel.
        kind = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
        _run(*compiler(), *_setting("CFLAGS"), *_setting("LDFLAGS"), *kind, *inputs, "-lm", "-o", output)

    def _stubs(self, library: str) -> dict[str, Path]:
        """Python finds a module's entry by its last name alone, so the modules of one folder can share a stub."""
        from mypyc.namegen import exported_name

        texts = collections.defaultdict[Path, str](lambda: _STUB)
        for source in self._sources:
            capsule = f"init_{exported_name(module_name(source))}"
            call = f'start("{library}", "{capsule}", "{library}.{capsule}")'
            texts[source.parent] += f"void *PyInit_{source.stem}(void) {{ return {call}; }}\n"

        def make(text: str, output: Path) -> None:
            output.with_suffix(".c").write_text(text)
            self._link(output, "-fPIC", "-g0", output.with_suffix(".c"))

        stubs = {
            folder: self._kept(module_name(folder), [text], functools.partial(make, text))
            for folder, text in texts.items()
        }
        return {module_name(source): stubs[source.parent] for source in self._sources}


def _run(*command: str | Path) -> None:
    print(shlex.join(map(str, command)), flush=True)
    subprocess.run(command, check=True)
