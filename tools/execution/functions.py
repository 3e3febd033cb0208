"""Write one function from random statements."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple

from execution.values import WORD, Values, Variable

# Around the reach of each target's offsets, and the sizes at which stack probes start and become a loop.
_FRAME_WORDS: Final = (40, 300, 600, 1500, 5000, 9000, 9000, 20_000, 70_000)


class Signature(NamedTuple):
    """Before its `parameters`, a function takes `path`, whose bits decide its branches."""

    name: str
    result: str
    parameters: tuple[str, ...]
    linkage: str = "OPAQUE"
    convention: str = ""

    @property
    def head(self) -> str:
        parameters = "".join(f", {each} v{number}" for number, each in enumerate(self.parameters))
        return f"{self.linkage} {self.convention} {self.result} {self.name}(word path{parameters})"


class Writer:
    """Each public method but `function` gives one statement."""

    def __init__(
        self,
        draws: random.Random,
        signature: Signature,
        local_types: Sequence[str],
        callees: Sequence[Signature],
        weights: Mapping["Statement", float],
        is_short: bool,
    ) -> None:
        self._draws, self._signature, self._callees, self._weights = draws, signature, callees, weights
        types = [*signature.parameters, *local_types]
        self._values = Values(draws, [Variable(f"v{number}", each) for number, each in enumerate(types)])
        self._is_short = is_short
        self._depth = self._names = 0

    def function(self, early_exits: float, tail_calls: float) -> str:
        """The arguments are probabilities."""
        draws, values = self._draws, self._values
        lines = [
            f"{own_type} {name} = {values.converted(f'INPUT({draws.randrange(128)})', own_type)};"
            for name, own_type in values.variables[len(self._signature.parameters) :]
        ]
        lines += [self.arithmetic() for _ in range(draws.randint(0, 2))]
        # What comes before and after the body needs no frame, so the prologue and the epilogue may move inward.
        if draws.random() >= early_exits:
            lines.append(self._block(6))
        elif draws.random() < 0.55:
            lines.append(f"if ({self._condition(likely=0.7, unlikely=0.1)}) {self._exit(tail_calls)}")
            values.forget_some()
            lines.append(self._block(3))
            values.forget_some()
        else:
            lines += [f"if ({self._condition(likely=0.1, unlikely=0.7)}) {self._block(3)}", self.arithmetic()]
        if draws.random() < 0.7 and Writer.vector_store in self._weights:
            lines.append(self.vector_store())
        lines.append(self._exit(tail_calls))
        return f"{self._signature.head} {{\n" + "".join(f"{line}\n" for line in lines) + "}\n"

    def arithmetic(self) -> str:
        return self._values.arithmetic()

    def store(self) -> str:
        return f"sink = {self._values.combined(3)};"

    def vector_store(self) -> str:
        return f"VECTOR({self._draws.randrange(8)}) = VECTOR({self._draws.randrange(8)}) + 1;"

    def opaque_call(self) -> str:
        return self._values.absorb(f"opaque({self._values.combined(self._draws.choice([1, 2, 16]))})")

    def call(self, indirect: float = 0.0) -> str:
        if not self._callees:
            return self.opaque_call()
        callee = self._draws.choice(self._callees)
        return self._values.absorb(self._call(callee, indirect), callee.result)

    def indirect_call(self) -> str:
        return self.call(indirect=1.0)

    def variadic_call(self) -> str:
        count = self._draws.randint(1, 6)
        pairs = "".join(f", {self._values.word()}, {self._values.of_type('double')}" for _ in range(count))
        return self._values.absorb(f"variadic({count}{pairs})")

    def branch(self) -> str:
        otherwise = f" else {self._block(2)}" if self._draws.random() < 0.4 else ""
        return f"if ({self._condition()}) {self._block(3)}{otherwise}"

    def loop(self) -> str:
        turn = self._name("turn")
        return f"for (word {turn} = {self._bits(3)}; {turn}; {turn}--) {self._block(3)}"

    def switch(self) -> str:
        cases = "".join(
            f"case {number}: {self._block(1) if number < 2 else self.arithmetic()}"
            + self._draws.choice([" break;\n", " break;\n", "\n"])
            for number in range(self._draws.randint(5, 8))
        )
        return f"switch ({self._bits(7)}) {{\n{cases}}}"

    def computed_goto(self) -> str:
        table, labels = self._name("places"), [self._name("place") for _ in range(4)]
        addresses = ", ".join(f"&&{label}" for label in labels)
        bodies = "".join(f"{label}: {self.arithmetic()}\n" for label in labels)
        return (
            f"{{ static void *const {table}[] = {{{addresses}}}; goto *{table}[{self._bits(3)}];\n{bodies}}}"
        )

    def array(self) -> str:
        size, alignment = self._draws.choice(_FRAME_WORDS), self._draws.choice([8, 8, 8, 8, 64, 256, 8192])
        name = self._name("array")
        return self._using(f"word {name}[{size}] __attribute__((aligned({alignment})));", name, str(size))

    def dynamic_array(self) -> str:
        name = self._name("array")
        size = f"({self._bits(7)} * {self._draws.choice([1, 700])} + 1)"
        forms = [f"word {name}[{size}];", f"word *{name} = (word *)__builtin_alloca(8 * {size});"]
        return self._using(self._draws.choice(forms), name, size)

    def copy(self) -> str:
        name, size = self._name("copy"), self._draws.choice([4, 12, 100])
        read = self._values.absorb(f"{name}[{self._values.word()} % {size}]")
        return f"{{ word {name}[{size}]; __builtin_memcpy({name}, input, sizeof {name}); ESCAPE({name}); {read} }}"

    def thread_local(self) -> str:
        return self._values.absorb(f"per_thread{self._draws.randrange(2)} += {self._values.word()}")

    def atomic(self) -> str:
        draws, values = self._draws, self._values
        own_type, place = draws.choice([(WORD, "&shared_word"), ("unsigned char", "&shared_byte")])
        if draws.random() < 0.6:
            operation = draws.choice(["fetch_add", "fetch_xor", "fetch_nand", "fetch_max", "exchange_n"])
            return values.absorb(
                f"__atomic_{operation}({place}, ({own_type}){values.word()}, __ATOMIC_SEQ_CST)"
            )
        return values.absorb(f"__sync_val_compare_and_swap({place}, {values.word()}, {values.word()})")

    def padding(self) -> str:
        return f"if ({self._condition()}) {{ PADDING(); {self.arithmetic()} }}"

    def event(self) -> str:
        word = self._values.word
        if self._draws.random() < 0.6:
            return f"EVENT({word()}, {word()} & 0xffff);"
        return f"TYPED_EVENT({word()} & 0xffff, {word()}, {word()} & 0xffff);"

    def throw(self) -> str:
        return f"pending = {self._values.word()} + path; throw_pending();"

    def catch(self, throwing: str = "") -> str:
        body = throwing or self.call()
        if not self._is_short:
            body = f"{self._block(1)} {body} {self._block(2)}"
        if self._draws.random() < 0.3:
            body = f"Cleanup cleanup{{{self._values.word()}}}; {body}"
        handler = f"{self._values.absorb('thrown')} {self._block(2)}"
        leaves = f" {self._exit(0.0)}" if self._draws.random() < 0.4 else ""
        return f"try {{ {body} }} catch (word thrown) {{ {handler}{leaves} }}"

    def catch_from_assembly(self) -> str:
        return self.catch(f"pending = {self._values.word()} + path; CALL_UNWINDING(throw_pending);")

    def _using(self, declaration: str, name: str, size: str) -> str:
        index = self._name("index")
        place = self._draws.choice(["0", f"{size} - 1", f"{self._values.word()} % {size}"])
        write = f"word {index} = {place}; {name}[{index}] = {self._values.combined(3)}; ESCAPE({name});"
        if self._is_short:
            return f"{{ {declaration} {self._values.absorb(f'fill({name}, {size}, {self._values.combined(3)})')} }}"
        return f"{{ {declaration} {write}\n{self._block(2)} {self._values.absorb(f'{name}[{index}]')} }}"

    def _block(self, most: int) -> str:
        self._depth += 1
        deepest, most = (1, (most + 1) // 2) if self._is_short else (2, most)
        allowed = [each for each in self._weights if self._depth <= deepest or each not in _NESTING]
        chosen = self._draws.choices(
            allowed, [self._weights[each] for each in allowed], k=self._draws.randint(1, most)
        )
        text = "".join(f"{statement(self)}\n" for statement in chosen)
        self._depth -= 1
        return f"{{\n{text}}}"

    def _exit(self, tail_calls: float) -> str:
        result = self._signature.result
        callees = [each for each in self._callees if each.result == result]
        if callees and self._draws.random() < tail_calls:
            return f"return {self._call(self._draws.choice(callees), 0.6, self._values.most())};"
        if result != WORD and self._draws.random() < 0.8:
            return f"return {self._values.of_type(result)};"
        return f"return {self._values.converted(self._values.most(), result)};"

    def _call(self, callee: Signature, indirect: float, addend: str = "0") -> str:
        name = f"{callee.name}_pointer" if self._draws.random() < indirect else callee.name
        arguments = "".join(f", {self._values.of_type(each)}" for each in callee.parameters)
        return f"{name}((path >> {self._draws.randint(1, 20)}) + {addend}{arguments})"

    def _condition(self, likely: float = 0.2, unlikely: float = 0.2) -> str:
        """The arguments are the probabilities of each hint."""
        test = f"{self._bits(self._draws.choice([1, 1, 3]))} == 0"
        forms = [f"__builtin_expect({test}, 1)", f"__builtin_expect({test}, 0)", test]
        return self._draws.choices(forms, [likely, unlikely, 1 - likely - unlikely])[0]

    def _bits(self, mask: int) -> str:
        return f"(path >> {self._draws.randrange(40)} & {mask})"

    def _name(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"


Statement = Callable[[Writer], str]

_NESTING: Final = (
    Writer.branch,
    Writer.loop,
    Writer.switch,
    Writer.array,
    Writer.dynamic_array,
    Writer.catch,
    Writer.catch_from_assembly,
)
