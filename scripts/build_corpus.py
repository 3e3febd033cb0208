"""Build the large corpus from the pinned source packages of configs/corpus.toml.

    python scripts/build_corpus.py --target x86-64 --level O2 --split validation

writes OUTPUT/bitcode/TARGET-LEVEL/SPLIT/PROJECT/*.bc and captures these into the same folders under
OUTPUT/traces. Run it again to resume: bitcode that exists is kept, traces are captured afresh.
"""

import argparse
import fnmatch
import hashlib
import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path, bundled
from regalloc_ml.workflows.capture import capture

LEVELS = ("O1", "O2", "O3", "Os", "Oz")
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha256: str


@dataclass(frozen=True)
class Project:
    """A table of corpus.toml, which explains the fields."""

    name: str
    split: str
    package: Package
    sources: list[str]
    exclude: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    python_headers: bool = False
    generated: dict[str, str] = field(default_factory=dict)


def read_projects(path: Path) -> list[Project]:
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        packages = {name: Package(name, **table) for name, table in config["packages"].items()}
        return [
            Project(name, **{**table, "package": packages[table["package"]]})
            for name, table in config["projects"].items()
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise RegallocError(f"{path} does not describe a corpus: {error!r}") from error


def download(package: Package, downloads: Path) -> Path:
    archive = downloads / f"{package.name}-{package.version}.tar.gz"
    if not archive.exists():
        print(f"downloading {archive.name}", file=sys.stderr)
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(downloads)]
        command += ["--no-binary", package.name, f"{package.name}=={package.version}"]
        if subprocess.run(command).returncode != 0:
            raise RegallocError(f"pip could not download {archive.name}")
    if hashlib.sha256(archive.read_bytes()).hexdigest() != package.sha256:
        raise RegallocError(f"{archive} does not have the pinned SHA-256; delete it to download it again")
    return archive


def unpack(package: Package, downloads: Path, sources: Path) -> Path:
    root = sources / f"{package.name}-{package.version}"
    if not root.is_dir():
        archive = download(package, downloads)
        sources.mkdir(parents=True, exist_ok=True)
        # Renaming at the end keeps an interrupted run from leaving half a package.
        with tempfile.TemporaryDirectory(dir=sources) as scratch, tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
            (Path(scratch) / root.name).rename(root)
    return root


def list_sources(project: Project, root: Path) -> dict[str, Path]:
    """Each source, relative to `root`, under a name that keeps the folders in which the sources differ."""
    found = {path.relative_to(root) for pattern in project.sources for path in root.glob(pattern)}
    kept = sorted(
        path for path in found if not any(fnmatch.fnmatchcase(str(path), glob) for glob in project.exclude)
    )
    if not kept:
        raise RegallocError(f"the project {project.name} has no sources in {root}")
    common = os.path.commonpath([path.parent for path in kept])
    return {"-".join(path.relative_to(common).with_suffix("").parts): path for path in kept}


def write_headers(project: Project, root: Path) -> list[str]:
    """Write the headers that the package lacks, and return the flags that find them."""
    headers = dict(project.generated)
    folder = Path("generated") / project.name
    flags = [f"-I{folder}"]
    if project.python_headers:
        include = Path(sysconfig.get_path("include"))
        flags.append(f"-I{include}")
        # Debian's pyconfig.h forwards to a file per architecture and installs only the host's. It suits all
        # our targets, which are 64-bit and little-endian.
        host = include.parent / str(sysconfig.get_config_var("MULTIARCH")) / include.name / "pyconfig.h"
        if host.exists():
            for machine in ("x86_64", "aarch64", "riscv64"):
                headers[f"{machine}-linux-gnu/{include.name}/pyconfig.h"] = host.read_text()
    for name, text in headers.items():
        path = root / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as scratch:
            scratch.write_text(text)
    return flags


def compile_source(source: Path, root: Path, flags: list[str], bitcode: Path) -> bool:
    """Compile one source unless its bitcode exists, and tell whether it exists now."""
    if bitcode.exists():
        return True
    try:
        with atomic_path(bitcode) as scratch:
            command = [str(find_toolchain().clang), *flags, "-emit-llvm", "-c", str(source)]
            # Relative source paths keep the build folder out of the bitcode.
            subprocess.run([*command, "-o", scratch], cwd=root, check=True)
    except subprocess.CalledProcessError:
        print(f"{root / source} did not compile", file=sys.stderr)
        return False
    return True


def compile_project(project: Project, root: Path, flags: list[str], folder: Path, workers: int) -> int:
    """Fill `folder` with bitcode, and return the number of sources that failed."""
    folder.mkdir(parents=True, exist_ok=True)
    flags = [*flags, "-fPIC", "-w", *project.flags, *write_headers(project, root)]
    pool = ThreadPoolExecutor(workers)
    try:
        results = [
            pool.submit(compile_source, source, root, flags, folder / f"{name}.bc")
            for name, source in list_sources(project, root).items()
        ]
        return sum(not result.result() for result in results)
    finally:
        pool.shutdown(cancel_futures=True)


def capture_project(bitcode: Path, traces: Path, level: str, workers: int) -> int:
    """Capture a folder of bitcode, and return the number of modules that failed."""
    # llc has no -Os or -Oz: the bitcode carries them as function attributes.
    flags = ["-O2" if level in ("Os", "Oz") else f"-{level}", "-relocation-model=pic"]
    failures = [result for result in capture([bitcode], traces, flags, workers=workers) if result.error]
    for failure in failures:
        print(failure.error, file=sys.stderr)
    return len(failures)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--output", type=Path, default=Path("corpus"), help="default: corpus")
    add("--downloads", type=Path, help="where the archives are kept; default: OUTPUT/downloads")
    add("--config", type=Path, default=bundled("configs") / "corpus.toml")
    add("--target", action="append", choices=TARGET_FLAGS, help="repeatable; default: x86-64")
    add("--level", action="append", choices=LEVELS, help="repeatable; default: O2")
    add("--split", action="append", choices=SPLITS, help="repeatable; default: all")
    add("--project", action="append", help="repeatable; default: all")
    add("--workers", type=int, default=os.cpu_count() or 1, help="default: one per core")
    add("--nocapture", action="store_true", help="stop at the bitcode")
    return parser.parse_args()


def select_projects(arguments: argparse.Namespace) -> list[Project]:
    projects = read_projects(arguments.config)
    known = [project.name for project in projects]
    for name in arguments.project or ():
        if name not in known:
            raise RegallocError(f"there is no project {name}; the projects are {', '.join(known)}")
    return [
        project
        for project in projects
        if project.split in (arguments.split or SPLITS) and project.name in (arguments.project or known)
    ]


def build(arguments: argparse.Namespace) -> int:
    """Build all that was asked for, and return the number of failures."""
    output: Path = arguments.output.absolute()
    projects = select_projects(arguments)
    find_toolchain()  # Fail before any download.
    failures = 0
    for target in arguments.target or ["x86-64"]:
        for level in arguments.level or ["O2"]:
            for project in projects:
                place = Path(f"{target}-{level}", project.split, project.name)
                print(place, file=sys.stderr)
                root = unpack(
                    project.package, arguments.downloads or output / "downloads", output / "sources"
                )
                bitcode = output / "bitcode" / place
                flags = [*TARGET_FLAGS[target], f"-{level}"]
                failures += compile_project(project, root, flags, bitcode, arguments.workers)
                if not arguments.nocapture:
                    failures += capture_project(bitcode, output / "traces" / place, level, arguments.workers)
    return failures


def main() -> None:
    try:
        if failures := build(parse_arguments()):
            sys.exit(f"{failures} modules failed")
    except (RegallocError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
