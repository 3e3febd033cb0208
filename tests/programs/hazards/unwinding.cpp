// Landing pads that need a value which LLVM takes to be safe. The program prints the name of each wrong function.
extern "C" int printf(const char *, ...);
volatile long one = 1, sink;
typedef double Pair __attribute__((vector_size(16)));
volatile Pair ones = {1, 1};

extern "C" __attribute__((weak)) void thrower() { throw 1; }
__attribute__((weak)) void touch() { sink = 0; }
__attribute__((weak)) void use(long x) { sink = x; }

#define THROUGH(convention)                                                                                            \
  __attribute__((weak, convention)) void callee_##convention() { thrower(), sink = 1; }                                \
  extern "C" __attribute__((weak)) long integer_##convention(long a, long b) {                                         \
    try { callee_##convention(); } catch (int) { touch(); return b; }                                                  \
    return b + 1;                                                                                                      \
  }                                                                                                                    \
  extern "C" __attribute__((weak)) long vector_##convention(long a, long b) {                                          \
    Pair pair = ones;                                                                                                  \
    try { callee_##convention(); } catch (int) { touch(); return pair[0] + pair[1]; }                                  \
    ones = pair + pair;                                                                                                \
    return 0;                                                                                                          \
  }

#if defined(__x86_64__)
#define CONVENTIONS(each) each(preserve_most) each(preserve_all) each(ms_abi) each(regcall)
#define THROW "call thrower" ::: "unwind", "memory", "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"
#elif defined(__aarch64__)
#define CONVENTIONS(each) each(preserve_most) each(preserve_all) each(aarch64_vector_pcs)
#define THROW "bl thrower" ::: "unwind", "memory", "lr"
#else
#define CONVENTIONS(each) each(preserve_most)
#define THROW "call thrower" ::: "unwind", "memory", "ra"
#endif
CONVENTIONS(THROUGH)

extern "C" __attribute__((weak)) long after_assembly(long a, long b) {
  long v = one, w = one * v;
  try {
    asm volatile(THROW);
    sink = a * v;
    use(w ^ (a - v));
  } catch (int) { return w + v; }
  return v + a;
}

extern "C" __attribute__((weak)) long after_plain_call(long a, long b) {
  double half = ones[0];
  try { thrower(); } catch (int) { touch(); return b * half; }
  return b + half;
}

#define RUN(name) if (name(one, one + 1) != 2) printf(#name "\n");
#define RUN_BOTH(convention) RUN(integer_##convention) RUN(vector_##convention)
int main() { CONVENTIONS(RUN_BOTH) RUN(after_assembly) RUN(after_plain_call) }
