"""C that greedy may miscompile, or fail on, under a policy."""

from pathlib import Path

X86 = "--target=x86_64-linux-gnu"

HEADER = """
#define PASTE(a, b) a##b
static inline long hop(long x) {
  long y;
  PASTE(__as, m__) PASTE(go, to)("" : "=r"(y) : "r"(x) : : away);
  return y;
away:
  return y * x;
}
"""
BUSY = """
long other(long);
long busy(long *p) {
  long a = other(p[0]), b = other(p[1]), c = other(p[2]), d = other(p[3]), e = other(a), f = other(b);
  long g = other(c), h = other(d), unused;
  return other(a + b) * c + other(d ^ e) * f + other(g) * h + a * e + b * g;
}
"""
RISKY = f"{BUSY}long risky(long x) {{ return hop(x) + 1; }}\n"


def crowded_assembly(constraints):
    numbers = range(len(constraints))
    loads, stores = (
        "".join(form.format(n) for n in numbers) for form in ("long v{0} = p[{0}];", "p[{0}] = v{0};")
    )
    operands = ", ".join(f'"+{letter}"(v{number})' for number, letter in enumerate(constraints))
    Path("crowded.c").write_text(
        f'void crowded(long *p) {{ {loads} __asm__ volatile("" : {operands}); {stores} }}'
    )
    return [X86, "-O2", "-fno-slp-vectorize", "-c", "crowded.c"]
