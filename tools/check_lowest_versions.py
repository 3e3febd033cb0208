"""Install the lowest version of each library that pyproject.toml allows, and run tests that use each of them.

    python tools/check_lowest_versions.py --python /usr/bin/python3
    python tools/check_lowest_versions.py tests/training

Needs uv. The tests import the package from this checkout, so nothing is compiled.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Final

from check_package import CHECKOUT, UV

# These hold tools that the package never imports.
_SKIPPED_EXTRAS: Final = ("dev", "docs", "wheels")
_TESTS: Final = (
    # TensorFlow, LiteRT, onnx, ONNX Runtime, NumPy and cloudpickle
    "tests/policy/test_foreign_models.py",
    "--deselect=tests/policy/test_foreign_models.py::test_cc_takes_a_model",
    "tests/training/test_export.py::test_a_trained_policy_with_an_extra_feature_is_exported_for_both_decisions",
    # ipykernel and nbclient, pandas, Matplotlib, and Gymnasium
    "tests/project/test_notebooks.py::test_a_kernel_shows_a_cells_value",
    "tests/logs/test_logs.py::test_dataframes",
    "tests/commands/test_report.py::test_the_report_has_the_figures_plots_and_functions_as_text",
    "tests/episode/test_environments.py::test_gymnasiums_checker_accepts",
    # Abseil, gin and webencodings
    "tests/cli/test_cli_frame.py",
    # Rich and Jinja
    "tests/commands/test_tables.py",
    # platformdirs and filelock
    "tests/support/test_cache.py::test_a_network_runs_natively_without_a_home_to_write_to",
    "tests/support/test_outputs.py::test_a_second_run_is_refused_until_the_first_is_killed",
    # PyArrow
    "tests/commands/test_regrets.py::test_odd_names_and_empty_modules_reach_pandas",
    "tests/commands/test_regrets.py::test_the_stored_fixture_opens",
    # HiGHS
    "tests/optimal/test_bounds.py::test_a_value_is_in_two_registers_at_once",
    # Zstandard and msgspec
    "tests/trace/test_trace_files.py::test_functions_of_several_traces_can_be_written_together",
    # pypi-simple, Requests, urllib3 and packaging, and the standard library's tarfile
    "tests/commands/test_corpus_packages.py",
)


def check(python: str, tests: list[str], folder: Path) -> int:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [f"--extra={name}" for name in project["optional-dependencies"] if name not in _SKIPPED_EXTRAS]
    lowest = ["--resolution=lowest-direct", "--requirements=pyproject.toml", *extras]
    subprocess.run([*UV, "venv", "--python", python, folder], check=True)
    subprocess.run([*UV, "pip", "install", "--python", folder, *lowest], cwd=CHECKOUT, check=True)
    # No test runs TensorBoard, and those of Ray take minutes, so these two need only start.
    subprocess.run([folder / "bin" / "python", "-c", "import ray, tensorboard.main"], check=True)
    variables = {"PYTHONPATH": str(CHECKOUT), "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    command = [
        str(folder / "bin" / "pytest"),
        "-q",
        "-p",
        "no:cacheprovider",
        "-n",
        "auto",
        "--disable-warnings",
        *tests,
    ]
    return subprocess.run(command, cwd=CHECKOUT, env=os.environ | variables).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tests", nargs="*", default=list(_TESTS), help="by default, a few for each library")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as name:
        sys.exit(check(arguments.python, arguments.tests, Path(name)))


if __name__ == "__main__":
    main()
