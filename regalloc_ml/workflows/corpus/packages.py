"""Download a pinned source package from Python's package index, and unpack it. Nothing in it is run."""

import hashlib
import os
import tarfile
from pathlib import Path

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, scratch_path
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.workflows.corpus.manifest import Package


def download(package: Package, downloads: Path, reporter: Reporter) -> Path:
    archive = downloads / f"{package.name}-{package.version}.tar.gz"
    if not archive.exists():
        reporter.note(f"downloading {package.name} {package.version}")
        downloads.mkdir(parents=True, exist_ok=True)
        with atomic_path(archive) as scratch:
            _fetch(package, scratch)
    with archive.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != package.sha256:
            raise RegallocError(f"{archive} does not have the pinned SHA-256; delete it to download it again")
    return archive


def _fetch(package: Package, path: Path) -> None:
    import pypi_simple

    # The variable with which pip's users name a mirror.
    index = os.environ.get("PIP_INDEX_URL") or pypi_simple.PYPI_SIMPLE_ENDPOINT
    try:
        with pypi_simple.PyPISimple(index) as client:
            files = client.get_project_page(package.name, timeout=60).packages
            pinned = [each for each in files if each.digests.get("sha256") == package.sha256]
            if not pinned:
                raise ValueError("the index has no file with the pinned SHA-256")
            client.download_package(pinned[0], path, timeout=60)
    except (OSError, ValueError, pypi_simple.NoSuchProjectError) as error:
        raise RegallocError(f"cannot download {package.name} {package.version}: {error}") from None


def unpack(archive: Path, folder: Path) -> None:
    """The archive's one folder becomes `folder`, which appears only when it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_path(folder.parent) as scratch:
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
            (top,) = scratch.iterdir()
        except (tarfile.TarError, ValueError) as error:
            raise RegallocError(f"{archive} is not an archive of one folder: {error}") from None
        top.rename(folder)
