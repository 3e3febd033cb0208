"""A model as one C++ file with the interface of LLVM's EmitC models."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import MAX_PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.network.binding import bind
from regalloc_ml.network.model import (
    CANDIDATE,
    DIFFERENCE,
    IS_CANDIDATE,
    Input,
    Model,
    float32_bytes,
    float32_values,
)
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import run_supervised, supervise
from regalloc_ml.training.inputs import Records

SOURCE: Final = "model.inc"
_COMPILERS: Final = ("c++", "g++", "clang++", "clang++-22")

_CLASS: Final = """\
// Written by `regalloc-ml export`. Fill the buffers in reflectionMap, then call the model.
// Build with -ffp-contract=off to get the frozen policy's answers to the bit, and never with -ffast-math.
// To include this file inside a namespace, include these headers before it.
#include <cmath>
#include <cstdint>
#include <map>
#include <string>

class Model {{
public:
{buffers}
  std::map<std::string, char *> reflectionMap{{
{names}
  }};

  Model() = default;
  Model(const Model &) = delete; // The map points into this object.

{answer}

private:
  struct Input {{ float nan, low, high; int roots; float shift, scale; }};

  static float preprocess(float value, const Input &input) {{
    value = std::isnan(value) ? input.nan : value;
    value = value < input.low ? input.low : value > input.high ? input.high : value;
    float size = std::fabs(value);
    for (int taken = 0; taken < input.roots; ++taken) size = std::sqrt(size);
    return (std::copysign(size, value) - input.shift) * input.scale;
  }}

  static void dense(const float *x, int inputs, float *y, int outputs, const float *kernel, const float *bias,
                    bool relu) {{
    for (int j = 0; j < outputs; ++j) y[j] = 0;
    for (int i = 0; i < inputs; ++i)
      for (int j = 0; j < outputs; ++j) y[j] += x[i] * kernel[i * outputs + j];
    for (int j = 0; j < outputs; ++j) y[j] = relu && y[j] + bias[j] < 0 ? 0 : y[j] + bias[j];
  }}

  float output([[maybe_unused]] int column) const {{
{network}
  }}
}};
"""

_EVICTION: Final = """\
  int64_t operator()() const {{
    int best = -1;
    float largest = 0;
    for (int column = 0; column < {columns}; ++column) {{
      if (!{mask}[column]) continue;
      float value = output(column);
      if (best < 0 || value > largest) {{
        best = column;
        largest = value;
      }}
    }}
    return best;
  }}"""

_PRIORITY: Final = """\
  float operator()() const {{
    float value = output(0) * {scale} + {offset};
    return value <= 0 ? 0 : value > {limit} ? {limit} : value;
  }}"""

# Reads observations until they end, and prints each answer.
_HARNESS: Final = """\
#include "model.inc"
#include <cstdio>
int main() {{
  static Model model;
  const std::pair<const char *, size_t> tensors[] = {{{tensors}}};
  for (;;) {{
    for (auto [name, size] : tensors)
      if (std::fread(model.reflectionMap.at(name), 1, size, stdin) != size) return 0;
    std::printf("%.17g\\n", double({type}(model())));
  }}
}}
"""


def write_cpp(model: Model, folder: Path) -> None:
    # Buffers are numbered, so a feature's name only ever appears inside a string.
    buffers = {spec.name: f"feature{index}" for index, spec in enumerate(model.signature)}
    columns = bind(model, model.signature).columns
    if model.decision == EVICT:
        answer = _EVICTION.format(columns=columns, mask=buffers["mask"])
    else:
        scale, offset, limit = map(_float, (model.priority_scale, model.priority_offset, MAX_PRIORITY))
        answer = _PRIORITY.format(scale=scale, offset=offset, limit=limit)
    text = _CLASS.format(
        buffers="\n".join(
            f"  {spec.type} {buffers[spec.name]}[{_length(spec)}] = {{}};" for spec in model.signature
        ),
        names="\n".join(
            f"      {{{c_string(name)}, reinterpret_cast<char *>({buffer})}},"
            for name, buffer in buffers.items()
        ),
        answer=answer,
        network=textwrap.indent("\n".join(_network(model, buffers, columns)), "    "),
    )
    (folder / SOURCE).write_text(text)


def find_compiler() -> str | None:
    return next(filter(None, map(shutil.which, _COMPILERS)), None)


def run_cpp(model: Model, folder: Path, records: Records) -> list[float]:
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


def _network(model: Model, buffers: dict[str, str], columns: int) -> list[str]:
    width = len(model.inputs)
    lines = [f"static const Input inputs[{width}] = {{"]
    for item in model.inputs:
        nan, low, high, shift, scale = map(_float, (item.nan, item.low, item.high, item.shift, item.scale))
        lines.append(f"    {{{nan}, {low}, {high}, {item.roots}, {shift}, {scale}}},")
    lines += ["};", f"float x0[{width}] = {{"]
    lengths = {spec.name: _length(spec) for spec in model.signature}
    lines += [f"    {_raw(item, buffers, lengths, columns)}," for item in model.inputs]
    lines += ["};", f"for (int i = 0; i < {width}; ++i) x0[i] = preprocess(x0[i], inputs[i]);"]
    for number, layer in enumerate(model.layers, 1):
        relu = "true" if number < len(model.layers) else "false"
        lines += [
            _array(f"kernel{number}", float32_values(layer.kernel)),
            _array(f"bias{number}", float32_values(layer.bias)),
            f"float x{number}[{layer.width}];",
            f"dense(x{number - 1}, {width}, x{number}, {layer.width}, kernel{number}, bias{number}, {relu});",
        ]
        width = layer.width
    return [*lines, f"return x{len(model.layers)}[0];"]


def _raw(item: Input, buffers: dict[str, str], lengths: dict[str, int], columns: int) -> str:
    if item.feature == IS_CANDIDATE:
        return f"float(column == {columns - 1})"
    buffer = buffers[item.feature]
    own = f"float({buffer}[{'column' if lengths[item.feature] > 1 else 0}])"
    candidate = f"float({buffer}[{columns - 1}])"
    return {CANDIDATE: candidate, DIFFERENCE: f"{own} - {candidate}"}.get(item.view, own)


def _length(spec: TensorSpec) -> int:
    return spec.size // spec._replace(shape=()).size


def _array(name: str, values: Iterable[float]) -> str:
    body = textwrap.fill(", ".join(map(_float, values)), 110, initial_indent="    ", subsequent_indent="    ")
    return f"static const float {name}[] = {{\n{body}}};"


def _float(value: float) -> str:
    return f"{float32_values(float32_bytes([value]))[0]:.8e}f"


def c_string(text: str) -> str:
    raw = text.encode(errors="replace")
    return (
        '"'
        + "".join(
            chr(byte) if bytes([byte]).isalnum() or byte == ord("_") else f"\\{byte:03o}" for byte in raw
        )
        + '"'
    )
