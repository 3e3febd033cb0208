// Covers regions with H3's hexagons, compacts and outlines them, and finds neighbourhoods and paths.

#include "h3api.h"
#include "program.h"
#include <math.h>

enum { RESOLUTION = 8, CORNERS = 9, RADIUS = 4 };

static size_t sum_cells(const H3Index *cells, size_t size) {
  size_t count = 0;
  for (size_t at = 0; at < size; ++at)
    if (cells[at])
      sum_number(cells[at]), ++count;
  return count;
}

static size_t cover(LatLng centre) {
  LatLng corners[CORNERS];
  for (int at = 0; at < CORNERS; ++at) {
    double angle = 2 * M_PI * at / CORNERS, radius = uniform(0.001, 0.002);
    corners[at] = (LatLng){centre.lat + radius * sin(angle), centre.lng + radius * cos(angle)};
  }
  GeoPolygon region = {.geoloop = {CORNERS, corners}};
  int64_t size, count = 0;
  CHECK(!maxPolygonToCellsSize(&region, RESOLUTION, 0, &size));
  H3Index *cells = calloc(size, sizeof *cells), *compact = calloc(size, sizeof *compact);
  CHECK(!polygonToCells(&region, RESOLUTION, 0, cells));
  for (int64_t at = 0; at < size; ++at)
    if (cells[at])
      cells[count++] = cells[at];

  LinkedGeoPolygon outline;
  CHECK(!cellsToLinkedMultiPolygon(cells, count, &outline));
  for (LinkedLatLng *corner = outline.first->first; corner; corner = corner->next)
    sum_real(corner->vertex.lat);
  destroyLinkedMultiPolygon(&outline);

  CHECK(!compactCells(cells, compact, count) && !uncompactCells(compact, count, cells, count, RESOLUTION));
  size_t compacted = sum_cells(compact, count);
  free(cells);
  free(compact);
  return compacted;
}

static size_t travel(LatLng centre) {
  LatLng goal = {centre.lat + uniform(-0.002, 0.002), centre.lng + uniform(-0.002, 0.002)};
  H3Index from, to, cells[3 * RADIUS * (RADIUS + 1) + 1] = {0}, path[256];
  CHECK(!latLngToCell(&centre, RESOLUTION, &from) && !latLngToCell(&goal, RESOLUTION, &to));
  CHECK(!gridDisk(from, RADIUS, cells));
  sum_cells(cells, COUNT(cells));
  CellBoundary boundary;
  CHECK(!cellToBoundary(to, &boundary));
  sum_real(boundary.verts[0].lng);
  // There may be no path past a pentagon.
  int64_t size;
  if (gridPathCellsSize(from, to, &size) || size > (int64_t)COUNT(path) || gridPathCells(from, to, path))
    return 0;
  return sum_cells(path, size);
}

static LatLng somewhere(void) { return (LatLng){uniform(-1, 1), uniform(-3, 3)}; }

int main(int count, char **arguments) {
  start(count, arguments);
  size_t compacted = 0, steps = 0;
  for (int regions = 0; regions < 8; ++regions)
    compacted += cover(somewhere());
  report("compacted cells", compacted);
  for (int trips = 0; trips < 1000; ++trips)
    steps += travel(somewhere());
  report("steps", steps);
}
