"""Measure how much `tune --cost size` shrinks the text of real objects.

    python benchmarks/code_size.py corpus --projects h3 tree-sitter --budget 32

It builds what the corpus lacks of these projects, tunes a plan for each target and level, and compiles every module
with llc, once as it is and once with the plan. The text is the size of all sections of code, padding included.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import regalloc_ml as ra
from regalloc_ml.commands.cc.launch import launch
from regalloc_ml.commands.tune import DEFAULT_BUDGET
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain


def text_bytes(path: Path) -> int:
    listing = subprocess.check_output([find_toolchain().llc.with_name("llvm-size"), "-A", path], text=True)
    return sum(int(line.split()[1]) for line in listing.splitlines() if line.startswith(".text"))


def compile_module(module: Path, plan: Path | None, output: Path) -> int:
    """As the corpus captures it: llc has no -Os or -Oz, which the bitcode carries as attributes."""
    flags = ["-O2", "-relocation-model=pic", "-filetype=obj", str(module), "-o", str(output)]
    command = [str(find_toolchain().llc), *flags]
    if launch(command, str(plan), strict=True) if plan else subprocess.call(command):
        raise SystemExit(f"{module} does not compile")
    return text_bytes(output)


def measure(corpus: Path, projects: list[ra.CorpusProject], budget: int, workers: int) -> str:
    folders = [each.traces for each in projects]
    bitcode = [corpus / "bitcode" / each.relative_to(corpus / "traces") for each in folders]
    with tempfile.TemporaryDirectory() as scratch:
        plan, output, started = Path(scratch, "plan"), Path(scratch, "module.o"), time.process_time()
        entries = ra.tune(folders, plan, budget, settings=ra.Settings(cost="size"), workers=workers).entries
        seconds = f"{time.process_time() - started:.0f}" if workers == 1 else ""
        sizes = [
            (compile_module(module, None, output), compile_module(module, plan, output))
            for folder in bitcode
            for module in sorted(folder.glob("*.bc"))
        ]
    stock, tuned = map(sum, zip(*sizes, strict=True))
    predicted = sum(each.score for each in entries) / sum(each.heuristic_score for each in entries) - 1
    grown = f"{sum(after > before for before, after in sizes)} of {len(sizes)}"
    return f"{stock:,} | {tuned / stock - 1:+.2%} | {predicted:+.2%} | {grown} | {seconds}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="its folder")
    parser.add_argument("--projects", nargs="+", required=True)
    parser.add_argument("--targets", nargs="+", default=list(TARGET_FLAGS))
    parser.add_argument("--levels", nargs="+", default=["O2", "Os", "Oz"])
    parser.add_argument("--budget", type=int, default=DEFAULT_BUDGET)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--downloads", type=Path, help="where the projects' archives are kept")
    given = parser.parse_args()
    print("| Target | Level | Stock text | Change | Predicted | Objects that grew | CPU seconds of `tune` |")
    print("|---|---|---|---|---|---|---|")
    for level in given.levels:
        for target in given.targets:
            chosen = {name: getattr(given, name) for name in ("projects", "downloads", "workers")}
            projects = ra.corpus(given.corpus, targets=[target], levels=[level], **chosen)
            row = measure(given.corpus, projects, given.budget, given.workers)
            print(f"| {target} | -{level} | {row} |", flush=True)


if __name__ == "__main__":
    main()
