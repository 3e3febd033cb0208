# LLVM's counterpart: SplitEditor::hoistCopies in SplitKit.cpp.
"""Replace the copies of one value back into the complement, which become spills, by one that dominates them."""

from librt.vecs import append, vec
from mypy_extensions import i64, u64

from regalloc_ml.greedy.liveness.indexes import REGISTER_SLOT, row_of
from regalloc_ml.greedy.liveness.ranges import END, START, VALUE, find_segment
from regalloc_ml.greedy.split.analysis import SplitAnalysis
from regalloc_ml.greedy.split.pieces import COMPLEMENT, Pieces
from regalloc_ml.machine.blocks import Blocks
from regalloc_ml.machine.numbers import NONE, Block, Value, add_frequencies


def hoist_back_copies(pieces: Pieces, analysis: SplitAnalysis, only_if_colder: bool) -> None:
    complement, parent = pieces.edit.get(COMPLEMENT), pieces.parent
    if len(complement.values) < 2:
        return
    parent_values = vec[i64]([parent.value_at(value) for value in complement.values])
    definitions = complement.values[:]
    redundant = vec[i64]()
    for parent_value in parent.values:
        # Hoisting would only lengthen a value that its users can recompute.
        if parent_value in pieces.rematerialized or pieces.mapping(COMPLEMENT, parent_value) >= 0:
            continue
        copies = vec[Value]()
        for number in range(len(definitions)):
            if parent_values[number] == parent_value:
                copies = append(copies, definitions[number])
        if len(copies) < 2:
            continue
        survivor = (
            parent_value
            if parent_value in copies
            else _dominating_copy(pieces, analysis, parent_value, copies, only_if_colder)
        )
        for copy in copies:
            if copy != survivor and (
                survivor != NONE or (only_if_colder and _is_dominated(pieces, copy, copies))
            ):
                redundant = append(redundant, copy)
                pieces.recompute(COMPLEMENT, parent_value)
    for copy in definitions:
        if copy in redundant:
            _remove_copy(pieces, copy)


def _dominating_copy(
    pieces: Pieces, analysis: SplitAnalysis, parent_value: Value, copies: vec[Value], only_if_colder: bool
) -> Value:
    """One of the copies that dominates the rest, else a new one that does, else NONE."""
    blocks, indexes = pieces.state.blocks, pieces.state.indexes
    best = copies[0]
    dominator = indexes.block_of(best)
    # As in LLVM, this leaves out the first copy, and any in the dominator found so far.
    cost: u64 = 0
    for number in range(1, len(copies)):
        copy = copies[number]
        block = indexes.block_of(copy)
        if block == dominator:
            best = copy if best == NONE else min(best, copy)
            continue
        cost = add_frequencies(cost, blocks.frequency[block])
        common = blocks.common_dominator(dominator, block)
        if common != dominator:
            dominator = common
            best = copy if common == block else NONE
    if best != NONE:
        return best

    dominator = _shallow_dominator(blocks, dominator, indexes.block_of(parent_value))
    split_point = analysis.last_split_point(dominator)
    if (only_if_colder and blocks.frequency[dominator] > cost) or split_point <= parent_value:
        return NONE
    return pieces.copy_from_parent(COMPLEMENT, parent_value, split_point, row_of(split_point))


def _shallow_dominator(blocks: Blocks, block: Block, defining_block: Block) -> Block:
    """The dominator of `block` in the fewest loops, but not above the definition."""
    best = block
    while blocks.loop[block] != NONE and blocks.loop[block] != blocks.loop[defining_block]:
        if blocks.loop_depth[block] < blocks.loop_depth[best]:
            best = block
        block = blocks.immediate_dominator[blocks.loop[block]]
        if block == NONE or not blocks.dominates(defining_block, block):
            return best
    return block


def _is_dominated(pieces: Pieces, copy: Value, copies: vec[Value]) -> bool:
    indexes = pieces.state.indexes
    block = indexes.block_of(copy)
    for other in copies:
        other_block = indexes.block_of(other)
        if other < copy if other_block == block else pieces.state.blocks.dominates(other_block, block):
            return True
    return False


def _remove_copy(pieces: Pieces, copy: Value) -> None:
    code = pieces.state.code
    previous = code.preceding(row_of(copy))
    pieces.edit.get(COMPLEMENT).remove_value(copy)
    code.erase(row_of(copy))

    # A piece that ended at the copy now ends at its last use.
    coverage = pieces.coverage.segments
    at = find_segment(coverage, copy - 1)
    if at == len(coverage) or coverage[at + START] >= copy or coverage[at + END] != copy:
        return
    last_use = pieces.state.indexes.base[previous] | REGISTER_SLOT
    if code.reads(previous, pieces.parent.register) and last_use > coverage[at + START]:
        coverage[at + END] = last_use
    else:
        pieces.recompute(coverage[at + VALUE], pieces.parent.value_at(copy))
