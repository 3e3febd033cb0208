// Drops discs, boxes and polygons on rough ground and on a hanging bridge with Munk2D, and casts rays at
// them.

#include "chipmunk/chipmunk.h"
#include "chipmunk/chipmunk_structs.h"
#include "program.h"

enum { PIECES = 90, PLANKS = 12, SEGMENTS = 20, STEPS = 170 };

// The library hashes the addresses of shapes.
#define NEW(Shape) ((Shape *)allocate_fixed(sizeof(Shape)))

static void add_shape(cpSpace *space, void *shape) {
  cpShapeSetFriction(shape, uniform(0.3, 0.9));
  cpShapeSetElasticity(shape, uniform(0, 0.4));
  cpShapeSetDensity(shape, 1);
  cpSpaceAddShape(space, shape);
}

static cpBody *add_body(cpSpace *space, cpVect position) {
  cpBody *body = cpSpaceAddBody(space, cpBodyNew(0, 0));
  cpBodySetPosition(body, position);
  return body;
}

static void add_ground(cpSpace *space) {
  cpVect from = cpv(-SEGMENTS / 2, 20);
  for (int at = 1; at <= SEGMENTS; ++at) {
    cpVect to = cpv(at - SEGMENTS / 2, at == SEGMENTS ? 20 : uniform(0, 0.7));
    cpSegmentShape *shape = NEW(cpSegmentShape);
    cpSpaceAddShape(space, &cpSegmentShapeInit(shape, cpSpaceGetStaticBody(space), from, to, 0.1)->shape);
    cpShapeSetFriction(&shape->shape, 0.8);
    from = to;
  }
}

static void add_bridge(cpSpace *space) {
  cpBody *ground = cpSpaceGetStaticBody(space), *previous = ground;
  for (int at = 0; at < PLANKS; ++at) {
    cpBody *plank = add_body(space, cpv(at * 0.8 - 7.6, 4));
    add_shape(space, cpBoxShapeInit(NEW(cpPolyShape), plank, 0.7, 0.3, 0));
    cpSpaceAddConstraint(space, cpPivotJointNew(previous, plank, cpv(at * 0.8 - 8, 4)));
    cpSpaceAddConstraint(space,
                         at % 2 ? cpRotaryLimitJointNew(previous, plank, -0.5, 0.5)
                                : cpDampedSpringNew(ground, plank, cpv(at * 0.8 - 8, 7), cpvzero, 3, 9, 1));
    previous = plank;
  }
  cpSpaceAddConstraint(space, cpSlideJointNew(ground, previous, cpv(2, 5), cpvzero, 0, 1.5));
}

static void add_piece(cpSpace *space, int number) {
  cpBody *body = add_body(space, cpv(number % 12 * 1.3 - 7.5 + uniform(0, 0.2), 5.5 + number / 12 * 1.3));
  cpBodySetVelocity(body, cpv(uniform(-2, 2), uniform(-6, 0)));
  if (chance(35)) {
    add_shape(space, cpCircleShapeInit(NEW(cpCircleShape), body, uniform(0.3, 0.6), cpvzero));
    return;
  }
  cpVect corners[6];
  int count = between(3, COUNT(corners));
  for (int at = 0; at < count; ++at)
    corners[at] = cpvmult(cpvforangle(2 * CP_PI * at / count), uniform(0.45, 0.65));
  add_shape(space, cpPolyShapeInit(NEW(cpPolyShape), body, count, corners, cpTransformIdentity, 0.02));
}

static void sum_body(cpBody *body, void *unused) {
  sum_real(cpBodyGetPosition(body).x);
  sum_real(cpBodyGetPosition(body).y);
}

int main(int count, char **arguments) {
  start(count, arguments);
  cpSpace *space = cpSpaceNew();
  cpSpaceSetGravity(space, cpv(0, -10));
  cpSpaceSetCollisionSlop(space, 0.02);
  add_ground(space);
  add_bridge(space);
  for (int number = 0; number < PIECES; ++number)
    add_piece(space, number);

  size_t hits = 0;
  for (int step = 0; step < STEPS; ++step) {
    cpSpaceStep(space, 1.0 / 60);
    for (int query = 0; query < 8; ++query) {
      cpVect eye = cpv(uniform(-9, 9), uniform(1, 12)), aim = cpv(uniform(-9, 9), 1);
      hits += cpSpaceSegmentQueryFirst(space, eye, aim, 0, CP_SHAPE_FILTER_ALL, NULL) != NULL;
      hits += cpSpacePointQueryNearest(space, eye, 1, CP_SHAPE_FILTER_ALL, NULL) != NULL;
    }
  }
  cpSpaceEachBody(space, sum_body, NULL);
  report("hits", hits);
}
