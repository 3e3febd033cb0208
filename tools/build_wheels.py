"""Build manylinux wheels, which install without a compiler, and check each in a clean environment.

    python tools/build_wheels.py --python 3.11 --python 3.13

Needs Linux and the extra `wheels`, but no container: Zig's C compiler can link against an old glibc's symbols.
The wheels are for this machine's architecture, and are built from the source distribution.
"""

import argparse
import importlib.util
import os
import platform
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Final

from check_package import CHECKOUT, UV, install_and_allocate, run

_GLIBC: Final = (2, 17)


def portable_compiler() -> str:
    ziglang = importlib.util.find_spec("ziglang")
    if sys.platform != "linux" or ziglang is None or ziglang.origin is None:
        sys.exit("building wheels needs Linux, and pip install '.[wheels]'")
    target = f"{platform.machine()}-linux-gnu.{_GLIBC[0]}.{_GLIBC[1]}"
    # Zig would build the unoptimized glue with its checks for undefined behaviour.
    return shlex.join(
        [str(Path(ziglang.origin).with_name("zig")), "cc", "-target", target, "-fno-sanitize=all"]
    )


def build_wheel(python: str, folder: Path) -> Path:
    # Nothing that is meant for this machine may reach the wheel.
    variables = {"CFLAGS": "", "LDFLAGS": "", "MYPYC_OPT_LEVEL": "2", "REGALLOC_ML_UNCOMPILED": "0"}
    build = (*UV, "build", "--python", python, "--out-dir", "built", CHECKOUT)
    run(*build, folder=folder, CC=portable_compiler(), **variables)
    [built] = folder.glob("built/*.whl")
    # auditwheel refuses a wheel that needs a newer symbol than the tag promises.
    tag = f"manylinux_{_GLIBC[0]}_{_GLIBC[1]}_{platform.machine()}"
    repair = (
        sys.executable,
        "-m",
        "auditwheel",
        "repair",
        "--plat",
        tag,
        "--only-plat",
        "--wheel-dir",
        "tagged",
    )
    run(*repair, built, folder=folder, PATH=sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])
    [tagged] = folder.glob("tagged/*.whl")
    return tagged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", action="append", help="a version or an interpreter; by default this one")
    parser.add_argument("--output", type=Path, default=CHECKOUT / "dist", help="where checked wheels go")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for choice in arguments.python or [sys.executable]:
        python = os.path.abspath(choice) if os.sep in choice else choice
        with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
            folder = Path(name).resolve()
            wheel = build_wheel(python, folder)
            install_and_allocate(wheel.as_uri(), python, folder)
            print(shutil.copy(wheel, arguments.output))


if __name__ == "__main__":
    main()
