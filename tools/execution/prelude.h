// The start of every generated program. With -DPORTABLE, an unoptimized build can tell what is right: it has no inline
// assembly, and only the C calling convention.
typedef unsigned long word;
typedef unsigned __int128 pair;

#ifdef __cplusplus
#define C_LINKAGE extern "C"
#else
#define C_LINKAGE extern
#endif
C_LINKAGE word input[128];
C_LINKAGE word opaque(word), fill(word *, word, word);
C_LINKAGE void draw_input(void), report(word, word), event(void *, word), typed_event(word, const void *, word);
C_LINKAGE int run(void);

// The optimizer knows nothing of a weak function.
#define OPAQUE __attribute__((weak, noinline))
#define LOCAL static __attribute__((noinline))
#define INPUT(index) ((volatile word *)input)[index]
#define BITS(value) __builtin_bit_cast(word, (double)(value))
static volatile word sink;

#ifdef VECTOR_BYTES
#if defined(SCALABLE) && defined(__ARM_FEATURE_SVE)
typedef __SVUint32_t vector;
#else
typedef unsigned vector __attribute__((vector_size(VECTOR_BYTES)));
#endif
static word vectors[64] __attribute__((aligned(64)));
#define VECTOR(index) (*(volatile vector *)&vectors[8 * (index)])
#define LANES(value) ((value)[0] + 3ul * (value)[VECTOR_BYTES / 4 - 1])
#endif

#ifdef PORTABLE
#define CONVENTION(name)
#define ESCAPE(address)
#else
#define CONVENTION(name) __attribute__((name))
#define ESCAPE(address) __asm__ volatile("" : : "r"(address) : "memory")
#endif

#if defined(__ARM_FEATURE_SME) && !defined(SCALABLE)
#define STREAMING __arm_locally_streaming
#else
#define STREAMING
#endif

// Branches across this are out of range, and have to be relaxed.
#if defined(PORTABLE) || defined(__x86_64__)
#define PADDING()
#elif defined(__aarch64__)
#define PADDING() __asm__ volatile("b 1f\n.space 40000\n1:")
#else
#define PADDING() __asm__ volatile("jump 1f, t6\n.space 1100000\n1:" : : : "t6")
#endif

// RISC-V has no events.
#if !defined(PORTABLE)
#define EVENT(address, size) __xray_customevent((char *)(address), size)
#define TYPED_EVENT(type, address, size) __xray_typedevent(type, (char *)(address), size)
#elif !defined(__riscv)
#define EVENT(address, size) event((void *)(address), size)
#define TYPED_EVENT(type, address, size) typed_event(type, (void *)(address), size)
#else
#define EVENT(address, size)
#define TYPED_EVENT(type, address, size)
#endif

// A call from inline assembly, which names all that the C convention lets the callee overwrite.
#define TEN(prefix) prefix "0", prefix "1", prefix "2", prefix "3", prefix "4", prefix "5", prefix "6", prefix "7", \
                    prefix "8", prefix "9"
#define ALL(prefix) TEN(prefix), TEN(prefix "1"), TEN(prefix "2"), prefix "30", prefix "31"
#if defined(PORTABLE)
#define CALL_UNWINDING(callee) callee()
#elif defined(__x86_64__)
#define CALL_UNWINDING(callee) \
  __asm__ volatile("call " #callee : : : "unwind", "memory", "cc", "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", \
                   "r10", "r11", ALL("xmm"), "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)", "st(7)")
#elif defined(__aarch64__)
#define CALL_UNWINDING(callee) \
  __asm__ volatile("bl " #callee : : : "unwind", "memory", "cc", TEN("x"), "x10", "x11", "x12", "x13", "x14", "x15", \
                   "x16", "x17", "x18", "x30", ALL("v"))
#else
#define CALL_UNWINDING(callee) \
  __asm__ volatile("call " #callee : : : "unwind", "memory", "ra", "t0", "t1", "t2", "t3", "t4", "t5", "t6", "a0", \
                   "a1", "a2", "a3", "a4", "a5", "a6", "a7", ALL("f"), ALL("v"))
#endif
