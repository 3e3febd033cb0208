"""The two decisions that LLVM itself puts to a model, and the features that it shows. MLGO fixes these."""

from typing import Final

from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature, TensorSpec
from regalloc_ml.support.errors import RegallocError

EVICT: Final = "evict"
PRIORITY: Final = "priority"

LLVM_FEATURES: Final = {
    EVICT: (
        Feature("mask", INT64, "1 if the column may be chosen"),
        Feature("is_free", INT64, "1 if nothing interferes in this register"),
        Feature("nr_urgent", FLOAT, "interferences that only an urgent eviction may remove"),
        Feature("nr_broken_hints", FLOAT, "interferences that sit in their preferred register"),
        Feature("is_hint", INT64, "1 if the register is a hint of the range being allocated"),
        Feature("is_local", INT64, "interferences within one block that have no other register to move to"),
        Feature("nr_rematerializable", FLOAT, "interferences that can be recomputed instead of reloaded"),
        Feature("nr_defs_and_uses", FLOAT, "operands that name the interferences"),
        Feature("weighed_reads_by_max", FLOAT, "frequency of the instructions that only read them"),
        Feature("weighed_writes_by_max", FLOAT, "frequency of the instructions that only write them"),
        Feature("weighed_read_writes_by_max", FLOAT, "frequency of the instructions that do both"),
        Feature(
            "weighed_indvars_by_max", FLOAT, "frequency of writes that are live out of a loop-exiting block"
        ),
        Feature("hint_weights_by_max", FLOAT, "frequency of the copies that give them a hint"),
        Feature("start_bb_freq_by_max", FLOAT, "frequency of the block where the first interference starts"),
        Feature("end_bb_freq_by_max", FLOAT, "frequency of the block where the last interference ends"),
        Feature("hottest_bb_freq_by_max", FLOAT, "frequency of the hottest block that uses one"),
        Feature("liverange_size", FLOAT, "slots from the first start to the last end"),
        Feature("use_def_density", FLOAT, "the largest spill weight; NaN for an unspillable range"),
        Feature("max_stage", INT64, "the latest stage of an interference"),
        Feature("min_stage", INT64, "the earliest stage of an interference"),
        Feature(
            "progress", FLOAT, "ranges in the queue over virtual registers at the start", per_column=False
        ),
    ),
    PRIORITY: (
        Feature("li_size", INT64, "slots that the range covers", per_column=False),
        Feature("stage", INT64, "the range's stage", per_column=False),
        Feature("weight", FLOAT, "the range's spill weight; infinite if it is unspillable", per_column=False),
    ),
}


def llvm_signature(decision: str) -> tuple[TensorSpec, ...]:
    """The tensors of one observation of `EVICT` or `PRIORITY`, as LLVM lays them out."""
    if decision not in LLVM_FEATURES:
        raise RegallocError(f"LLVM asks only {' and '.join(LLVM_FEATURES)} decisions, not {decision!r:.80}")
    return tuple(feature.spec() for feature in LLVM_FEATURES[decision])
