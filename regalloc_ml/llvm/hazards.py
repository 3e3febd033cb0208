"""Find the functions that greedy may miscompile under other answers than its heuristic's.

Each has an edge that spill code does not cover, so that it is right only where greedy happens not to spill.
"""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from regalloc_ml.support.terminal import printable_name

_ASM_GOTO: Final = "has an `asm goto` with outputs, which LLVM may spill on only one of its paths"
_RETURNS_TWICE: Final = "has a call that returns twice, across which LLVM may reuse a spill slot"
_STATEPOINT: Final = "has a statepoint that may throw, whose results LLVM may spill on only one of its paths"

# Under -fno-builtin these lack the attribute `returns_twice`, and the intrinsic never has it.
_KNOWN_TO_RETURN_TWICE: Final = (
    *(b"setjmp", b"_setjmp", b"sigsetjmp", b"__sigsetjmp", b"llvm.eh.sjlj.setjmp"),
    *(b"vfork", b"getcontext", b"savectx"),
)
_KEYWORDS: Final = (
    *(b"callbr", b"INLINEASM_BR", b"gc.statepoint", b"returns_twice", b"ReturnsTwice", b"_sj0"),
    *(b"setjmp", b"vfork", b"getcontext", b"savectx"),
)

# MIR indents the IR that it embeds.
_DEFINITION: Final = re.compile(rb"^( *)define ([^\n]*)(.*?)^\1\}", re.MULTILINE | re.DOTALL)
_SIGNATURE: Final = re.compile(rb"^ *(?:declare|define) .*", re.MULTILINE)
_RETURNS_TWICE_GROUP: Final = re.compile(rb"^ *attributes (#\d+) = .*\breturns_twice\b", re.MULTILINE)
_NAME: Final = re.compile(rb'@("[^"]*"|[\w.$-]+)\(')
_MACHINE_FUNCTION: Final = re.compile(rb"^name: *([^\n]*)(.*?)(?=^name:|\Z)", re.MULTILINE | re.DOTALL)


class Hazard(NamedTuple):
    function: str
    cause: str

    def __str__(self) -> str:
        return f"{printable_name(self.function)} {self.cause}"


def is_suspect(text: bytes) -> bool:
    """False only if this IR or MIR, in any layout, has no hazard. Much faster than `find_hazards`."""
    return any(keyword in text for keyword in _KEYWORDS)


def find_hazards(text: bytes) -> list[Hazard]:
    """In IR as LLVM prints it, or in MIR; one for each function."""
    if not is_suspect(text):
        return []
    causes = dict([*_in_ir(text), *_in_machine_code(text)])
    return [Hazard(_unquoted(name), cause) for name, cause in causes.items()]


def _in_ir(text: bytes) -> Iterator[tuple[bytes, str]]:
    attribute = rb" (?:%b)\b" % b"|".join([b"returns_twice", *_RETURNS_TWICE_GROUP.findall(text)])
    callees = [_name(line) for line in _SIGNATURE.findall(text) if re.search(attribute, line)]
    names = b"|".join(map(re.escape, [*_KNOWN_TO_RETURN_TWICE, *callees]))
    returns_twice = re.compile(rb"@(?:%b)(?![\w.$-])|%b" % (names, attribute))
    for _, signature, body in _DEFINITION.findall(text):
        if b" = callbr " in body:
            yield _name(signature), _ASM_GOTO
        # Under the personality of -fsjlj-exceptions, the back end adds a setjmp.
        elif returns_twice.search(body) or re.search(rb" personality .*_sj0\b", signature):
            yield _name(signature), _RETURNS_TWICE
        elif re.search(rb"invoke .*@llvm\.experimental\.gc\.statepoint", body):
            yield _name(signature), _STATEPOINT


def _in_machine_code(text: bytes) -> Iterator[tuple[bytes, str]]:
    for name, body in _MACHINE_FUNCTION.findall(text):
        if re.search(rb"INLINEASM_BR .*(regdef| def )", body):
            yield name, _ASM_GOTO
        elif re.search(rb"exposesReturnsTwice: *true|EH_SjLj_Setup", body):
            yield name, _RETURNS_TWICE


def _name(signature: bytes) -> bytes:
    match = _NAME.search(signature)
    return match[1] if match else signature


def _unquoted(name: bytes) -> str:
    raw = re.sub(rb"\\([0-9A-Fa-f]{2})", lambda found: bytes([int(found[1], 16)]), name.strip(b"\"'"))
    return raw.decode(errors="surrogateescape")
