# LLVM's counterpart: the options in RegAllocGreedy.cpp and RegAllocEvictionAdvisor.cpp.
"""The allocator's settings. One left at its default follows the -mllvm option that the trace was captured with."""

from dataclasses import dataclass, replace
from typing import Final

from regalloc_ml.support.errors import RegallocError

_MAX_DEPTH: Final = 100
_FIELDS_BY_LLVM_NAME: Final = {
    "regalloc-eviction-max-interference-cutoff": "interference_cutoff",
    "lcr-max-depth": "recoloring_depth",
    "lcr-max-interf": "recoloring_interferences",
    "grow-region-complexity-budget": "region_budget",
    "split-threshold-for-reg-with-hint": "hint_split_threshold",
    "huge-size-for-split": "huge_range_segments",
}


@dataclass(frozen=True)
class Options:
    """Greedy's limits. The defaults are LLVM's.

    Attributes:
        interference_cutoff: A register with this many interferences in one unit is not considered for eviction.
        recoloring_depth: How deep last-chance recoloring may recurse.
        recoloring_interferences: It leaves a register with this many interferences in one unit alone.
        region_budget: Blocks that growing one region may look at.
        hint_split_threshold: A split around a hint must cost less than this percentage of the copies that it saves.
        huge_range_segments: A rematerializable range with more segments than this is not split into regions.
        register_limit: Use only the first so many registers of each class, as -stress-regalloc does; 0 for all.
    """

    interference_cutoff: int = 10
    recoloring_depth: int = 5
    recoloring_interferences: int = 8
    region_budget: int = 10_000
    hint_split_threshold: int = 75
    huge_range_segments: int = 5000
    register_limit: int = 0

    def __post_init__(self) -> None:
        # Without any eviction little can be allocated, and recoloring recurses on the machine's own stack.
        _require_within("interference_cutoff", self.interference_cutoff, 1, 2**31)
        _require_within("recoloring_depth", self.recoloring_depth, 0, _MAX_DEPTH)
        _require_within("recoloring_interferences", self.recoloring_interferences, 0, 2**31)
        _require_within("hint_split_threshold", self.hint_split_threshold, 0, 100)
        _require_within("register_limit", self.register_limit, 0, 2**31)

    def following(self, llvm_options: dict[str, int]) -> "Options":
        """These settings, with the compiler's in place of those left at their defaults."""
        if not llvm_options:
            return self
        given = {
            field: llvm_options[name] for name, field in _FIELDS_BY_LLVM_NAME.items() if name in llvm_options
        }
        if llvm_options.get("exhaustive-register-search"):
            given.update(recoloring_depth=_MAX_DEPTH, recoloring_interferences=2**31)
        if "recoloring_depth" in given:
            given["recoloring_depth"] = min(given["recoloring_depth"], _MAX_DEPTH)
        defaults = Options()
        unset = [field for field in given if getattr(self, field) == getattr(defaults, field)]
        return replace(self, **{field: given[field] for field in unset})


def _require_within(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        bound = f"at least {low}" if value < low else f"at most {high}"
        raise RegallocError(f"Options.{name} must be {bound}, not {value}")
