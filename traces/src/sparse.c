// Sparse numeric kernels on matrices in compressed rows: assembly, products, ordering and solvers.
#include "sample.h"

#include <math.h>

// Row i holds the entries starts[i] up to starts[i + 1]. All matrices here are square.
typedef struct {
  int size, *starts, *columns;
  double *values;
} Matrix;

#define FOR_ENTRIES(entry, matrix, row) \
  for (int entry = (matrix)->starts[row]; entry < (matrix)->starts[(row) + 1]; entry++)

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count, size);
  require(memory != NULL, "memory");
  return memory;
}

static Matrix new_matrix(int size, int entries) {
  return (Matrix){size, allocate(size + 2, sizeof(int)), allocate(entries, sizeof(int)),
                  allocate(entries, sizeof(double))};
}

static void free_matrix(Matrix *matrix) { free(matrix->starts), free(matrix->columns), free(matrix->values); }

static double dot(int size, const double *left, const double *right) {
  double sum = 0;
  for (int i = 0; i < size; i++) sum += left[i] * right[i];
  return sum;
}

// The five-point Laplacian of a grid, with sorted columns.
KERNEL Matrix assemble_laplacian(int height, int width, double shift) {
  static const int steps[5][2] = {{-1, 0}, {0, -1}, {0, 0}, {0, 1}, {1, 0}};
  Matrix matrix = new_matrix(height * width, 5 * height * width);
  int entries = 0;
  for (int y = 0; y < height; y++) {
    for (int x = 0; x < width; x++) {
      for (int i = 0; i < 5; i++) {
        int near_y = y + steps[i][0], near_x = x + steps[i][1];
        if (near_y < 0 || near_y >= height || near_x < 0 || near_x >= width) continue;
        matrix.columns[entries] = near_y * width + near_x;
        matrix.values[entries++] = i == 2 ? 4 + shift : -1;
      }
      matrix.starts[y * width + x + 1] = entries;
    }
  }
  return matrix;
}

KERNEL void apply(const Matrix *matrix, const double *x, double *y) {
  for (int row = 0; row < matrix->size; row++) {
    double sum = 0;
    FOR_ENTRIES(entry, matrix, row) sum += matrix->values[entry] * x[matrix->columns[entry]];
    y[row] = sum;
  }
}

// Y = A X for `width` vectors at once, stored row by row.
KERNEL void apply_many(const Matrix *matrix, int width, const double *x, double *y) {
  for (int row = 0; row < matrix->size; row++) {
    memset(y + row * width, 0, width * sizeof *y);
    FOR_ENTRIES(entry, matrix, row) {
      const double *source = x + matrix->columns[entry] * width, value = matrix->values[entry];
      for (int i = 0; i < width; i++) y[row * width + i] += value * source[i];
    }
  }
}

// The transpose of the matrix with its rows and columns put in `order`. Its columns come out sorted.
KERNEL Matrix permute_transposed(const Matrix *matrix, const int *order) {
  int size = matrix->size, *rank = allocate(size, sizeof(int));
  Matrix result = new_matrix(size, matrix->starts[size]);
  for (int i = 0; i < size; i++) rank[order[i]] = i;
  for (int entry = 0; entry < matrix->starts[size]; entry++)
    result.starts[rank[matrix->columns[entry]] + 2]++;
  for (int row = 0; row < size; row++) result.starts[row + 2] += result.starts[row + 1];
  for (int row = 0; row < size; row++) {
    FOR_ENTRIES(entry, matrix, order[row]) {
      int place = result.starts[rank[matrix->columns[entry]] + 1]++;
      result.columns[place] = row, result.values[place] = matrix->values[entry];
    }
  }
  free(rank);
  return result;
}

// A B, a row at a time. where[column] is that column's latest entry in the result, plus one.
KERNEL Matrix multiply(const Matrix *a, const Matrix *b) {
  int capacity = a->size, entries = 0, *where = allocate(a->size, sizeof(int));
  Matrix c = new_matrix(a->size, capacity);
  for (int row = 0; row < a->size; c.starts[++row] = entries) {
    FOR_ENTRIES(left, a, row) {
      FOR_ENTRIES(right, b, a->columns[left]) {
        int column = b->columns[right];
        if (where[column] <= c.starts[row]) {
          if (entries == capacity) {
            capacity *= 2;
            c.columns = realloc(c.columns, capacity * sizeof(int));
            c.values = realloc(c.values, capacity * sizeof(double));
            require(c.columns && c.values, "memory");
          }
          c.columns[entries] = column, c.values[entries] = 0;
          where[column] = ++entries;
        }
        c.values[where[column] - 1] += a->values[left] * b->values[right];
      }
    }
  }
  free(where);
  return c;
}

// Cuthill and McKee's ordering: breadth first, with each vertex's neighbours by rising degree.
KERNEL void order_by_levels(const Matrix *matrix, int *order) {
  const int *starts = matrix->starts;
  char *seen = allocate(matrix->size, 1);
  for (int root = 0, head = 0, tail = 0; root < matrix->size; root++) {
    if (seen[root]) continue;
    seen[order[tail++] = root] = 1;
    for (; head < tail; head++) {
      int first = tail;
      FOR_ENTRIES(entry, matrix, order[head]) {
        int vertex = matrix->columns[entry], degree = starts[vertex + 1] - starts[vertex];
        if (seen[vertex]) continue;
        int place = tail++;
        for (; place > first && starts[order[place - 1] + 1] - starts[order[place - 1]] > degree; place--)
          order[place] = order[place - 1];
        seen[order[place] = vertex] = 1;
      }
    }
  }
  free(seen);
}

// LU without fill, in place. Needs sorted columns and a full diagonal, whose entries it lists.
KERNEL void factor_incomplete(Matrix *matrix, int *diagonal) {
  const int *columns = matrix->columns, *starts = matrix->starts;
  for (int row = 0; row < matrix->size; row++) {
    int entry = starts[row];
    for (; columns[entry] < row; entry++) {
      int pivot = columns[entry], own = entry + 1, other = diagonal[pivot] + 1;
      double factor = matrix->values[entry] /= matrix->values[diagonal[pivot]];
      while (own < starts[row + 1] && other < starts[pivot + 1]) {
        if (columns[own] < columns[other]) own++;
        else if (columns[own] > columns[other]) other++;
        else matrix->values[own++] -= factor * matrix->values[other++];
      }
    }
    diagonal[row] = entry;
  }
}

KERNEL void solve_factored(const Matrix *lu, const int *diagonal, const double *b, double *x) {
  for (int row = 0; row < lu->size; row++) {
    double sum = b[row];
    for (int entry = lu->starts[row]; entry < diagonal[row]; entry++)
      sum -= lu->values[entry] * x[lu->columns[entry]];
    x[row] = sum;
  }
  for (int row = lu->size - 1; row >= 0; row--) {
    double sum = x[row];
    for (int entry = diagonal[row] + 1; entry < lu->starts[row + 1]; entry++)
      sum -= lu->values[entry] * x[lu->columns[entry]];
    x[row] = sum / lu->values[diagonal[row]];
  }
}

// Preconditioned conjugate gradients from x = 0. Turns `residual` from b into b - A x.
KERNEL int conjugate_gradients(const Matrix *a, const Matrix *lu, const int *diagonal, double *residual,
                               double *x, double tolerance) {
  int size = a->size, iterations = 0;
  double *direction = allocate(2 * size, sizeof(double)), *work = direction + size, previous = 1;
  for (; iterations < size && sqrt(dot(size, residual, residual)) > tolerance; iterations++) {
    solve_factored(lu, diagonal, residual, work);
    double energy = dot(size, residual, work);
    for (int i = 0; i < size; i++) direction[i] = work[i] + energy / previous * direction[i];
    apply(a, direction, work);
    double step = energy / dot(size, direction, work);
    for (int i = 0; i < size; i++) x[i] += step * direction[i], residual[i] -= step * work[i];
    previous = energy;
  }
  free(direction);
  return iterations;
}

// Successive over-relaxation. Returns the largest change of the last sweep.
KERNEL double relax(const Matrix *a, const int *diagonal, const double *b, double *x, double weight,
                    int sweeps) {
  double largest = 0;
  while (sweeps--) {
    largest = 0;
    for (int row = 0; row < a->size; row++) {
      double error = b[row];
      FOR_ENTRIES(entry, a, row) error -= a->values[entry] * x[a->columns[entry]];
      double change = weight * error / a->values[diagonal[row]];
      x[row] += change;
      if (fabs(change) > largest) largest = fabs(change);
    }
  }
  return largest;
}

int main(void) {
  enum { HEIGHT = 20, WIDTH = 30, SIZE = HEIGHT * WIDTH };
  static int order[SIZE], diagonal[SIZE];
  static double b[SIZE], residual[SIZE], x[SIZE], relaxed[SIZE], once[SIZE], twice[SIZE];
  uint64_t seed = 5;
  for (int i = 0; i < SIZE; i++) residual[i] = b[i] = random_real(&seed);

  Matrix grid = assemble_laplacian(HEIGHT, WIDTH, 0.1);
  order_by_levels(&grid, order);
  Matrix a = permute_transposed(&grid, order), lu = permute_transposed(&grid, order);
  factor_incomplete(&lu, diagonal);
  int iterations = conjugate_gradients(&a, &lu, diagonal, residual, x, 1e-9);
  require(relax(&a, diagonal, b, relaxed, 1.6, 200) < 1e-9 && fabs(relaxed[77] - x[77]) < 1e-6, "solvers");

  Matrix square = multiply(&a, &a);
  apply(&a, b, once);
  apply_many(&square, 1, x, twice);
  require(fabs(once[77] - twice[77]) < 1e-6, "A b = A A x");
  uint64_t checksum = mix_real(mix(iterations, square.starts[SIZE]), dot(SIZE, x, x));
  free_matrix(&grid), free_matrix(&a), free_matrix(&lu), free_matrix(&square);
  return report(checksum);
}
