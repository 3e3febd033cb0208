"""A function before and after allocation: registers, instructions, blocks and loops."""

from pathlib import Path

from regalloc_ml.support.compiled import is_stale
from regalloc_ml.support.errors import RegallocError

# Every compiled module needs this package, so none can be imported without passing here.
if is_stale(Path(__file__).parent.parent):
    raise RegallocError(
        "the source has changed since it was compiled: run `pip install -e .` again, "
        "or delete the .so files and regalloc_ml/compiled.sha256 to run it uncompiled"
    )
