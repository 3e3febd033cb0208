"""A model as one C++ file with the interface of LLVM's EmitC models."""

import math
import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.records import Records
from regalloc_ml.features.tensor_spec import locate
from regalloc_ml.policy.network.codegen import Dialect, generate_c
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.model import float32_values
from regalloc_ml.policy.rule.model import RuleModel
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised, supervise
from regalloc_ml.training.export.rule_cpp import rule_class

SOURCE: Final = "model.inc"
_COMPILERS: Final = ("c++", "g++", "clang++", "clang++-22")

_CLASS: Final = """\
// Written by `regalloc-ml export`. Fill the buffers in reflectionMap, then call the model.
// Build with -ffp-contract=off to get the frozen policy's answers to the bit, and never with -ffast-math.
// LLVM includes it inside a namespace, after these two headers, so it needs no other.
#include <map>
#include <string>

class Model {{
public:
  using int64_t = __INT64_TYPE__;
{buffers}
  std::map<std::string, char *> reflectionMap{{
{names}
  }};

  Model() = default;
  Model(const Model &) = delete; // The map points into this object.

  {type} operator()() const {{
    static const float parameters[] = {{
{parameters}}};
    return answer(parameters, this);
  }}

private:
{code}}};
"""

# Standard C++ has no vectors, so a lane is a float.
_PRELUDE: Final = """\
typedef Model Observation;
typedef float floats;
enum { LANES = 1 };
static float relu(float sum) { return sum < 0.0f ? 0.0f : sum; }
"""

# Includes the file as LLVM does. It reads observations until they end, and prints each answer.
_HARNESS: Final = """\
#include <map>
#include <string>
namespace embedded {{
#include "model.inc"
}}
#include <cstdint>
#include <cstdio>
int main() {{
  static embedded::Model model;
  const std::pair<const char *, size_t> tensors[] = {{{tensors}}};
  for (;;) {{
    for (auto [name, size] : tensors)
      if (std::fread(model.reflectionMap.at(name), 1, size, stdin) != size) return 0;
    std::printf("%.17g\\n", double({type}(model())));
  }}
}}
"""


def write_cpp(model: DenseNetwork | RuleModel, folder: Path) -> None:
    if isinstance(model, RuleModel):
        text = rule_class(model, {spec.name: c_string(spec.name) for spec in model.signature})
    else:
        text = _network_class(model)
    (folder / SOURCE).write_bytes(text.encode())


def _network_class(model: DenseNetwork) -> str:
    # Buffers are numbered, so a feature's name only ever appears inside a string.
    buffers = {spec: f"feature{index}" for index, spec in enumerate(model.signature)}
    by_offset = {locate(model.signature, spec.name)[0]: buffer for spec, buffer in buffers.items()}
    dialect = Dialect(
        _PRELUDE,
        lambda source, column: f"observation->{by_offset[source.offset]}[{column}]",
        inline="static ",
        entry="static ",
        # LLVM cannot take an error, and needs a legal column whatever the outputs are.
        reports_nan=False,
    )
    numbers = ", ".join(
        f"{value:.8e}f".replace("inff", "__builtin_inff()") for value in float32_values(model.parameters())
    )
    return _CLASS.format(
        buffers="\n".join(
            f"  {spec.type} {name}[{math.prod(spec.shape)}] = {{}};" for spec, name in buffers.items()
        ),
        names="\n".join(
            f"      {{{c_string(spec.name)}, reinterpret_cast<char *>({name})}},"
            for spec, name in buffers.items()
        ),
        type=find_kind(model.decision).answers.spec.type,
        parameters=textwrap.indent(textwrap.fill(numbers, 104, break_on_hyphens=False), " " * 6),
        code=textwrap.indent(generate_c(model.bind(model.signature), dialect), "  "),
    )


def find_compiler() -> str | None:
    return next(filter(None, map(shutil.which, _COMPILERS)), None)


def run_cpp(model: DenseNetwork | RuleModel, folder: Path, records: Records) -> list[float]:
    tensors = ", ".join(f"{{{c_string(spec.name)}, {spec.size}}}" for spec in model.signature)
    harness = _HARNESS.format(tensors=tensors, type=find_kind(model.decision).answers.spec.type)
    with supervise() as supervisor:
        program = str(supervisor.folder / "model")
        flags = ["-std=c++17", "-ffp-contract=off", "-I", str(folder), "-x", "c++", "-", "-o", program]
        _run([str(find_compiler()), *flags], harness.encode())
        return [float(line) for line in _run([program], records.tobytes()).split()]


def _run(command: Sequence[str], given: bytes) -> bytes:
    result = run_supervised(command, given)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip()[:500] or f"status {result.returncode}"
        raise RegallocError(f"cannot check {SOURCE}: {Path(command[0]).name} failed: {cause}")
    return result.stdout


def c_string(text: str) -> str:
    raw = text.encode(errors="replace")
    return (
        '"'
        + "".join(
            chr(byte) if bytes([byte]).isalnum() or byte == ord("_") else f"\\{byte:03o}" for byte in raw
        )
        + '"'
    )
