"""A finished allocation as a value of its own: the edits that turn a function into its allocated form."""

from regalloc_ml.plan.edits.decode import read_edits
from regalloc_ml.plan.edits.encode import write_edits
from regalloc_ml.plan.edits.layout import EditsError

__all__ = ["EditsError", "read_edits", "write_edits"]
