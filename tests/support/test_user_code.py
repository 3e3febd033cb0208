"""A user's file imports the files beside it: here, in workers, and on nodes that have none of them."""

import shutil
import subprocess
import sys

import pytest
from episode_samples import crowded, write_module

from regalloc_ml import RegallocError, Settings, allocate, resolve_policy
from regalloc_ml.support import user_imports
from regalloc_ml.support.user_code import load_reference
from regalloc_ml.support.workers import local
from regalloc_ml.support.workers.shipping import pack_task

FILES = {
    "helper.py": "import other\nBASE = 1\ndef value(): return other.more()\n",
    "other.py": "import helper\ndef more(): return helper.BASE + 6\n",
    "late.py": "def value():\n    import helper\n    return helper.value()\n",
    "package/__init__.py": "def value():\n    from .inner import SEVEN\n    return SEVEN\n",
    "package/inner.py": "SEVEN = 7\n",
    "bare/inner.py": "class Seven:\n    value = 7\n",
}
# Each defines a function that returns 7.
USES = {
    "from": "from helper import value as seven\n",
    "circular": "import helper\ndef seven(): return helper.value()\n",
    "late": "def seven():\n    import late\n    return late.value()\n",
    "package": "from package import value as seven\n",
    "no-init": "import bare.inner\ndef seven(): return bare.inner.Seven().value\n",
    "late-no-init": "def seven():\n    from bare import inner\n    return inner.Seven.value\n",
}


@pytest.fixture(autouse=True)
def forget_folders(monkeypatch):
    monkeypatch.setattr(user_imports._last_resort, "folders", [])
    yield
    for name in list(sys.modules):
        if name.partition(".")[0] in ("helper", "other", "late", "package", "bare"):
            del sys.modules[name]


def write(folder, main, files=FILES):
    for name, text in {**files, "main.py": main}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "main.py"


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("use", USES)
def test_neighbours_reach_a_fresh_process(tmp_path, use, is_remote):
    seven = load_reference(f"{write(tmp_path / 'mine', USES[use])}:seven")
    packed = pack_task(seven, with_modules=is_remote)
    assert seven() == 7
    if is_remote:
        shutil.rmtree(tmp_path / "mine")
    code = "import sys, regalloc_ml.support.workers.shipping as s; print(s.unpack_task(sys.stdin.buffer.read())())"
    finished = subprocess.run([sys.executable, "-c", code], input=packed, capture_output=True)
    assert (finished.stdout, finished.stderr) == (b"7\n", b"")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_advisor_and_a_feature_use_their_neighbours_in_workers(tmp_path, monkeypatch, method):
    monkeypatch.setattr(local, "start_method", lambda: method)
    main = write(
        tmp_path,
        "import regalloc_ml as ra\nfrom helper import value\n"
        "@ra.feature('seven')\ndef seven(column):\n    import late\n    return late.value()\n"
        "mine = ra.Advisor(lambda seen: None if seen['seven'].max() == value() else 999)\n",
    )
    traces = [write_module(tmp_path / "one.trace", crowded("f"), crowded("g", 9))]
    settings = Settings(features=[f"{main}:seven"])
    results = list(allocate(traces, resolve_policy(f"{main}:mine"), settings=settings, workers=2))
    assert [(result.error, result.decisions > 0) for result in results] == [(None, True)] * 2


def test_two_folders_each_get_their_own_helper(tmp_path):
    main = (
        "import helper\ndef early(): return helper.N\ndef late():\n    import helper\n    return helper.N\n"
    )
    first, second = (
        write(tmp_path / f"v{number}", main, {"helper.py": f"N = {number}"}) for number in (1, 2)
    )
    assert load_reference(f"{first}:late")() == 1
    assert [load_reference(f"{path}:early")() for path in (first, second)] == [1, 2]
    with pytest.raises(RegallocError, match=r"v1 and .*v2 each have a module helper"):
        load_reference(f"{second}:late")()
    with pytest.raises(RegallocError, match="No module named 'helper'"):
        load_reference(f"{write(tmp_path / 'v3', main, {})}:early")


def test_a_neighbour_wins_over_the_callers_module_but_hides_no_library(tmp_path, monkeypatch):
    write(tmp_path / "caller", "", {"helper.py": "N = 1"})
    monkeypatch.syspath_prepend(tmp_path / "caller")
    callers = __import__("helper")
    files = {"helper.py": "N = 2", "colorsys.py": "1 / 0", "numpy.py": "1 / 0", "regalloc_ml.py": "1 / 0"}
    main = write(tmp_path / "mine", "import colorsys, numpy, regalloc_ml\nfrom helper import N\n", files)
    assert load_reference(f"{main}:N") == 2
    assert sys.modules["helper"] is callers
