"""An allocator that refines the heuristic's allocation, and fails if refining finds its own result wrong."""

import regalloc_ml as ra
from regalloc_ml.refine import refine


class Refining(ra.Allocator):
    def allocate(self, function, settings, greedy):
        refinement = refine(function, greedy().code, ra.WorkWeights(), 3, keep_size=False)
        assert "rejected" not in refinement.note, refinement.note
        return ra.Outcome.of(function, refinement.code, settings.weights)


POLICY = Refining(name="refining")
