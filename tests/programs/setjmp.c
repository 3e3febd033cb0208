// Calls that return twice.
#include "pressure.h"

int _setjmp(void *) __attribute__((returns_twice));
void longjmp(void *, int) __attribute__((noreturn));
long work(long);

int retry(void *buffer, volatile long *memory) {
  EACH(LOAD)
  volatile int attempts = 0;
  if (_setjmp(buffer) && ++attempts > 3) return -1;
  if (work(v00) < 0) longjmp(buffer, 1);
  EACH(STORE)
  return attempts;
}

#ifdef __x86_64__
// The builtin clobbers every register.
long builtin_retry(void **buffer, long first, long second) {
  if (__builtin_setjmp(buffer)) return first;
  return work(first) + second;
}
#endif
