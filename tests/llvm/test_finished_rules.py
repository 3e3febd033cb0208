"""Each rule of the check of finished code, on code whose registers are chosen once wrongly and once rightly."""

import textwrap

import pytest
from cc_runs import run

import regalloc_ml as ra

X86, AARCH64, RISCV = "x86_64", "aarch64", "riscv64"
# A virtual register, so that greedy runs and the policy has a say.
VIRTUAL = {
    X86: "%0:gr64 = MOV64ri 8\nMOV64mr %0, 1, $noreg, 0, $noreg, %0",
    AARCH64: "%0:gpr64common = MOVi64imm 8\nSTRXui %0, %0, 0",
    RISCV: "%0:gpr = LUI 8\nSD %0, %0, 0",
}


@pytest.fixture(scope="module")
def library(llvm, tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "policy.so"
    ra.plugin("x86-64", path)
    return path


def machine_code(target, body, attributes="", declarations="", frame="", copies=1):
    """`START` in the body stands for the first instructions, and `NUMBER` tells its copies apart."""
    code = textwrap.indent(textwrap.dedent(body).replace("START", VIRTUAL[target]), "  ")
    text = f"--- |\n  declare void @g()\n  {declarations}\n"
    text += "".join(f"  define void @f{n}() nounwind {attributes} {{ ret void }}\n" for n in range(copies))
    for n in range(copies):
        text += f"...\n---\nname: f{n}\ntracksRegLiveness: true\n{frame}\nbody: |\n  bb.0:"
        text += code.replace("NUMBER", str(n + 1)) + "\n"
    return text + "...\n"


CALLS = "frameInfo: {adjustsStack: true, hasCalls: true}"
LARGE = f"{CALLS}\nstack: [{{id: 0, size: 65536, alignment: 16}}]"
PROBED = '"probe-stack"="inline-asm"'
X86_FRAME = """
    liveins: $rdi
    START
    $CHOICE = LEA64r $rdi, 1, $noreg, 1, $noreg
    TEST64rr $rdi, $rdi, implicit-def $eflags
    JCC_1 %bb.2, 4, implicit $eflags
    bb.1:
    liveins: $CHOICE
    MOV64mr %stack.0, 1, $noreg, 0, $noreg, $CHOICE
    bb.2:
    RET 0
"""
RISCV_FRAME = """
    liveins: $x10
    START
    $CHOICE = ADDI $x10, 1
    BEQ $x10, $x0, %bb.2
    bb.1:
    liveins: $CHOICE
    SD $CHOICE, %stack.0, 0
    $x8 = ADDI $x0, 1
    bb.2:
    PseudoRET
"""
SIGNED = """
    liveins: $x0
    START
    $CHOICE = ADDXri $x0, 2, 0
    CBZX $x0, %bb.2
    bb.1:
    BL @g, csr_aarch64_aapcs, implicit-def dead $lr, implicit $sp, implicit-def $x0
    $CHOICE = ADDXri $x0, 1, 0
    bb.2:
    liveins: $CHOICE
    $x0 = MADDXrrr $CHOICE, $CHOICE, $CHOICE
    RET_ReallyLR implicit $x0
"""
OUTLINED = """
    liveins: $x10, $x11
    START
    $CHOICE = ADDI $x11, NUMBER
    $x10 = ADD $x10, $CHOICE
    $x10 = XORI $x10, 1111
    $x10 = ADDI $x10, 1112
    $x10 = XORI $x10, 1113
    $x10 = ADDI $x10, 1114
    $x10 = XORI $x10, 1115
    PseudoRET implicit $x10
"""
HWASAN = """
    liveins: $x10, $x5
    START
    $CHOICE = ADDI $x10, 1
    HWASAN_CHECK_MEMACCESS_SHORTGRANULES $CHOICE, 2, implicit-def dead $x1, implicit-def dead $x6, \
implicit-def dead $x7, implicit-def dead $x28, implicit-def dead $x29, implicit-def dead $x30, \
implicit-def dead $x31, implicit $x5
    PseudoRET
"""
TUPLE = """
    liveins: $z0, $z1, $z2
    START
    $z0_z1 = FORM_TRANSPOSED_REG_TUPLE_X2_PSEUDO $z1, $CHOICE
    RET_ReallyLR implicit $z0_z1
"""
STRIDED = """
    liveins: $z16, $z24
    START
    $CHOICE = COPY $z16_z24
    RET_ReallyLR implicit $CHOICE
"""
LEA = """
    liveins: $rdi, $rsi
    START
    $CHOICE = ADD64rr undef $CHOICE, $rdi, implicit-def dead $eflags
    $rax = LEA64r $CHOICE, 1, $rsi, &symbol, $noreg
    RET 0, $rax
"""
X86_CALL = """
    liveins: $rdi
    START
    $CHOICE = LEA64r $rdi, 1, $noreg, 1, $noreg
    CALL64pcrel32 @g, csr_64_rt_mostregs, implicit $rsp, implicit $ssp
    $rax = LEA64r $CHOICE, 1, $noreg, 1, $noreg
    RET 0, $rax
"""
KEEPING_ALL = X86_CALL.replace("csr_64_rt_mostregs", "csr_64_allregs")
PARTLY_KEPT = (
    "CustomRegMask($rsi,$rbx,$ebx,$bx,$bl,$bh,$hbx,$rbp,$ebp,$bp,$bpl,$bph,$hbp), implicit undef $esi"
)
WIDE = """
    liveins: $ymm0
    START
    CALL64pcrel32 @g, csr_64_rt_allregs_avx, implicit $rsp, implicit $ssp
    RET 0, $CHOICE
"""
AARCH64_CALL = """
    liveins: $x0
    START
    $x15 = ADDXri $x0, 1, 0
    BL @CHOICE, csr_aarch64_rt_mostregs, implicit-def dead $lr, implicit $sp
    $x0 = ADDXri $x15, 1, 0
    RET_ReallyLR implicit $x0
"""
DECLARED = ["rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "eflags", "df"]
DECLARED += [
    f"{bank}{n}" for bank, count in (("fp", 8), ("st", 8), ("mm", 8), ("xmm", 16)) for n in range(count)
]
THREAD = f"""
    liveins: $xmm0
    START
    $xmm16 = VMOVAPSZ128rr $xmm0
    TLS_addr64 $noreg, 1, $noreg, target-flags(x86-tlsgd) @variable, $noreg, implicit $rsp, implicit $ssp, \
{", ".join(f"implicit-def ${name}" for name in DECLARED)}
    $xmm0 = VADDPSZ128rr $xmm0, $CHOICE, implicit $mxcsr
    RET 0, $xmm0
"""
SLED = """
    liveins: $x0
    START
    $CHOICE = ADDXri $x0, 1, 0
    TCRETURNri $CHOICE, 0, csr_aarch64_aapcs, implicit $sp
"""
MASK = """
    liveins: $ymm0, $ymm1, $rdi
    START
    $k1 = VPMOVD2MZ256kr $ymm0
    $eax = KMOVBrk $k1
    MOV32mr $rdi, 1, $noreg, 0, $noreg, $eax
    $k1 = CHOICE
    $ymm0 = VMOVDQA32Z256rrkz $k1, $ymm1
    RET 0, $ymm0
"""
CLEARED = """
    liveins: $esi
    START
    $CHOICE = MOV8ri 1
    MOV8mr_NOREX $rsp, 1, $noreg, 0, $noreg, $CHOICE
    $dl = MOV8ri 2
    RET 0, $dl
"""
V4, SME = '"target-cpu"="x86-64-v4"', '"target-features"="+sme2" "aarch64_pstate_sm_enabled"'

RULES = {
    "probes": (X86, X86_FRAME, "r11", "r10", "Prologue", {"attributes": PROBED, "frame": LARGE}),
    "realigning": (
        *(X86, X86_FRAME.replace("CHOICE", "r10"), "8192", "64", "part of the prologue is never run"),
        {"attributes": PROBED, "frame": "stack: [{id: 0, size: 8, alignment: CHOICE}]"},
    ),
    "vector slots": (
        *(RISCV, RISCV_FRAME.replace("CHOICE", "x12"), "scalable-vector", "default", "PseudoCALLReg"),
        {
            "attributes": '"target-features"="+save-restore,+v"',
            "frame": "stack: [{id: 0, size: 8, alignment: 8}, {id: 1, size: 8, alignment: 8, stack-id: CHOICE}]",
        },
    ),
    "risc-v probes": (RISCV, RISCV_FRAME, "x7", "x12", "Prologue", {"attributes": PROBED, "frame": LARGE}),
    "save-restore": (
        *(RISCV, RISCV_FRAME, "x6", "x12", "overwrites more"),
        {
            "attributes": '"target-features"="+save-restore"',
            "frame": "stack: [{id: 0, size: 8, alignment: 8}]",
        },
    ),
    "signing": (
        *(AARCH64, SIGNED, "x16", "x12", "Pointer Authentication"),
        {"attributes": '"sign-return-address"="non-leaf" "branch-protection-pauth-lr"', "frame": CALLS},
    ),
    "outliner": (RISCV, OUTLINED, "x6", "x12", "PseudoTAIL", {"attributes": "minsize", "copies": 3}),
    "hwasan": (RISCV, HWASAN, "x6", "x12", "HWASAN", {"frame": CALLS}),
    "tuple": (AARCH64, TUPLE, "z0", "z2", "FORM_TRANSPOSED", {"attributes": SME}),
    "strided": (AARCH64, STRIDED, "z24_z25", "z26_z27", "COPY", {"attributes": SME}),
    "lea": (X86, LEA, "r13", "r8", "LEA64r", {}),
    "convention": (X86, X86_CALL, "r10", "r9", "in R10", {"frame": CALLS}),
    "result in memory": (X86, KEEPING_ALL, "rax", "r9", "in RAX", {"frame": CALLS}),
    "undefined argument": (
        *(X86, X86_CALL.replace("csr_64_rt_mostregs", PARTLY_KEPT), "rsi", "rbx", "in RSI"),
        {"frame": CALLS},
    ),
    "global register": (
        *(RISCV, RISCV_FRAME.replace("CHOICE", "x12"), "+reserve-x21", "+reserve-x29", "PseudoCALLReg"),
        {
            "attributes": '"target-features"="+save-restore,CHOICE"',
            "frame": "stack: [{id: 0, size: 8, alignment: 8}]",
        },
    ),
    "upper half": (X86, WIDE, "ymm0", "xmm0", "in YMM0", {"attributes": V4, "frame": CALLS}),
    "lazy binding": (
        *(AARCH64, AARCH64_CALL, "g", "near", "in X15"),
        {"declarations": "declare hidden void @near()", "frame": CALLS},
    ),
    "thread's variable": (
        *(X86, THREAD, "xmm16", "xmm15", "in XMM16"),
        {"attributes": V4, "declarations": "@variable = external thread_local global i32", "frame": CALLS},
    ),
    "sled": (AARCH64, SLED, "x9", "x2", "in X9", {"attributes": '"function-instrument"="xray-always"'}),
    "mask": (
        *(X86, MASK, "VPCMPEQDZ256rrk $k1, $ymm0, $ymm1", "VPCMPEQDZ256rr $ymm0, $ymm1", "Compressing EVEX"),
        {"attributes": V4},
    ),
    "clearing": (X86, CLEARED, "dh", "ch", "Prologue", {"attributes": '"zero-call-used-regs"="used-gpr"'}),
}


@pytest.mark.parametrize("name", RULES)
def test_only_the_wrong_code_is_refused(llvm, library, tmp_path, name):
    target, body, wrong, right, cause, options = RULES[name]

    def notes(choice):
        (tmp_path / "f.mir").write_text(machine_code(target, body, **options).replace("CHOICE", choice))
        command = [llvm.llc, f"-load={library}", f"-mtriple={target}-linux-gnu", "-relocation-model=pic"]
        result = run(*command, "-start-before=machine-scheduler", "f.mir", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stderr

    assert notes(right) == ""
    refusal = notes(wrong)
    assert "f0 gets LLVM's own allocation" in refusal and cause in refusal
