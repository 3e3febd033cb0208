"""tools/retrain.py, without the hours that its training takes."""

from pathlib import Path

import pytest
import retrain

from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.support.files import bundled
from regalloc_ml.training.seen import seen_by


@pytest.mark.parametrize("ending", ["", "-full"])
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_a_shipped_model_has_seen_the_splits_that_its_gin_file_names(target, ending):
    training, validation = retrain.data_of(bundled("configs") / f"{target}{ending}.gin")
    assert {each.name for each in training} == {"train"} and {each.name for each in validation} == {
        "validation"
    }
    assert all(each.parent.name.startswith(target) for each in (*training, *validation))
    seen = seen_by(load_policy(bundled("models") / f"{target}{ending}"))
    assert seen.training.splits >= {f"{each.parent.name}/train" for each in training}


def test_it_builds_each_folder_with_the_right_command(monkeypatch):
    commands = []
    monkeypatch.setattr(retrain, "regalloc_ml", commands.append)
    for folder in ("traces/x86-64-O2", "traces/x86-64-Os", "programs/riscv64-O2-profile"):
        retrain.build(Path("corpus", folder, "train"), [])
    whole, quick, profiled = map(set, commands)
    assert {"corpus", "--project=lightgbm", "--level=O2"} <= whole and "--project=lua" not in whole
    assert "--project=pcre2" in quick and "--project=lightgbm" not in quick
    assert {
        "benchmark",
        "--profile",
        "--split=train",
        "--target=riscv64",
        "--capture=corpus/programs",
    } <= profiled
