"""Load an advisor, a feature or a cost that the user names as `file.py:name` or `package.module:name`.

Only what a user types comes here. A name read from a trace, a log or a policy never does.
"""

import importlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final

from regalloc_ml.support.errors import RegallocError

_REFERENCE: Final = re.compile(r"(.+\.py|[^\W\d][\w.]*):([^\W\d]\w*)", re.DOTALL)

# By file: when it and the modules that it imported from beside it were written, and what it defines.
_loaded: dict[Path, tuple[dict[str, int], dict[str, Any]]] = {}


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def load_reference(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    try:
        is_file = place.endswith(".py")
        names = _names_in(Path(place).resolve()) if is_file else vars(importlib.import_module(place))
    except Exception as error:  # The user's code may raise anything.
        raise RegallocError(f"cannot load {reference}: {type(error).__name__}: {error}") from error
    if name not in names:
        raise RegallocError(f"{place} does not define {name}")
    return names[name]


def loaded_files() -> list[Path]:
    """Those that were named as `file.py:name`, and the neighbours that they import at their top."""
    return [Path(file) for times, _ in _loaded.values() for file in _times(times)]


def _times(files: Iterable[str]) -> dict[str, int]:
    return {file: os.stat(file).st_mtime_ns for file in files if os.path.exists(file)}


def _names_in(path: Path) -> dict[str, Any]:
    """The file runs again only if it, or a neighbour that it imported, has changed."""
    if path in _loaded and _times(_loaded[path][0]) == _loaded[path][0]:
        return _loaded[path][1]
    import runpy

    from regalloc_ml.support.user_imports import importing_from

    times = {str(path): path.stat().st_mtime_ns}
    # Not left in sys.modules, so its functions are pickled by value and reach workers without the file.
    with importing_from(path.parent):
        names = runpy.run_path(str(path), run_name=f"regalloc_ml_user_{path.stem}")
        modules = dict(sys.modules)
    neighbours = (module for name, module in modules.items() if sys.modules.get(name) is not module)
    _loaded[path] = times | _times(getattr(each, "__file__", None) or "" for each in neighbours), names
    return names
