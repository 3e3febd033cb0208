"""Every tensor that LLVM's two advisors exchange with a model, declared once.

An observation is the raw bytes of its tensors, in declaration order, unpadded and native-endian. The
compiler's channel, the training log, the twin and the runners all use that one layout.
"""

import math
import struct
from typing import Final, NamedTuple

EVICT: Final = "evict"
PRIORITY: Final = "priority"

# One column for each register in the allocation order, and a last one for the range being allocated.
LLVM_COLUMNS: Final = 33

FLOAT: Final = "float"
INT64: Final = "int64_t"
ELEMENT_SIZES: Final = {
    FLOAT: 4,
    "double": 8,
    **{f"{sign}int{bits}_t": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class TensorSpec(NamedTuple):
    """A tensor's name, C element type and shape, as in the header of an MLGO log."""

    name: str
    type: str
    shape: tuple[int, ...]
    port: int = 0

    @property
    def size(self) -> int:
        """Bytes in an observation."""
        return math.prod(self.shape) * ELEMENT_SIZES[self.type]


class Feature(NamedTuple):
    """An input of a policy. One that is `per_column` has a value for every eviction candidate."""

    name: str
    type: str
    meaning: str
    per_column: bool = True

    def spec(self, columns: int = LLVM_COLUMNS) -> TensorSpec:
        return TensorSpec(self.name, self.type, (1, columns) if self.per_column else (1,))


EVICTION_FEATURES: Final = (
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
    Feature("weighed_indvars_by_max", FLOAT, "frequency of writes that are live out of a loop-exiting block"),
    Feature("hint_weights_by_max", FLOAT, "frequency of the copies that give them a hint"),
    Feature("start_bb_freq_by_max", FLOAT, "frequency of the block where the first interference starts"),
    Feature("end_bb_freq_by_max", FLOAT, "frequency of the block where the last interference ends"),
    Feature("hottest_bb_freq_by_max", FLOAT, "frequency of the hottest block that uses one"),
    Feature("liverange_size", FLOAT, "slots from the first start to the last end"),
    Feature("use_def_density", FLOAT, "the largest spill weight; NaN for an unspillable range"),
    Feature("max_stage", INT64, "the latest stage of an interference"),
    Feature("min_stage", INT64, "the earliest stage of an interference"),
    Feature("progress", FLOAT, "ranges in the queue over virtual registers at the start", per_column=False),
)

PRIORITY_FEATURES: Final = (
    Feature("li_size", INT64, "slots that the range covers", per_column=False),
    Feature("stage", INT64, "the range's stage", per_column=False),
    Feature("weight", FLOAT, "the range's spill weight; infinite if it is unspillable", per_column=False),
)

FEATURES: Final = {EVICT: EVICTION_FEATURES, PRIORITY: PRIORITY_FEATURES}
DECISIONS: Final = {
    EVICT: TensorSpec("index_to_evict", INT64, (1,)),
    PRIORITY: TensorSpec("priority", FLOAT, (1,)),
}
REWARD: Final = TensorSpec("reward", FLOAT, (1,))


def llvm_signature(decision: str) -> tuple[TensorSpec, ...]:
    """The tensors of one observation, as LLVM lays them out for `EVICT` or `PRIORITY`."""
    return tuple(feature.spec() for feature in FEATURES[decision])


_POSITIVE_NAN: Final = struct.pack("=I", 0x7FC0_0000)
_NEGATIVE_NAN: Final = struct.pack("=I", 0xFFC0_0000)


def canonical_nans(observation: bytes) -> bytes:
    """For hashing: the sign of a NaN depends on the host that divided infinity by itself."""
    return observation.replace(_NEGATIVE_NAN, _POSITIVE_NAN)
