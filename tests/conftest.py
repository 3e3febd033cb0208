"""What all tests share: a private cache, the `llvm` and `needs` markers, and no silent skips in CI."""

import os
import shutil
import tempfile
from collections.abc import Generator

import pytest
from prerequisites import LLVM, why_missing

from regalloc_ml.llvm.toolchain import Toolchain, find_toolchain


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "llvm: needs LLVM 22 with its headers, and is skipped without it")
    config.addinivalue_line("markers", "needs(*names): is skipped without these; see prerequisites.py")
    # Set before parallel workers start, so that they share one build of the plugin. Setting the variable
    # yourself keeps that build from one run to the next.
    if not os.environ.get("REGALLOC_ML_CACHE"):
        cache = tempfile.mkdtemp(prefix="regalloc-ml-tests-")
        os.environ["REGALLOC_ML_CACHE"] = cache
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    # A test's own cache is gone before its hosts would end.
    os.environ["REGALLOC_ML_HOST_IDLE_SECONDS"] = "3"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "llvm" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.llvm)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    names = [LLVM] if item.get_closest_marker("llvm") else []
    for name in names + [name for marker in item.iter_markers("needs") for name in marker.args]:
        if reason := why_missing(name):
            pytest.skip(reason)


@pytest.fixture(scope="session")
def llvm() -> Toolchain:
    """The installed LLVM 22. Asking for it marks the test `llvm`."""
    return find_toolchain()


def _fail_skip_in_ci(report: pytest.TestReport | pytest.CollectReport) -> None:
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI", "").lower() == "true":
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        # Ray may not start outside one, and some containers cannot make any. Debian has no such rustc.
        if not str(reason).startswith(("Skipped: no network namespace can be made", "Skipped: needs cargo")):
            report.outcome = "failed"
            report.longrepr = f"CI allows no skips. {reason}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    _fail_skip_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    _fail_skip_in_ci(report)
    return report
