"""The first release's place for `launch`."""

from regalloc_ml.workflows.cc.launch import launch

__all__ = ["launch"]
