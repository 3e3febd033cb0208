"""Find the functions that greedy may miscompile under other answers than its heuristic's.

Each has an edge that spill code does not cover, or a stretch where none may stand. So it is right only where greedy
happens not to spill. The hazards of the passes after greedy are in `late_hazards`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from regalloc_ml.llvm.channel import late_hazards
from regalloc_ml.support.terminal import printable_name

_ASM_GOTO: Final = "has an `asm goto` with outputs, which LLVM may spill on only one of its paths"
_RETURNS_TWICE: Final = "has a call that returns twice, across which LLVM may reuse a spill slot"
_STATEPOINT: Final = "has a statepoint that may throw, whose results LLVM may spill on only one of its paths"
_EXCLUSIVE: Final = "has an exclusive load and store, between which LLVM may spill"

# Under -fno-builtin these lack the attribute `returns_twice`, and the intrinsic never has it.
_KNOWN_TO_RETURN_TWICE: Final = (
    *(b"setjmp", b"_setjmp", b"sigsetjmp", b"__sigsetjmp", b"llvm.eh.sjlj.setjmp"),
    *(b"vfork", b"getcontext", b"savectx"),
)
_KEYWORDS: Final = (
    *(b"callbr", b"INLINEASM_BR", b"gc.statepoint", b"returns_twice", b"ReturnsTwice", b"_sj0"),
    *(b"setjmp", b"vfork", b"getcontext", b"savectx"),
    *(b"llvm.aarch64.stx", b"llvm.aarch64.stlx", b"STXR", b"STLXR", b"STXP", b"STLXP"),
    *late_hazards.KEYWORDS,
)

# MIR indents the IR that it embeds.
_DEFINITION: Final = re.compile(rb"^( *)define ([^\n]*)(.*?)^\1\}", re.MULTILINE | re.DOTALL)
_SIGNATURE: Final = re.compile(rb"^ *(?:declare|define) .*", re.MULTILINE)
_RETURNS_TWICE_GROUP: Final = re.compile(rb"^ *attributes (#\d+) = .*\breturns_twice\b", re.MULTILINE)
_OTHER_TARGET: Final = re.compile(rb'^ *target triple = "(?!aarch64|arm64)', re.MULTILINE)
_TRIPLE: Final = re.compile(rb'^ *target triple = "([^"]*)', re.MULTILINE)
_IDENTIFICATION: Final = re.compile(rb"clang version \d+\.")
_GROUP: Final = re.compile(rb"^ *attributes (#\d+) = (.*)", re.MULTILINE)
_NAMED_TYPE: Final = re.compile(rb"^ *(%.+?) = type (.*)", re.MULTILINE)
_ATOMIC_UPDATE: Final = re.compile(rb"= (cmpxchg|atomicrmw) (?:(?:weak|volatile) )*(\w+)")
# What -moutline-atomics turns into calls. Without LSE, any other update is a loop around an exclusive load and store.
_OUTLINED: Final = (b"xchg", b"add", b"sub", b"and", b"or", b"xor")
_NAME: Final = re.compile(rb'@("[^"]*"|[\w.$-]+)\(')
_MACHINE_FUNCTION: Final = re.compile(rb"^name: *([^\n]*)(.*?)(?=^name:|\Z)", re.MULTILINE | re.DOTALL)


class Hazard(NamedTuple):
    function: str
    cause: str

    def __str__(self) -> str:
        return f"{printable_name(self.function)} {self.cause}"


def is_suspect(text: bytes, target: str = "") -> bool:
    """False only if this IR or MIR, in any layout, has no hazard for its own target or for `target`.

    It is much faster than `find_hazards`.
    """
    has_atomics = b"cmpxchg" in text or b"atomicrmw" in text
    if has_atomics and _may_be_for_aarch64(text, target):
        return True
    return any(keyword in text for keyword in _KEYWORDS)


def _may_be_for_aarch64(text: bytes, target: str) -> bool:
    return target.startswith("aarch64") or not _OTHER_TARGET.search(text)


def find_hazards(text: bytes, flags: Sequence[str] = (), target: str = "") -> list[Hazard]:
    """In IR as LLVM prints it, or in MIR; one for each function. `target` overrides the IR's own."""
    command = os.fsencode(f" {' '.join(flags)} ").replace(b"\n", b" ")
    if not (is_suspect(text, target) or is_suspect(command)):
        return []
    triple = target.replace("x86-64", "x86_64").encode() or b"".join(_TRIPLE.findall(text)[:1])
    setting = triple + command + b"".join(_IDENTIFICATION.findall(text)[:1])
    causes = dict([*_in_ir(text, setting, target), *_in_machine_code(text)])
    return [Hazard(_unquoted(name), cause) for name, cause in causes.items()]


def _in_ir(text: bytes, setting: bytes, target: str) -> Iterator[tuple[bytes, str]]:
    attribute = rb" (?:%b)\b" % b"|".join([b"returns_twice", *_RETURNS_TWICE_GROUP.findall(text)])
    callees = [_name(line) for line in _SIGNATURE.findall(text) if re.search(attribute, line)]
    names = b"|".join(map(re.escape, [*_KNOWN_TO_RETURN_TWICE, *callees]))
    returns_twice = re.compile(rb"@(?:%b)(?![\w.$-])|%b" % (names, attribute))
    groups, types = dict(_GROUP.findall(text)), dict(_NAMED_TYPE.findall(text))
    for _, signature, body in _DEFINITION.findall(text):
        attributes, of_calls = (
            b" ".join(groups.get(name, b"") for name in dict.fromkeys(re.findall(rb"#\d+", part)))
            for part in (signature, body)
        )
        if b" = callbr " in body:
            yield _name(signature), _ASM_GOTO
        # Under the personality of -fsjlj-exceptions, the back end adds a setjmp.
        elif returns_twice.search(body) or re.search(rb" personality .*_sj0\b", signature):
            yield _name(signature), _RETURNS_TWICE
        elif re.search(rb"invoke .*@llvm\.experimental\.gc\.statepoint", body):
            yield _name(signature), _STATEPOINT
        elif re.search(rb"@llvm\.aarch64\.stl?x[rp]\b", body) or _expands_to_exclusives(
            text, target, attributes, body
        ):
            yield _name(signature), _EXCLUSIVE
        elif cause := late_hazards.find_late_hazard(
            b"\n".join([setting, attributes, of_calls, signature, body]), types
        ):
            yield _name(signature), cause


def _expands_to_exclusives(text: bytes, target: str, attributes: bytes, body: bytes) -> bool:
    updates = _ATOMIC_UPDATE.findall(body)
    if not updates or not _may_be_for_aarch64(text, target):
        return False
    features = re.split(rb'[",]', attributes)
    is_outlined = all(kind == b"cmpxchg" or operation in _OUTLINED for kind, operation in updates)
    return b"+lse" not in features and not (is_outlined and b"+outline-atomics" in features)


def _in_machine_code(text: bytes) -> Iterator[tuple[bytes, str]]:
    for name, body in _MACHINE_FUNCTION.findall(text):
        if re.search(rb"INLINEASM_BR .*(regdef| def )", body):
            yield name, _ASM_GOTO
        elif re.search(rb"exposesReturnsTwice: *true|EH_SjLj_Setup", body):
            yield name, _RETURNS_TWICE
        elif re.search(rb"\bSTL?X[RP][BHWX]\b", body):
            yield name, _EXCLUSIVE


def _name(signature: bytes) -> bytes:
    match = _NAME.search(signature)
    return match[1] if match else signature


def _unquoted(name: bytes) -> str:
    raw = re.sub(rb"\\([0-9A-Fa-f]{2})", lambda found: bytes([int(found[1], 16)]), name.strip(b"\"'"))
    return raw.decode(errors="surrogateescape")
