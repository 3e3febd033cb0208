"""Build Lua, lz4 and brotli with a profile under some policies, and `measure` each against stock clang's build.

    python benchmarks/real_work.py --policy search --policy fixed

Each program is profiled on one input and measured on another. It needs what `regalloc-ml optimize` does, and valgrind.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from real_programs import PROGRAMS, Sources, timed

import regalloc_ml as ra
from regalloc_ml.llvm.toolchain import find_toolchain


def build(program: Sources, name: str, policy: str, *flags: str) -> Path:
    """The names must be equally long, since their length moves the stack."""
    binary = program.folder / name
    words = [find_toolchain().clang, *program.flags, *flags, *program.files.values(), "-lm", "-o", binary]
    if ra.launch(list(map(str, words)), policy):
        raise ra.RegallocError(f"{program.name} does not build under {policy}")
    return binary


def measure(program: Sources, policies: list[str], pairs: int) -> list[ra.Measurement]:
    raw, profile = program.folder / "raw", program.folder / "profile"
    timed(
        program.command(build(program, "count", "heuristic", f"-fprofile-generate={raw}"), "profiled"),
        program.folder,
    )
    timed([find_toolchain().llc.with_name("llvm-profdata"), "merge", raw, "-o", profile], program.folder)
    stock, results = build(program, "stock", "heuristic", f"-fprofile-use={profile}"), []
    for policy in policies:
        other = build(program, "other", policy, f"-fprofile-use={profile}")
        results.append(
            ra.measure(program.command(stock), program.command(other), pairs=pairs, cwd=program.folder)
        )
        print(program.name, policy, repr(results[-1]), f"work {results[-1].work:+.2%}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--corpus", type=Path, default=Path("corpus"), help="for the sources; default: corpus"
    )
    parser.add_argument("--policy", action="append", help="repeatable; default: search")
    parser.add_argument("--pairs", type=int, default=15, help="to time; default: 15")
    arguments = parser.parse_args()
    policies = arguments.policy or ["search"]
    with tempfile.TemporaryDirectory() as scratch:
        programs = [Sources(name, Path(scratch, name), arguments.corpus) for name in PROGRAMS]
        by_program = [measure(program, policies, arguments.pairs) for program in programs]
    for policy, *results in zip(policies, *by_program, strict=True):
        for name in ("instructions", "accesses", "work"):
            mean = statistics.geometric_mean(1 + getattr(each, name) for each in results)
            print(f"geometric mean, {policy}: {name} {mean - 1:+.2%}")


if __name__ == "__main__":
    main()
