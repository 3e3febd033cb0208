# LLVM's counterpart: SpillPlacement in SpillPlacement.cpp, and EdgeBundles in EdgeBundles.cpp.
"""Decide at which block borders a range should be in a register.

All edges that leave or enter one block must agree, so they form a bundle. Each bundle is a node of a Hopfield
network: blocks that use the range or meet interference bias it, and undisturbed blocks link it to the bundle
on their other side. Nodes follow the weighted vote of bias and neighbours until none changes.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr, u64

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
@mypyc_attr(acyclic=True)
class BundleNode:
    """An object rather than a row of columns, so that reaching all its fields takes one bounds check."""

    def __init__(self, number: i64, first_link: i64, reluctance: u64) -> None:
        self.number = number
        self.reluctance = reluctance
        # The rest holds only while `active_at` is the placement's stamp.
        self.active_at: i64 = NONE
        self.pending_at: i64 = NONE
        self.value: i64 = 0  # 1 for a register, -1 for the stack.
        self.toward_register: u64 = 0
        self.toward_stack: u64 = 0
        # Its links lie in the order of their making, which decides the order of updates.
        self.first_link = first_link
        self.link_end = first_link
        # The weight of all its links and, until that saturates, of those to the nodes of each value. With these a
        # vote takes no longer at a switch's bundle than at any other.
        self.link_total: u64 = 0
        self.linked_to_register: u64 = 0
        self.linked_to_stack: u64 = 0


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

        self._nodes = vec[BundleNode](capacity=bundles.count)
        links: i64 = 0
        for own in bundles.blocks:
            reluctance = blocks.entry_frequency >> 4 if len(own) > _LARGE_BUNDLE else u64(0)
            self._nodes = append(self._nodes, BundleNode(len(self._nodes), links, reluctance))
            links += len(own)
        self._link_node = filled(links, 0)
        self._link_weight = vec[u64]([0] * links)
        self._stamp: i64 = 0
        # Two stacks, each with a node at most once.
        self._active = filled(bundles.count, 0)
        self._active_count: i64 = 0
        self._pending = filled(bundles.count, 0)
        self._pending_count: i64 = 0

    def reset(self) -> None:
        self._stamp += 1
        self._active_count = self._pending_count = 0

    def is_positive(self, bundle: i64) -> bool:
        node = self._nodes[bundle]
        return node.active_at == self._stamp and node.value > 0

    def positive_nodes(self) -> vec[i64]:
        bundles = vec[i64](capacity=self._active_count)
        for position in range(self._active_count):
            if self._nodes[self._active[position]].value > 0:
                bundles = append(bundles, self._active[position])
        return bundles

    def constrain(self, block: Block, on_entry: i64, on_exit: i64) -> None:
        bias = self.bias
        if on_entry != INDIFFERENT:
            entering = bias.pull_on_entry[block] if on_entry == PREFERS_REGISTER else bias.stores[block]
            self._vote(self._nodes[self.bundles.entry[block]], on_entry, entering)
        if on_exit != INDIFFERENT:
            leaving = bias.pull_on_exit[block] if on_exit == PREFERS_REGISTER else bias.loads[block]
            self._vote(self._nodes[self.bundles.exit[block]], on_exit, leaving)

    def discourage(self, block: Block) -> None:
        """A strong preference for the stack on both sides."""
        twice = add_frequencies(self.blocks.frequency[block], self.blocks.frequency[block])
        self._vote(self._nodes[self.bundles.entry[block]], PREFERS_STACK, twice)
        self._vote(self._nodes[self.bundles.exit[block]], PREFERS_STACK, twice)

    def link(self, block: Block) -> None:
        entry, leaving = self.bundles.entry[block], self.bundles.exit[block]
        if entry != leaving:
            before = self._nodes[entry]
            after = self._nodes[leaving]
            weight = self.bias.links[block]
            self._activate(before)
            self._activate(after)
            self._add_link(before, after, weight)
            self._add_link(after, before, weight)

    def seed(self) -> bool:
        """Let every node vote once. False if none wants a register."""
        positive = truncated(self.recently_positive, 0)
        sort_first(self._active, self._active_count)
        for position in range(self._active_count):
            node = self._nodes[self._active[position]]
            self._update(node)
            if node.value > 0 and node.toward_stack < add_frequencies(node.toward_register, node.link_total):
                positive = append(positive, node.number)
        self.recently_positive = positive
        return len(positive) > 0

    def settle(self) -> None:
        positive = truncated(self.recently_positive, 0)
        budget = 10 * self.bundles.count
        while budget and self._pending_count:
            budget -= 1
            self._pending_count -= 1
            node = self._nodes[self._pending[self._pending_count]]
            node.pending_at = NONE
            if self._update(node) and node.value > 0:
                positive = append(positive, node.number)
        self.recently_positive = positive

    def _schedule(self, node: BundleNode) -> None:
        if node.pending_at != self._stamp:
            node.pending_at = self._stamp
            self._pending[self._pending_count] = node.number
            self._pending_count += 1

    def _activate(self, node: BundleNode) -> None:
        self._schedule(node)
        if node.active_at != self._stamp:
            node.active_at = self._stamp
            self._active[self._active_count] = node.number
            self._active_count += 1
            node.value = 0
            node.toward_register = node.linked_to_register = node.linked_to_stack = u64(0)
            node.toward_stack = node.reluctance
            node.link_total = self._threshold
            node.link_end = node.first_link

    def _vote(self, node: BundleNode, wish: i64, frequency: u64) -> None:
        self._activate(node)
        if wish == PREFERS_REGISTER:
            node.toward_register = add_frequencies(node.toward_register, frequency)
        elif wish == PREFERS_STACK:
            node.toward_stack = add_frequencies(node.toward_stack, frequency)
        else:
            node.toward_stack = MAX_FREQUENCY

    def _add_link(self, node: BundleNode, other: BundleNode, weight: u64) -> None:
        """Two links to one node vote as one with both weights would."""
        node.link_total = add_frequencies(node.link_total, weight)
        if node.link_total != MAX_FREQUENCY:
            node.linked_to_register += weight if other.value > 0 else u64(0)
            node.linked_to_stack += weight if other.value < 0 else u64(0)
        self._link_node[node.link_end] = other.number
        self._link_weight[node.link_end] = weight
        node.link_end += 1

    def _update(self, node: BundleNode) -> bool:
        """True if the node changed its mind about the register, in which case dissenting neighbours vote again."""
        if node.link_total == MAX_FREQUENCY:
            self._weigh_links(node)
        for_stack = add_frequencies(node.toward_stack, node.linked_to_stack)
        for_register = add_frequencies(node.toward_register, node.linked_to_register)
        value: i64 = 0
        if for_stack >= add_frequencies(for_register, self._threshold):
            value = -1
        elif for_register >= add_frequencies(for_stack, self._threshold):
            value = 1
        return value != node.value and self._change(node, value)

    def _change(self, node: BundleNode, value: i64) -> bool:
        former = node.value
        node.value = value
        has_turned = value > 0 or former > 0
        for link in range(node.first_link, node.link_end):
            other = self._nodes[self._link_node[link]]
            if other.link_total != MAX_FREQUENCY:
                weight = self._link_weight[link]
                if value > 0:
                    other.linked_to_register += weight
                elif former > 0:
                    other.linked_to_register -= weight
                if value < 0:
                    other.linked_to_stack += weight
                elif former < 0:
                    other.linked_to_stack -= weight
            if has_turned and other.value != value:
                self._schedule(other)
        return has_turned

    def _weigh_links(self, node: BundleNode) -> None:
        node.linked_to_register = node.linked_to_stack = u64(0)
        for link in range(node.first_link, node.link_end):
            value = self._nodes[self._link_node[link]].value
            if value > 0:
                node.linked_to_register = add_frequencies(node.linked_to_register, self._link_weight[link])
            elif value < 0:
                node.linked_to_stack = add_frequencies(node.linked_to_stack, self._link_weight[link])
