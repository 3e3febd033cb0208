// Dense numeric kernels on row-major matrices: products, factorizations, a transform, a stencil, n bodies.
#include "sample.h"

#include <math.h>

enum { N = 48, TILE = 6, POINTS = 256, GRID = 12, BODIES = 20 };

// C = A B, in tiles whose 36 sums want more registers than any target has. TILE must divide n.
KERNEL void multiply_tiled(int n, const double *a, const double *b, double *c) {
  for (int row = 0; row < n; row += TILE) {
    for (int column = 0; column < n; column += TILE) {
      double sums[TILE][TILE] = {{0}};
      for (int k = 0; k < n; k++) {
#pragma GCC unroll 6
        for (int i = 0; i < TILE; i++)
          for (int j = 0; j < TILE; j++) sums[i][j] += a[(row + i) * n + k] * b[k * n + column + j];
      }
#pragma GCC unroll 6
      for (int i = 0; i < TILE; i++)
        for (int j = 0; j < TILE; j++) c[(row + i) * n + column + j] = sums[i][j];
    }
  }
}

KERNEL void transpose(int rows, int columns, int block, const double *in, double *out) {
  for (int top = 0; top < rows; top += block)
    for (int left = 0; left < columns; left += block)
      for (int i = top; i < top + block && i < rows; i++)
        for (int j = left; j < left + block && j < columns; j++) out[j * rows + i] = in[i * columns + j];
}

// Gaussian elimination with partial pivoting. Returns 0 if the matrix is singular.
KERNEL int factor_lu(int n, double *a, int *pivots) {
  for (int k = 0; k < n; k++) {
    int pivot = k;
    for (int i = k + 1; i < n; i++)
      if (fabs(a[i * n + k]) > fabs(a[pivot * n + k])) pivot = i;
    if (a[pivot * n + k] == 0) return 0;
    pivots[k] = pivot;
    for (int j = 0; j < n; j++) {
      double held = a[k * n + j];
      a[k * n + j] = a[pivot * n + j], a[pivot * n + j] = held;
    }
    for (int i = k + 1; i < n; i++) {
      double factor = a[i * n + k] /= a[k * n + k];
      for (int j = k + 1; j < n; j++) a[i * n + j] -= factor * a[k * n + j];
    }
  }
  return 1;
}

KERNEL void solve_lu(int n, const double *lu, const int *pivots, double *x) {
  for (int i = 0; i < n; i++) {
    double sum = x[pivots[i]];
    x[pivots[i]] = x[i];
    for (int j = 0; j < i; j++) sum -= lu[i * n + j] * x[j];
    x[i] = sum;
  }
  for (int i = n - 1; i >= 0; i--) {
    double sum = x[i];
    for (int j = i + 1; j < n; j++) sum -= lu[i * n + j] * x[j];
    x[i] = sum / lu[i * n + i];
  }
}

// Overwrites the lower triangle with L, where A = L L'. Returns 0 unless A is positive definite.
KERNEL int factor_cholesky(int n, double *a) {
  for (int i = 0; i < n; i++) {
    for (int j = 0; j <= i; j++) {
      double sum = a[i * n + j];
      for (int k = 0; k < j; k++) sum -= a[i * n + k] * a[j * n + k];
      if (i == j && !(sum > 0)) return 0;
      a[i * n + j] = i == j ? sqrt(sum) : sum / a[j * n + j];
    }
  }
  return 1;
}

// Jacobi rotations, which leave the eigenvalues of a symmetric matrix on its diagonal.
KERNEL void diagonalize(int n, double *a, int sweeps, double tolerance) {
  while (sweeps--) {
    for (int p = 0; p < n; p++) {
      for (int q = p + 1; q < n; q++) {
        if (fabs(a[p * n + q]) < tolerance) continue;
        double angle = 0.5 * atan(2 * a[p * n + q] / (a[q * n + q] - a[p * n + p]));
        double c = cos(angle), s = sin(angle);
        for (int k = 0; k < n; k++) {
          double left = a[k * n + p], right = a[k * n + q];
          a[k * n + p] = c * left - s * right, a[k * n + q] = s * left + c * right;
        }
        for (int k = 0; k < n; k++) {
          double upper = a[p * n + k], lower = a[q * n + k];
          a[p * n + k] = c * upper - s * lower, a[q * n + k] = s * upper + c * lower;
        }
      }
    }
  }
}

// An unscaled radix-2 Fourier transform in place; `direction` is -1 or 1.
KERNEL void fourier(int n, double *real, double *imaginary, double direction) {
  for (int i = 1, j = 0; i < n; i++) {
    int bit = n >> 1;
    for (; j & bit; bit >>= 1) j ^= bit;
    j |= bit;
    if (i < j) {
      double x = real[i], y = imaginary[i];
      real[i] = real[j], imaginary[i] = imaginary[j], real[j] = x, imaginary[j] = y;
    }
  }
  for (int half = 1; half < n; half *= 2) {
    for (int k = 0; k < half; k++) {
      double angle = direction * 3.14159265358979323846 * k / half, c = cos(angle), s = sin(angle);
      for (int i = k, j = k + half; j < n; i += 2 * half, j += 2 * half) {
        double x = c * real[j] - s * imaginary[j], y = s * real[j] + c * imaginary[j];
        real[j] = real[i] - x, imaginary[j] = imaginary[i] - y;
        real[i] += x, imaginary[i] += y;
      }
    }
  }
}

// One explicit step of the heat equation on a three-dimensional grid.
KERNEL void diffuse(int depth, int height, int width, double rate, const double *in, double *out) {
  int plane = height * width;
  for (int z = 1; z < depth - 1; z++) {
    for (int y = 1; y < height - 1; y++) {
      for (int x = 1; x < width - 1; x++) {
        const double *at = in + z * plane + y * width + x;
        double around = at[-1] + at[1] + at[-width] + at[width] + at[-plane] + at[plane];
        out[at - in] = *at + rate * (around - 6 * *at);
      }
    }
  }
}

typedef struct {
  double position[3], velocity[3], mass;
} Body;

KERNEL void advance_bodies(Body *bodies, int count, int steps, double interval, double softening) {
  while (steps--) {
    for (Body *body = bodies; body < bodies + count; body++) {
      for (Body *other = body + 1; other < bodies + count; other++) {
        double gap[3], square = softening;
        for (int axis = 0; axis < 3; axis++) {
          gap[axis] = other->position[axis] - body->position[axis];
          square += gap[axis] * gap[axis];
        }
        double pull = interval / (square * sqrt(square));
        for (int axis = 0; axis < 3; axis++) {
          body->velocity[axis] += gap[axis] * pull * other->mass;
          other->velocity[axis] -= gap[axis] * pull * body->mass;
        }
      }
      for (int axis = 0; axis < 3; axis++) body->position[axis] += interval * body->velocity[axis];
    }
  }
}

int main(void) {
  static double a[N * N], b[N * N], gram[N * N], x[N], real[POINTS], imaginary[POINTS];
  static Body bodies[BODIES];
  int pivots[N];
  uint64_t seed = 3, checksum = 0;
  for (int i = 0; i < N * N; i++) a[i] = random_real(&seed), x[i / N] += a[i];
  transpose(N, N, 16, a, b);
  multiply_tiled(N, a, b, gram);

  memcpy(real, a, sizeof real);
  fourier(POINTS, real, imaginary, -1);
  checksum = mix_real(checksum, imaginary[5]);
  fourier(POINTS, real, imaginary, 1);
  require(fabs(real[9] / POINTS - a[9]) < 1e-9, "inverse transform");
  diffuse(GRID, GRID, GRID, 0.1, a, b);
  checksum = mix_real(checksum, b[(5 * GRID + 5) * GRID + 5]);

  require(factor_lu(N, a, pivots), "regular matrix");
  solve_lu(N, a, pivots, x);
  require(fabs(x[0] - 1) < 1e-6, "row sums solve to ones");
  memcpy(b, gram, sizeof b);
  require(factor_cholesky(N, b), "positive definite matrix");
  diagonalize(N, gram, 12, 1e-13);
  double log_ratio = 0;
  for (int i = 0; i < N; i++) log_ratio += log(gram[i * N + i] / (b[i * N + i] * b[i * N + i]));
  require(fabs(log_ratio) < 1e-6, "two ways to the determinant");

  for (int i = 0; i < BODIES; i++) {
    for (int axis = 0; axis < 3; axis++) bodies[i].position[axis] = random_real(&seed);
    bodies[i].mass = 1 + i % 3;
  }
  advance_bodies(bodies, BODIES, 50, 0.002, 0.05);
  return report(mix_real(mix_real(checksum, b[N * N - 1]), bodies[0].position[0]));
}
