"""Compile the hot modules with mypyc, and carry the models, traces and configs inside the package.

With REGALLOC_ML_UNCOMPILED=1, or without a C compiler, the same source is installed as plain Python.
"""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

PACKAGE = Path("regalloc_ml")
COMPILED = runpy.run_path(str(PACKAGE / "support" / "compiled.py"))
GCC_FLAGS = [
    # This warning alone takes minutes over the one large C file.
    "-Wno-misleading-indentation",
    # So that all cores compile that file.
    "-flto=auto",
    # Bounds checks make small methods look too large to inline.
    "--param=max-inline-insns-auto=80",
]


class BuildWithData(build_py):
    def run(self):
        super().run()
        for name in () if self.editable_mode else ("models", "traces", "configs"):
            destination = Path(self.build_lib, PACKAGE, "data", name)
            shutil.rmtree(destination, ignore_errors=True)
            shutil.copytree(name, destination)


class BuildWithFingerprint(build_ext):
    def run(self):
        super().run()
        folder = PACKAGE if self.inplace or self.editable_mode else Path(self.build_lib, PACKAGE)
        (folder / COMPILED["FINGERPRINT_FILE"]).write_text(COMPILED["fingerprint"](PACKAGE))


def is_gcc(compiler):
    return b"Free Software Foundation" in subprocess.run([compiler, "--version"], capture_output=True).stdout


def extensions():
    # An install runs this file twice for its metadata alone, and mypyc takes a minute each time.
    if {"egg_info", "dist_info", "sdist"} & set(sys.argv[1:]):
        return []
    compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc").split()[0]
    if os.environ.get("REGALLOC_ML_UNCOMPILED") == "1" or not shutil.which(compiler):
        print("regalloc-ml: installing uncompiled, which is much slower", file=sys.stderr)
        return []
    from mypyc.build import mypycify

    sources = [str(path) for path in COMPILED["hot_sources"](PACKAGE)]
    modules = mypycify(
        ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", *sources],
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "2"),
        debug_level="0",
        group_name="regalloc_ml.compiled",
    )
    flags = GCC_FLAGS if is_gcc(compiler) else []
    for module in modules:
        # A fused multiply-add would round differently from LLVM.
        module.extra_compile_args = [*module.extra_compile_args, "-ffp-contract=off", *flags]
        module.extra_link_args = [*module.extra_link_args, "-ffp-contract=off", *flags]
    return modules


setup(ext_modules=extensions(), cmdclass={"build_py": BuildWithData, "build_ext": BuildWithFingerprint})
