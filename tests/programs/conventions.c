// Calling conventions other than the default, naked functions, guaranteed tail calls and interrupt handlers.
#include "pressure.h"

#define CALLER(name, attribute)                                                                                    \
  attribute long name##_callee(long, long, double);                                                                \
  attribute long name(volatile long *memory, int count, double scale) {                                            \
    EIGHT(LOAD, 0) EIGHT(LOAD, 1) EIGHT(LOAD, 2)                                                                   \
    while (count--) {                                                                                              \
      EIGHT(STIR, 1)                                                                                               \
      if (v03 & 1) v22 += name##_callee(v10, v21, scale), scale += v11;                                            \
      EIGHT(STIR, 2)                                                                                               \
    }                                                                                                              \
    EIGHT(STORE, 1) EIGHT(STORE, 2)                                                                                \
    return scale;                                                                                                  \
  }

CALLER(most, __attribute__((preserve_most)))
#ifndef __riscv
CALLER(all, __attribute__((preserve_all)))
CALLER(none, __attribute__((preserve_none)))
CALLER(swift, __attribute__((swiftcall)))
CALLER(windows, __attribute__((ms_abi)))
#endif
#if defined(__x86_64__)
CALLER(registers, __attribute__((regcall)))
CALLER(vectors, __attribute__((vectorcall)))
#define HANDLER __attribute__((interrupt, target("general-regs-only"))) void handler(void *frame)
#elif defined(__aarch64__)
CALLER(vectors, __attribute__((aarch64_vector_pcs)))
#define HANDLER void handler(void)
#else
#define HANDLER __attribute__((interrupt("machine"))) void handler(void)
#endif

extern volatile long *device;

HANDLER {
  volatile long *memory = device;
  EIGHT(LOAD, 0) EIGHT(LOAD, 1) EIGHT(STIR, 1) EIGHT(STORE, 1)
}

__attribute__((naked)) void naked(void) { __asm__("ret"); }

typedef long Step(volatile long *, const void *, long, long, long, long);

long tail(volatile long *memory, const void *table, long a, long b, long c, long d) {
  EIGHT(LOAD, 0) EIGHT(LOAD, 1) EIGHT(STIR, 1) EIGHT(STORE, 1)
  __attribute__((musttail)) return ((Step *const *)table)[v11 & 7](memory, table, d, c + v12, b, a);
}

struct Large { long words[9]; };
struct Mixed { float x, y; long z; };
struct Large by_value(struct Large, struct Mixed, ...);

struct Mixed aggregates(struct Large large, struct Mixed mixed, _Complex double z) {
  for (int i = 0; i < mixed.z; i++) large = by_value(large, mixed, z, z * z), mixed.x += large.words[i & 7];
  return mixed;
}
