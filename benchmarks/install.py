"""Measure the CPU time of the README's two installs, in a fresh copy of this checkout.

    python benchmarks/install.py

All processes count: pip, its build environment, mypyc and the C compiler.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

CHECKOUT: Final = Path(__file__).resolve().parent.parent


def cpu_seconds(*command: str | Path, folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def copy_checkout(folder: Path) -> None:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
        folder = Path(name)
        copy_checkout(folder)
        subprocess.run([sys.executable, "-m", "venv", ".venv"], cwd=folder, check=True)
        pip = (folder / ".venv" / "bin" / "python", "-I", "-m", "pip", "install", "--quiet")
        print(f"pip install .: {cpu_seconds(*pip, '.', folder=folder):.0f} s", flush=True)
        if not any(folder.glob(".venv/**/compiled__mypyc*")):
            sys.exit("the package was installed uncompiled")
        # The tests' libraries are left out, since their time is not the package's.
        print(f"pip install . again: {cpu_seconds(*pip, '.', folder=folder):.0f} s")


if __name__ == "__main__":
    main()
