"""The allocator's settings. The defaults are LLVM's, and only with them is the twin exact."""

from dataclasses import dataclass

from regalloc_ml.support.errors import RegallocError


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

    def __post_init__(self) -> None:
        # Without any eviction little can be allocated, and recoloring recurses on the machine's own stack.
        _require_within("interference_cutoff", self.interference_cutoff, 1, 2**31)
        _require_within("recoloring_depth", self.recoloring_depth, 0, 100)
        _require_within("recoloring_interferences", self.recoloring_interferences, 0, 2**31)
        _require_within("hint_split_threshold", self.hint_split_threshold, 0, 100)
        _require_within("register_limit", self.register_limit, 0, 2**31)


def _require_within(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        bound = f"at least {low}" if value < low else f"at most {high}"
        raise RegallocError(f"Options.{name} must be {bound}, not {value}")
