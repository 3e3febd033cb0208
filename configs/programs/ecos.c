// Solves sparse linear, second-order cone and exponential cone programs with ECOS.

#include "ecos.h"
#include "program.h"

// These replace the library's clock.
void tic(timer *clock) {}
pfloat toc(timer *clock) { return 0; }

enum { MOST = 1024, PER_COLUMN = 4 };

typedef struct {
  pfloat values[MOST * PER_COLUMN];
  idxint rows[MOST * PER_COLUMN], starts[MOST + 1];
} Matrix;

// The entries lie along a few diagonals, as in a problem with stages, and leave no row empty.
static void fill(Matrix *matrix, int rows, int columns, int per_column) {
  int size = 0, band = rows / per_column;
  for (int column = 0; column < columns; ++column) {
    for (int part = 0; part < per_column; ++part, ++size) {
      int shift = part * (column % 2 ? 2 : 1) + (column >= band ? skewed(3) : 0);
      matrix->rows[size] = part * band + (column + (column < band ? part : shift)) % band;
      matrix->values[size] = chance(50) ? uniform(0.2, 2) : uniform(-2, -0.2);
    }
    matrix->starts[column + 1] = size;
  }
}

// Adds `matrix` times x to `right`, and takes its transpose times `dual` from `cost`.
static void apply(const Matrix *matrix, int columns, const pfloat *x, const pfloat *dual, pfloat *right,
                  pfloat *cost) {
  for (int column = 0; column < columns; ++column)
    for (idxint at = matrix->starts[column]; at < matrix->starts[column + 1]; ++at) {
      right[matrix->rows[at]] += matrix->values[at] * x[column];
      cost[column] -= matrix->values[at] * dual[matrix->rows[at]];
    }
}

// The data is derived from an interior point of the problem and one of its dual, so there is an optimum.
static void solve(int variables, int equations, int linear, int cones, int exponentials) {
  static Matrix g, a;
  pfloat x[MOST], y[MOST], z[MOST], h[MOST], b[MOST] = {0}, c[MOST] = {0};
  idxint sizes[MOST];
  int rows = 0;
  for (; rows < linear; ++rows)
    h[rows] = uniform(0.1, 2), z[rows] = uniform(0.1, 2);
  for (int cone = 0; cone < cones; ++cone) {
    sizes[cone] = cone % 2 ? 3 : 5;
    for (int at = 0; at < sizes[cone]; ++at, ++rows)
      h[rows] = at ? uniform(-1, 1) : 3, z[rows] = at ? uniform(-1, 1) : 3;
  }
  for (int cone = 0; cone < exponentials; ++cone, rows += 3) {
    h[rows] = uniform(-1, 0), h[rows + 1] = uniform(2, 3), h[rows + 2] = 1;
    z[rows] = -1, z[rows + 1] = uniform(1, 2), z[rows + 2] = uniform(0, 1);
  }
  for (int at = 0; at < variables; ++at)
    x[at] = uniform(-1, 1), y[at] = uniform(-1, 1);
  fill(&g, rows, variables, PER_COLUMN);
  fill(&a, equations, variables, 1);
  apply(&g, variables, x, z, h, c);
  apply(&a, variables, x, y, b, c);

  pwork *work = ECOS_setup(variables, rows, equations, linear, cones, sizes, exponentials, g.values, g.starts,
                           g.rows, a.values, a.starts, a.rows, c, h, b);
  CHECK(work);
  work->stgs->verbose = 0;
  idxint status = ECOS_solve(work);
  CHECK(status == ECOS_OPTIMAL || status == ECOS_OPTIMAL + ECOS_INACC_OFFSET);
  sum_real(work->info->pcost);
  report("iterations", work->info->iter);
  ECOS_cleanup(work, 0);
}

int main(int count, char **arguments) {
  start(count, arguments);
  solve(240, 30, 480, 0, 0);
  solve(200, 20, 120, 70, 0);
  solve(120, 12, 40, 60, 0);
  solve(80, 10, 80, 10, 20);
}
