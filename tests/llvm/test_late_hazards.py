"""The channel cannot check finished code, so it leaves to LLVM just the modules that a late pass may break."""

from pathlib import Path

import pytest
from cc_runs import cc, run
from hazard_samples import BUSY

X86, AARCH64, RISCV = (f"--target={name}-linux-gnu" for name in ("x86_64", "aarch64", "riscv64"))
PROBES = "-fstack-clash-protection"
CALLER = "void g(void); int risky(int x) { g(); return x; }"
BRANCHING = "void g(void); int risky(int x) { if (x) g(); return x; }"
VECTOR = "typedef int V __attribute__((vector_size(32)));"


def frame(declaration):
    return (
        f"struct S {{ char c; long a[64]; }}; void g(void *); void risky(long n) {{ {declaration}; g(&x); }}"
    )


def through(convention):
    return f"__attribute__(({convention})) void g(); int risky(int x) {{ try {{ g(); }} catch (...) {{}} return x; }}"


CASES = [
    (f"{X86} {PROBES}", frame("char x[40000]"), "probes a large frame"),
    (f"{X86} {PROBES}", frame("struct S x[9][9]"), "probes a large frame"),
    (f"{X86} {PROBES}", frame("_Alignas(8192) char x"), "probes a large frame"),
    (f"{X86} {PROBES} -mstack-probe-size=512", frame("char x[5000]"), "probes a large frame"),
    (f"{X86} {PROBES}", frame("struct S x[9]"), None),
    (f"{X86} {PROBES}", frame("char x[n]"), None),
    (X86, frame("char x[40000]"), None),
    (f"{AARCH64} {PROBES}", frame("char x[40000]"), None),
    (f"{RISCV} {PROBES}", frame("char x[30000]"), "probes a large frame"),
    (f"{RISCV} {PROBES} -march=rv64gcv", f"{VECTOR} void risky(V *p) {{ *p *= *p; }}", "for its vectors"),
    (f"{RISCV} -msave-restore", CALLER, "overwrites t1"),
    (f"{RISCV} -Oz", CALLER, "may be outlined"),
    (f"{RISCV} -Os", CALLER, None),
    (f"{AARCH64} -Oz", CALLER, None),
    (f"{RISCV} -mllvm -enable-ipra", CALLER, "-enable-ipra"),
    (f"{RISCV} -fsanitize=hwaddress", "int risky(int *p) { return *p; }", "HWASan"),
    (f"{AARCH64} -mbranch-protection=pac-ret+pc", CALLER, "in x16"),
    (f"{AARCH64} -mbranch-protection=standard", CALLER, None),
    (f"{AARCH64} -xc++", BRANCHING, "may be unwound"),
    (f"{AARCH64} -xc++ -fno-exceptions", BRANCHING, None),
    (f"{X86} -xc++", BRANCHING, None),
    (AARCH64, "__attribute__((swiftasynccall)) void risky(void) {}", "pops its arguments"),
    (RISCV, "char risky(long n) { volatile char x[5000]; return x[n]; }", "borrows"),
    (RISCV, frame("char x[5000]"), None),
    (f"{X86} -Og", CALLER, "fake uses"),
    (X86, f"__attribute__((preserve_all)) {CALLER}", "convention"),
    (X86, f"__attribute__((no_caller_saved_registers)) {CALLER}", "convention"),
    (X86, f"__attribute__((ms_abi)) {CALLER}", None),
    (f"{X86} -xc++", through("ms_abi"), "the unwinder"),
    (f"{AARCH64} -xc++", through("aarch64_vector_pcs"), "the unwinder"),
    (f"{X86} -xc++", through("nonnull"), None),
    (f"{X86} -xc++", 'void risky() { try { asm volatile("" ::: "unwind"); } catch (...) {} }', "may unwind"),
    (f"{X86} -fxray-instrument", "void risky(char *p) { __xray_customevent(p, 1); }", "XRay event"),
    (f"{AARCH64} -fxray-instrument", "void risky(void g(void)) { g(); }", "indirect tail call"),
    (f"{X86} -fxray-instrument", "void risky(void g(void)) { g(); }", None),
    (
        f"{X86} -march=x86-64-v4",
        f"{VECTOR} int risky(V *p) {{ return __builtin_ia32_cvtd2mask256(*p); }}",
        "vector mask",
    ),
    (
        f"{X86} -fPIC -mavx512f",
        "extern _Thread_local int t; int risky(void) { return t; }",
        "thread's variable",
    ),
    (f"{X86} -fPIC", "extern _Thread_local int t; int risky(void) { return t; }", None),
    (X86, 'void risky(void) { __asm__ volatile("" ::: "rbp"); }', "frame pointer"),
    (f"{X86} -fzero-call-used-regs=used-gpr", CALLER, None),
]


@pytest.mark.parametrize(("flags", "code", "cause"), CASES)
def test_exactly_the_modules_at_risk_fall_back(llvm, tmp_path, monkeypatch, flags, code, cause):
    monkeypatch.chdir(tmp_path)
    Path("module.c").write_text(BUSY + code)
    command = [llvm.clang, "-O2", "-w", *flags.split(), "-S", "module.c", "-o", "-"]
    result = cc("random", *command, flags=["--route=channel"], check=True)
    assert (result.stdout == run(*command).stdout) == bool(cause)
    assert cause in result.stderr if cause else result.stderr == ""
