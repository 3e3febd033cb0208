"""Stopping a compiler and its children."""

import os

from regalloc_ml.support.process import supervise

SLOW_CHILD = """
trap 'sleep 0.2; rm partial; exit' HUP TERM
touch partial; echo > ready
while :; do sleep 0.05; done
"""


def test_a_child_that_outlives_the_driver_may_remove_its_partial_output(tmp_path):
    os.mkfifo(tmp_path / "ready")
    with supervise() as supervisor:
        supervisor.start(["sh", "-c", 'sh -c "$0" & wait', SLOW_CHILD], cwd=tmp_path)
        (tmp_path / "ready").read_bytes()
        assert (tmp_path / "partial").exists()
    assert not (tmp_path / "partial").exists()
