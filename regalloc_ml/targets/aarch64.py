"""AArch64: a COPY becomes a spill or a reload whatever the classes on its two sides."""

from typing import final

from mypy_extensions import i64

from regalloc_ml.targets.rules import TargetRules


@final
class AArch64Rules(TargetRules):
    def class_to_fold_copy(self, folded_class: i64, other_class: i64) -> i64:
        return other_class
