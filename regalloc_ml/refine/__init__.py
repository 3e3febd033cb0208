"""Improve any finished allocation under a cost model. `refiner.py` teaches how."""

from regalloc_ml.refine.moves import Move
from regalloc_ml.refine.refiner import DEFAULT_EFFORT, Refinement, refine

__all__ = ["DEFAULT_EFFORT", "Move", "Refinement", "refine"]
