"""The first release's import path for these names."""

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import llvm_signature
from regalloc_ml.features.tensor_spec import TensorSpec

__all__ = ["EVICT", "PRIORITY", "TensorSpec", "llvm_signature"]
