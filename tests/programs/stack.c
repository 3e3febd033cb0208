// Variable arguments, dynamic and over-aligned frames, and arguments passed on the stack.
#include <stdarg.h>

#include "pressure.h"

struct Large {
  long words[9];
};

long fill(void *, long);
long print(const char *, ...);
struct Large transform(struct Large, long);

double sum_arguments(const char *kinds, ...) {
  va_list arguments, again;
  va_start(arguments, kinds);
  va_copy(again, arguments);
  double sum = 0;
  for (; *kinds; kinds++) sum += *kinds == 'd' ? va_arg(arguments, double) : va_arg(arguments, long);
  sum += fill(&again, 0);
  va_end(again);
  va_end(arguments);
  return sum;
}

// Needs a frame pointer and a base pointer, which leaves fewer registers.
void dynamic_frame(volatile long *memory, int count) {
  _Alignas(128) char aligned[128];
  EACH(LOAD)
  for (int size = 1; size < count; size++) {
    long varying[size];
    v00 += fill(varying, v11) + fill(aligned, v22);
    EACH(STIR)
  }
  v01 += fill(__builtin_alloca(count), v33);
  EACH(STORE)
}

long many_arguments(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j,
                    double x) {
  return print("", j, i, h, g, f, e, d, c, b, a, x) + print("", a * j, b * i, x * x) + c + h;
}

struct Large by_value(struct Large large, long key) { return transform(transform(large, key), key + 1); }
