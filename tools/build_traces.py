"""Capture the sample programs of traces/src into traces/TARGET, for each supported target.

    python tools/build_traces.py [--output DIR]

The other targets' C headers must be installed (Debian: libc6-dev-arm64-cross, libc6-dev-riscv64-cross,
libstdc++-12-dev-arm64-cross and libstdc++-12-dev-riscv64-cross).
"""

import argparse
import contextlib
import sys
from pathlib import Path

from regalloc_ml.commands.capture import capture
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.support.errors import RegallocError

TRACES = Path(__file__).resolve().parent.parent / "traces"


def build_traces(output: Path) -> None:
    output = output.absolute()
    # From here the traces record `src/hash.c`, and no path of the machine that made them.
    with contextlib.chdir(TRACES):
        for target, flags in TARGET_FLAGS.items():
            results = capture(["src"], output / target, [*flags, "-O2", "-g"])
            if errors := [result.error for result in results if result.error]:
                raise RegallocError("\n".join(errors))
            size = sum(result.trace.stat().st_size for result in results if result.trace)
            print(f"{target}: {sum(result.functions for result in results)} functions, {size:,} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=Path, default=TRACES, help="default: the checkout's traces/")
    try:
        build_traces(parser.parse_args().output)
    except (RegallocError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
