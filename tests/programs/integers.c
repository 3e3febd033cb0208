// 8-bit and 128-bit integers, division, shifts and atomics: parts of registers, pairs and fixed registers.
#include "pressure.h"

typedef unsigned char Byte;
typedef unsigned __int128 Wide;

#define LOAD_BYTE(row, column) Byte v##row##column = memory[8 * row + column];

void bytes(volatile Byte *memory, int count) {
  EACH(LOAD_BYTE)
  while (count--) {
    EACH(STIR)
    v00 = v11 / (Byte)(v22 | 1);
    v33 = v44 % (Byte)(v01 | 1);
  }
  EACH(STORE)
}

void split_bytes(const unsigned short *words, Byte *low, Byte *high, int count) {
  for (int i = 0; i < count; i++) low[3 * i] += (Byte)words[i], high[5 * i] = words[i] >> 8;
}

void wide(volatile Wide *memory, int count) {
  EIGHT(LOAD, 0) EIGHT(LOAD, 1)
  while (count--) {
    EIGHT(STIR, 0) EIGHT(STIR, 1)
    v00 = v11 / (v12 | 1) + (v13 << (count & 127));
  }
  EIGHT(STORE, 0) EIGHT(STORE, 1)
}

long mixed_widths(signed char a, unsigned short b, int c, long d, _Bool negate) {
  long sum;
  if (__builtin_add_overflow(a * b, d, &sum)) return c % a;
  return (negate ? -sum : sum) >> (c & 63) | (unsigned)c / b;
}

long atomics(long *word, Byte *flag, long step) {
  long seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(word, &seen, seen * step, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
  }
  return seen + __atomic_fetch_nand(flag, (Byte)step, __ATOMIC_ACQ_REL);
}

_Thread_local long per_thread;

long thread_local_sum(long first, long second) { return (per_thread += first) * second + first; }
