"""The features that several kinds of decision declare."""

from typing import Final

from regalloc_ml.features.tensor_spec import FLOAT, INT64, Feature

# In these features, this number stands for an infinite weight.
CAPPED_WEIGHTS: Final = {"use_density": 1e9, "heaviest_rival": 1e9}

# As `ranges.write_range` writes them.
RANGE_FEATURES: Final = tuple(
    Feature(name, element, meaning, per_column=False)
    for name, element, meaning in (
        ("li_size", INT64, "slots that the range covers"),
        ("stage", INT64, "the range's stage"),
        ("spans_blocks", INT64, "1 if it does not lie within one block"),
        ("is_piece", INT64, "1 if it was split from another"),
        ("is_rematerializable", INT64, "1 if it can be recomputed instead of reloaded"),
        ("class_size", INT64, "registers in its allocation order"),
        ("use_density", FLOAT, "its spill weight, at most 10^9"),
        ("read_frequency", FLOAT, "frequency of the instructions that read it"),
        ("write_frequency", FLOAT, "frequency of the instructions that write it"),
        ("induction_frequency", FLOAT, "frequency of the writes that are live out of a loop-exiting block"),
        ("copy_frequency", FLOAT, "frequency of the copies that give it a hint"),
        ("hottest_frequency", FLOAT, "frequency of the hottest block that uses it"),
        ("call_frequency", FLOAT, "frequency of the calls that it is live across"),
        ("covered_frequency", FLOAT, "frequency of all the instructions that it is live at"),
    )
)

# As `splits.Outlooks` writes them.
OUTLOOK_FEATURES: Final = (
    Feature("mask", INT64, "1 if the answer is possible, and differs from those before it"),
    Feature("opens_callee_saved", INT64, "1 if it counts on a register that the prologue does not save yet"),
    Feature("has_hint", INT64, "1 if the register that it counts on is a hint of the range"),
    Feature("reloads", FLOAT, "frequency of the reloads that it would need"),
    Feature("spills", FLOAT, "frequency of the spills that it would need"),
    Feature("copies", FLOAT, "frequency of the copies that it would need or leave"),
    Feature("cost_by_max", FLOAT, "the sum of those three, over the largest among the answers"),
    Feature("placed_share", FLOAT, "share of its use blocks, by frequency, that would be sure of a register"),
    Feature("compact_share", FLOAT, "share that would lie in the compact region, which has no register yet"),
)
