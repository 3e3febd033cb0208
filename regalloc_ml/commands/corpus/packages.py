"""Download a pinned source package, and unpack it. Nothing in it is run."""

import hashlib
import lzma
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from regalloc_ml.commands.corpus.manifest import Package
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import NO_ROOM, atomic_path, scratch_path
from regalloc_ml.support.reporter import Reporter


def download(package: Package, downloads: Path, reporter: Reporter) -> Path:
    archive = downloads / f"{package.name}-{package.version}.tar.gz"
    if not archive.exists():
        # Its libraries are slow to import.
        from regalloc_ml.commands.corpus.package_index import fetch

        reporter.note(f"downloading {package.name} {package.version}")
        downloads.mkdir(parents=True, exist_ok=True)
        with atomic_path(archive) as scratch:
            fetch(package, scratch, reporter)
    with archive.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != package.sha256:
            raise RegallocError(f"{archive} does not have the pinned SHA-256; delete it to download it again")
    return archive


def unpack(archive: Path, folder: Path) -> None:
    """The archive's one folder becomes `folder`, which appears only when it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_path(folder.parent) as scratch:
        scratch.mkdir()
        try:
            with tarfile.open(archive) as tar:
                top = _extract(tar, scratch.resolve())
        except (tarfile.TarError, ValueError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise
            raise RegallocError(f"{archive} cannot be unpacked: {error}") from None
        top.rename(folder)


def _extract(tar: tarfile.TarFile, root: Path) -> Path:
    """Returns the one folder. Python before 3.11.4 has no safe `extractall`."""
    links = {}
    for member in tar:
        path = _inside(root, member.name)
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            links[path] = member.linkname
        elif member.islnk():
            shutil.copy2(_inside(root, member.linkname), path)
        elif member.isfile() and (source := tar.extractfile(member)):
            with source, path.open("wb") as stream:
                shutil.copyfileobj(source, stream)
            path.chmod(member.mode & 0o755 | 0o600)
            os.utime(path, (member.mtime, member.mtime))
        else:
            raise ValueError(f"{member.name} is a device or a pipe")
    # Links come last, when every folder exists, so that nothing is written through one.
    for path, target in links.items():
        path.symlink_to(target)
    top, *others = list(root.iterdir()) or [root / "nothing"]
    if others or top.is_symlink() or not top.is_dir():
        raise ValueError("it is not an archive of one folder")
    for path in links:
        if not Path(os.path.realpath(path)).is_relative_to(top):
            raise ValueError(f"the link {path.relative_to(root)} leads out of its folder")
    return top


def _inside(root: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name} leads out of its folder")
    return root / path
