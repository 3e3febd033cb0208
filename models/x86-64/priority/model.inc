// Written by `regalloc-ml export`. Fill the buffers in reflectionMap, then call the model.
// Build with -ffp-contract=off to get the frozen policy's answers to the bit, and never with -ffast-math.
// To include this file inside a namespace, include these headers before it.
#include <cmath>
#include <cstdint>
#include <map>
#include <string>

class Model {
public:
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
    float value = output(0) * 6.55360000e+04f + 8.38860800e+06f;
    return value <= 0 ? 0 : value > 4.29496704e+09f ? 4.29496704e+09f : value;
  }

private:
  struct Input { float nan, low, high; int roots; float shift, scale; };

  static float preprocess(float value, const Input &input) {
    value = std::isnan(value) ? input.nan : value;
    value = value < input.low ? input.low : value > input.high ? input.high : value;
    float size = std::fabs(value);
    for (int taken = 0; taken < input.roots; ++taken) size = std::sqrt(size);
    return (std::copysign(size, value) - input.shift) * input.scale;
  }

  static void dense(const float *x, int inputs, float *y, int outputs, const float *kernel, const float *bias,
                    bool relu) {
    for (int j = 0; j < outputs; ++j) y[j] = 0;
    for (int i = 0; i < inputs; ++i)
      for (int j = 0; j < outputs; ++j) y[j] += x[i] * kernel[i * outputs + j];
    for (int j = 0; j < outputs; ++j) y[j] = relu && y[j] + bias[j] < 0 ? 0 : y[j] + bias[j];
  }

  float output([[maybe_unused]] int column) const {
    static const Input inputs[4] = {
        {0.00000000e+00f, 1.00000000e+00f, 2.00000000e+00f, 0, 2.00000000e+00f, 1.00000000e+00f},
        {0.00000000e+00f, 2.00000000e+00f, 3.00000000e+00f, 0, 2.00000000e+00f, 1.00000000e+00f},
        {0.00000000e+00f, 0.00000000e+00f, 4.29496730e+09f, 3, 0.00000000e+00f, 1.00000000e+00f},
        {0.00000000e+00f, 0.00000000e+00f, 6.71088640e+07f, 2, 0.00000000e+00f, 1.00000000e+00f},
    };
    float x0[4] = {
        float(feature1[0]),
        float(feature1[0]),
        float(feature2[0]),
        float(feature0[0]),
    };
    for (int i = 0; i < 4; ++i) x0[i] = preprocess(x0[i], inputs[i]);
    static const float kernel1[] = {
        1.28000000e+02f, -1.28000000e+02f, -1.28000000e+02f, 1.28000000e+02f, 1.00000000e+00f, 0.00000000e+00f,
        0.00000000e+00f, 1.00000000e+00f};
    static const float bias1[] = {
        0.00000000e+00f, -1.12000000e+02f};
    float x1[2];
    dense(x0, 4, x1, 2, kernel1, bias1, true);
    static const float kernel2[] = {
        1.00000000e+00f, 1.00000000e+00f};
    static const float bias2[] = {
        0.00000000e+00f};
    float x2[1];
    dense(x1, 2, x2, 1, kernel2, bias2, false);
    return x2[0];
  }
};
