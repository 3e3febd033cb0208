// Vectors wider than the target's, and each target's own: AVX2 and AVX-512, NEON tuples, RISC-V groups.
#include "pressure.h"

typedef int Integers __attribute__((vector_size(64)));
typedef float Floats __attribute__((vector_size(32)));

long work(long);

void generic_vectors(volatile Integers *memory, int count) {
  EIGHT(LOAD, 0) EIGHT(LOAD, 1)
  while (count--) {
    EIGHT(STIR, 0) EIGHT(STIR, 1)
    if (v00[3] == 7) v11[5] = (int)work(count);
  }
  EIGHT(STORE, 0) EIGHT(STORE, 1)
}

#if defined(__x86_64__)

__attribute__((target("avx2,fma"))) void avx2(volatile Floats *memory, int count) {
  EACH(LOAD)
  while (count--) {
    EACH(STIR)
    v00 = __builtin_shufflevector(v11, v22, 0, 9, 2, 11, 7, 6, 13, 12) + 1.5f;
  }
  EACH(STORE)
}

// The comparisons need mask registers.
__attribute__((target("avx512f,avx512vl,avx512bw,avx512dq"), min_vector_width(512))) void
avx512(volatile Integers *memory, int count) {
  EACH(LOAD)
  while (count--) {
    EACH(STIR)
#define SELECT(row, column) v##row##column += (v0##column > v1##column) & v2##column;
    EIGHT(SELECT, 3)
    if (count == 9) work(count);
    EIGHT(SELECT, 4)
  }
  EACH(STORE)
}

#elif defined(__aarch64__)

// Interleaved accesses become ld4 and st4, which need four consecutive registers.
void neon_tuples(float *restrict out, const float *restrict a, const float *restrict b, long count) {
#pragma clang loop vectorize_width(4) interleave_count(4)
  for (long i = 0; i < 4 * count; i += 4) {
    out[i] = a[i] * b[i] - a[i + 1] * b[i + 1] - a[i + 2] * b[i + 2] - a[i + 3] * b[i + 3];
    out[i + 1] = a[i] * b[i + 1] + a[i + 1] * b[i] + a[i + 2] * b[i + 3] - a[i + 3] * b[i + 2];
    out[i + 2] = a[i] * b[i + 2] - a[i + 1] * b[i + 3] + a[i + 2] * b[i] + a[i + 3] * b[i + 1];
    out[i + 3] = a[i] * b[i + 3] + a[i + 1] * b[i + 2] - a[i + 2] * b[i + 1] + a[i + 3] * b[i];
  }
}

#else

// rv64gcv for these functions alone. Vectors get a run of greedy of their own, before the scalars.
__attribute__((target("arch=+v"))) void register_groups(volatile Integers *memory, int count) {
  EIGHT(LOAD, 0) EIGHT(LOAD, 1)
  while (count--) {
    EIGHT(STIR, 0) EIGHT(STIR, 1)
    v00 += (v11 > v12) & v13;
    if (count == 9) work(count);
  }
  EIGHT(STORE, 0) EIGHT(STORE, 1)
}

// Scalable vectors, with segment accesses, widening and a mask.
__attribute__((target("arch=+v"))) void scalable(long *restrict out, const int *restrict in, long count) {
#pragma clang loop vectorize_width(4, scalable)
  for (long i = 0; i < count; i++) {
    long product = (long)in[3 * i + 1] * in[3 * i + 2];
    out[i] += in[3 * i] > 0 ? product : product >> 3;
  }
}

#endif
