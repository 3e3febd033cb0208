// What the sample programs share: repeatable random input, and a checksum of their results.
#ifndef SAMPLE_H
#define SAMPLE_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Marks a function that a larger program would call from another file. Inlined into main, it would be
// specialized for one input and appear twice in the trace.
#define KERNEL __attribute__((noinline))

static inline uint32_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(*state >> 33);
}

// Uniform in [-1, 1).
static inline double random_real(uint64_t *state) { return next_random(state) / 1073741824.0 - 1.0; }

static inline uint64_t mix(uint64_t checksum, uint64_t value) {
  checksum = (checksum ^ value) * 0x9e3779b97f4a7c15u;
  return checksum ^ (checksum >> 29);
}

// Keeps three decimals, since targets with a fused multiply-add round differently.
static inline uint64_t mix_real(uint64_t checksum, double value) {
  return mix(checksum, (uint64_t)(int64_t)(value * 1000.0 + (value < 0 ? -0.5 : 0.5)));
}

// Unlike assert, this puts no file name into the code.
static inline void require(int condition, const char *what) {
  if (!condition) {
    printf("failed: %s\n", what);
    exit(1);
  }
}

static inline int report(uint64_t checksum) {
  printf("%016llx\n", (unsigned long long)checksum);
  return 0;
}

#endif
