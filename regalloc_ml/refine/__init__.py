"""Improve any finished allocation under a cost model. `passes.py` teaches how."""

from regalloc_ml.refine.move import Move
from regalloc_ml.refine.passes import DEFAULT_EFFORT, Refinement, refine

__all__ = ["DEFAULT_EFFORT", "Move", "Refinement", "refine"]
