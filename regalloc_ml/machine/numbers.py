"""The kinds of number that hot code passes around, LLVM's arithmetic, and the few operations that `vec` lacks."""

from typing import Final, TypeAlias

from librt.vecs import extend, pop, vec
from mypy_extensions import i64, u64

# These are for the reader: mypy does not tell them apart, and mypyc compiles each as i64.
Row: TypeAlias = i64  # An instruction or a block boundary, in `Code`'s columns.
Operand: TypeAlias = i64  # In `Code`'s columns too.
Form: TypeAlias = i64  # A captured instruction or a template, in `Forms`' columns.
Block: TypeAlias = i64
VirtReg: TypeAlias = i64
PhysReg: TypeAlias = i64
Hint: TypeAlias = i64  # A virtual register as it is, or a physical one through `physical_hint`.
ClassId: TypeAlias = i64  # A position in `RegisterFile.classes`.
SpillSlot: TypeAlias = i64
SlotIndex: TypeAlias = i64  # A point in the code; see greedy/liveness/indexes.py.
Value: TypeAlias = i64  # A value of a live range, named by the slot index that defines it.

# NONE is "none" for every kind but two. Physical registers keep LLVM's numbers, which traces and masks use, so
# theirs is NO_REGISTER; it alone is false, and `if physical:` asks for a real one. Hints take both signs.
# mypyc boxes a conditional expression that mixes i64 with int, hence these types, and i64(0) in hot code.
NONE: Final[i64] = -1
NO_REGISTER: Final[PhysReg] = 0
NO_HINT: Final[Hint] = 0x1_0000_0000
INFINITY: Final = float("inf")
MAX_FREQUENCY: Final[u64] = 0xFFFF_FFFF_FFFF_FFFF


def physical_hint(physical: PhysReg) -> Hint:
    return -physical


def hinted_physical(hint: Hint) -> PhysReg:
    """NO_REGISTER if the hint names a virtual register."""
    return -hint if hint < 0 else NO_REGISTER


def float32(value: float) -> float:
    """Round to the nearest float32, ties to even. Weights never come near its overflow or its subnormals."""
    if value > 1e200:
        return value
    scaled = value * 536870913.0
    return scaled - (scaled - value)


def add_frequencies(first: u64, second: u64) -> u64:
    """Block frequencies saturate."""
    return MAX_FREQUENCY if first > MAX_FREQUENCY - second else first + second


def probability(numerator: u64, denominator: u64) -> u64:
    """A fraction as LLVM's BranchProbability holds it, in units of 2^-31."""
    return ((numerator << 31) + denominator // 2) // denominator


def scale_frequency(frequency: u64, numerator: u64, denominator: u64) -> u64:
    """In two halves: compiled code aborts if a signal interrupts it while it multiplies or divides a large `int`."""
    share = probability(numerator, denominator)
    return (frequency >> 31) * share + ((frequency & 0x7FFF_FFFF) * share >> 31)


def count_bits(bits: i64) -> i64:
    count: i64 = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


def filled(count: i64, value: i64) -> vec[i64]:
    return vec[i64]([value] * count)


def truncated(items: vec[i64], length: i64) -> vec[i64]:
    """Shorten in place. The C compiler makes one step of the loop."""
    while len(items) > length and len(items) > 0:
        items, _last = pop(items)
    return items


def move_items(items: vec[i64], start: i64, end: i64, to: i64) -> None:
    """What `items[to : to + end - start] = items[start:end]` does to a list. The result must fit."""
    moved = items[start:end]
    extend(truncated(items, to), moved)


def sort(items: vec[i64]) -> None:
    sort_first(items, len(items))


def sort_first(items: vec[i64], count: i64) -> None:
    """Shell sort, in place: the lists are short or nearly sorted."""
    stride: i64 = 1
    while stride < count // 9:
        stride = stride * 3 + 1
    while stride:
        for position in range(stride, count):
            item = items[position]
            hole = position
            while hole >= stride and items[hole - stride] > item:
                items[hole] = items[hole - stride]
                hole -= stride
            items[hole] = item
        stride //= 3


class Partition:
    """Disjoint sets of 0..count-1, numbered at the end in the order of their smallest members."""

    def __init__(self, count: i64) -> None:
        self.classes = vec[i64]([member for member in range(count)])

    def _leader(self, member: i64) -> i64:
        parents = self.classes
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def join(self, first: i64, second: i64) -> None:
        first, second = self._leader(first), self._leader(second)
        self.classes[max(first, second)] = min(first, second)

    def number(self) -> i64:
        """Leave each member's class in `classes`, and return how many there are."""
        classes = self.classes
        count: i64 = 0
        for member in range(len(classes)):
            if classes[member] == member:
                classes[member] = count
                count += 1
            else:
                classes[member] = classes[classes[member]]
        return count
