"""Which modules mypyc compiles, and whether a checkout's compiled code still matches its source.

setup.py runs this file on its own, so it imports nothing from the package.
"""

import hashlib
from pathlib import Path
from typing import Final

FINGERPRINT_FILE: Final = "compiled.sha256"

_HOT: Final = (
    "machine/*.py",
    "trace/columns.py",
    "trace/consistency.py",
    "trace/decode.py",
    "greedy/**/*.py",
    "cost/counts.py",
    "cost/estimate/*.py",
    "checker/*.py",
    "plan/edits/*.py",
    "refine/**/*.py",
    "features/column.py",
    "features/graph.py",
    "features/shipped.py",
    "features/outlook.py",
    "features/ranges.py",
    "features/usage.py",
    "logs/runs.py",
    "decisions/advisors.py",
    "decisions/answers.py",
    "decisions/asker.py",
    "decisions/turns.py",
    "decisions/kinds/**/*.py",
    "search/race/steered.py",
)


def hot_sources(package: Path) -> list[Path]:
    return sorted(path for pattern in _HOT for path in package.glob(pattern) if path.name != "__init__.py")


def fingerprint(package: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in hot_sources(package))).hexdigest()


def is_stale(package: Path) -> bool:
    """Python prefers an extension module to the source beside it, however old the extension is."""
    recorded = package / FINGERPRINT_FILE
    is_editable = (package.parent / "setup.py").exists()
    return is_editable and recorded.exists() and recorded.read_text() != fingerprint(package)
