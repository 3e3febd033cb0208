"""When `tune` writes its plan."""

import pytest
from episode_samples import PARSER

from regalloc_ml.commands import tune as tuning
from regalloc_ml.plan.storage import PLAN_FILE, load_plan
from regalloc_ml.trace.files import read_trace


@pytest.mark.parametrize("always", [False, True])
def test_the_clock_decides_how_often_and_not_the_number_of_groups(tmp_path, monkeypatch, always):
    saved = []
    monkeypatch.setattr(tuning, "_GROUP_COST", 1)
    monkeypatch.setattr(tuning, "_SAVE_SECONDS", 0 if always else 1e9)
    monkeypatch.setattr(tuning, "_SAVE_SHARE", float("inf"))
    monkeypatch.setattr(tuning, "save_plan", lambda entries, folder: saved.append(len(entries)))
    tuning.tune(PARSER, tmp_path, 0, workers=1)
    count = len(read_trace(PARSER))
    assert saved == (list(range(1, count + 1)) if always else [count])


def test_ctrl_c_keeps_what_was_found_and_a_rerun_completes_it(tmp_path, monkeypatch):
    search, calls = tuning.TuningTask.__call__, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return search(*arguments)

    monkeypatch.setattr(tuning.TuningTask, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tuning.tune(PARSER, tmp_path / "broken", 2, workers=1)
    assert len(load_plan(tmp_path / "broken")) == 3
    for name in ("broken", "whole"):
        tuning.tune(PARSER, tmp_path / name, 2, workers=1)
    assert (tmp_path / "broken" / PLAN_FILE).read_bytes() == (tmp_path / "whole" / PLAN_FILE).read_bytes()
