// Written by `regalloc-ml export`. Fill the buffers in reflectionMap, then call the model.
// Build with -ffp-contract=off to get the frozen policy's answers to the bit, and never with -ffast-math.
// LLVM includes it inside a namespace, after these two headers, so it needs no other.
#include <map>
#include <string>

class Model {
public:
  using int64_t = __INT64_TYPE__;
  int64_t feature0[1] = {};
  int64_t feature1[1] = {};
  float feature2[1] = {};
  std::map<std::string, char *> reflectionMap{
      {"li_size", reinterpret_cast<char *>(feature0)},
      {"stage", reinterpret_cast<char *>(feature1)},
      {"weight", reinterpret_cast<char *>(feature2)},
  };

  Model() = default;
  Model(const Model &) = delete; // The map points into this object.

  float operator()() const {
    static const float parameters[] = {
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 1.00000000e+00f, 2.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 2.00000000e+00f, 3.00000000e+00f, 4.29496730e+09f, 6.71088640e+07f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 3.00000000e+00f, 2.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 2.00000000e+00f, 2.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 1.00000000e+00f, 1.00000000e+00f, 1.00000000e+00f, 1.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      1.28000000e+02f, -1.28000000e+02f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, -1.28000000e+02f, 1.28000000e+02f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 1.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 1.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, -1.12000000e+02f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f, 0.00000000e+00f,
      0.00000000e+00f, 0.00000000e+00f, 1.00000000e+00f, 1.00000000e+00f, 0.00000000e+00f, 6.55360000e+04f,
      8.38860800e+06f, 0.00000000e+00f, 4.29496704e+09f};
    return answer(parameters, this);
  }

private:
  typedef Model Observation;
  typedef float floats;
  enum { LANES = 1 };
  static float relu(float sum) { return sum < 0.0f ? 0.0f : sum; }
  enum { COLUMNS = 1 };
  enum { BATCH = 1 };
  enum { END = 179 };
  enum { MAX_ROOTS = 4 };
  enum { NO_LEGAL_COLUMN = -1 };
  enum { NAN_OUTPUT = -2 };
  enum { REPORTS_NAN = 0 };

  enum { TILE = 8 }; /* accumulators that fit in registers */

  static void preprocess(float *__restrict x, const float *__restrict p, int count) {
    for (int i = 0; i < count; i++) {
      float nan = p[i], low = p[count + i], high = p[2 * count + i], roots = p[3 * count + i];
      float value = x[i] != x[i] ? nan : x[i];
      value = value < low ? low : value;
      value = value > high ? high : value;
      float size = __builtin_fabsf(value);
      for (int taken = 0; taken < MAX_ROOTS; taken++) {
        float root = __builtin_sqrtf(size);
        size = roots > (float)taken ? root : size;
      }
      x[i] = (__builtin_copysignf(size, value) - p[4 * count + i]) * p[5 * count + i];
    }
  }

  static void tile(float *y, const float *x, const float *p, int inputs, int stride, int vectors) {
    floats sums[TILE];
    for (int v = 0; v < vectors; v++) sums[v] = x[0] * ((const floats *)p)[v];
    for (int i = 1; i < inputs; i++)
      for (int v = 0; v < vectors; v++) sums[v] += x[i] * ((const floats *)(p + i * stride))[v];
    for (int v = 0; v < vectors; v++) {
      floats sum = sums[v] + ((const floats *)(p + inputs * stride))[v];
      ((floats *)y)[v] = relu(sum);
    }
  }

  static void hidden(float *y, const float *x, const float *p, int inputs, int outputs, int stride) {
    int vectors = (outputs + LANES - 1) / LANES, done = vectors / TILE * TILE * LANES;
    for (int at = 0; at < done; at += TILE * LANES) tile(y + at, x, p + at, inputs, stride, TILE);
    if (vectors % TILE) tile(y + done, x, p + done, inputs, stride, vectors % TILE);
  }

  static float last(const float *x, const float *p, int inputs) {
    float sum = x[0] * p[0];
    for (int i = 1; i < inputs; i++) sum += x[i] * p[i];
    return sum + p[inputs];
  }

  static void network(const float *p, const Observation *observation, const int *columns, int rows, float *outputs) {
    float values[2][BATCH][16];
    for (int row = 0; row < rows; row++) {
      int column = columns[row];
      float *x = values[0][row];
      (void)column;
      x[0] = (float)observation->feature1[0];
      x[1] = (float)observation->feature1[0];
      x[2] = (float)observation->feature2[0];
      x[3] = (float)observation->feature0[0];
      for (int i = 4; i < 16; i++) x[i] = 0.0f;
    }
    for (int row = 0; row < rows; row++) preprocess(values[0][row], p, 16);
    for (int row = 0; row < rows; row++) hidden(values[1][row], values[0][row], p + 96, 4, 2, 16);
    for (int row = 0; row < rows; row++) outputs[row] = last(values[1][row], p + 176, 2);
  }

  static float answer(const float *p, const Observation *observation) {
    int column = 0;
    float output, scale = p[END], offset = p[END + 1], low = p[END + 2], high = p[END + 3];
    network(p, observation, &column, 1, &output);
    output = output * scale + offset;
    return output <= low ? low : output > high ? high : output;
  }
};
