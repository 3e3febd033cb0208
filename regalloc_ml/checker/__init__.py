"""Prove that an allocated function computes what its input does, trusting nothing that the allocator says."""

from regalloc_ml.checker.errors import CheckError
from regalloc_ml.checker.proof import check

__all__ = ["CheckError", "check"]
