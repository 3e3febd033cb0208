"""Programs that leave a block by `asm goto`, an exception or `longjmp` while many values are alive."""

import random
from typing import Final

from execution.program import PRELUDE, Program

# Both macros jump if a is odd. JUMP_WITH first sets x = a + 5 and y = a ^ b.
_JUMPS: Final = r"""
#if defined(PORTABLE)
#define JUMP_WITH(x, y, a, b, label) do { x = a + 5; y = a ^ b; if (a & 1) goto label; } while (0)
#define JUMP(a, label) do { if (a & 1) goto label; } while (0)
#else
#if defined(__x86_64__)
#define SET "lea 5(%[left]), %0; mov %[left], %1; xor %[right], %1\n"
#define IF_ODD(label) "test $1, %[left]; jnz %l[" #label "]"
#define SCRATCH "cc"
#elif defined(__aarch64__)
#define SET "add %0, %[left], #5; eor %1, %[left], %[right]\n"
#define IF_ODD(label) "tst %[left], #1; b.ne %l[" #label "]"
#define SCRATCH "cc"
#else
#define SET "addi %0, %[left], 5; xor %1, %[left], %[right]\n"
#define IF_ODD(label) "andi t0, %[left], 1; beqz t0, 1f; j %l[" #label "]; 1:"
#define SCRATCH "t0"
#endif
#define JUMP_WITH(x, y, a, b, label) \
  __asm__ goto(SET IF_ODD(label) : "=&r"(x), "=&r"(y) : [left] "r"(a), [right] "r"(b) : SCRATCH : label)
#define JUMP(a, label) __asm__ goto(IF_ODD(label) : : [left] "r"(a) : SCRATCH : label)
#endif
"""

_THROWERS: Final = """
static word unwound;
struct Cleanup { word value; ~Cleanup() { unwound = unwound * 31 + opaque(value); } };
OPAQUE word may_throw(word value) {
  if (value % 7 == 0) throw value;
  if (value % 7 == 1) throw int(value % 1000);
  return opaque(value);
}
"""

_LONG_JUMPS: Final = """
#include <setjmp.h>
static jmp_buf place;
static void *builtin_place[5];
#if defined(BUILTIN) && defined(__x86_64__) && !defined(PORTABLE)
#define MARK() __builtin_setjmp(builtin_place)
OPAQUE void leave(word value) { if (value % 4) __builtin_longjmp(builtin_place, 1); }
#else
#define MARK() setjmp(place)
OPAQUE void leave(word value) { if (value % 4) longjmp(place, 1); }
#endif
"""

_MOST_VALUES: Final = 40


class _Values:
    """A function's variables, and random statements over them."""

    def __init__(self, draws: random.Random, count: int, prefix: str = "v") -> None:
        self._draws = draws
        self.names = [f"{prefix}{number}" for number in range(count)]

    def any(self) -> str:
        return self._draws.choice(self.names)

    def loaded(self) -> str:
        return "".join(f"  word {name} = input[{index}];\n" for index, name in enumerate(self.names))

    def statements(self, most: int, callees: tuple[str, ...] = ("opaque", "")) -> str:
        choice = self._draws.choice
        return "".join(
            f"    {self.any()} {choice('+^-')}= {choice(callees)}({self.any()}) {choice('+^*')} {self.any()};\n"
            for _ in range(self._draws.randint(1, most))
        )

    def checksum(self) -> str:
        return " + ".join(f"{name} * {2 * index + 3}" for index, name in enumerate(self.names))


def asm_goto(draws: random.Random) -> Program:
    """The outputs are read on both paths."""
    return _jumps(draws, has_outputs=True)


def asm_goto_without_outputs(draws: random.Random) -> Program:
    return _jumps(draws, has_outputs=False)


def _jumps(draws: random.Random, *, has_outputs: bool) -> Program:
    values = _Values(draws, _pressure(draws))
    body = values.loaded() + "  word x, y;\n  for (word turn = 0; turn < input[0] % 4 + 5; turn++) {\n"
    for number in range(draws.randint(1, 2)):
        left, right = values.any(), values.any()
        if has_outputs:
            body += f"    JUMP_WITH(x, y, {left}, {right}, odd{number});\n"
        else:
            body += f"    x = {left} + 5; y = {left} ^ {right};\n    JUMP({left}, odd{number});\n"
        body += f"{values.statements(4)}    {values.any()} += x - y;\n    goto joined{number};\n"
        body += f"  odd{number}:\n{values.statements(4)}    {values.any()} ^= x * y;\n  joined{number}:;\n"
    return Program(_program(_JUMPS, [f"{body}  }}\n  return {values.checksum()};\n"]))


def exceptions(draws: random.Random) -> Program:
    """Handlers and destructors read values that change between the calls that throw."""
    bodies = []
    for _ in range(3):
        values = _Values(draws, draws.randint(14, _MOST_VALUES))
        body = values.loaded() + "  for (word turn = 0; turn < input[0] % 4 + 5; turn++) {\n"
        for _ in range(draws.randint(1, 3)):
            first, second, handler = (values.statements(5, ("may_throw", "opaque", "")) for _ in range(3))
            body += f"    try {{\n    Cleanup cleanup{{{values.any()}}};\n{first}    try {{\n{second}"
            body += f"    }} catch (int thrown) {{\n    {values.any()} += thrown;\n{handler}    }}\n"
            body += f"    }} catch (word thrown) {{\n    {values.any()} ^= thrown;\n{values.statements(4)}"
            body += f"    }} catch (...) {{\n{values.statements(4)}    }}\n"
        bodies.append(f"{body}  }}\n  return unwound + {values.checksum()};\n")
    return Program(_program(_THROWERS, bodies), is_cpp=True)


def long_jumps(draws: random.Random) -> Program:
    """What is read after the second return never changes after the first, so C defines its value."""
    kept = _Values(draws, _pressure(draws))
    copies = _Values(draws, len(kept.names), "w")
    body = kept.loaded() + kept.statements(6) + f"  if (MARK()) return {kept.checksum()};\n"
    for index, (copy, name) in enumerate(zip(copies.names, kept.names, strict=True)):
        body += f"  word {copy} = {name if draws.random() < 0.8 else f'opaque(input[{index}])'};\n"
    body += f"  for (word turn = 0; turn < input[0] % 4 + 2; turn++) {{\n{copies.statements(12)}  }}\n"
    body += f"  leave({copies.any()});\n  return {copies.checksum()};\n"
    return Program(_program("#define BUILTIN\n" * (draws.random() < 0.25) + _LONG_JUMPS, [body]))


def _pressure(draws: random.Random) -> int:
    """Mostly near the number of callee-saved registers, where the answers decide whether to spill at all."""
    return draws.randint(3, draws.choice([7, 13, _MOST_VALUES]))


def _program(helpers: str, bodies: list[str]) -> str:
    functions = "".join(
        f"OPAQUE word function{number}(const word *input) {{\n{body}}}\n"
        for number, body in enumerate(bodies)
    )
    calls = "".join(f"    report({number}, function{number}(input));\n" for number in range(len(bodies)))
    return f"""{PRELUDE}{helpers}{functions}int run(void) {{
  for (int round = 0; round < 8; round++) {{
    draw_input();
{calls}  }}
  return 0;
}}
"""
