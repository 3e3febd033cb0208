"""Guess which home a value could take from the others with the least harm."""

import math
from typing import Final, final

from librt.vecs import vec

from regalloc_ml.machine.numbers import NONE
from regalloc_ml.refine.model.homes import MAX_HOMES, Home, HomeSet, lowest
from regalloc_ml.refine.model.ledger import Ledger
from regalloc_ml.refine.model.routes import Value, Visit
from regalloc_ml.refine.routing.chance import Chance
from regalloc_ml.refine.routing.freedom import Terms

# The harm of a use that has another home to go to, and of a fixed register in the way. One that has none is 1.
_EASY_HARM: Final = 0.4
_FIXED_HARM: Final = 3.0
# So that the noise also tells harmless homes apart.
_LEAST_HARM: Final = 0.1
_NOISE: Final = 2.0


@final
class Claims:
    def __init__(self, ledger: Ledger, chance: Chance) -> None:
        self.ledger, self.chance = ledger, chance
        self._harm = vec[float]([0.0] * MAX_HOMES)

    def cheapest(self, value: Value, region: list[Visit], terms: Terms) -> Home:
        """Within the terms' bounds on a claim, and with some noise. The value's legs must be lifted."""
        ledger, timeline, harm = self.ledger, self.ledger.timeline, self._harm
        mentions, blocked = ledger.values.mentions, timeline.blocked_for(value.register_class)
        wanted, hottest = value.homes & ~terms.banned, 0.0
        for home in range(MAX_HOMES):
            harm[home] = 0.0
        for visit in region:
            frequency = timeline.function.blocks.relative_frequency[visit.block]
            if frequency < terms.claimed_frequency:
                continue
            hottest = max(hottest, frequency)
            first = (
                2 * (timeline.start[visit.block] if visit.is_live_in else mentions[visit.first_mention].step)
                + 1
            )
            last = 2 * (
                timeline.end[visit.block] if visit.is_live_out else mentions[visit.mention_end - 1].step
            )
            first, last = max(first, terms.first_claimed), min(max(first, last), terms.last_claimed)
            ledger.steps += 1 + max(last - first, 0) // 2
            closed: HomeSet = 0
            for point in range(first, last + 1):
                closed |= blocked[point]
                # An instruction that needs the home can easily be given another while any is free.
                is_full = not wanted & ~(ledger.occupied[point] | blocked[point])
                self._add(ledger.needed[point] & wanted, frequency * (1.0 if is_full else _EASY_HARM))
            self._add(closed & wanted, _FIXED_HARM * frequency)
        best, least = NONE, math.inf
        while wanted:
            home = lowest(wanted)
            wanted &= wanted - 1
            noise = 1.0 + _NOISE * self.chance.fraction()
            guess = (harm[home] + _LEAST_HARM * hottest) * noise * noise
            if guess < least:
                best, least = home, guess
        return best

    def _add(self, homes: HomeSet, amount: float) -> None:
        while homes:
            self._harm[lowest(homes)] += amount
            homes &= homes - 1
