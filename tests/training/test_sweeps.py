"""`train_with_gin` keeps each run's bindings to itself."""

import gin
import numpy as np
import pytest
from toy_functions import crowded
from training_samples import run as _needs_tensorflow  # noqa: F401

import regalloc_ml as ra


@gin.configurable
def swept_step(size=0):
    return size


@gin.configurable
class SweptMethod(ra.Method):
    def run_round(self, random):
        return {"size": swept_step()}


@pytest.fixture
def base(tmp_path):
    ra.write_trace([crowded("f", 7), crowded("g", 8)], tmp_path / "toys.trace")
    (tmp_path / "base.gin").write_text(
        f"Data.traces = ['{tmp_path}/toys.trace']\nTraining.start = 'linear'\nTraining.stages = [@Custom()]\n"
        "Custom.method = @SweptMethod\nCustom.rounds = 2\n"
    )
    yield tmp_path / "base.gin"
    gin.clear_config()


def test_interleaved_runs_and_their_caller_keep_their_own_bindings(tmp_path, base):
    gin.parse_config("swept_step.size = 9")
    gin.finalize()
    one = ra.train_with_gin(tmp_path / "one", base, {"swept_step.size": np.int64(1)}, cost="work", workers=1)
    other = ra.train_with_gin(tmp_path / "other", [base], "Training.seed = 4", workers=1)
    sizes = [
        (a.metrics.get("size"), b.metrics.get("size"), swept_step()) for a, b in zip(one, other, strict=True)
    ]
    assert sizes == [(None, None, 9), (1, 0, 9), (1, 0, 9)] and gin.config_is_locked()
    texts = [(tmp_path / name / "config.gin").read_text() for name in ("one", "other")]
    assert "size = 1" in texts[0] and "WorkWeights" in texts[0]
    assert "size" not in texts[1] and "WorkWeights" not in texts[1]
    # A finished run has no rounds left, and still has its result.
    assert not list(ra.train_with_gin(tmp_path / "other", tmp_path / "other/config.gin", workers=1))
    assert ra.best_round(tmp_path / "other").rounds == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bindings": {"Custom.round": 1}}, "round"),
        ({"cost": "speed"}, "speed"),
        ({"gin_files": "no.gin"}, "no.gin"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_bound(tmp_path, base, options, cause):
    gin.clear_config()
    with pytest.raises(ra.RegallocError, match=cause):
        next(ra.train_with_gin(tmp_path / "run", **{"gin_files": base, **options}))
    assert not gin.config_str().strip() and not (tmp_path / "run").exists()
