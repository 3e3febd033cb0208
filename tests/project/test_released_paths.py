"""The import paths that the released manual shows keep working."""

import pkgutil

import pytest

import regalloc_ml

SHOWN = {
    "checker": "check CheckError",
    "features.specs": "EVICT llvm_signature",
    "greedy.allocator": "allocate",
    "llvm.channel": "run_compiler",
    "logs.writer": "answer_bytes log_features write_log",
    "machine.printer": "format_function format_instruction",
    "policy.binding": "Mask",
    "policy.seeded": "SamplingRunner",
    "refine": "refine",
    "trace.builder": "FunctionBuilder BuildError",
    "trace.files": "find_traces read_trace write_trace",
    "training.config": "Data Forking Training",
}


@pytest.mark.parametrize("module", SHOWN)
def test_a_path_that_the_manual_shows_works(module):
    for name in SHOWN[module].split():
        assert pkgutil.resolve_name(f"regalloc_ml.{module}:{name}")


@pytest.mark.needs("import tensorflow")
def test_the_training_loop_is_the_public_one():
    from regalloc_ml.training.loop import train

    assert train is regalloc_ml.train
