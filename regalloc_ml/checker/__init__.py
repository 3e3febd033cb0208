"""Prove that an allocated function computes what its input does, trusting nothing that the allocator says."""

from regalloc_ml.checker.errors import CheckError, InheritedFaultError
from regalloc_ml.checker.proof import check

__all__ = ["CheckError", "InheritedFaultError", "check"]
