"""Load an advisor or a feature that the user names as `file.py:name` or `package.module:name`.

Only what a user types comes here. A name read from a trace, a log or a policy never does.
"""

import functools
import importlib
import re
from pathlib import Path
from typing import Any, Final

from regalloc_ml.support.errors import RegallocError

_REFERENCE: Final = re.compile(r"(.+\.py|[^\W\d][\w.]*):([^\W\d]\w*)", re.DOTALL)


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def load_reference(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    try:
        if place.endswith(".py"):
            path = Path(place).resolve()
            names = _run_file(path, path.stat().st_mtime_ns)
        else:
            names = vars(importlib.import_module(place))
    except Exception as error:  # The user's code may raise anything.
        raise RegallocError(f"cannot load {reference}: {type(error).__name__}: {error}") from error
    if name not in names:
        raise RegallocError(f"{place} does not define {name}")
    return names[name]


@functools.cache
def _run_file(path: Path, version: int) -> dict[str, Any]:
    import runpy

    from regalloc_ml.support.user_imports import importing_from

    # Not left in sys.modules, so its functions are pickled by value and reach workers without the file.
    with importing_from(path.parent):
        return runpy.run_path(str(path), run_name=f"regalloc_ml_user_{path.stem}")
