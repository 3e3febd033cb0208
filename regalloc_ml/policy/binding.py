"""The first release's import path for this name."""

from regalloc_ml.decisions.answers import Mask

__all__ = ["Mask"]
