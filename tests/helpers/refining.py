"""A policy that refines the heuristic's allocation, and fails if refining finds its own result wrong."""

from regalloc_ml.greedy.allocator import allocate
from regalloc_ml.policy.policy import Finished, Policy
from regalloc_ml.refine import refine
from regalloc_ml.scoring.work import WorkWeights


class Refining(Policy):
    name = "refining"
    searches = True

    def finish(self, function, options, weights):
        refinement = refine(function, allocate(function, options), WorkWeights(), 3, keep_size=False)
        assert "rejected" not in refinement.note, refinement.note
        return Finished(refinement.code, 0)


POLICY = Refining()
