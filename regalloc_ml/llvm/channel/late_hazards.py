"""Tell from a function's IR whether LLVM's late passes may break another allocation than greedy's own.

The other routes check the finished code. The channel cannot, so it goes by what each known fault needs.
"""

import math
import re
from collections.abc import Mapping
from typing import Final, NamedTuple


class _Risk(NamedTuple):
    """A function has it if its text has one of the keywords, and all of the patterns."""

    cause: str
    keywords: tuple[bytes, ...]
    patterns: tuple[bytes, ...] = ()


_X86: Final = rb"\Ax86_64"
_AARCH64: Final = rb"\A(aarch64|arm64)"
_RISCV: Final = rb"\Ariscv"
_AVX512: Final = rb"\+avx512vl|\+avx10|x86-64-v4"
_TAIL_CALL: Final = rb"tail call [^\n(]*"
_CALL: Final = rb"\b(call|invoke) (?![^\n]*@llvm\.)"
# The function's own attributes are the second line.
_MAY_UNWIND: Final = rb"\A.*\n(?!.*\bnounwind\b)"
_PROBES: Final = b'"probe-stack"='

_RISKS: Final = (
    _Risk("has inline assembly that may unwind, which LLVM's allocator does not know", (b' unwind "',)),
    _Risk(
        "has or calls a convention that preserves registers which the unwinder, the dynamic linker or LLVM overwrite",
        (
            *(b"preserve_mostcc", b"preserve_allcc", b"no_caller_saved_registers", b"x86_regcallcc"),
            *(b"intel_ocl_bicc", b"coldcc", b"anyregcc", b"cxx_fast_tlscc"),
        ),
    ),
    _Risk(
        "catches exceptions from a call that preserves more than the unwinder restores",
        (
            b"win64cc",
            b"vector_pcs",
            b"riscv_vector_cc",
            b"riscv_vls_cc",
            b"vectorcallcc",
            b"<vscale",
            b"-enable-ipra",
        ),
        (
            rb"invoke [^\n]*(win64cc|vector_pcs|riscv_v\w+_cc|vectorcallcc|vscale)|(?s:-enable-ipra.* invoke )",
        ),
    ),
    _Risk("has fake uses, for which LLVM may delete a reload that is needed", (b"llvm.fake.use",)),
    _Risk(
        "has an XRay event, which moves its arguments and overwrites registers without LLVM knowing",
        (b"llvm.xray.customevent", b"llvm.xray.typedevent"),
    ),
    _Risk(
        "has an indirect tail call, whose target XRay may overwrite",
        (b"xray-always", b"xray-instruction-threshold"),
        (rb"\A(?!x86_64)", _TAIL_CALL + rb"%[\w.]+\("),
    ),
    _Risk(
        "calls a routine to probe its stack, which may overwrite registers",
        (_PROBES,),
        (_PROBES + rb'"(?!inline-asm")',),
    ),
    _Risk(
        "probes the stack for its vectors, in registers that may be live",
        (_PROBES,),
        (_RISCV, rb"\+v\b|\+zve", rb"<(vscale x )?\d+ x |riscv_v\w+_cc|llvm\.mem(cpy|move|set)"),
    ),
    _Risk("saves its registers by a routine that overwrites t1", (b"+save-restore",)),
    _Risk(
        "may be outlined into a tail call, which overwrites t1",
        (b"minsize", b"-moutline", b"-enable-machine-outliner"),
        (_RISCV,),
    ),
    _Risk(
        "has HWASan's checks, which overwrite their own operand", (b"llvm.hwasan.check.memaccess",), (_RISCV,)
    ),
    _Risk(
        "may be unwound, and LLVM may describe its frame wrongly if the prologue moves",
        (b"uwtable", b" personality "),
        (rb"\A(aarch64|arm64|riscv)", _MAY_UNWIND, _CALL, rb"\n *(br i1|switch) "),
    ),
    _Risk(
        "pops its arguments, which a return before the prologue does not",
        (b"tailcc", b"-tailcallopt"),
        (_AARCH64,),
    ),
    _Risk("may restore the register of a global variable", (b"+zcmp",), (rb"\+reserve-x",)),
    _Risk("authenticates its return address in x16, which may be live", (b"pauth-lr",)),
    _Risk("signs a pointer anew, which overwrites a register that it reads", (b"llvm.ptrauth.resign",)),
    _Risk(
        "has operations on vector tuples or memory tags that overwrite their own operands",
        (b"sve.ld1.pn.x", b"sve.ldnt1.pn.x", b"mops.memset.tag", b"+use-experimental-zeroing-pseudos"),
    ),
    _Risk(
        "turns a vector mask into an integer, which LLVM may fold wrongly",
        (b" x i1> ",),
        (_X86, _AVX512, rb"bitcast <\d+ x i1> [^\n]* to i"),
    ),
    _Risk(
        "passes bytes in registers that LLVM may clear",
        (b'"zero-call-used-regs"="used',),
        (
            _X86,
            rb"ret \{[^\n]*\bi[18]\b|"
            + _TAIL_CALL
            + rb"\([^\n]*\bi[18] (?!signext|zeroext|noundef (sign|zero)ext)",
        ),
    ),
    _Risk("has inline assembly that takes the frame pointer", (b"bp}",), (_X86, rb"\{[re]?bp\}")),
    _Risk(
        "has inline assembly that takes the base pointer",
        (b"bx}",),
        (_X86, rb"\{[re]?bx\}", rb"alloca [^\n]*, i\d+ %"),
    ),
    _Risk(
        "finds a thread's variable by a call that overwrites more than LLVM knows",
        (b"llvm.threadlocal.address",),
        (rb"\+avx512f|\+egpr|\+sve|-enable-tlsdesc|-mtls-dialect=(gnu2|desc)",),
    ),
    _Risk(
        "relies on masks from -enable-ipra, which leave out registers",
        (b"-enable-ipra",),
        (rb"\A(?!x86_64)",),
    ),
    _Risk(
        "may branch between sections, through a veneer that overwrites x17",
        (b"split-machine-functions", b"basic-block-sections"),
        (_AARCH64,),
    ),
    _Risk(
        "is compiled at -O3 by an LLVM whose copy propagation may lose a zero extension",
        (b"clang version 19.", b"clang version 20."),
        (_AARCH64, rb" -O(3|4|fast) "),
    ),
)
KEYWORDS: Final = (*dict.fromkeys(keyword for risk in _RISKS for keyword in risk.keywords), b"riscv")

_LARGE_FRAME: Final = "probes a large frame in a loop, whose registers may be live"
_FAR_LEAF: Final = (
    "has a large frame and no call, so that LLVM may lose a register which it borrows to build the frame"
)
# Beyond this, RISC-V needs a register to move the stack pointer.
_IMMEDIATE_LIMIT: Final = 2048
_PAGE: Final = 4096
# RISC-V probes in a loop from five pages on, and x86-64 from eight. The rest is room for spill slots.
_UNROLLED_PROBES: Final = 4
_STACK_OBJECT: Final = re.compile(rb"(?:alloca |byval\()(.+?)(?:, i\d+ (?:(\d+)|%\S+))?[,)] align (\d+)")
_TYPE_PART: Final = re.compile(rb'[\[<](?:vscale x )?(\d+) x |([\]>])|(%"[^"]*"|%[\w.$-]+)|i(\d+)|(\w+|,)')
_BYTES: Final = {b"half": 2, b"bfloat": 2, b"float": 4, b"double": 8, b"ptr": 8, b",": 8}


def find_late_hazard(function: bytes, types: Mapping[bytes, bytes]) -> str | None:
    """`function` has a line with the target triple and the flags, one with its attributes, and then all else.

    `types` has the definitions of the module's named types.
    """
    for risk in _RISKS:
        if any(keyword in function for keyword in risk.keywords) and all(
            re.search(pattern, function) for pattern in risk.patterns
        ):
            return risk.cause
    is_probed = _PROBES in function and not re.match(_AARCH64, function)
    is_leaf = re.match(_RISCV, function) and not re.search(_CALL, function)
    if not (is_probed or is_leaf):
        return None
    objects = [
        (_size_of(kind, types) * int(count or 1), int(alignment))
        for kind, count, alignment in _STACK_OBJECT.findall(function)
    ]
    # A long function may spill more than the room for that.
    size = sum(map(sum, objects)) + function.count(b"\n")
    page = int(found[1]) if (found := re.search(rb'"stack-probe-size"="(\d+)"', function)) else _PAGE
    if is_probed and (size >= _UNROLLED_PROBES * page or any(alignment >= page for _, alignment in objects)):
        return _LARGE_FRAME
    return _FAR_LEAF if is_leaf and size >= _IMMEDIATE_LIMIT else None


def _size_of(kind: bytes, types: Mapping[bytes, bytes]) -> int:
    """An upper bound, in which each comma stands for padding."""
    size, counts = 0, [1]
    for count, end, name, bits, other in _TYPE_PART.findall(re.sub(rb"<\{|\}>", b"", kind)):
        if count:
            counts.append(int(count))
        elif end:
            counts.pop()
        elif name:
            size += math.prod(counts) * _size_of(types.get(name, b""), types)
        else:
            size += math.prod(counts) * (-(-int(bits) // 8) if bits else _BYTES.get(other, 16))
    return size
