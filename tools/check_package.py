"""Install the package in a clean environment outside the checkout, and use it as a newcomer would.

    python tools/check_package.py wheel

Runs `allocate`, `capture`, `cc` by each route, a plugin of `search` and the quick training run.
Needs uv, and LLVM 22. `git` installs the last commit.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

CHECKOUT: Final = Path(__file__).resolve().parent.parent
UV: Final = (sys.executable, "-m", "uv", "--quiet")

_PROGRAMS: Final = Path("environment", "bin")
_FIND_PROGRAMS: Final = """
from regalloc_ml.commands.benchmark.programs import matching, read_programs
from regalloc_ml.commands.corpus.manifest import read_manifest
assert all(matching(each, each.described.sources) for each in read_programs(None, read_manifest()))
"""
_SOURCE: Final = "int triple(int x) { return 3 * x; }\n"
_WHERE: Final = "import regalloc_ml.greedy.allocator as module; print(module.__file__)"


def run(*command: str | Path, folder: Path, **variables: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment |= {"REGALLOC_ML_CACHE": str(folder / "cache"), **variables}
    print(*command, file=sys.stderr)
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{finished.stdout}{finished.stderr}failed with status {finished.returncode}")
    return finished.stdout


def locate(kind: str, python: str, folder: Path) -> str:
    """Build what is to be installed, and return its URL."""
    if kind == "git":
        return f"git+{CHECKOUT.as_uri()}"
    run(*UV, "build", f"--{kind}", "--python", python, "--out-dir", "dist", CHECKOUT, folder=folder)
    return next((folder / "dist").glob("regalloc_ml-*")).as_uri()


def expect(holds: bool, failure: str) -> None:
    if not holds:
        sys.exit(f"in the new environment, {failure}")


def records(*words: str, folder: Path, **variables: str) -> list[dict[str, object]]:
    output = run(folder / _PROGRAMS / "regalloc-ml", *words, "--json", folder=folder, **variables)
    return [json.loads(line) for line in output.splitlines()]


def install_and_allocate(url: str, python: str, folder: Path) -> None:
    """Allocating must need no compiler, and neither must installing a wheel."""
    programs = folder / _PROGRAMS
    no_compiler = {"PATH": str(programs), "CC": ""}
    run(*UV, "venv", "--python", python, programs.parent, folder=folder)
    install = (*UV, "pip", "install", "--python", programs / "python", f"regalloc-ml @ {url}")
    if url.endswith(".whl"):
        run(*install, "--only-binary=:all:", folder=folder, **no_compiler)
    else:
        run(*install, folder=folder)
    module = Path(run(programs / "python", "-c", _WHERE, folder=folder).strip())
    expect(module.suffix == ".so" and module.is_relative_to(folder), f"the allocator is {module}")
    for policy in ([], ["--policy", "search"]):
        bundled = records("allocate", *policy, folder=folder, **no_compiler)
        is_right = len(bundled) > 100 and all(each["valid"] for each in bundled)
        expect(is_right, "the bundled traces do not allocate")


def check(kind: str, python: str, folder: Path) -> None:
    url = locate(kind, python, folder)
    install_and_allocate(url, python, folder)
    programs = folder / _PROGRAMS
    install = (*UV, "pip", "install", "--python", programs / "python")

    def command(*words: str) -> list[dict[str, object]]:
        return records(*words, folder=folder)

    (folder / "mine.c").write_text(_SOURCE)
    command("capture", "mine.c", "--output", "mine")
    expect(
        [each["function"] for each in command("allocate", "mine")] == ["triple"], "capture lost a function"
    )

    for route in ("apply", "plugin", "channel"):
        flags = ("--policy", "x86-64", "--route", route, "--strict")
        run(programs / "regalloc-ml", "cc", *flags, "--", "clang-22", "-O2", "-c", "mine.c", folder=folder)

    run(programs / "regalloc-ml", "plugin", "--policy", "search", "--output", "search.so", folder=folder)
    run("clang-22", "-O2", "-fplugin=./search.so", "-c", "mine.c", folder=folder)
    (found,) = command("info")
    expect("search" in str(found["hosts"]), "the plugin of search has started no host")

    (folder / "main.c").write_text("int triple(int);\nint main(void) { return triple(0); }\n")
    (folder / "mine.toml").write_text('[programs.mine]\nsources = ["main.c", "mine.c"]\n')
    (judged,) = command("benchmark", "--manifest", "mine.toml", "--policy", "search")
    expect(judged["worst_program"] == "mine", "benchmark has judged nothing")
    run(programs / "python", "-c", _FIND_PROGRAMS, folder=folder)

    run(*install, f"regalloc-ml[train] @ {url}", folder=folder)
    command("train", "--gin_file", "configs/quick.gin", "--output", "run")
    trained = command("allocate", "--policy", "run/export")
    expect(all(each["valid"] for each in trained), "the trained policy does not allocate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=("wheel", "sdist", "git"), help="what to install from")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
        check(arguments.kind, arguments.python, Path(name).resolve())
    print(f"installed from the {arguments.kind}, allocate, capture, cc, plugin and train work")


if __name__ == "__main__":
    main()
