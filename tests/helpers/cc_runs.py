"""Run `regalloc-ml cc` as a build system does."""

import subprocess
import sys
from pathlib import Path

PROGRAM = [sys.executable, "-m", "regalloc_ml.cli"]
SOURCES = Path(__file__).parents[2] / "traces" / "src"
HASH = SOURCES / "hash.c"


def launcher(policy, *flags):
    return [*PROGRAM, "cc", "--policy", str(policy), *flags, "--"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)


def cc(policy, *command, flags=(), **options):
    return run(*launcher(policy, *flags), *command, **options)


def outcome(result):
    return result.returncode, result.stdout, result.stderr
