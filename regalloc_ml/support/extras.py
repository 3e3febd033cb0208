"""Libraries that only some installations have."""

import importlib

from regalloc_ml.support.errors import RegallocError


def require(module: str, extra: str, purpose: str) -> None:
    """Call before importing `module`, so that its absence is one clear message."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        install = f"in regalloc-ml's source folder, pip install '.[{extra}]'"
        raise RegallocError(f"{purpose} needs {module}: {install}") from error
