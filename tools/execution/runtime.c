// What every generated program is linked with. The stock compiler builds it once, without the program's flags.
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

typedef unsigned long word;

int run(void);

word input[128];
static word state = 1, checksums[32];

static word mix(word value) { return (value ^ value >> 29) * 2862933555777941757ul + 3; }

// It overwrites the registers that a call may, so that a value which was left in one is seen to be lost.
word opaque(word value) {
  word result = mix(value);
#if defined(__x86_64__)
  __asm__ volatile(".irp r,rcx,rdx,rsi,rdi,r8,r9,r10,r11\n mov %0, %%\\r\n .endr\n"
                   ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n movq %0, %%xmm\\n\n .endr"
                   : : "a"(result) : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11");
#elif defined(__aarch64__)
  // x18 may hold the shadow call stack.
  register word kept __asm__("x0") = result;
  __asm__ volatile(".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17\n mov x\\n, x0\n .endr\n"
                   ".irp n,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n fmov d\\n, x0\n .endr\n"
                   ".irp n,8,9,10,11,12,13,14,15\n mov v\\n\\().d[1], x0\n .endr" : "+r"(kept));
  result = kept;
#else
  register word kept __asm__("a0") = result;
  __asm__ volatile(".irp r,t0,t1,t2,t3,t4,t5,t6,a1,a2,a3,a4,a5,a6,a7\n mv \\r, a0\n .endr\n"
                   ".irp n,0,1,2,3,4,5,6,7,10,11,12,13,14,15,16,17,28,29,30,31\n fmv.d.x f\\n, a0\n .endr"
                   : "+r"(kept));
  result = kept;
#endif
  return result;
}

word fill(word *array, word size, word value) { return opaque(array[0] = array[size - 1] = value); }

void draw_input(void) {
  for (int index = 0; index < 128; index++) {
    state = mix(state);
    input[index] = state ^ state >> 32;
  }
}

void report(word function, word value) { checksums[function] = mix(checksums[function] + value); }

word events;
void event(void *address, word size) { events = (events * 3 + (word)address) ^ size; }
void typed_event(word type, const void *address, word size) { event((void *)type, (word)address), events += size; }

#define HOOK(name) __attribute__((weak)) void name(void) { opaque(1); }
#define SIZED_HOOKS(name) HOOK(name##1) HOOK(name##2) HOOK(name##4) HOOK(name##8)
HOOK(__cyg_profile_func_enter) HOOK(__cyg_profile_func_exit) HOOK(__cyg_profile_func_enter_bare)
HOOK(__sanitizer_cov_trace_pc) HOOK(__sanitizer_cov_trace_pc_guard) HOOK(__sanitizer_cov_trace_pc_guard_init)
HOOK(__sanitizer_cov_trace_pc_indir) HOOK(__sanitizer_cov_trace_switch) HOOK(__sanitizer_cov_trace_gep)
HOOK(__sanitizer_cov_trace_div4) HOOK(__sanitizer_cov_trace_div8) HOOK(__sanitizer_cov_8bit_counters_init)
HOOK(__sanitizer_cov_bool_flag_init) HOOK(__sanitizer_cov_pcs_init) HOOK(__sanitizer_cov_load16)
HOOK(__sanitizer_cov_store16) SIZED_HOOKS(__sanitizer_cov_trace_cmp) SIZED_HOOKS(__sanitizer_cov_trace_const_cmp)
SIZED_HOOKS(__sanitizer_cov_load) SIZED_HOOKS(__sanitizer_cov_store)
__attribute__((weak)) __thread word __sancov_lowest_stack;

#if defined(__x86_64__)
__asm__(".globl __x86_return_thunk, __x86_indirect_thunk_r11\n"
        "__x86_return_thunk: ret\n__x86_indirect_thunk_r11: jmp *%r11");
__attribute__((weak)) word __stack_chk_guard = 0x5a5a;
#else
// Debian has clang's runtimes only for the machine's own target. These let the instrumented code run.
HOOK(__llvm_profile_instrument_target) HOOK(__llvm_profile_instrument_memop) HOOK(llvm_gcov_init)
HOOK(llvm_gcda_start_file) HOOK(llvm_gcda_emit_function) HOOK(llvm_gcda_emit_arcs) HOOK(llvm_gcda_summary_info)
HOOK(llvm_gcda_end_file) HOOK(__hwasan_loadN) HOOK(__hwasan_storeN) HOOK(__hwasan_handle_vfork)
HOOK(__hwasan_tag_mismatch_v2)

// No memory is tagged, so the shadow of all that a program touches only has to read as zero.
word __hwasan_shadow_memory_dynamic_address = 1ul << 44;
static void map_shadow(word start, word size) {
  word address = __hwasan_shadow_memory_dynamic_address + (start >> 4 & ~0xfffful);
  mmap((void *)address, size >> 4, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}
void __hwasan_init(void) {
  map_shadow(0, 1 << 28);
  map_shadow((word)__builtin_frame_address(0) - (1 << 26), 1 << 27);
}
#endif

#if defined(__aarch64__)
// The two handlers above, but keeping every register.
__asm__(".macro handler name, last\n.globl \\name\n\\name: stp x3, x4, [sp, -16]!\n adrp x3, events\n"
        "ldr x4, [x3, :lo12:events]\n add x4, x4, x4, lsl 1\n add x4, x4, x0\n eor x4, x4, x1\n add x4, x4, \\last\n"
        "str x4, [x3, :lo12:events]\n ldp x3, x4, [sp], 16\n ret\n.endm\n"
        "handler __xray_CustomEvent, xzr\nhandler __xray_TypedEvent, x2");

__attribute__((weak)) extern struct Sled { long offset, function; char kind, rest[15]; }
    __start_xray_instr_map[], __stop_xray_instr_map[];

// An event's code starts with a branch over itself.
static void turn_on_events(void) {
  enum { CUSTOM_EVENT = 4, TYPED_EVENT = 5, NOP = 0xd503201f };
  for (struct Sled *sled = __start_xray_instr_map; sled < __stop_xray_instr_map; sled++)
    if (sled->kind == CUSTOM_EVENT || sled->kind == TYPED_EVENT) {
      char *code = (char *)sled + sled->offset;
      mprotect((void *)((word)code & -(word)getpagesize()), 1, PROT_READ | PROT_WRITE | PROT_EXEC);
      *(unsigned *)code = NOP;
      __builtin___clear_cache(code, code + 4);
    }
}
#else
__attribute__((weak)) int __xray_patch(void), __xray_set_customevent_handler(void (*)(void *, word)),
    __xray_set_typedevent_handler(void (*)(word, const void *, word));

static void turn_on_events(void) {
  if (__xray_patch) {
    __xray_set_customevent_handler(event);
    __xray_set_typedevent_handler(typed_event);
    __xray_patch();
  }
}
#endif

int main(void) {
  turn_on_events();
  static word shadow_call_stack[4096];
#if defined(__aarch64__)
  __asm__ volatile("mov x18, %0" : : "r"(shadow_call_stack) : "x18");
#elif defined(__riscv)
  __asm__ volatile("mv gp, %0" : : "r"(shadow_call_stack));
#endif
  int status = run();
  checksums[31] = events;
  for (int function = 0; function < 32; function++)
    if (checksums[function])
      printf("%d: %lx\n", function, checksums[function]);
  return status;
}
