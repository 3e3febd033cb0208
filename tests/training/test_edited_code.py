"""A resumed run notices a change in the user's code, and only a change."""

import itertools
import os
import shutil
import subprocess
import sys

import pytest
from training_samples import FEW, run

import regalloc_ml as ra
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.support.code_digest import code_digest
from regalloc_ml.support.user_code import load_reference

MINE = """
import functools
import pathlib

import regalloc_ml as ra
import helper

LIMITS = {"most": 1000}
NAMES = {"a", "b", "c"}
DATA = pathlib.Path(__file__).with_name("factor.txt")
cache = {}
calls = 0


class Scale:
    def __init__(self, by):
        self.by = by

    def __call__(self, value):
        return value * self.by


scale = Scale(2)


@functools.cache
def capped(count):
    return min(count, LIMITS["most"], 7777)


@ra.feature("edited")
def edited(column):
    global calls
    import late

    calls += 1
    count = cache.setdefault(len(column.ranges), capped(len(column.ranges)))
    return scale(count) + helper.extra() + late.MORE + len(NAMES) * float(DATA.read_text())


def unrelated():
    return "unused"


def dense(inputs):
    import keras

    return keras.layers.Dense(1, use_bias=True)(inputs["rows"])


class Idle(ra.Method):
    def run_round(self, random):
        return {"cost": 0.5}


teacher = ra.Advisor(lambda seen: seen.legal[0])


class Lenient(ra.Allocator):
    def teach(self, start, settings, kinds):
        return (self.policy if len(kinds) < 99 else None), {}


allocator = Lenient(name="lenient")

KIND = ra.declare_decision(
    ra.DecisionKind(
        "edited_kind",
        "edited kind",
        (ra.Feature("size", "float", "", per_column=False),),
        ra.Number("amount", 0, 9),
        ra.RangeRule(lambda state, interval: {"size": 3.0}, lambda state, interval: 4.0),
    )
)
"""
_VERSIONS = itertools.count(1)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    # An import within a function is refused where an earlier test's folder has that module too.
    monkeypatch.setattr("regalloc_ml.support.user_imports._last_resort.folders", [])
    folder = tmp_path / "code"
    folder.mkdir()
    files = {
        "mine.py": MINE,
        "helper.py": "def extra():\n    return 1\n",
        "late.py": "MORE = 1\n",
        "factor.txt": "1",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / "mine.py"


def edit(mine, name, old, new):
    path = mine.with_name(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    # Python and `load_reference` go by the time, which may not have moved on.
    for each in (path, mine):
        os.utime(each, (version := next(_VERSIONS), version))


def digest(mine):
    return code_digest(load_reference(f"{mine}:edited").compute)


@pytest.mark.parametrize(
    ("name", "old", "new", "matters"),
    [
        ("mine.py", "7777", "7778", True),
        ("mine.py", "1000", "1001", True),
        ("mine.py", "Scale(2)", "Scale(3)", True),
        ("mine.py", "value * self.by", "value + self.by", True),
        ("helper.py", "1", "2", True),
        ("late.py", "1", "2", True),
        ("mine.py", "    global calls", '    """Words."""\n\n    # More.\n    global calls', False),
        ("mine.py", '"unused"', '"other"', False),
    ],
)
def test_a_digest_follows_what_the_code_reaches(mine, name, old, new, matters):
    before = digest(mine)
    edit(mine, name, old, new)
    assert (digest(mine) != before) == matters


def test_a_digest_is_the_same_in_another_process_and_folder(mine, tmp_path):
    edit(mine, "mine.py", "ra.Method", "object")
    moved = shutil.copytree(mine.parent, tmp_path / "moved")
    code = (
        "import sys, regalloc_ml.support.code_digest as d, regalloc_ml.support.user_code as u; "
        "print(d.code_digest(u.load_reference(sys.argv[1]).compute))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, f"{moved}/mine.py:edited"], text=True)
    assert printed.strip() == digest(mine)


def tiny(rounds):
    return ra.Evolution(rounds=rounds, perturbations=2)


def with_feature(mine, rounds):
    return tiny(rounds), {"settings": ra.Settings(features=[f"{mine}:edited"])}


def with_kind(mine, rounds):
    return tiny(rounds), {"settings": ra.Settings(decisions=[f"{mine}:KIND"])}


def with_factory(mine, rounds):
    return tiny(rounds), {"networks": ra.Networks(f"{mine}:dense")}


def with_method(mine, rounds):
    return ra.Custom(method=f"{mine}:Idle", rounds=rounds), {}


def with_teacher(mine, rounds):
    return ra.Cloning(teacher=f"{mine}:teacher", rounds=rounds, steps=1), {}


def with_allocator(mine, rounds):
    return ra.Cloning(teacher=f"{mine}:allocator", rounds=rounds, steps=1), {}


@pytest.mark.parametrize(
    ("configure", "name", "old", "new", "cause"),
    [
        (with_feature, "mine.py", "7777", "7778", "the code of the feature 'edited'"),
        (with_feature, "factor.txt", "1", "2", "what the feature 'edited' gives for evict"),
        (with_kind, "mine.py", "4.0", "5.0", "the code of the decision 'edited_kind'"),
        (with_factory, "mine.py", "use_bias=True", "use_bias=False", "the code of the factory for evict"),
        (with_method, "mine.py", "0.5", "0.25", "the code of stage 1's method"),
        (with_teacher, "mine.py", "legal[0]", "legal[-1]", "the code of stage 1's teacher"),
        (with_allocator, "mine.py", "< 99", "< 98", "the code of stage 1's allocator"),
    ],
)
def test_a_run_resumes_until_its_code_is_edited(mine, tmp_path, configure, name, old, new, cause):
    def numbers(rounds):
        stage, fields = configure(mine, rounds)
        return [each.number for each in run(tmp_path / "run", stage, **fields)]

    assert (numbers(1), numbers(2)) == ([0, 1], [2])
    edit(mine, name, old, new)
    with pytest.raises(ra.RegallocError, match=f"^{cause} has changed since the run"):
        numbers(3)
    edit(mine, name, new, old)
    assert numbers(3) == [3]


def test_a_replaced_teacher_or_log_is_noticed(tmp_path):
    source = tmp_path / "source"
    for name, write in (
        ("teacher", lambda policy: save_policy(ra.resolve_policy(policy), source, overwrite=True)),
        ("logs", lambda policy: ra.collect(FEW[0], source, policy, overwrite=True, workers=1)),
    ):
        stage = ra.Cloning(rounds=1, steps=1, **{name: str(source)})
        write("linear")
        run(tmp_path / name, stage)
        write("x86-64")
        with pytest.raises(ra.RegallocError, match=f"stage 1's {name} has changed"):
            run(tmp_path / name, stage)
