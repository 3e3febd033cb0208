"""NONE is -1, which as an index would silently take the last item."""

import subprocess
import sys

from episode_samples import ROOT

# In a process of its own, since it loads the package from its source, with a test before every index of refining.
_SCRIPT = """
import ast, sys
from importlib.machinery import SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path


class Checked(ast.NodeTransformer):
    def visit_Subscript(self, node):
        self.generic_visit(node)
        # A literal -1 does mean the last item.
        if not isinstance(node.slice, ast.Slice | ast.Tuple | ast.UnaryOp):
            node.slice = ast.copy_location(ast.Call(ast.Name("checked", ast.Load()), [node.slice], []), node)
        return node


def checked(index):
    assert type(index) is not int or index >= 0
    return index


class Loader(SourceFileLoader):
    def exec_module(self, module):
        tree = ast.fix_missing_locations(Checked().visit(ast.parse(Path(self.path).read_text())))
        module.checked = checked
        exec(compile(tree, self.path, "exec"), vars(module))


class Finder:
    def find_spec(self, name, path=None, target=None):
        if name.startswith("regalloc_ml.") and (source := Path(path[0], name.rpartition(".")[2] + ".py")).exists():
            loader = Loader if name.startswith("regalloc_ml.refine.") else SourceFileLoader
            return spec_from_file_location(name, source, loader=loader(name, str(source)))
        return None


sys.meta_path.insert(0, Finder())
import regalloc_ml as ra
from regalloc_ml.greedy.allocator import allocate
from regalloc_ml.refine import refine

function = ra.read_trace(sys.argv[1]).function("lz_expand")
code = allocate(function)
added = range(len(function.code.form), len(code.form))
assert any(code.slot[row] >= 0 and code.origin[row] >= 0 for row in added), "no constant is stored to a slot"
refinement = refine(function, code, ra.WorkWeights(), 2)
assert refinement.after < refinement.before and not refinement.note
"""


def test_refining_uses_no_negative_index():
    command = [sys.executable, "-c", _SCRIPT, ROOT / "traces/x86-64/compressor.trace"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
