"""The allocator's settings. The defaults are LLVM's, and only with them is the twin exact."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    # A register with this many interferences in one unit is not considered for eviction.
    interference_cutoff: int = 10
    recoloring_depth: int = 5
    recoloring_interferences: int = 8
    # Blocks that growing one region may look at.
    region_budget: int = 10_000
    # A split around a hinted register must cost less than this percentage of the copies that it saves.
    hint_split_threshold: int = 75
    # A rematerializable range with more segments than this is not split into regions.
    huge_range_segments: int = 5000
    # Allocate from only the first so many registers of each class; 0 for all. Like LLVM's -stress-regalloc.
    register_limit: int = 0
