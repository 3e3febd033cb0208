// Simulates a pile of shapes, a chain, a cart and bullets on rough ground with Box2D, and casts rays at them.

#include "Box2D/Box2D.h"
#include "program.h"

// These replace the library's clock.
b2Timer::b2Timer() {}
void b2Timer::Reset() {}
float32 b2Timer::GetMilliseconds() const { return 0; }

static b2Body *add_body(b2World &world, const b2Shape &shape, float x, float y) {
  b2BodyDef definition;
  definition.type = b2_dynamicBody;
  definition.position.Set(x, y);
  b2Body *body = world.CreateBody(&definition);
  body->CreateFixture(&shape, 1)->SetFriction(uniform(0.2, 0.9));
  return body;
}

static b2Body *add_disc(b2World &world, float radius, float x, float y) {
  b2CircleShape shape;
  shape.m_radius = radius;
  return add_body(world, shape, x, y);
}

static b2Body *add_box(b2World &world, float width, float height, float x, float y) {
  b2PolygonShape shape;
  shape.SetAsBox(width / 2, height / 2);
  return add_body(world, shape, x, y);
}

static b2Body *add_ground(b2World &world) {
  b2BodyDef definition;
  b2Body *ground = world.CreateBody(&definition);
  b2Vec2 points[21];
  for (int at = 0; at <= 20; ++at)
    points[at].Set(1.5 * (at - 10), at % 20 ? uniform(0, 0.6) : 15);
  b2ChainShape shape;
  shape.CreateChain(points, COUNT(points));
  ground->CreateFixture(&shape, 0);
  return ground;
}

static void add_chain(b2World &world, b2Body *previous) {
  for (int at = 0; at < 10; ++at) {
    b2Body *link = add_box(world, 0.8, 0.2, 4.4 + 0.8 * at, 10);
    b2RevoluteJointDef joint;
    joint.Initialize(previous, link, b2Vec2(4 + 0.8 * at, 10));
    world.CreateJoint(&joint);
    previous = link;
  }
}

static void add_cart(b2World &world) {
  b2Body *cart = add_box(world, 3, 0.6, -11, 2);
  for (int side = -1; side <= 1; side += 2) {
    b2Body *wheel = add_disc(world, 0.6, -11 + side, 1.4);
    b2WheelJointDef joint;
    joint.Initialize(cart, wheel, wheel->GetPosition(), b2Vec2(0, 1));
    joint.enableMotor = true;
    joint.motorSpeed = -8;
    joint.maxMotorTorque = 40;
    world.CreateJoint(&joint);
  }
}

struct NearestHit : b2RayCastCallback {
  float32 nearest = 1;
  float32 ReportFixture(b2Fixture *, const b2Vec2 &, const b2Vec2 &, float32 fraction) override {
    return nearest = fraction;
  }
};

int main(int count, char **arguments) {
  start(count, arguments);
  b2World world(b2Vec2(0, -10));
  add_chain(world, add_ground(world));
  add_cart(world);
  for (int at = 0; at < 60; ++at) {
    float x = at % 10 * 1.2 - 8 + uniform(0, 0.2), y = 1.5 + at / 10 * 1.2, size = uniform(0.6, 1);
    chance(30) ? add_disc(world, size / 2, x, y) : add_box(world, size, uniform(0.5, 1), x, y);
  }
  for (int step = 0; step < 160; ++step) {
    if (step % 40 == 20) {
      b2Body *bullet = add_disc(world, 0.2, 12, uniform(2, 4));
      bullet->SetBullet(true);
      bullet->SetLinearVelocity(b2Vec2(-80, 0));
    }
    world.Step(1.0f / 60, 8, 3);
    for (int ray = 0; ray < 8; ++ray) {
      NearestHit hit;
      world.RayCast(&hit, b2Vec2(0, 14), b2Vec2(uniform(-14, 14), 0));
      sum_real(hit.nearest);
    }
  }
  for (b2Body *body = world.GetBodyList(); body; body = body->GetNext())
    sum_real(body->GetPosition().x), sum_real(body->GetPosition().y);
  report("contacts", world.GetContactCount());
}
