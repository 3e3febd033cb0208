// Functions in which an allocation can go wrong without losing sight of a value.
void elsewhere(void);

// The fifth argument arrives in R8, which AH cannot stand beside.
void bump(long first, long second, unsigned char *near, long fourth, unsigned char *far) { *far = *near + 1; }

// The input itself names a high byte.
unsigned char high_byte(unsigned value, unsigned char *out) {
  unsigned char high = value >> 8;
  *out = high;
  return value;
}

// Both values cross the call in slots, each in its own format.
__attribute__((target("no-sse"))) void two_formats(double *narrow, long double *wide) {
  double first = *narrow * 7;
  long double second = *wide * 9;
  elsewhere();
  *narrow = first;
  *wide = second;
}

// More values than calls preserve, and then a jump into another frame.
void abandon(void **buffer, volatile long *memory) {
  long a = memory[0], b = memory[1], c = memory[2], d = memory[3], e = memory[4], f = memory[5], g = memory[6];
  elsewhere();
  memory[0] = a, memory[1] = b, memory[2] = c, memory[3] = d, memory[4] = e, memory[5] = f, memory[6] = g;
  __builtin_longjmp(buffer, 1);
}

int _setjmp(void *) __attribute__((returns_twice));
long next(void);

// `saved` never changes, but it is one virtual register with `x`, which the clobbers force into a slot.
long first_of_many(void *buffer) {
  for (;;) {
    long x = next();
    __asm__ volatile("" : : : "rbx", "rbp", "r12", "r13", "r14", "r15");
    if (next()) {
      const long saved = x;
      if (_setjmp(buffer)) return saved;
      __asm__ volatile("" : : : "rbx", "rbp", "r12", "r13", "r14", "r15");
    }
    if (next() == x) return 0;
  }
}
