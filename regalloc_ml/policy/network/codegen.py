"""Write the code for an architecture, as C for the runner or as C++ for an export, and lay out its parameters.

The code is vectorized over a layer's outputs, so each output is still summed in input order, as the NumPy
runner does it. Only numbers and LLVM's element types reach the source; weights are an argument. The shared part
has no macros, and is valid both in a C file and in the body of a C++ class.
"""

import string
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from regalloc_ml.features.tensor_spec import ELEMENT_SIZES
from regalloc_ml.policy.binding import Architecture, TensorLocation
from regalloc_ml.policy.network.layers import (
    CANDIDATE,
    COLUMN,
    DIFFERENCE,
    IS_CANDIDATE,
    MAX_ROOTS,
    Layer,
    NetworkInput,
)
from regalloc_ml.policy.network.model import float32_bytes

# What `answer` returns in place of a column.
NO_LEGAL_COLUMN: Final = -1
NAN_OUTPUT: Final = -2

# Rows of parameters are padded to the widest vector, and must start at a multiple of its size.
_PADDING: Final = 16
ALIGNMENT: Final = 4 * _PADDING

# A fused multiply-add rounds once where NumPy rounds twice. The other flags only let square roots vectorize.
EXACT_FLAGS: Final = ("-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")

_PREPROCESSING: Final = ("nan", "low", "high", "roots", "shift", "scale")


class Dialect(NamedTuple):
    """What differs between the languages."""

    # Defines `Observation`, the vector `floats`, its `LANES`, and a `relu` that keeps NaN.
    prelude: str
    # An expression for a tensor's value in a column.
    load: Callable[[TensorLocation, str], str]
    # Whether an output of NaN gives `NAN_OUTPUT`, and not some legal column.
    reports_nan: bool
    # These go before a helper, an entry point, a short loop and an array of vectors.
    inline: str = ""
    entry: str = ""
    unroll: str = ""
    aligned: str = ""


LOAD_MACRO: Final = """\
#define LOAD(type, offset) \\
  ({ type value; __builtin_memcpy(&value, observation + (offset), sizeof value); value; })
"""

GNU_C: Final = Dialect(
    prelude="""#include <stdint.h>
#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
"""
    + LOAD_MACRO
    + """typedef char Observation;
typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t flags __attribute__((vector_size(4 * LANES)));
static inline floats relu(floats sum) { return (floats)((flags)sum & ~(sum < 0.0f)); }
""",
    load=lambda source, column: (
        f"LOAD({source.type}, {source.offset} + {ELEMENT_SIZES[source.type]} * {column})"
    ),
    inline="static inline __attribute__((always_inline)) ",
    unroll='_Pragma("GCC unroll 8") ',
    aligned=f"_Alignas({ALIGNMENT}) ",
    reports_nan=True,
)

_LAYERS: Final = """
enum { TILE = 8 }; /* accumulators that fit in registers */

${inline}void preprocess(float *__restrict x, const float *__restrict p, int count) {
  for (int i = 0; i < count; i++) {
    float nan = p[i], low = p[count + i], high = p[2 * count + i], roots = p[3 * count + i];
    float value = x[i] != x[i] ? nan : x[i];
    value = value < low ? low : value;
    value = value > high ? high : value;
    float size = __builtin_fabsf(value);
    ${unroll}for (int taken = 0; taken < MAX_ROOTS; taken++) {
      float root = __builtin_sqrtf(size);
      size = roots > (float)taken ? root : size;
    }
    x[i] = (__builtin_copysignf(size, value) - p[4 * count + i]) * p[5 * count + i];
  }
}

${inline}void tile(float *y, const float *x, const float *p, int inputs, int stride, int vectors) {
  floats sums[TILE];
  ${unroll}for (int v = 0; v < vectors; v++) sums[v] = x[0] * ((const floats *)p)[v];
  for (int i = 1; i < inputs; i++)
    ${unroll}for (int v = 0; v < vectors; v++) sums[v] += x[i] * ((const floats *)(p + i * stride))[v];
  ${unroll}for (int v = 0; v < vectors; v++) {
    floats sum = sums[v] + ((const floats *)(p + inputs * stride))[v];
    ((floats *)y)[v] = relu(sum);
  }
}

${inline}void hidden(float *y, const float *x, const float *p, int inputs, int outputs, int stride) {
  int vectors = (outputs + LANES - 1) / LANES, done = vectors / TILE * TILE * LANES;
  for (int at = 0; at < done; at += TILE * LANES) tile(y + at, x, p + at, inputs, stride, TILE);
  if (vectors % TILE) tile(y + done, x, p + done, inputs, stride, vectors % TILE);
}

${inline}float last(const float *x, const float *p, int inputs) {
  float sum = x[0] * p[0];
  for (int i = 1; i < inputs; i++) sum += x[i] * p[i];
  return sum + p[inputs];
}
"""

# Each step runs over a whole batch before the next begins: the columns' chains of additions then overlap.
_NETWORK: Final = """
${inline}void network(const float *p, const Observation *observation, const int *columns, int rows, float *outputs) {
  ${aligned}float values[2][BATCH][${widest}];
  for (int row = 0; row < rows; row++) {
    int column = columns[row];
    float *x = values[0][row];
    (void)column;
    ${loads}
  }
  ${steps}
}
"""

_CHOICE: Final = """
/* Leaves the logits of masked columns as they are. */
${entry}int evaluate(const float *p, const Observation *observation, float *logits) {
  int best = NO_LEGAL_COLUMN, legal[COLUMNS], count = 0;
  float largest = 0.0f, outputs[BATCH];
  for (int column = 0; column < COLUMNS; column++) {
    legal[count] = column;
    count += ${mask} != 0;
  }
  for (int first = 0; first < count; first += BATCH) {
    int rows = count - first < BATCH ? count - first : BATCH;
    network(p, observation, legal + first, rows, outputs);
    for (int row = 0; row < rows; row++) {
      if (REPORTS_NAN != 0 && outputs[row] != outputs[row]) return NAN_OUTPUT;
      logits[legal[first + row]] = outputs[row];
      if (best < 0 || outputs[row] > largest) best = legal[first + row], largest = outputs[row];
    }
  }
  return best;
}

${entry}int answer(const float *p, const Observation *observation) {
  float logits[COLUMNS];
  return evaluate(p, observation, logits);
}
"""

_NUMBER: Final = """
${entry}float answer(const float *p, const Observation *observation) {
  int column = 0;
  float output, scale = p[END], offset = p[END + 1], low = p[END + 2], high = p[END + 3];
  network(p, observation, &column, 1, &output);
  output = output * scale + offset;
  return output <= low ? low : output > high ? high : output;
}
"""


def generate_c(architecture: Architecture, dialect: Dialect = GNU_C) -> str:
    """Code that defines `answer`, and for a choice also `evaluate`."""
    mask, count = architecture.mask, len(architecture.inputs)
    loads = [f"x[{index}] = {raw_value(*item, dialect)};" for index, item in enumerate(architecture.inputs)]
    steps, end = _steps(count, architecture.widths)
    constants = {
        "COLUMNS": architecture.columns,
        "BATCH": 8 if mask else 1,
        "END": end,
        "MAX_ROOTS": MAX_ROOTS,
        "NO_LEGAL_COLUMN": NO_LEGAL_COLUMN,
        "NAN_OUTPUT": NAN_OUTPUT,
        "REPORTS_NAN": int(dialect.reports_nan),
    }
    code = string.Template(_LAYERS + _NETWORK + (_CHOICE if mask else _NUMBER)).substitute(
        dialect._asdict(),
        widest=_padded(max(count, *architecture.widths)),
        loads="\n    ".join([*loads, f"for (int i = {count}; i < {_padded(count)}; i++) x[i] = 0.0f;"]),
        steps="\n  ".join(f"for (int row = 0; row < rows; row++) {step};" for step in steps),
        mask=mask and dialect.load(mask, "column"),
    )
    return (
        dialect.prelude
        + "".join(f"enum {{ {name} = {value} }};\n" for name, value in constants.items())
        + code
    )


def pack_parameters(
    inputs: Sequence[NetworkInput], layers: Sequence[Layer], ending: Sequence[float]
) -> bytes:
    """The numbers in the order in which the code reads them. `ending` is a number's scale, offset and bounds."""
    rows = [_pad(float32_bytes(getattr(item, field) for item in inputs)) for field in _PREPROCESSING]
    for layer in layers[:-1]:
        size = len(layer.bias)
        rows += [_pad(layer.kernel[start : start + size]) for start in range(0, len(layer.kernel), size)]
        rows.append(_pad(layer.bias))
    return b"".join([*rows, *layers[-1], float32_bytes(ending)])


def _steps(inputs: int, widths: Sequence[int]) -> tuple[list[str], int]:
    """The calls that take a row through all layers, and how many parameters they read."""
    steps = [f"preprocess(values[0][row], p, {_padded(inputs)})"]
    offset, side = len(_PREPROCESSING) * _padded(inputs), 0
    for width in widths[:-1]:
        rows = f"values[{1 - side}][row], values[{side}][row]"
        steps.append(f"hidden({rows}, p + {offset}, {inputs}, {width}, {_padded(width)})")
        offset += (inputs + 1) * _padded(width)
        inputs, side = width, 1 - side
    return [*steps, f"outputs[row] = last(values[{side}][row], p + {offset}, {inputs})"], offset + inputs + 1


def raw_value(source: TensorLocation | str, view: str, dialect: Dialect, number: str = "float") -> str:
    """An input's value in `column`, converted to the type `number`."""
    if isinstance(source, str):
        return f"({number})" + {IS_CANDIDATE: "(column == COLUMNS - 1)", COLUMN: "column"}[source]

    def load(column: str) -> str:
        index = column if source.stride == 1 else f"({column} * {source.stride} + {source.element})"
        return f"({number}){dialect.load(source, index)}"

    own, candidate = load("column" if source.per_column else "0"), load("(COLUMNS - 1)")
    return {CANDIDATE: candidate, DIFFERENCE: f"{own} - {candidate}"}.get(view, own)


def _padded(count: int) -> int:
    return count + -count % _PADDING


def _pad(row: bytes) -> bytes:
    return row + bytes(-len(row) % ALIGNMENT)
