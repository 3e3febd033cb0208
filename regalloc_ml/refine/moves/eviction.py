"""Guess which color a value could take from the others with the least harm."""

import math
from typing import Final

from librt.vecs import vec

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.colors import MAX_COLORS, Color, ColorSet, add_to_each, lowest
from regalloc_ml.refine.model.ranges import LiveBlock, Value
from regalloc_ml.refine.model.solution import Solution
from regalloc_ml.refine.placement.availability import Constraints
from regalloc_ml.refine.random_generator import RandomGenerator

# The harm of a use that has another color to go to, and of a fixed register in the way. One that has none is 1.
_EASY_HARM: Final = 0.4
_FIXED_HARM: Final = 3.0
# So that the noise also tells harmless colors apart.
_LEAST_HARM: Final = 0.1
_NOISE: Final = 2.0


def color_to_claim(
    solution: Solution,
    value: Value,
    among: ColorSet,
    region: list[LiveBlock],
    constraints: Constraints,
    random: RandomGenerator,
) -> Color:
    """Within the constraints' bounds on a claim, and with some noise. The region must be unassigned."""
    timeline, uses, harm = solution.timeline, solution.values.uses, vec[float]([0.0] * MAX_COLORS)
    blocked = timeline.blocked_for(value.register_class)
    wanted, hottest = among & ~constraints.banned, 0.0
    for live_block in region:
        block = live_block.block
        frequency = solution.prices.frequency[block]
        if frequency < constraints.claimed_frequency:
            continue
        hottest = max(hottest, frequency)
        start = timeline.start[block] if live_block.is_live_in else uses[live_block.first_use].step
        end = timeline.end[block] if live_block.is_live_out else uses[live_block.use_end - 1].step
        first = max(2 * start + 1, constraints.first_claimed)
        last = min(max(2 * start + 1, 2 * end), constraints.last_claimed)
        solution.steps += 1 + max(last - first, 0) // 2
        closed: ColorSet = 0
        for point in range(first, last + 1):
            closed |= blocked[point]
            # An instruction that needs the color can easily be given another while any is free.
            is_full = not wanted & ~(solution.occupied[point] | blocked[point])
            add_to_each(harm, solution.needed[point] & wanted, frequency * (1.0 if is_full else _EASY_HARM))
        add_to_each(harm, closed & wanted, _FIXED_HARM * frequency)
    best, least = NONE, math.inf
    while wanted:
        color = lowest(wanted)
        wanted &= wanted - 1
        noise = 1.0 + _NOISE * random.fraction()
        guess = (harm[color] + _LEAST_HARM * hottest) * noise * noise
        if guess < least:
            best, least = color, guess
    return best
