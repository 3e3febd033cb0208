"""The kinds of program that are drawn, and the options that each is most at risk from."""

import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

from execution import jumps
from execution.functions import Statement, Writer
from execution.modules import Recipe
from execution.program import Program

CSMITH_HEADERS: Final = Path("/usr/include/csmith")


class Kind(NamedTuple):
    """`favoured` names the groups of options that it gets far more often than other kinds do."""

    generate: Callable[[random.Random, str], Program]
    favoured: tuple[str, ...] = ()
    is_cpp: bool = False


def _csmith(draws: random.Random, target: str) -> Program:
    # Packed structures make misaligned pointers. csmith leaves a file in its working directory.
    command = ["csmith", "--seed", str(draws.getrandbits(31)), "--no-packed-struct", "--no-argc"]
    command += ["--max-funcs", "4", "--max-block-depth", "3"]
    with tempfile.TemporaryDirectory() as folder:
        text = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return Program(f"#define main run\n{text}", flags=(f"-I{CSMITH_HEADERS}",))


def _for_any_target(generate: Callable[[random.Random], Program]) -> Callable[[random.Random, str], Program]:
    return lambda draws, target: generate(draws)


_PLAIN: Final[dict[Statement, float]] = {
    Writer.arithmetic: 4,
    Writer.store: 1,
    Writer.opaque_call: 1.5,
    Writer.call: 1,
    Writer.branch: 1.5,
    Writer.loop: 0.5,
}
_CALLS: Final = _PLAIN | {Writer.call: 3, Writer.indirect_call: 2, Writer.array: 0.5}
_FRAMES: Final[dict[Statement, float]] = {Writer.arithmetic: 1, Writer.array: 5, Writer.opaque_call: 1}
_ASSORTED: Final = _PLAIN | {
    Writer.switch: 1.5,
    Writer.computed_goto: 0.7,
    Writer.variadic_call: 1,
    Writer.thread_local: 2,
    Writer.atomic: 1.5,
    Writer.copy: 0.7,
    Writer.padding: 0.4,
    Writer.array: 0.5,
}
_XRAY: Final = ("-fxray-instrument", "-fxray-instruction-threshold=1")
_EVENTS: Final = (*_XRAY, "-fxray-always-emit-customevents", "-fxray-always-emit-typedevents")

KINDS: Final = {
    "large-frames": Kind(Recipe(_FRAMES, early_exits=0.9), ("probes", "frames")),
    "dynamic-frames": Kind(
        Recipe(_PLAIN | {Writer.array: 3, Writer.dynamic_array: 2}, conventions=0.3, vectors=0.2), ("probes",)
    ),
    "early-exits": Kind(
        Recipe(_PLAIN | {Writer.opaque_call: 12}, early_exits=1.0, floats=0.05), ("prologues", "returns")
    ),
    "indirect-calls": Kind(Recipe(_CALLS, tail_calls=0.7), ("indirect branches", "returns")),
    "conventions": Kind(Recipe(_CALLS, conventions=0.9, floats=0.3, vectors=0.3), ("processors",)),
    "vectors": Kind(Recipe(_CALLS, conventions=0.8, floats=0.1, vectors=0.9), ("processors",)),
    "floats": Kind(
        Recipe(
            _PLAIN | {Writer.branch: 4, Writer.opaque_call: 4, Writer.vector_store: 0.5},
            early_exits=0.2,
            floats=1.0,
        ),
        ("liveness", "processors"),
    ),
    # Switches, variadic calls, thread-local variables, atomics and far branches.
    "assorted": Kind(Recipe(_ASSORTED), ("addresses", "layout")),
    "unwinding": Kind(
        Recipe(
            _PLAIN | {Writer.catch: 4, Writer.catch_from_assembly: 1},
            conventions=0.6,
            throws=True,
            flags=("-mno-red-zone",),
        ),
        is_cpp=True,
    ),
    "xray": Kind(Recipe(_PLAIN | {Writer.event: 1}, flags=_EVENTS)),
    "csmith": Kind(_csmith),
    "asm-goto": Kind(_for_any_target(jumps.asm_goto)),
    "asm-goto-without-outputs": Kind(_for_any_target(jumps.asm_goto_without_outputs)),
    "exceptions": Kind(_for_any_target(jumps.exceptions), is_cpp=True),
    "setjmp": Kind(_for_any_target(jumps.long_jumps)),
}
