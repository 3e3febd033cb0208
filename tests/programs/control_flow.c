// Computed goto, irreducible loops, jump tables, and functions that are empty or never end.
#include "pressure.h"

long work(long);

void computed_goto(const unsigned char *code, volatile long *memory) {
  static const void *const labels[] = {&&stir, &&call, &&swap, &&done};
  EACH(LOAD)
  goto *labels[*code++];
stir:
  EACH(STIR)
  goto *labels[*code++];
call:
  v00 = work(v47);
  goto *labels[*code++];
swap:
  v12 ^= v34, v34 ^= v12, v12 ^= v34;
  goto *labels[*code++];
done:
  EACH(STORE)
}

void irreducible(volatile long *memory, int start_late) {
  EACH(LOAD)
  if (start_late) goto second;
first:
  EACH(STIR)
  if (v13 & 1) goto done;
second:
  v13 += work(v27);
  if (v13 & 2) goto first;
  v31 += work(v40);
  if (v31 & 4) goto second;
done:
  EACH(STORE)
}

long jump_table(int choice, long a, long b) {
  switch (choice) {
  case 0: return work(a) + b;
  case 1: return work(b) - a;
  case 2: a = work(a * b);  // Falls through.
  case 3: return work(a) * b;
  case 4: return a / b;
  case 5: return work(a << b);
  default: __builtin_unreachable();
  }
}

void empty(void) {}

void unreachable(void) { __builtin_unreachable(); }

void traps(void) { __builtin_trap(); }

void spins(void) {
  for (;;) {
  }
}

void endless(volatile long *memory) {
  EACH(LOAD)
  for (;;) {
    EACH(STIR)
    v00 += work(v11 ^ v22 ^ v33 ^ v44);
    EACH(STORE)
  }
}
