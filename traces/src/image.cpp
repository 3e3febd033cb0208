// Image filters as templates over the pixel type, chained through virtual calls.
#include "buffer.h"

template <typename Pixel> struct Image {
  Image(int width, int height) : width(width), height(height), pixels(checked_area(width, height)) {}

  static size_t checked_area(int width, int height) {
    if (width <= 0 || height <= 0) throw Error{"empty image", width};
    return static_cast<size_t>(width) * height;
  }
  Pixel &operator()(int x, int y) const { return pixels[y * width + x]; }
  // Repeats the border outside the image.
  Pixel clamped(int x, int y) const {
    return (*this)(larger(0, smaller(x, width - 1)), larger(0, smaller(y, height - 1)));
  }

  int width, height;
  Buffer<Pixel> pixels;
};

template <typename Pixel> struct Filter {
  virtual Image<Pixel> apply(const Image<Pixel> &in) const = 0;
};

template <typename Pixel, int Side> struct Convolution final : Filter<Pixel> {
  // Binomial weights, which approach a Gaussian.
  Convolution() {
    for (int i = 1; i < Side; i++) weights[i] = weights[i - 1] * (Side - i) / i;
  }

  KERNEL Image<Pixel> apply(const Image<Pixel> &in) const override {
    Image<Pixel> out(in.width, in.height);
    for (int y = 0; y < in.height; y++) {
      for (int x = 0; x < in.width; x++) {
        decltype(Pixel() + 0) sum = 0;
        for (int i = 0; i < Side; i++)
          for (int j = 0; j < Side; j++)
            sum += weights[i] * weights[j] * in.clamped(x + j - Side / 2, y + i - Side / 2);
        out(x, y) = static_cast<Pixel>(sum / (1 << 2 * (Side - 1)));
      }
    }
    return out;
  }

  int weights[Side] = {1};
};

template <typename Pixel> struct Median final : Filter<Pixel> {
  explicit Median(int radius) : radius(radius) {}

  KERNEL Image<Pixel> apply(const Image<Pixel> &in) const override {
    Image<Pixel> out(in.width, in.height);
    Buffer<Pixel> sorted((2 * radius + 1) * (2 * radius + 1));
    for (int y = 0; y < in.height; y++) {
      for (int x = 0; x < in.width; x++) {
        size_t count = 0;
        for (int i = -radius; i <= radius; i++) {
          for (int j = -radius; j <= radius; j++) {
            Pixel value = in.clamped(x + j, y + i);
            size_t place = count++;
            for (; place && value < sorted[place - 1]; place--) sorted[place] = sorted[place - 1];
            sorted.at(place) = value;
          }
        }
        out(x, y) = sorted[count / 2];
      }
    }
    return out;
  }

  int radius;
};

// Bilinear, with positions in 256ths of a pixel.
template <typename Pixel> struct Resize final : Filter<Pixel> {
  Resize(int width, int height) : width(width), height(height) {}

  KERNEL Image<Pixel> apply(const Image<Pixel> &in) const override {
    Image<Pixel> out(width, height);
    for (int y = 0; y < height; y++) {
      int row = 256 * y * in.height / height, top = row / 256, down = row % 256;
      for (int x = 0; x < width; x++) {
        int column = 256 * x * in.width / width, left = column / 256, across = column % 256;
        auto upper = in(left, top) * (256 - across) + in.clamped(left + 1, top) * across;
        auto lower = in.clamped(left, top + 1) * (256 - across) + in.clamped(left + 1, top + 1) * across;
        out(x, y) = static_cast<Pixel>((upper * (256 - down) + lower * down) / 65536);
      }
    }
    return out;
  }

  int width, height;
};

// Rounds to multiples of `step`, and spreads each error over the pixels still to come.
template <typename Pixel> struct Dither final : Filter<Pixel> {
  explicit Dither(int step) : step(step) {}

  KERNEL Image<Pixel> apply(const Image<Pixel> &in) const override {
    Image<Pixel> out(in.width, in.height);
    Image<int> errors(in.width + 2, in.height + 1);
    for (int y = 0; y < in.height; y++) {
      for (int x = 0; x < in.width; x++) {
        int wanted = static_cast<int>(in(x, y)) + errors(x + 1, y) / 16;
        int shown = smaller(255, larger(0, (wanted + step / 2) / step * step)), error = wanted - shown;
        out(x, y) = static_cast<Pixel>(shown);
        errors(x + 2, y) += 7 * error;
        errors(x, y + 1) += 3 * error, errors(x + 1, y + 1) += 5 * error, errors(x + 2, y + 1) += error;
      }
    }
    return out;
  }

  int step;
};

// A filter that fails is left out, and counted.
template <typename Pixel>
KERNEL uint64_t run_filters(const Image<Pixel> &image, const Filter<Pixel> *const *filters, int count,
                            int &failures) {
  uint64_t checksum = 0;
  for (Pixel pixel : image.pixels) checksum = mix(checksum, static_cast<uint64_t>(pixel));
  for (int next = 0; next < count; next++) {
    try {
      return mix(checksum, run_filters(filters[next]->apply(image), filters + next + 1, count - next - 1,
                                       failures));
    } catch (const Error &error) {
      checksum = mix(checksum, strlen(error.what));
      failures++;
    }
  }
  return checksum;
}

template <typename Pixel, int Side> KERNEL uint64_t process(int width, int height, uint64_t seed) {
  Image<Pixel> image(width, height);
  for (int y = 0; y < height; y++)
    for (int x = 0; x < width; x++) image(x, y) = static_cast<Pixel>((x * y + next_random(&seed) % 32) % 256);
  Convolution<Pixel, Side> blur;
  Median<Pixel> median(1);
  Resize<Pixel> enlarge(2 * width, 2 * height), impossible(0, height);
  Dither<Pixel> dither(51);
  const Filter<Pixel> *filters[] = {&median, &impossible, &enlarge, &dither, &blur};
  int failures = 0;
  uint64_t checksum = run_filters(image, filters, 5, failures);
  require(failures == 1, "one filter fails");
  return checksum;
}

int main() { return report(mix(process<uint8_t, 5>(64, 48, 1), process<float, 3>(40, 30, 2))); }
