"""What runs on a cluster's nodes.

This module travels to them by value, and imports the package only when it is called. So a node with another
version, or with none, can still say so.
"""

import hashlib
import importlib.metadata
from pathlib import Path
from typing import Any


def identity() -> dict[str, str]:
    """All that must be the same on two machines for them to give the same results."""
    import numpy

    from regalloc_ml.support import files

    package, models = Path(files.__file__).parent.parent, files.bundled("models")
    sources = (path for path in package.rglob("*.py") if not path.is_relative_to(package / "data"))
    # Networks, rules and the search's guide. No worker reads the exports beside them.
    weights = [*models.glob("*/*.json"), *models.glob("*/*.rule")]
    digest = hashlib.sha256()
    for folder, paths in ((package, sources), (models, weights)):
        for path in sorted(paths):
            digest.update(path.relative_to(folder).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    try:
        version = importlib.metadata.version("regalloc-ml")
    except importlib.metadata.PackageNotFoundError:
        version = "not installed"
    return {
        "code": digest.hexdigest()[:12],
        "version": version,
        # Both ends draw the same noise from a seed, which NumPy promises only within a feature release.
        "numpy": ".".join(numpy.__version__.split(".")[:2]),
    }


class Actor:
    """A worker. Batches and replies are compressed, as they shrink to a sixth or less."""

    def __init__(self) -> None:
        self._worker: Any = None

    def greet(self) -> tuple[str, dict[str, str] | str]:
        """Its node, and its `identity` or why it cannot work."""
        import ray

        node = ray.get_runtime_context().get_node_id()
        try:
            from regalloc_ml.support.workers.worker import Worker

            self._worker = Worker()
            return node, identity()
        except Exception as error:  # Another version may fail in any way.
            return node, f"{type(error).__name__}: {error}"

    def run(self, task: bytes | None, batch: bytes) -> bytes:
        import zstandard

        return zstandard.compress(self._worker.run(task, zstandard.decompress(batch)), 1)
