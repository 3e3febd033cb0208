"""The cache of native code: damage is mended, a home is not needed, and nobody else may write to it."""

import os
import tempfile
from pathlib import Path

import pytest
from episode_samples import PARSER
from processes import ending, running

from regalloc_ml.support.cache import NoCacheError, cached_library
from regalloc_ml.support.errors import RegallocError


@pytest.fixture(autouse=True)
def without_a_named_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("REGALLOC_ML_CACHE", "XDG_CACHE_HOME", "REGALLOC_ML_RUNNER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))


def library():
    return cached_library("plugin", "name", lambda: b"content")


def allocate_natively():
    with running("allocate", PARSER, "--policy=linear", "--workers=1") as process:
        status, messages = ending(process)
    assert status == 0 and "eviction: native" in messages


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"cont"),
        lambda path: path.write_bytes(b"c0ntent"),
        lambda path: path.unlink(),
        lambda path: path.with_suffix(".sha256").write_bytes(b""),
        lambda path: path.with_suffix(".sha256").unlink(),
    ],
)
def test_what_is_damaged_is_built_again_and_only_that(damage):
    path = library()
    assert cached_library("plugin", "name", lambda: b"again").read_bytes() == b"content"
    damage(path)
    assert cached_library("plugin", "name", lambda: b"again").read_bytes() == b"again"
    assert sorted(os.listdir(path.parent)) == ["name.sha256", "name.so"]


@pytest.mark.needs("cc")
def test_a_cut_runner_does_not_kill_later_runs():
    allocate_natively()
    (built,) = Path("home").rglob("*.so")
    os.truncate(built, 5000)
    allocate_natively()


@pytest.mark.needs("cc")
def test_a_network_runs_natively_without_a_home_to_write_to(monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    allocate_natively()
    assert len(list(Path("scratch").glob(f"regalloc-ml-cache-{os.getuid()}/policies/*.so"))) == 1


def test_a_read_only_cache_serves_what_it_has(monkeypatch, tmp_path):
    path = library()
    monkeypatch.setattr(os, "access", lambda folder, _: not folder.is_relative_to(tmp_path / "home"))
    assert library() == path
    assert cached_library("plugin", "other", bytes).is_relative_to(tmp_path / "scratch")


def test_with_no_place_at_all_a_network_runs_in_numpy(monkeypatch):
    from regalloc_ml.policy.network import library as runners
    from regalloc_ml.search.registry import resolve_policy

    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    with pytest.raises(NoCacheError, match="set REGALLOC_ML_CACHE"):
        library()
    monkeypatch.setattr(runners, "_load", runners._load.__wrapped__)
    assert "eviction: numpy" in resolve_policy("linear").describe()


def test_a_named_cache_that_cannot_be_written_is_an_error(monkeypatch):
    monkeypatch.setenv("REGALLOC_ML_CACHE", f"{os.devnull}/cache")
    with pytest.raises(RegallocError, match=r"cannot keep a cache in /dev/null/cache \(Not a directory\)"):
        library()


@pytest.mark.parametrize("opened", ["cache", "cache/plugin"])
def test_a_cache_that_others_can_change_is_refused(monkeypatch, tmp_path, opened):
    monkeypatch.setenv("REGALLOC_ML_CACHE", "cache")
    assert library().parent == tmp_path / "cache" / "plugin"
    Path(opened).chmod(0o777)
    with pytest.raises(RegallocError, match="other users can write"):
        library()


def test_a_link_in_the_place_of_the_temporary_cache_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", os.devnull)
    Path(f"scratch/regalloc-ml-cache-{os.getuid()}").symlink_to(tmp_path)
    with pytest.raises(RegallocError, match="other users can write"):
        library()
