// Inline assembly with tied, early-clobber, fixed and memory operands, clobbers, and asm goto.
#include "pressure.h"

#if defined(__x86_64__)
#define FIXED "rbx"
#define CLOBBERS "rax", "rcx", "r12", "xmm0"
#define FLOAT "x"
#elif defined(__aarch64__)
#define FIXED "x20"
#define CLOBBERS "x0", "x9", "x21", "v8"
#define FLOAT "w"
#else
#define FIXED "s2"
#define CLOBBERS "a0", "t0", "s3", "fs0"
#define FLOAT "f"
#endif

void constraints(volatile long *memory, int count) {
  EACH(LOAD)
  while (count--) {
    __asm__ volatile("" : "+r"(v00), "=&r"(v11) : "r"(v22), "r"(v33), "i"(7));
    __asm__ volatile("" : "=r"(v12) : "0"(v23), "rm"(v34), "m"(memory[1]) : CLOBBERS, "cc", "memory");
    EACH(STIR)
  }
  EACH(STORE)
}

long fixed_register(long first, long second) {
  register long pinned __asm__(FIXED) = first;
  __asm__ volatile("" : "+r"(pinned) : "r"(second));
  return pinned + first + second;
}

double floating(double first, double second) {
  double scratch;
  __asm__ volatile("" : "=&" FLOAT(scratch), "+" FLOAT(first) : FLOAT(second) : CLOBBERS);
  return scratch * first + second;
}

int jumps(volatile long *memory) {
  EACH(LOAD)
again:
  __asm__ goto("" : "+r"(v00), "=r"(v41) : "r"(v17) : CLOBBERS : again, failed);
  EACH(STIR)
  EACH(STORE)
  return 0;
failed:
  EACH(STORE)
  return 1;
}

#ifdef __x86_64__
unsigned char high_bytes(unsigned short first, unsigned short second) {
  __asm__("xchgb %h0, %b1" : "+Q"(first), "+Q"(second));
  return (unsigned char)(first >> 8) + (unsigned char)second;
}
#endif
