"""Seeded C and C++ programs whose functions leave blocks early, with more live values than registers.

Each has the functions f0, f1, ...; `PROGRAM N` prints the result of fN, so that a crash hides no other result.
"""

import random
from collections.abc import Callable

_PRELUDE = """
typedef unsigned long U;
#ifdef __cplusplus
extern "C" {
#endif
int printf(const char *, ...), atoi(const char *), _setjmp(void *) __attribute__((returns_twice));
void _longjmp(void *, int) __attribute__((noreturn));
__attribute__((weak)) U mix(U a) { return a * 3 + 1; }

#if defined(__x86_64__)
#define DEFINE "lea 1(%2),%0; lea 2(%3),%1;"
#define UPDATE "add $3,%0; add $5,%1;"
#define LEAVE_IF(value, bit, label) "test $" #bit "," value "; jnz %l[" #label "];"
#elif defined(__aarch64__)
#define DEFINE "add %0,%2,1; add %1,%3,2;"
#define UPDATE "add %0,%0,3; add %1,%1,5;"
#define LEAVE_IF(value, bit, label) "tst " value "," #bit "; b.ne %l[" #label "];"
#else
#define DEFINE "addi %0,%2,1; addi %1,%3,2;"
#define UPDATE "addi %0,%0,3; addi %1,%1,5;"
#define LEAVE_IF(value, bit, label) "andi t6," value "," #bit "; bnez t6,%l[" #label "];"
#endif
#ifdef __riscv
#define SCRATCH "t6"
#else
#define SCRATCH "cc"
#endif

#ifdef __cplusplus
__attribute__((weak)) U risky(U a) { if (a % 3 == 0) throw a; return a * 5 + 2; }
struct Guard { U &sum; U value; ~Guard() { sum = sum * 7 + value; } };
#else
static void *buffer[64];
static int jumps;
__attribute__((weak)) U risky(U a) { if (a % 3 == 0 && jumps++ < 3) _longjmp(buffer, 1); return a * 5 + 2; }
#endif
"""


class _Writer:
    def __init__(self, rng: random.Random, pressure: int) -> None:
        self.rng = rng
        self.names = [f"v{number}" for number in range(rng.randint(3, pressure))]
        self.labels = 0

    def any(self) -> str:
        return self.rng.choice(self.names)

    def work(self, *extra: str) -> str:
        """A few statements that read `extra`, or leave it unused."""
        rng = self.rng
        kinds = ["{} += mix({}) ^ {};", "{} ^= {} * {} + 1;", "{} += {} >> ({} & 7);"]
        parts = [
            rng.choice(kinds).format(self.any(), self.any(), self.any()) for _ in range(rng.randint(0, 3))
        ]
        parts += [f"{self.any()} += {name} * 9;" for name in extra if rng.random() < 0.8]
        rng.shuffle(parts)
        return " ".join(parts)

    def opening(self) -> str:
        return " ".join(f"U {name} = mix(seed + {at * at});" for at, name in enumerate(self.names))

    def total(self) -> str:
        return " + ".join(f"{2 * at + 1} * {name}" for at, name in enumerate(self.names))

    def asm_goto(self) -> str:
        self.labels += 1
        far, other, join = (f"{name}{self.labels}" for name in ("far", "other", "join"))
        first, second = self.rng.sample(self.names, 2)
        outputs = f'"=&r"(x), "=&r"(y) : "r"({first}), "r"({second}) : SCRATCH'
        match self.rng.randrange(5):
            case 0:
                code = f'LEAVE_IF("%0", 1, {far}) : : "r"({first}) : SCRATCH : {far}'
            case 1:
                code = f'UPDATE LEAVE_IF("%0", 2, {far}) : "+r"({first}), "+r"({second}) : : SCRATCH : {far}'
            case 2:
                # The label is also the fall-through, and the target of a second jump.
                return (
                    f'if ({self.any()} & 4) asm goto(LEAVE_IF("%0", 1, {far}) : : "r"({first}) : SCRATCH : {far});'
                    f' asm goto(DEFINE LEAVE_IF("%2", 1, {far}) : {outputs} : {far}); {far}:; {self.work("x", "y")}'
                )
            case 3:
                code = (
                    f'DEFINE LEAVE_IF("%2", 1, {far}) LEAVE_IF("%2", 2, {other}) : {outputs} : {far}, {other}'
                )
            case _:
                code = f'DEFINE LEAVE_IF("%2", 1, {far}) : {outputs} : {far}'
        paths = [self.work("x", "y") for _ in range(3)]
        return f"asm goto({code}); {paths[0]} goto {join}; {other}:; {paths[1]} {far}:; {paths[2]} {join}:;"

    def throwing(self) -> str:
        calls = " ".join(
            f"{self.any()} += risky({self.any()}); {self.work()}" for _ in range(self.rng.randint(1, 3))
        )
        guard = f"Guard guard{{x, {self.any()}}};" if self.rng.random() < 0.5 else ""
        return f"try {{ {guard} {calls} }} catch (U thrown) {{ {self.work('thrown', 'x')} }}"

    def looping(self, statement: Callable[[], str]) -> str:
        body = "\n".join(statement() for _ in range(self.rng.randint(1, 3)))
        loop = f"for (U i = 0; i < rounds; i++) {{\n{body}\n}}"
        return f"{self.opening()} U x = 1, y = 2;\n{loop}\nreturn {self.total()};"

    def resuming(self) -> str:
        """The variables from before the `setjmp` never change, so C keeps them; their copies do change."""
        opening, kept = self.opening(), self.names
        failure = f"if (_setjmp(buffer) && jumps > {self.rng.randint(0, 3)}) return {self.total()};"
        self.names = [f"w{number}" for number in range(self.rng.randint(3, 2 * len(kept)))]
        copies = " ".join(f"U {name} = {self.rng.choice(kept)} + jumps;" for name in self.names)
        body = " ".join(
            f"{self.work(self.rng.choice(kept))} {self.any()} += risky({self.any()});" for _ in range(2)
        )
        return f"{opening}\n{failure}\n{copies}\nfor (U i = 0; i < rounds; i++) {{ {body} }}\nreturn {self.total()};"


KINDS: dict[str, tuple[str, Callable[[_Writer], str]]] = {
    "asm goto": ("c", lambda writer: writer.looping(writer.asm_goto)),
    "exceptions": ("cpp", lambda writer: writer.looping(writer.throwing)),
    "setjmp": ("c", _Writer.resuming),
}


def leaving_program(kind: str, seed: int, count: int, pressure: int = 14) -> tuple[str, str]:
    """The file's extension and its text."""
    extension, write = KINDS[kind]
    rng = random.Random(seed)
    functions = [
        f"__attribute__((weak)) U f{number}(U seed, U rounds) {{\n{write(_Writer(rng, pressure))}\n}}"
        for number in range(count)
    ]
    table = ", ".join(f"f{number}" for number in range(count))
    return extension, "\n".join(
        [
            _PRELUDE,
            *functions,
            "#ifdef __cplusplus\n}\n#endif",
            f"U (*functions[])(U, U) = {{{table}}};",
            'int main(int count, char **words) { printf("%lu\\n", functions[atoi(words[1])](count + 5, 24)); }\n',
        ]
    )
