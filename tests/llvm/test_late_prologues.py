"""Programs that LLVM gets wrong once the search has moved their prologue off the entry, run under qemu."""

import subprocess

import pytest
from cc_runs import cc, run
from execution.cases import Case
from execution.platforms import Platform

THROWERS = """
extern "C" int printf(const char *, ...);
volatile long one = 1, sink;
__attribute__((weak)) void first(long) { throw 7; }
__attribute__((weak)) void second(long) { throw 8; }
extern "C" long f(long, long, long);
int main() {
  for (int i = 0; i < 4; i++)
    try { f(one + i, i & 2, one); } catch (int thrown) { printf("%d", thrown); }
}
"""
DUPLICATED = f"""{THROWERS}
__attribute__((noinline)) long f(long a, long b, long c) {{
  long v = one * a;
  if (a & 1) {{ if (b == 9) return v; sink = 1; }} else {{ if (c == 7) return v + 1; sink = b; sink = c; }}
  if (b) {{ first(c); sink = v; }} else {{ second(a); sink = v + 3; }}
  return sink;
}}
"""
UNSIGNED = f"""{THROWERS}
__attribute__((noinline)) long f(long a, long b, long) {{
  long v = one * a;
  if (__builtin_expect(a == 0, 1)) return v ^ (a - b);
  first(v + a - b);
  return v - b;
}}
"""
# All temporary registers are live where the large frame is built.
BORROWED = f"""
extern "C" int printf(const char *, ...);
volatile long g[64];
extern "C" __attribute__((noinline)) long f(long a) {{
  {"".join(f"long v{n} = g[{n}];" for n in range(12))}
  g[40] = 77;
  if (a) {{
    long large[1500];
    __asm__ volatile("" : "=m"(large));
    {"".join(f"long w{n} = g[2{n}];" for n in range(4))}
    {"".join(f"g[2{n}] = w{n};" for n in range(4))}
    g[30] = 0;
  }}
  g[41] = 77;
  {"".join(f"g[{n}] = v{n};" for n in range(12))}
  g[42] = a;
  return 0;
}}
int main() {{ g[0] = 5; f(g[0]); printf("%ld", g[42]); }}
"""
POPPING = """
target triple = "aarch64-unknown-linux-gnu"
@one = global i64 1
declare void @use(i64)
define tailcc i64 @f(i64 %a, i64 %b, [6 x i64] %in_registers, i64 %on_stack) nounwind {
  %one = load volatile i64, ptr @one
  %v = mul i64 %one, %a
  %zero = icmp eq i64 %a, 0
  br i1 %zero, label %early, label %late, !prof !{!"branch_weights", i32 100, i32 1}
early:
  %x = xor i64 %v, %b
  ret i64 %x
late:
  call void @use(i64 %v)
  %y = sub i64 %v, %b
  ret i64 %y
}
"""


@pytest.mark.parametrize(
    ("target", "code", "flags", "right", "cause"),
    [
        ("aarch64", DUPLICATED, "-O3", "8877", "unwind information"),
        ("aarch64", UNSIGNED, "-O2 -mbranch-protection=pac-ret+leaf", "7777", "unwind information"),
        ("riscv64", BORROWED, "-O2", "5", "does not find its value"),
    ],
    ids=["duplicated", "unsigned", "borrowed"],
)
def test_only_the_check_keeps_it_right(llvm, tmp_path, target, code, flags, right, cause):
    if missing := Case(Platform(str(llvm.clang), target), "exceptions", 0).missing_part():
        pytest.skip(missing)
    (tmp_path / "f.cpp").write_text(code)
    command = [
        llvm.clangxx,
        f"--target={target}-linux-gnu",
        "-static",
        "-fuse-ld=lld",
        *flags.split(),
        "f.cpp",
    ]

    def output(seconds):
        try:
            program = [f"qemu-{target}", "./a.out"]
            return subprocess.run(
                program, cwd=tmp_path, capture_output=True, text=True, timeout=seconds
            ).stdout
        except subprocess.TimeoutExpired:
            return None

    assert cause in cc("unguided", *command, cwd=tmp_path, check=True).stderr
    assert output(300) == right
    cc("unguided", *command, "-Xclang=-mllvm", "-Xclang=-regalloc-ml-unchecked", cwd=tmp_path, check=True)
    # An unwinder that is misled may never end.
    assert output(2) != right


def test_every_return_pops_the_arguments(llvm):
    ours = cc("search", llvm.llc, "-O2", input=POPPING, check=True)
    assert (
        "does not pop the arguments" in ours.stderr
        and ours.stdout == run(llvm.llc, "-O2", input=POPPING).stdout
    )
