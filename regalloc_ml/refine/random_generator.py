"""Refining's random numbers. They stay below 2^31, so compiled and plain Python draw the same."""

from typing import Final, final

from mypy_extensions import i64

# Park and Miller's generator.
_MODULUS: Final = 2_147_483_647
_MULTIPLIER: Final = 48_271


@final
class RandomGenerator:
    def __init__(self, seed: int) -> None:
        self._state: i64 = (20_220_721 + seed) % (_MODULUS - 1) + 1

    def below(self, count: i64) -> i64:
        self._state = self._state * _MULTIPLIER % _MODULUS
        return self._state * count >> 31

    def fraction(self) -> float:
        """Above 0 and below 1."""
        self._state = self._state * _MULTIPLIER % _MODULUS
        return float(self._state) / 2_147_483_647.0
