// On AArch64 without LSE, a loop around an exclusive load and store, in a function that spills.
#include "../pressure.h"

long update(volatile long *memory, long *shared) {
  EACH(LOAD)
  long old = __atomic_fetch_nand(shared, v00, __ATOMIC_SEQ_CST);
  EACH(STORE)
  return old;
}
