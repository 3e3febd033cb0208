"""`corpus`, on a small package of our own."""

import collections
import functools
import hashlib
import http.server
import tarfile
import threading
from pathlib import Path

import pytest

from regalloc_ml import RegallocError, corpus
from regalloc_ml.cli.main import main
from regalloc_ml.commands.corpus.manifest import read_manifest

CONFIG = """
[packages]
tiny = {{ version = "1.0", sha256 = "{sha256}" }}

[projects.tiny]
split = "train"
package = "tiny"
sources = ["src/**/*.c"]
exclude = ["*/all.c"]
generated = {{ "config.h" = "#define FACTOR 3" }}
"""


def make_package(folder: Path) -> str:
    """Write tiny-1.0.tar.gz, and return its SHA-256."""
    for name in ("util.c", "deep/util.c", "all.c"):
        path = folder / "tiny-1.0/src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('#include "config.h"\nint scale(int x) { return FACTOR * x; }\n')
    with tarfile.open(folder / "tiny-1.0.tar.gz", "w:gz") as archive:
        archive.add(folder / "tiny-1.0", "tiny-1.0")
    return hashlib.sha256((folder / "tiny-1.0.tar.gz").read_bytes()).hexdigest()


def manifest(folder, sha256):
    (folder / "tiny.toml").write_text(CONFIG.format(sha256=sha256))
    return folder / "tiny.toml"


@pytest.mark.llvm
def test_it_downloads_captures_and_then_does_only_what_is_left(tmp_path, monkeypatch):
    sha256, output = make_package(tmp_path), tmp_path / "corpus"
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny/index.html").write_text(
        f'<a href="../tiny-1.0.tar.gz#sha256={sha256}">tiny-1.0.tar.gz</a>'
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        flags = ["--target=riscv64", "--level=Os", "--workers=1", f"--manifest={manifest(tmp_path, sha256)}"]
        try:
            assert main(["corpus", f"--output={output}", *flags]) == 0
        finally:
            server.shutdown()
    traces = output / "traces/riscv64-Os/train/tiny"
    assert sorted(path.name for path in traces.glob("*.trace")) == ["deep-util.trace", "util.trace"]

    (traces / "util.trace").unlink()
    bitcode = {path: path.stat().st_mtime_ns for path in output.glob("bitcode/*/*/*/*.bc")}
    (again,) = corpus(output, targets=["riscv64"], levels=["Os"], manifest=tmp_path / "tiny.toml", workers=1)
    assert (again.modules, again.captured) == (2, 1)
    assert len(bitcode) == 2 and {path: path.stat().st_mtime_ns for path in bitcode} == bitcode


@pytest.mark.llvm
def test_an_archive_that_is_not_the_pinned_one_is_refused(tmp_path):
    make_package(tmp_path)
    with pytest.raises(RegallocError, match="does not have the pinned SHA-256"):
        corpus(tmp_path / "corpus", manifest=manifest(tmp_path, "0" * 64), downloads=tmp_path)


def test_the_test_split_shares_no_package_with_the_others():
    splits = collections.defaultdict(set)
    for project in read_manifest().projects.values():
        splits[project.package].add(project.split)
    assert len(splits) >= 30 and splits["brotli"] == splits["lupa"] == {"test"}
    assert [package for package, own in splits.items() if "test" in own and len(own) > 1] == []
