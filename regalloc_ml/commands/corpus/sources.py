"""A project's sources, and the headers that its own build system would have written."""

import fnmatch
import os
import re
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.commands.corpus.manifest import Manifest, Project
from regalloc_ml.commands.corpus.packages import download, unpack
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import write_if_changed
from regalloc_ml.support.reporter import SILENT, Reporter


class Sources(NamedTuple):
    """`files` by module name. They and the `flags` are relative to `root`, which keeps that folder out of the code."""

    root: Path
    files: dict[str, Path]
    flags: list[str]


def prepare_sources(
    manifest: Manifest,
    project: Project,
    output: Path,
    downloads: Path | None = None,
    reporter: Reporter = SILENT,
) -> Sources:
    """Download and unpack what `output` lacks."""
    package = manifest.packages[project.package]
    root = output.absolute() / "sources" / f"{package.name}-{package.version}"
    if not root.is_dir():
        unpack(download(package, downloads or output / "downloads", reporter), root)
    if project.archive:
        archive, root = root / project.archive, root / "unpacked" / project.name
        if not root.is_dir():
            unpack(archive, root)
    root /= project.root
    flags = [*project.flags, *_write_headers(project, root)]
    for other in map(manifest.projects.__getitem__, project.headers_of):
        folder = prepare_sources(manifest, other, output, downloads, reporter).root
        flags += [f"-I{os.path.relpath(each, root)}" for each in (folder / _generated(other), folder)]
    return Sources(root, _list_files(project, root), flags)


def _list_files(project: Project, root: Path) -> dict[str, Path]:
    """A module's name keeps the folders in which the sources differ."""
    found = {path.relative_to(root) for pattern in project.sources for path in root.glob(pattern)}
    kept = sorted(
        path for path in found if not any(fnmatch.fnmatchcase(str(path), glob) for glob in project.exclude)
    )
    if not kept:
        raise RegallocError(f"the project {project.name} has no sources in {root}")
    common = os.path.commonpath([path.parent for path in kept])
    return {"-".join(path.relative_to(common).with_suffix("").parts): path for path in kept}


def _generated(project: Project) -> Path:
    return Path("generated", project.name)


def _write_headers(project: Project, root: Path) -> list[str]:
    """Returns the flags that find them."""
    headers = project.generated | {
        name: _configure((root / template).read_text(errors="replace"), project.values)
        for name, template in project.templates.items()
    }
    flags = [f"-I{_generated(project)}"]
    if project.python_headers:
        include = Path(sysconfig.get_path("include"))
        flags.append(f"-I{include}")
        # Debian's pyconfig.h forwards to a file per architecture and installs only the host's. It suits all
        # our targets, which are 64-bit and little-endian.
        host = include.parent / str(sysconfig.get_config_var("MULTIARCH")) / include.name / "pyconfig.h"
        for target, *_ in TARGET_FLAGS.values() if host.exists() else ():
            headers[f"{target.removeprefix('--target=')}/{include.name}/pyconfig.h"] = host.read_text()
    for name, text in headers.items():
        path = root / _generated(project) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write_if_changed(path, text.encode())
    return flags


def _configure(template: str, values: Mapping[str, str | int]) -> str:
    """Fill in a template of CMake's or of autoconf's. What has no value is left empty or undefined."""

    def define(line: re.Match[str]) -> str:
        directive, name = line.groups()
        if name in values or directive == "cmakedefine01":
            return f"#define {name} {values.get(name, 0)}"
        return line[0] if directive == "undef" else ""

    template = re.sub(r"(?m)^#\s*(cmakedefine01|cmakedefine|undef)\s+(\w+).*", define, template)
    return re.sub(r"@(\w+)@", lambda name: str(values.get(name[1], "")), template)
