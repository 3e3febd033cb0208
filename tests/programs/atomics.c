// Atomics of every width, whose loops are expanded after allocation, and each model of thread-local storage.
#include "pressure.h"

#define ATOMICS(name, Type)                                                                                        \
  void name(volatile long *memory, Type *shared, int count) {                                                      \
    EACH(LOAD)                                                                                                     \
    while (count--) {                                                                                              \
      Type expected = v10;                                                                                         \
      v11 += __atomic_compare_exchange_n(shared, &expected, v12, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);           \
      v20 += expected + __atomic_fetch_nand(shared + 1, v21, __ATOMIC_ACQ_REL);                                    \
      v30 ^= __atomic_exchange_n(shared + 2, v31, __ATOMIC_SEQ_CST);                                               \
      v40 -= __atomic_fetch_max(shared + 3, v41, __ATOMIC_RELAXED) + __atomic_load_n(shared, __ATOMIC_ACQUIRE);    \
      __atomic_store_n(shared + 4, v42, __ATOMIC_RELEASE);                                                         \
      EIGHT(STIR, 1) EIGHT(STIR, 4)                                                                                \
    }                                                                                                              \
    EACH(STORE)                                                                                                    \
  }

ATOMICS(bytes, signed char)
ATOMICS(halves, unsigned short)
ATOMICS(words, long)
ATOMICS(pairs, __int128)

extern __thread long general __attribute__((tls_model("global-dynamic")));
extern __thread long initial __attribute__((tls_model("initial-exec")));
static __thread long local[4] __attribute__((tls_model("local-dynamic"))), other;

void thread_locals(volatile long *memory, int count) {
  EACH(LOAD)
  while (count--) {
    if (v00 & count) general += v11, local[v12 & 3] += other++;
    EACH(STIR)
    if (v23 < 0) initial ^= v33;
  }
  EACH(STORE)
}
