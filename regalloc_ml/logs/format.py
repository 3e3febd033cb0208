r"""The lines of MLGO's log format, which LLVM's interactive channels also speak.

    {"features":[SPEC,...],"score":SPEC}\n
    {"context":"function"}\n
    {"observation":0}\n TENSORS \n
    {"outcome":0}\n REWARD \n

A channel has `advice` in place of `score`, and no outcomes. Tensors may contain line breaks.
A table, which LLVM does not know, has the shape [-1,FIELDS], and its rows follow their number.
"""

import json
from typing import Final, NamedTuple

import msgspec

from regalloc_ml.features.spec_json import SignatureJson, SpecJson, signature_from_json
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reading import validated
from regalloc_ml.support.symbols import logged_name as logged_name

CONTEXT: Final = "context"
OBSERVATION: Final = "observation"
OUTCOME: Final = "outcome"

OBSERVATION_LINE: Final = b'{"observation":%d}\n'
OUTCOME_LINE: Final = b'{"outcome":%d}\n'
OBSERVATION_START: Final = b'{"observation":'
CONTEXT_START: Final = b'{"context":'
HEADER_START: Final = b'{"features":'

MAX_LINE_SIZE: Final = 2**20

# Python's json module would write \b and \f where LLVM writes numbers.
_ESCAPES: Final = {code: f"\\u{code:04x}" for code in range(0x20)} | {
    ord(character): f"\\{letter}" for character, letter in zip('\t\n\r"\\', 'tnr"\\', strict=True)
}


class Header(NamedTuple):
    features: tuple[TensorSpec, ...]
    score: TensorSpec | None = None
    advice: TensorSpec | None = None

    @property
    def observation_size(self) -> int:
        return sum(spec.size for spec in self.features)


class _HeaderJson(msgspec.Struct):
    features: SignatureJson
    score: SpecJson | None = None
    advice: SpecJson | None = None


def header_line(header: Header) -> bytes:
    text = f'{{"features":[{",".join(map(_spec, header.features))}]'
    for key, spec in (("score", header.score), ("advice", header.advice)):
        if spec is not None:
            text += f',"{key}":{_spec(spec)}'
    return f"{text}}}\n".encode()


def context_line(name: str) -> bytes:
    return CONTEXT_START + f"{_quote(name)}}}\n".encode()


def parse_header(line: bytes) -> Header:
    document = _json_object(line)
    if "features" not in document:
        raise RegallocError("the first line is not the header of an MLGO log")
    header = validated(document, _HeaderJson)
    score, advice = (None if each is None else each.spec() for each in (header.score, header.advice))
    return Header(signature_from_json(header.features), score, advice)


def parse_event(line: bytes) -> tuple[str, str | int]:
    """`CONTEXT` and a name, or `OBSERVATION` or `OUTCOME` and a number."""
    document = _json_object(line)
    if len(document) == 1:
        ((key, value),) = document.items()
        if key == CONTEXT and isinstance(value, str):
            return key, value
        if key in (OBSERVATION, OUTCOME) and type(value) is int and 0 <= value < 2**63:
            return key, value
    raise RegallocError(f"expected a context, an observation or an outcome, but found {line[:40]!r}")


def _json_object(line: bytes) -> dict[str, object]:
    try:
        document = json.loads(line.decode())
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _spec(spec: TensorSpec) -> str:
    shape = ",".join(map(str, spec.shape))
    return f'{{"name":{_quote(spec.name)},"type":"{spec.type}","port":{spec.port},"shape":[{shape}]}}'


def _quote(text: str) -> str:
    return f'"{logged_name(text).translate(_ESCAPES)}"'
