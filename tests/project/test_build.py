"""Our passes over mypyc's IR keep Python's meaning: a small package gives the same results compiled and plain."""

import json
import os
import subprocess
import sys

import pytest
from episode_samples import ROOT

pytestmark = pytest.mark.needs("import mypyc", "cc")

# Each function that replaces something allocates again at once, so that a dangling reference would see other data.
SAMPLE = """
from collections.abc import Callable
from typing import final

from librt.vecs import append, extend, pop, vec
from mypy_extensions import i64


@final
class Leaf:
    def __init__(self, number: i64) -> None:
        self.number = number
        self.items = vec[i64]([number] * 3)


@final
class Tree:
    def __init__(self) -> None:
        self.leaf = Leaf(1)
        self.leaves = [Leaf(2)]
        self.rows = vec[vec[i64]]([vec[i64]([3] * 3)])

    def replace(self) -> None:
        self.leaf = Leaf(7)
        self.leaf = Leaf(8)

    def replace_indirectly(self) -> None:
        self.replace()

    def replace_items(self) -> None:
        for number in range(3):
            self.leaves[0] = Leaf(number + 7)
            self.rows[0] = vec[i64]([9] * 3)

    def item(self, index: i64) -> i64:
        return self.leaf.items[index]

    @property
    def half(self) -> float:
        return self.leaf.number / 2


def across_call(tree: Tree) -> i64:
    items = tree.leaf.items
    tree.replace_indirectly()
    return items[0]


def across_python(tree: Tree, callback: Callable[[], object]) -> i64:
    leaf = tree.leaf
    callback()
    return leaf.items[0]


def across_items(tree: Tree) -> i64:
    leaf = tree.leaves[0]
    row = tree.rows[0]
    tree.replace_items()
    return 10 * leaf.items[0] + row[0]


def across_loop(tree: Tree) -> i64:
    leaf = tree.leaf
    total: i64 = 0
    for _ in range(3):
        total += leaf.items[0]
        tree.replace()
    return total


def from_temporary() -> i64:
    items = Tree().leaf.items
    other = Leaf(9)
    return 10 * items[0] + other.number


def from_variable() -> i64:
    leaf = Leaf(1)
    items = leaf.items
    for number in range(3):
        leaf = Leaf(number + 7)
    return 10 * items[0] + leaf.number


def item_of(tree: Tree, index: i64) -> i64:
    held = vec[i64]([5] * 100)
    return tree.item(index) + held[index] - 5


def leaf_of(tree: Tree, index: i64) -> float:
    return float(tree.leaves[index].number) + tree.half


def reshape(count: i64, start: i64, end: i64) -> list[int]:
    items = vec[i64](capacity=count)
    for number in range(9):
        items = append(items, number)
    items = extend(pop(items)[0], items[start:end])
    return [item for item in extend(items, items)]
"""

CASES = """
import json, sys, traceback
from sample import hot

def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return [type(error).__name__, [entry.lineno for entry in traceback.extract_tb(error.__traceback__)]]

def tree_of(number):
    tree = hot.Tree()
    tree.leaf = hot.Leaf(number)
    return tree

def run():
    tree = hot.Tree()
    return {
        "borrowing": [
            hot.across_call(hot.Tree()),
            hot.across_python(tree, tree.replace),
            hot.across_items(hot.Tree()),
            hot.across_loop(hot.Tree()),
            hot.from_temporary(),
            hot.from_variable(),
        ],
        "indexes": [outcome(hot.item_of, tree_of(4), index) for index in (0, 2, -1, -3, 3, -4, 2**62, -(2**63))],
        "lists": [outcome(hot.leaf_of, tree, index) for index in (0, -1, 1, -2)],
        "error value": hot.item_of(tree_of(-113), 0),
        "callback": outcome(hot.across_python, tree, lambda: 1 / 0),
        "memory": [outcome(hot.reshape, count, 0, 0) for count in (2**60, -1)],
        "vecs": [hot.reshape(count, *ends) for count in (0, 40) for ends in ((1, 4), (-3, 99), (5, 2), (0, -1))],
    }

results = run()
blocks = []
for _ in range(3):
    for _ in range(200):
        run()
    blocks.append(sys.getallocatedblocks())
print(json.dumps({"file": hot.__file__, "growth": blocks[2] - blocks[1], "results": results}))
"""

BUILD = """
import shutil, sysconfig
from pathlib import Path
from build_support.builder import Builder

for name, library in Builder([Path("sample/hot.py")], Path("build")).build().items():
    shutil.copy(library, name.replace(".", "/") + sysconfig.get_config_var("EXT_SUFFIX"))
"""


def run(script, folder):
    variables = {"PYTHONPATH": str(ROOT), "PYTHONMALLOC": "debug", "MYPYC_OPT_LEVEL": "1"}
    if "build_support" in script:
        del variables["PYTHONMALLOC"]
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


def output(script, folder):
    finished = run(script, folder)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample" / "__init__.py").touch()
    (tmp_path / "sample" / "hot.py").write_text(SAMPLE)
    return tmp_path


def test_compiled_code_does_what_its_source_does_and_is_built_once(folder):
    plain = json.loads(output(CASES, folder))
    assert "hot.c" in output(BUILD, folder)
    compiled = json.loads(output(CASES, folder))
    assert plain["file"].endswith(".py") and compiled["file"].endswith(".so")
    assert compiled["results"] == plain["results"]
    assert compiled["results"]["borrowing"] == [1, 1, 23, 3, 19, 19]
    assert [kind for kind, _ in compiled["results"]["indexes"][4:]] == 4 * ["IndexError"]
    assert [kind for kind, _ in compiled["results"]["memory"]] == ["MemoryError", "ValueError"]
    assert compiled["growth"] < 100
    assert output(BUILD, folder) == ""


def test_another_mypy_is_refused(folder):
    finished = run(f"import mypy.version; mypy.version.__version__ = '9.9.9'\n{BUILD}", folder)
    assert "MypycChangedError" in finished.stderr and "not 9.9.9" in finished.stderr


def test_the_pinned_mypy_is_the_one_that_the_passes_expect():
    pin = next(line for line in (ROOT / "pyproject.toml").read_text().split('"') if line.startswith("mypy=="))
    assert (
        f'MYPY_VERSION: Final = "{pin.removeprefix("mypy==")}"'
        in (ROOT / "build_support/translate.py").read_text()
    )
