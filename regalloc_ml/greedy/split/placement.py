# LLVM's counterpart: SpillPlacement in SpillPlacement.cpp, and EdgeBundles in EdgeBundles.cpp.
"""Decide at which block borders a range should be in a register.

All edges that leave or enter one block must agree, so they form a bundle. Each bundle is a node of a Hopfield
network: blocks that use the range or meet interference bias it, and undisturbed blocks link it to the bundle
on their other side. Nodes follow the weighted vote of bias and neighbours until none changes.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, u64

from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.numbers import (
    MAX_FREQUENCY,
    NONE,
    Block,
    Partition,
    add_frequencies,
    filled,
    sort_first,
    truncated,
)

# What a block wants at one of its borders.
INDIFFERENT: Final = 0
PREFERS_REGISTER: Final = 1
PREFERS_STACK: Final = 2
NEEDS_STACK: Final = 3

# A bundle of more blocks than this leans toward the stack, so that a few of them cannot draw in all the rest.
_LARGE_BUNDLE: Final = 100


@final
class EdgeBundles:
    def __init__(self, blocks: Blocks) -> None:
        borders = Partition(2 * len(blocks.start))
        for block in blocks.layout:
            for successor in blocks.successors[block]:
                borders.join(2 * block + 1, 2 * successor)
        self.count = borders.number()
        self.entry = vec[i64]([borders.classes[2 * block] for block in range(len(blocks.start))])
        self.exit = vec[i64]([borders.classes[2 * block + 1] for block in range(len(blocks.start))])
        # The blocks that touch each bundle, in order.
        self.blocks = vec[vec[Block]]([vec[Block]()] * self.count)
        for block in range(len(blocks.start)):
            entry, leaving = self.entry[block], self.exit[block]
            self.blocks[entry] = append(self.blocks[entry], block)
            if leaving != entry:
                self.blocks[leaving] = append(self.blocks[leaving], block)


def scaled(frequency: u64, factor: float) -> u64:
    """To a sixteenth of the frequency, saturating."""
    sixteenths = u64(i64(int(factor * 16.0)))
    if (frequency >> 4) >= MAX_FREQUENCY // (sixteenths + 1):
        return MAX_FREQUENCY
    return (frequency >> 4) * sixteenths + (((frequency & 15) * sixteenths) >> 4)


def _scaled_all(frequencies: vec[u64], factor: float) -> vec[u64]:
    if factor == 1.0:
        return frequencies
    return vec[u64]([scaled(frequency, factor) for frequency in frequencies])


@final
class Bias:
    """By block: what it costs to leave or enter the register there. LLVM takes the block's frequency for all.

    Args:
        store: The price of leaving the register, where that of entering it is 1.
        pull: Multiplies the votes of the blocks that want the register.
    """

    def __init__(self, blocks: Blocks, store: float, pull: float) -> None:
        self.loads = blocks.frequency
        self.stores = _scaled_all(blocks.frequency, store)
        self.links = _scaled_all(blocks.frequency, (1.0 + store) / 2.0)
        self.pull_on_entry = _scaled_all(blocks.frequency, pull)
        self.pull_on_exit = _scaled_all(blocks.frequency, pull * store)


@final
class SpillPlacement:
    def __init__(self, blocks: Blocks, bundles: EdgeBundles) -> None:
        self.blocks = blocks
        self.bundles = bundles
        self.bias = Bias(blocks, 1.0, 1.0)
        # A vote closer than this leaves a node undecided, which damps oscillation.
        rounded = (blocks.entry_frequency >> 13) + ((blocks.entry_frequency >> 12) & 1)
        self._threshold: u64 = rounded if rounded else 1
        # The nodes that have lately come to prefer a register.
        self.recently_positive = vec[i64]()

        count = bundles.count
        self._reluctance = vec[u64](
            [blocks.entry_frequency >> 4 if len(own) > _LARGE_BUNDLE else u64(0) for own in bundles.blocks]
        )
        self._stamp: i64 = 0
        self._active_at = filled(count, NONE)
        self._value = filled(count, 0)  # 1 for a register, -1 for the stack.
        self._toward_register = vec[u64]([0] * count)
        self._toward_stack = vec[u64]([0] * count)
        # Links are chained in the order of their making, which decides the order of updates.
        self._first_link = filled(count, NONE)
        self._last_link = filled(count, NONE)
        self._link_count: i64 = 0
        self._link_node = filled(2 * len(blocks.start), 0)
        self._link_next = filled(2 * len(blocks.start), 0)
        self._link_weight = vec[u64]([0] * (2 * len(blocks.start)))
        # By node: the weight of all its links and, until that saturates, of those to the nodes of each value. With
        # these a vote takes no longer at a switch's bundle than at any other.
        self._link_total = vec[u64]([0] * count)
        self._by_value = vec[u64]([0] * (3 * count))
        # Two stacks, each with a node at most once.
        self._active = filled(count, 0)
        self._active_count: i64 = 0
        self._pending = filled(count, 0)
        self._pending_count: i64 = 0
        self._pending_at = filled(count, NONE)

    def reset(self) -> None:
        self._stamp += 1
        self._link_count = self._active_count = self._pending_count = 0

    def is_positive(self, node: i64) -> bool:
        return self._active_at[node] == self._stamp and self._value[node] > 0

    def positive_nodes(self) -> vec[i64]:
        nodes = vec[i64](capacity=self._active_count)
        for position in range(self._active_count):
            if self._value[self._active[position]] > 0:
                nodes = append(nodes, self._active[position])
        return nodes

    def constrain(self, block: Block, on_entry: i64, on_exit: i64) -> None:
        bias = self.bias
        entering = bias.pull_on_entry[block] if on_entry == PREFERS_REGISTER else bias.stores[block]
        leaving = bias.pull_on_exit[block] if on_exit == PREFERS_REGISTER else bias.loads[block]
        self._vote(self.bundles.entry[block], on_entry, entering)
        self._vote(self.bundles.exit[block], on_exit, leaving)

    def discourage(self, block: Block) -> None:
        """A strong preference for the stack on both sides."""
        twice = add_frequencies(self.blocks.frequency[block], self.blocks.frequency[block])
        self._vote(self.bundles.entry[block], PREFERS_STACK, twice)
        self._vote(self.bundles.exit[block], PREFERS_STACK, twice)

    def link(self, block: Block) -> None:
        entry, leaving = self.bundles.entry[block], self.bundles.exit[block]
        if entry != leaving:
            self._activate(entry)
            self._activate(leaving)
            self._add_link(entry, leaving, self.bias.links[block])
            self._add_link(leaving, entry, self.bias.links[block])

    def seed(self) -> bool:
        """Let every node vote once. False if none wants a register."""
        self.recently_positive = truncated(self.recently_positive, 0)
        sort_first(self._active, self._active_count)
        for position in range(self._active_count):
            node = self._active[position]
            self._update(node)
            most = add_frequencies(self._toward_register[node], self._link_total[node])
            if self._value[node] > 0 and self._toward_stack[node] < most:
                self.recently_positive = append(self.recently_positive, node)
        return len(self.recently_positive) > 0

    def settle(self) -> None:
        self.recently_positive = truncated(self.recently_positive, 0)
        budget = 10 * self.bundles.count
        while budget and self._pending_count:
            budget -= 1
            self._pending_count -= 1
            node = self._pending[self._pending_count]
            self._pending_at[node] = NONE
            if self._update(node) and self._value[node] > 0:
                self.recently_positive = append(self.recently_positive, node)

    def _schedule(self, node: i64) -> None:
        if self._pending_at[node] != self._stamp:
            self._pending_at[node] = self._stamp
            self._pending[self._pending_count] = node
            self._pending_count += 1

    def _activate(self, node: i64) -> None:
        self._schedule(node)
        if self._active_at[node] != self._stamp:
            self._start_node(node)

    def _start_node(self, node: i64) -> None:
        self._active_at[node] = self._stamp
        self._active[self._active_count] = node
        self._active_count += 1
        self._value[node] = 0
        self._toward_register[node] = 0
        self._toward_stack[node] = self._reluctance[node]
        self._link_total[node] = self._threshold
        self._by_value[3 * node] = self._by_value[3 * node + 1] = self._by_value[3 * node + 2] = 0
        self._first_link[node] = NONE

    def _vote(self, node: i64, wish: i64, frequency: u64) -> None:
        if wish == INDIFFERENT:
            return
        self._activate(node)
        if wish == PREFERS_REGISTER:
            self._toward_register[node] = add_frequencies(self._toward_register[node], frequency)
        elif wish == PREFERS_STACK:
            self._toward_stack[node] = add_frequencies(self._toward_stack[node], frequency)
        else:
            self._toward_stack[node] = MAX_FREQUENCY

    def _add_link(self, node: i64, other: i64, weight: u64) -> None:
        """Two links to one node vote as one with both weights would."""
        total = self._link_total[node] = add_frequencies(self._link_total[node], weight)
        if total != MAX_FREQUENCY:
            self._by_value[3 * node + 1 + self._value[other]] += weight
        link = self._link_count
        self._link_count += 1
        self._link_node[link] = other
        self._link_next[link] = NONE
        self._link_weight[link] = weight
        if self._first_link[node] == NONE:
            self._first_link[node] = link
        else:
            self._link_next[self._last_link[node]] = link
        self._last_link[node] = link

    def _update(self, node: i64) -> bool:
        """True if the node changed its mind about the register, in which case dissenting neighbours vote again."""
        to_stack, to_register = self._by_value[3 * node], self._by_value[3 * node + 2]
        if self._link_total[node] == MAX_FREQUENCY:
            to_stack, to_register = self._weight_of_links(node, -1), self._weight_of_links(node, 1)
        for_stack = add_frequencies(self._toward_stack[node], to_stack)
        for_register = add_frequencies(self._toward_register[node], to_register)
        value: i64 = 0
        if for_stack >= add_frequencies(for_register, self._threshold):
            value = -1
        elif for_register >= add_frequencies(for_stack, self._threshold):
            value = 1
        return value != self._value[node] and self._change(node, value)

    def _change(self, node: i64, value: i64) -> bool:
        former = self._value[node]
        self._value[node] = value
        has_turned = value > 0 or former > 0
        link = self._first_link[node]
        while link != NONE:
            other, weight = self._link_node[link], self._link_weight[link]
            if self._link_total[other] != MAX_FREQUENCY:
                self._by_value[3 * other + 1 + former] -= weight
                self._by_value[3 * other + 1 + value] += weight
            if has_turned and self._value[other] != value:
                self._schedule(other)
            link = self._link_next[link]
        return has_turned

    def _weight_of_links(self, node: i64, value: i64) -> u64:
        total: u64 = 0
        link = self._first_link[node]
        while link != NONE:
            if self._value[self._link_node[link]] == value:
                total = add_frequencies(total, self._link_weight[link])
            link = self._link_next[link]
        return total
