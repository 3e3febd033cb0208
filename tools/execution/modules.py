"""Put generated functions together into a program that runs all their paths."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from execution.functions import Signature, Statement, Writer
from execution.program import PRELUDE, Program
from execution.values import FLOATS, INTEGERS, VECTOR, WORD, Variable

_EVERYWHERE: Final = ("preserve_most", "preserve_all", "preserve_none", "ms_abi", "swiftcall")
_CONVENTIONS: Final = {
    "x86-64": (
        *_EVERYWHERE,
        *("preserve_most", "preserve_all", "regcall", "vectorcall", "intel_ocl_bicc"),
        *("no_caller_saved_registers", "force_align_arg_pointer"),
    ),
    "aarch64": (*_EVERYWHERE, "preserve_most", "preserve_none", "aarch64_vector_pcs", "aarch64_sve_pcs"),
    "riscv64": ("preserve_most", "riscv_vector_cc"),
}
# How many integer registers a call may overwrite. With about as many values, a late pass finds none free.
_SCRATCH_REGISTERS: Final = {"x86-64": 9, "aarch64": 18, "riscv64": 15}
_CALLEES: Final = 3
_LONG_CALLERS: Final = 2
# Only a function with few values starts without a frame. These cost little, so there are many.
_SHORT_CALLERS: Final = 8
_ROUNDS: Final = 40

_HELPERS: Final[Mapping[str, str]] = {
    "per_thread": "__thread word per_thread0;\nstatic __thread word per_thread1;\n",
    "&shared_": "word shared_word;\nunsigned char shared_byte;\n",
    "variadic(": """OPAQUE word variadic(int count, ...) {
  __builtin_va_list list;
  __builtin_va_start(list, count);
  word sum = 0;
  while (count--) {
    sum = sum * 3 + __builtin_va_arg(list, word);
    sum ^= BITS(__builtin_va_arg(list, double));
  }
  __builtin_va_end(list);
  return sum;
}
""",
    "Cleanup": "struct Cleanup { word value; ~Cleanup() { report(29, value); } };\n",
    "pending": """static volatile word pending;
extern "C" OPAQUE __attribute__((used, visibility("hidden"))) void throw_pending() {
  word value = opaque(pending);
  if ((value >> 40 & 3) == 0) throw value;
}
""",
}


@dataclass(frozen=True)
class Recipe:
    """The weights of the statements, and the probability of each other trait."""

    statements: Mapping[Statement, float]
    early_exits: float = 0.5
    tail_calls: float = 0.15
    conventions: float = 0.1
    floats: float = 0.2
    vectors: float = 0.05
    throws: bool = False
    flags: tuple[str, ...] = ()

    def __call__(self, draws: random.Random, target: str) -> Program:
        callees: list[Signature] = []
        callers: list[Signature] = []
        text = ""
        for number in range(_CALLEES + _LONG_CALLERS + _SHORT_CALLERS):
            is_callee = number < _CALLEES
            is_short = draws.random() < 0.7 if is_callee else number >= _CALLEES + _LONG_CALLERS
            types = self._types(draws, target, is_short, is_callee)
            signature = self._signature(draws, target, f"function{number}", types, is_callee)
            weights = dict(self.statements)
            if self.throws and is_callee:
                weights = {Writer.throw: 4, Writer.arithmetic: 1, Writer.opaque_call: 1}
            writer = Writer(
                draws,
                signature,
                types[len(signature.parameters) :],
                [] if is_callee else callees,
                weights,
                is_short,
            )
            text += writer.function(self.early_exits, self.tail_calls)
            if is_callee:
                text += f"__typeof__({signature.name}) *volatile {signature.name}_pointer;\n"
            (callees if is_callee else callers).append(signature)
        text += self._run([*callees, *callers])
        helpers = "".join(helper for mark, helper in _HELPERS.items() if mark in text)
        return Program(_vector_type(draws, target) + PRELUDE + helpers + text, self.throws, self.flags)

    def _types(self, draws: random.Random, target: str, is_short: bool, is_callee: bool) -> list[str]:
        scratch = _SCRATCH_REGISTERS[target]
        few = draws.choice([2, scratch // 2 + 1])
        count = draws.randint(few, scratch - 2) if is_short else draws.randint(scratch - 2, 2 * scratch)
        types = draws.choices(INTEGERS, [40, 4, 1, 1, 0.5], k=count)
        if draws.random() < self.floats:
            types = types[: draws.choice([2, count])]
            types += draws.choices(
                FLOATS, [20, 4, 0.5], k=draws.randint(1, draws.choice([4, 6] if is_short else [8, 30]))
            )
        if draws.random() < self.vectors * (0.4 if is_callee else 1):
            types = types[: draws.choice([2, 8])] + [VECTOR] * draws.randint(
                1, draws.choice([2, 4] if is_short else [6, 14])
            )
        draws.shuffle(types)
        return types

    def _signature(
        self, draws: random.Random, target: str, name: str, types: list[str], is_callee: bool
    ) -> Signature:
        parameters = tuple(types[: draws.randint(1, draws.choice([5, 5, 5, 7, 10]))])
        results = [each for each in types if each in ("double", VECTOR)]
        result = draws.choice(results) if results and draws.random() < 0.7 else WORD
        linkage, convention = draws.choice(["OPAQUE", "OPAQUE", "LOCAL"]), ""
        if draws.random() < self.conventions * (1 if is_callee else 0.5):
            convention = f"CONVENTION({draws.choice(_CONVENTIONS[target])})"
        elif draws.random() < 0.2:
            linkage = f"STREAMING {linkage}"
        return Signature(name, result, parameters, linkage, convention)

    def _run(self, functions: list[Signature]) -> str:
        """Its own values live across the calls, and show whether callee-saved registers come back."""
        # A signed pointer cannot be an initializer in a static program.
        pointers = "".join(f"{each.name}_pointer = {each.name};\n" for each in functions[:_CALLEES])
        calls = ""
        for number, function in enumerate(functions):
            arguments = "".join(
                f", {_argument(each, place)}" for place, each in enumerate(function.parameters)
            )
            call = f"{function.result} result = {function.name}(input[{100 + number}]{arguments});"
            call += f" report({number}, {Variable('result', function.result).as_word});"
            calls += (
                f"try {{ {call} }} catch (word thrown) {{ report({number}, thrown); }}\n"
                if self.throws
                else f"{{ {call} }}\n"
            )
        return f"""int run(void) {{
{pointers}for (int round = 0; round < {_ROUNDS}; round++) {{
draw_input();
__builtin_memcpy(vectors, input, sizeof vectors);
word a = INPUT(0), b = INPUT(1), c = INPUT(2), d = INPUT(3);
{calls}report(28, (a * 3 + b) * c ^ d);
}}
return 0;
}}
"""


def _argument(own_type: str, place: int) -> str:
    if own_type == VECTOR:
        return f"VECTOR({place % 8})"
    return f"(int)input[{place}] & 1023" if own_type in FLOATS else f"input[{place}]"


def _vector_type(draws: random.Random, target: str) -> str:
    if target == "aarch64" and draws.random() < 0.4:
        return "#define VECTOR_BYTES 32\n#define SCALABLE\n"
    return f"#define VECTOR_BYTES {draws.choice([16, 32, 32, 32, 64])}\n"
