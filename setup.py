"""Compile the hot modules with mypyc, and carry the models, traces and configs inside the package.

With REGALLOC_ML_UNCOMPILED=1, or without a C compiler, the same source is installed as plain Python.
"""

import os
import runpy
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# setuptools leaves this folder off the path.
sys.path.insert(0, str(Path(__file__).resolve().parent))
from build_support.builder import Builder, compiler, module_name

PACKAGE = Path("regalloc_ml")
COMPILED = runpy.run_path(str(PACKAGE / "support" / "compiled.py"))
SOURCES = COMPILED["hot_sources"](PACKAGE)


class BuildWithData(build_py):
    def run(self):
        if self.editable_mode:
            return super().run()
        # Whatever an earlier build left there would go into the wheel.
        shutil.rmtree(Path(self.build_lib, PACKAGE), ignore_errors=True)
        super().run()
        for name in ("models", "traces", "configs"):
            shutil.copytree(name, Path(self.build_lib, PACKAGE, "data", name))
        return None


class BuildWithMypyc(build_ext):
    def build_extensions(self):
        for name, library in (
            Builder(SOURCES, Path("build", f"mypyc.{sys.implementation.cache_tag}")).build().items()
        ):
            destination = Path(self.get_ext_fullpath(name))
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, destination)

    def run(self):
        fingerprint = COMPILED["fingerprint"](PACKAGE)
        super().run()
        folder = PACKAGE if self.inplace or self.editable_mode else Path(self.build_lib, PACKAGE)
        (folder / COMPILED["FINGERPRINT_FILE"]).write_text(fingerprint)


def extensions():
    if os.environ.get("REGALLOC_ML_UNCOMPILED") == "1" or not shutil.which(compiler()[0]):
        print("regalloc-ml: installing uncompiled, which is much slower", file=sys.stderr)
        return []
    return [Extension(name, []) for name in (f"{PACKAGE}.compiled__mypyc", *map(module_name, SOURCES))]


setup(ext_modules=extensions(), cmdclass={"build_py": BuildWithData, "build_ext": BuildWithMypyc})
