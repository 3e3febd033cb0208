// Computes convex hulls and Delaunay triangulations with Qhull, of scattered points and of degenerate ones.

#include "libqhull_r/qhull_ra.h"
#include "program.h"

// These replace usermem_r.c, since the library hashes the addresses of vertices.
void *qh_malloc(size_t size) { return allocate_fixed(size); }
void qh_free(void *memory) {}
void qh_exit(int status) { exit(status); }
void qh_fprintf_stderr(int code, const char *format, ...) { fputs(format, stderr); }

// The flags put these in the place of time and clock.
time_t fixed_time(time_t *now) { return 1; }
clock_t fixed_clock(void) { return 1; }

typedef enum { SCATTERED, ON_SPHERE, ON_GRID } Layout;

static void compute(char *command, int dimensions, int count, Layout layout) {
  coordT *points = malloc(count * dimensions * sizeof *points);
  for (coordT *point = points; point < points + count * dimensions; point += dimensions) {
    double square = 0;
    for (int axis = 0; axis < dimensions; ++axis) {
      point[axis] = layout == ON_GRID ? between(-5, 5) : uniform(-1, 1);
      square += point[axis] * point[axis];
    }
    for (int axis = 0; layout == ON_SPHERE && axis < dimensions; ++axis)
      point[axis] /= sqrt(square);
  }
  static qhT state;
  qhT *qh = &state;
  qh_zero(qh, stderr);
  CHECK(qh_new_qhull(qh, dimensions, count, points, False, command, NULL, stderr) == 0);
  qh_getarea(qh, qh->facet_list);
  sum_real(qh->totarea);
  report("facets", qh->num_facets);
  int blocks, bytes;
  qh_freeqhull(qh, !qh_ALL);
  qh_memfreeshort(qh, &blocks, &bytes);
  free(points);
}

int main(int count, char **arguments) {
  start(count, arguments);
  compute("qhull d Qbb Qt", 2, 2000, SCATTERED);
  compute("qhull Qt", 3, 1200, ON_SPHERE);
  compute("qhull d Qbb Qt", 3, 300, SCATTERED);
  compute("qhull", 4, 600, SCATTERED);
  compute("qhull Qc", 3, 3000, ON_GRID);
}
