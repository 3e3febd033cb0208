"""The import paths that released manuals show keep working, and no module imports itself round a circle."""

import ast
import graphlib
import pkgutil
from pathlib import Path

import pytest

import regalloc_ml

FIRST_RELEASE = {
    "checker": "check CheckError",
    "features.specs": "EVICT llvm_signature",
    "greedy.allocator": "allocate",
    "llvm.channel": "run_compiler",
    "llvm.launcher": "launch",
    "logs.writer": "answer_bytes log_features write_log",
    "machine.printer": "format_function format_instruction",
    "policy.binding": "Mask",
    "policy.seeded": "SamplingEvictionRunner SamplingPriorityRunner",
    "trace.builder": "FunctionBuilder BuildError",
    "trace.files": "find_traces read_trace write_trace",
    "training.config": "Data Forking Training",
}


@pytest.mark.parametrize("module", FIRST_RELEASE)
def test_a_path_of_the_first_release_works(module):
    for name in FIRST_RELEASE[module].split():
        assert pkgutil.resolve_name(f"regalloc_ml.{module}:{name}")


def test_the_first_releases_training_loop_is_the_public_one():
    pytest.importorskip("tensorflow")
    from regalloc_ml.training.loop import train

    assert train is regalloc_ml.train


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
