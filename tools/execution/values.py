"""The variables of a generated function, and expressions over them."""

import math
import random
from typing import Final, NamedTuple

WORD: Final = "word"
VECTOR: Final = "vector"
INTEGERS: Final = (WORD, "unsigned", "unsigned short", "unsigned char", "pair")
FLOATS: Final = ("double", "float", "long double")


class Variable(NamedTuple):
    name: str
    type: str

    @property
    def as_word(self) -> str:
        if self.type == "pair":
            return f"(word)({self.name} ^ {self.name} >> 64)"
        if self.type in INTEGERS:
            return self.name if self.type == WORD else f"(word){self.name}"
        return f"{'LANES' if self.type == VECTOR else 'BITS'}({self.name})"


class Values:
    """Integers are unsigned and floats stay small, so that every operation is defined."""

    def __init__(self, draws: random.Random, variables: list[Variable]) -> None:
        self._draws = draws
        self.variables = variables

    def any(self) -> Variable:
        return self._draws.choice(self.variables)

    def word(self) -> str:
        integers = [each for each in self.variables if each.type in INTEGERS]
        return (self._draws.choice(integers) if integers else self.any()).as_word

    def of_type(self, wanted: str) -> str:
        names = [each.name for each in self.variables if each.type == wanted]
        return self._draws.choice(names) if names else self.converted(self.word(), wanted)

    def converted(self, word: str, wanted: str) -> str:
        if wanted == VECTOR:
            return f"(VECTOR({self._draws.randrange(8)}) + (unsigned)({word}))"
        return f"({wanted})(int)(({word}) & 1023)" if wanted in FLOATS else f"({wanted})({word})"

    def combined(self, count: int) -> str:
        """A word that depends on so many variables."""
        first, *others = self._draws.sample(self.variables, min(count, len(self.variables)))
        text = first.as_word
        for other in others:
            text = f"({text} {self._draws.choice('+-^')} {other.as_word})"
            text += f" * {self._draws.choice([3, 5, 9])}" * (self._draws.random() < 0.3)
        return f"({text})"

    def most(self) -> str:
        count = len(self.variables)
        return self.combined(self._draws.choice([count, count, self._draws.randint(1, count)]))

    def forget_some(self) -> None:
        """They are dead from here on, which leaves gaps among the registers in use."""
        share = self._draws.choice([1.0, 0.8, 0.6])
        self.variables = self._draws.sample(self.variables, math.ceil(share * len(self.variables)))

    def absorb(self, value: str, value_type: str = WORD) -> str:
        """A statement that evaluates `value` once, and lets a variable depend on it."""
        alike = [each for each in self.variables if each.type == value_type]
        if not alike or value_type == WORD:
            name, own_type = self.any()
            word = Variable("result", value_type).as_word
            update = self._update(name, own_type, self.converted(word, own_type))
            return f"{{ {value_type} result = {value}; {update} }}"
        return self._update(self._draws.choice(alike).name, value_type, value)

    def arithmetic(self) -> str:
        name, own_type = self.any()
        left, right = self.of_type(own_type), self.of_type(own_type)
        if own_type in FLOATS:
            return self._update(name, own_type, f"({left} {self._draws.choice('+-')} {right}) / 2")
        if own_type in (VECTOR, "pair"):
            return self._update(name, own_type, f"{left} {self._draws.choice('+^*')} {right}")
        left, right = self.word(), self.word()
        forms = [
            *(f"{left} {operator} {right}" for operator in "+-^**"),
            f"{left} >> ({right} & 31)",
            f"{left} / ({right} | 1)",
            f"{left} < {right} ? {self.word()} : {self.word()}",
            f"{left} ^ {self._draws.getrandbits(self._draws.choice([8, 31, 64]))}ul",
        ]
        return self._update(name, own_type, self._draws.choice(forms))

    def _update(self, name: str, own_type: str, value: str) -> str:
        if own_type in FLOATS:
            return f"{name} = {name} / 2 + ({value}) / 4;"
        return f"{name} {self._draws.choice('+-^')}= {value};"
