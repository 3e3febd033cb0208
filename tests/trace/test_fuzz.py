"""A short, seeded run of fuzzing.py, in a process of its own because it limits time and memory."""

import json
import subprocess
import sys

import fuzzing
import pytest

FILES = [kind for kind in fuzzing.FUZZERS if kind != "function"]


@pytest.mark.parametrize(
    ("kinds", "rounds"), [(["function"], 2000), (FILES, 200)], ids=["functions", "files"]
)
def test_damaged_input_is_refused_or_works(kinds, rounds):
    command = [sys.executable, fuzzing.__file__, *kinds, f"--rounds={rounds}"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    results = [json.loads(line) for line in run.stdout.splitlines()]
    # Damage that always stops at the first check would test little.
    assert [each["kind"] for each in results if min(each["used"], each["refused"]) >= 5] == kinds
