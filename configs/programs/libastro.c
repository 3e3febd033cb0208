// Computes an almanac with libastro: the Moon, the planets, asteroids and stars, for random places and
// nights.

#include "astro.h"
#include "program.h"

enum { NIGHTS = 24, STARS = 60, ASTEROIDS = 6 };

// The library leaves this to the program.
double ascii_strtod(const char *text, char **end) { return strtod(text, end); }

// The moons of other planets are left out, since the project lacks their tables.
int plmoon_cir(Now *now, Obj *moon) { abort(); }
int getBuiltInObjs(Obj **bodies) { abort(); }

static void observe(Now *now, Obj *body) {
  CHECK(obj_cir(now, body) == 0);
  sum_real(body->s_alt);
  sum_real(body->s_az);
  sum_number(cns_pick(body->s_ra, body->s_dec, now->n_mjd));
}

static Obj planet(int code) {
  Obj body = {0};
  body.o_type = PLANET;
  body.pl_code = code;
  return body;
}

static Obj star(void) {
  Obj body = {0};
  body.o_type = FIXED;
  body.f_RA = uniform(0, 2 * PI);
  body.f_dec = uniform(-1.5, 1.5);
  body.f_epoch = J2000;
  return body;
}

static Obj asteroid(void) {
  Obj body = {0};
  body.o_type = ELLIPTICAL;
  body.e_a = uniform(1.5, 5);
  body.e_e = uniform(0, 0.6);
  body.e_inc = uniform(0, 30);
  body.e_Om = uniform(0, 360);
  body.e_om = uniform(0, 360);
  body.e_M = uniform(0, 360);
  body.e_epoch = body.e_cepoch = J2000;
  return body;
}

int main(int count, char **arguments) {
  start(count, arguments);
  size_t risings = 0;
  for (int night = 0; night < NIGHTS; ++night) {
    Now now = {.n_mjd = J2000 + uniform(-9000, 9000),
               .n_lat = uniform(-1, 1),
               .n_lng = uniform(-PI, PI),
               .n_temp = uniform(-10, 25),
               .n_pressure = 1010,
               .n_epoch = J2000};
    // One planet a night, since their series spend most of their time in libm.
    Obj body = planet(night % SUN);
    observe(&now, &body);
    for (int at = 0; at < STARS; ++at)
      body = star(), observe(&now, &body);
    for (int at = 0; at < ASTEROIDS; ++at)
      body = asteroid(), observe(&now, &body);

    RiseSet times = {0};
    body = planet(MOON);
    riset_cir(&now, &body, 0, &times);
    if (!(times.rs_flags & (RS_NORISE | RS_CIRCUMPOLAR | RS_NEVERUP | RS_ERROR)))
      sum_real(times.rs_risetm), ++risings;
  }
  report("risings of the Moon", risings);
}
