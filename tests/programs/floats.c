// long double (the x87 stack on x86-64, library calls elsewhere), complex numbers and constants.
#include "pressure.h"

long double extended(long double);
double function(double);

void long_doubles(volatile long double *memory, int count) {
  EIGHT(LOAD, 0) EIGHT(LOAD, 1)
  while (count--) {
    EIGHT(STIR, 0) EIGHT(STIR, 1)
    if (v00 < v11) v12 = extended(v13 / 3);
  }
  EIGHT(STORE, 0) EIGHT(STORE, 1)
}

void doubles(volatile double *memory, int count) {
  EACH(LOAD)
  while (count--) {
    EACH(STIR)
    v00 = v11 > 0.5 ? function(v22 * 1.25) : -v33;
    v44 = __builtin_fabs(v44) + 1e-3;
  }
  EACH(STORE)
}

long conversions(long double a, double b, float c, unsigned long d) {
  return (long)(a * d) + (int)(b * c) + (unsigned long)(c + d);
}

_Complex double quotient(_Complex double a, _Complex float b) { return a * b / (a + b); }
