"""Write the C for an architecture, and lay out the parameters that it takes.

The code is vectorized over a layer's outputs, so each output is still summed in input order, as the NumPy
runner does it. Only numbers and LLVM's element types reach the source; weights are an argument.
"""

from typing import Final

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import MAX_PRIORITY
from regalloc_ml.features.tensor_spec import ELEMENT_SIZES
from regalloc_ml.network.binding import Architecture, Source
from regalloc_ml.network.model import CANDIDATE, DIFFERENCE, MAX_ROOTS, Model, float32_bytes

# What `choose` returns in place of a column.
NO_LEGAL_COLUMN: Final = -1
NAN_OUTPUT: Final = -2

# Rows of parameters are padded to the widest vector, and must start at a multiple of its size.
_PADDING: Final = 16
ALIGNMENT: Final = 4 * _PADDING

_PREPROCESSING: Final = ("nan", "low", "high", "roots", "shift", "scale")

_LIBRARY: Final = """
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define TILE 8 /* accumulators that fit in registers */
#define INLINE static inline __attribute__((always_inline))
#define LOAD(type, offset) \\
  ({ type value; __builtin_memcpy(&value, observation + (offset), sizeof value); value; })

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t flags __attribute__((vector_size(4 * LANES)));

INLINE void preprocess(float *restrict x, const float *restrict p, int count) {
  for (int i = 0; i < count; i++) {
    float nan = p[i], low = p[count + i], high = p[2 * count + i], roots = p[3 * count + i];
    float value = x[i] != x[i] ? nan : x[i];
    value = value < low ? low : value;
    value = value > high ? high : value;
    float size = __builtin_fabsf(value);
#pragma GCC unroll 8
    for (int taken = 0; taken < MAX_ROOTS; taken++) {
      float root = __builtin_sqrtf(size);
      size = roots > (float)taken ? root : size;
    }
    x[i] = (__builtin_copysignf(size, value) - p[4 * count + i]) * p[5 * count + i];
  }
}

INLINE void tile(float *y, const float *x, const float *p, int inputs, int stride, int vectors) {
  floats sums[TILE];
#pragma GCC unroll 8
  for (int v = 0; v < vectors; v++) sums[v] = x[0] * ((const floats *)p)[v];
  for (int i = 1; i < inputs; i++)
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++) sums[v] += x[i] * ((const floats *)(p + i * stride))[v];
#pragma GCC unroll 8
  for (int v = 0; v < vectors; v++) {
    floats sum = sums[v] + ((const floats *)(p + inputs * stride))[v];
    ((floats *)y)[v] = (floats)((flags)sum & ~(sum < 0.0f)); /* a ReLU that keeps NaN */
  }
}

INLINE void hidden(float *y, const float *x, const float *p, int inputs, int outputs, int stride) {
  int vectors = (outputs + LANES - 1) / LANES, done = vectors / TILE * TILE * LANES;
  for (int at = 0; at < done; at += TILE * LANES) tile(y + at, x, p + at, inputs, stride, TILE);
  if (vectors % TILE) tile(y + done, x, p + done, inputs, stride, vectors % TILE);
}

INLINE float last(const float *x, const float *p, int inputs) {
  float sum = x[0] * p[0];
  for (int i = 1; i < inputs; i++) sum += x[i] * p[i];
  return sum + p[inputs];
}
"""

# Each step runs over a whole batch before the next begins: the columns' chains of additions then overlap.
_EVICTION: Final = """
int evaluate(const float *p, const char *observation, float *logits) {
  int best = NO_LEGAL_COLUMN, legal[COLUMNS], count = 0;
  float largest = 0.0f, outputs[BATCH];
  for (int column = 0; column < COLUMNS; column++) {
    legal[count] = column;
    count += LOAD(int64_t, MASK_OFFSET + 8 * column) != 0;
    logits[column] = -__builtin_inff();
  }
  for (int first = 0; first < count; first += BATCH) {
    int rows = count - first < BATCH ? count - first : BATCH;
    network(p, observation, legal + first, rows, outputs);
    for (int row = 0; row < rows; row++) {
      if (outputs[row] != outputs[row]) return NAN_OUTPUT;
      logits[legal[first + row]] = outputs[row];
      if (best < 0 || outputs[row] > largest) best = legal[first + row], largest = outputs[row];
    }
  }
  return best;
}

int choose(const float *p, const char *observation) {
  float logits[COLUMNS];
  return evaluate(p, observation, logits);
}
"""

_PRIORITY: Final = """
float priority(const float *p, const char *observation) {
  int column = 0;
  float output;
  network(p, observation, &column, 1, &output);
  output = output * p[SCALE_OFFSET] + p[SCALE_OFFSET + 1];
  return output <= 0.0f ? 0.0f : output > MAX_PRIORITY ? MAX_PRIORITY : output;
}
"""


def generate_c(architecture: Architecture) -> str:
    """C for GCC or clang that defines `choose` and `evaluate`, or `priority`."""
    evicts = architecture.decision == EVICT
    network, end = _network(architecture)
    constants = {
        "COLUMNS": architecture.columns,
        "BATCH": 8 if evicts else 1,
        "MASK_OFFSET": architecture.mask_offset,
        "SCALE_OFFSET": end,
        "MAX_ROOTS": MAX_ROOTS,
        "MAX_PRIORITY": f"{MAX_PRIORITY}f",
        "NO_LEGAL_COLUMN": NO_LEGAL_COLUMN,
        "NAN_OUTPUT": NAN_OUTPUT,
    }
    defines = "".join(f"#define {name} ({value})\n" for name, value in constants.items())
    return f"#include <stdint.h>\n{defines}{_LIBRARY}\n{network}{_EVICTION if evicts else _PRIORITY}"


def pack_parameters(model: Model) -> bytes:
    """The model's numbers in the order in which the generated code reads them."""
    rows = [_pad(float32_bytes(getattr(item, field) for item in model.inputs)) for field in _PREPROCESSING]
    for layer in model.layers[:-1]:
        size = len(layer.bias)
        rows += [_pad(layer.kernel[start : start + size]) for start in range(0, len(layer.kernel), size)]
        rows.append(_pad(layer.bias))
    rows += [*model.layers[-1], float32_bytes([model.priority_scale, model.priority_offset])]
    return b"".join(rows)


def _network(architecture: Architecture) -> tuple[str, int]:
    """The function that runs some columns through all layers, and how many parameters it reads."""
    inputs = len(architecture.sources)
    widest = _padded(max(inputs, *architecture.widths))
    each_row = "  for (int row = 0; row < rows; row++)"
    lines = [
        "INLINE void network(const float *p, const char *observation, const int *columns, int rows,",
        "                    float *outputs) {",
        f"  float values[2][BATCH][{widest}] __attribute__((aligned({ALIGNMENT})));",
        each_row + " {",
        "    int column = columns[row];",
        "    float *x = values[0][row];",
        *(f"    x[{index}] = {_raw_value(source)};" for index, source in enumerate(architecture.sources)),
        f"    for (int i = {inputs}; i < {_padded(inputs)}; i++) x[i] = 0.0f;",
        "  }",
        f"{each_row} preprocess(values[0][row], p, {_padded(inputs)});",
    ]
    offset = len(_PREPROCESSING) * _padded(inputs)
    side = 0
    for width in architecture.widths[:-1]:
        lines.append(
            f"{each_row} hidden(values[{1 - side}][row], values[{side}][row], p + {offset}, "
            f"{inputs}, {width}, {_padded(width)});"
        )
        offset += (inputs + 1) * _padded(width)
        inputs, side = width, 1 - side
    lines += [f"{each_row} outputs[row] = last(values[{side}][row], p + {offset}, {inputs});", "}", ""]
    return "\n".join(lines), offset + inputs + 1


def _raw_value(source: Source) -> str:
    if source.type is None:
        return "column == COLUMNS - 1"
    stride = ELEMENT_SIZES[source.type] if source.per_column else 0
    own, candidate = (
        f"(float)LOAD({source.type}, {source.offset} + {stride} * {column})"
        for column in ("column", "(COLUMNS - 1)")
    )
    return {CANDIDATE: candidate, DIFFERENCE: f"{own} - {candidate}"}.get(source.view, own)


def _padded(count: int) -> int:
    return count + -count % _PADDING


def _pad(row: bytes) -> bytes:
    return row + bytes(-len(row) % ALIGNMENT)
