"""The source is one design: no module imports itself round a circle, and a class's name means one thing."""

import ast
import collections
import graphlib
from pathlib import Path

import regalloc_ml


def test_no_class_name_is_used_twice():
    files = collections.defaultdict(list)
    for path in Path(regalloc_ml.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(path.name)
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_no_import_goes_round_a_circle():
    package = Path(regalloc_ml.__file__).parent
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    imports = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    inner = f"{node.module}.{alias.name}"
                    imports[name].add(inner if inner in files else node.module)
            elif isinstance(node, ast.Import):
                imports[name].update(alias.name for alias in node.names)
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= set(files)
