"""ccache and ThinLTO's cache serve an object only for a policy that is sure to allocate as before."""

import shutil
from pathlib import Path

import pytest
from cc_runs import cc, run
from hazard_samples import BUSY
from policy_samples import random_model

import regalloc_ml as ra
from regalloc_ml.commands.cc.identity import cache_identity
from regalloc_ml.episode.allocator import as_allocator
from regalloc_ml.features.extra import ExtraFeature
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.llvm.launch.route import APPLY
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support import user_code
from regalloc_ml.support.files import bundled


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("regalloc_ml.support.user_imports._last_resort.folders", [])


def identity(policy, settings=None, notes=None):
    note = (notes if notes is not None else []).append
    return cache_identity(as_allocator(policy), settings, note, APPLY)


def advisor(setup, answer):
    lines = [
        "import regalloc_ml as ra",
        setup,
        f"def answer(seen):\n    {answer}",
        "mine = ra.Advisor(priority=answer)",
    ]
    Path("mine.py").write_text("\n".join(lines))
    return resolve_policy("mine.py:mine")


@pytest.mark.parametrize(
    ("setup", "answer", "cause"),
    [
        ("", "return float(open('w').read())", "`open`"),
        ("from io import open as get", "return float(get('w').read())", "io.open`"),
        ("from pathlib import Path\nW = Path('w')", "return W.stat().st_size", "pathlib"),
        ("import numpy as np", "return np.loadtxt('w')", "`loadtxt`"),
        ("from numpy import loadtxt as get", "return get('w')", "loadtxt`"),
        ("import os", "return float(os.environ['W'])", "`os`"),
        ("from os import environ", "return float(environ['W'])", "os."),
        ("", "import sqlite3; return len(sqlite3.connect('w').execute('').fetchall())", "`sqlite3`"),
        ("from subprocess import getoutput", "return float(getoutput('cat w'))", "subprocess"),
        ("", "return len(ra.resolve_policy('w').name)", "`regalloc_ml`"),
        ("import reader", "return reader.get()", "`open`"),
        ("", "import reader; return reader.get()", "`open`"),
        ("from reader import get\nimport functools\nget = functools.cache(get)", "return get()", "pickled"),
        (
            "class W:\n    def get(self): return open('w').read()\nget = W().get",
            "return float(get())",
            "`open`",
        ),
        ("", "return sum(float(line) for name in 'w' for line in open(name))", "`open`"),
    ],
)
def test_code_that_may_read_more_is_never_known(setup, answer, cause):
    Path("reader.py").write_text("def get(): return float(open('w').read())")
    policy, notes = advisor(setup, answer), []
    assert identity(policy, notes=notes) != identity(policy)
    assert cause in notes[0]


@pytest.mark.parametrize(
    ("setup", "answer"),
    [
        ("import math\nW = float(open('w').read())", "return W * math.sqrt(seen['li_size'])"),
        ("import numpy as np\nW = np.loadtxt('w', ndmin=1)", "return np.tanh(W).sum() * seen['li_size']"),
        ("from numpy import tanh, loadtxt\nW = loadtxt('w')", "import math; return math.sqrt(tanh(W))"),
        ("from table import W, scaled", "return scaled(W)"),
    ],
)
def test_code_that_only_computes_is_known_by_what_it_has_loaded(setup, answer, monkeypatch):
    def loaded(weight):
        Path("w").write_text(weight)
        Path("table.py").write_text("W = float(open('w').read())\ndef scaled(x): return 2 * x")
        # A file runs again only once its time has changed.
        monkeypatch.setattr(user_code, "_loaded", {})
        return advisor(setup, answer)

    first, notes = loaded("1"), []
    assert (identity(first, notes=notes), notes) == (identity(first), [])
    assert identity(loaded("1")) == identity(loaded("1")) != identity(loaded("2"))


@pytest.mark.parametrize("name", ["linear", "random:1", "search", "x86-64-full"])
def test_a_shipped_policy_is_known_under_any_settings(name):
    policy, work = resolve_policy(name), ra.Settings(weights=ra.WorkWeights())
    assert identity(policy) == identity(policy) != identity(policy, work) == identity(policy, work)


@pytest.mark.parametrize(
    "changed",
    [
        "package/search/loop.py",
        "package/cost/work.py",
        "package/greedy/allocator.py",
        "models/guide/guide.json",
    ],
)
def test_an_upgrade_of_any_source_or_shipped_model_changes_the_identity(changed, monkeypatch):
    search = resolve_policy("search")
    installed = identity(search)
    shutil.copytree(
        Path(ra.__file__).parent, "package", ignore=shutil.ignore_patterns("*.so", "*.pyc", "data")
    )
    shutil.copytree(bundled("models"), "models")
    monkeypatch.setattr("regalloc_ml.commands.cc.identity._PACKAGE", Path("package"))
    monkeypatch.setattr("regalloc_ml.commands.cc.identity.bundled", Path)
    assert identity(search) == installed
    Path(changed).write_bytes(Path(changed).read_bytes().swapcase())
    assert identity(search) != installed


def test_a_users_search_is_not_known_by_its_name():
    class Searching(ra.Allocator):
        def allocate(self, function, settings, greedy):
            return Path("w").read_text()

    assert identity(Searching()) != identity(Searching())


def test_a_network_is_known_by_the_code_of_its_features(monkeypatch):
    monkeypatch.setattr("regalloc_ml.decisions.extra_features._declared", declared := {})
    signature = (*llvm_signature("priority"), TensorSpec("mine", FLOAT, (1,)))
    policy = FrozenPolicy("", [random_model("priority", signature=signature)])

    def with_feature(compute):
        declared["mine"] = ExtraFeature("mine", "", compute)
        return identity(policy), identity(policy)

    one, two = with_feature(lambda column: 1), with_feature(lambda column: 2)
    assert one[0] == one[1] != two[0]
    assert len(set(with_feature(lambda column: len(Path("w").read_text())))) == 2


@pytest.mark.parametrize(
    "cache",
    [
        pytest.param("ccache", marks=pytest.mark.needs("ccache")),
        pytest.param("thinlto", marks=pytest.mark.needs("ld.lld-22")),
    ],
)
def test_a_build_follows_a_file_that_the_policy_reads(llvm, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    Path("busy.c").write_text(BUSY)
    advisor("", "return 1e6 + float(open('sign').read()) * seen['li_size']")
    plain = [llvm.clang, "-O2", "-c", "busy.c", "-o", "out"]
    cached = ["ccache", *plain]
    if cache == "thinlto":
        run(llvm.clang, "-O2", "-fPIC", "-flto=thin", "-c", "busy.c", check=True)
        plain = [
            llvm.clang,
            "-O2",
            "-flto=thin",
            "-fuse-ld=lld",
            "-shared",
            "-nostdlib",
            "busy.o",
            "-o",
            "out",
        ]
        cached = [*plain, "-Wl,--thinlto-cache-dir=cache"]

    def built(command, sign):
        Path("sign").write_text(sign)
        cc("mine.py:mine", *command, check=True)
        return Path("out").read_bytes()

    assert built(cached, "1") != built(cached, "-1") == built(plain, "-1")
