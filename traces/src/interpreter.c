// A register machine: a verifier, a constant folder, a liveness analysis and two interpreters.
#include "sample.h"

enum { REGISTERS = 16, MEMORY = 4096, MAX_CODE = 64, MAX_DEPTH = 64 };

enum Opcode { CONST, MOVE, ADD, SUB, MUL, REM, XOR, SHR, LOAD, STORE, JUMP, JUMP_LESS, CALL, RETURN, EMIT };

// Operations compute a = b OP c. CALL starts a frame with r0 = b and puts its result in a.
typedef struct {
  uint8_t opcode, a, b, c;
  int32_t immediate;
} Instruction;

typedef struct {
  uint64_t stack[MAX_DEPTH * REGISTERS];
  uint64_t memory[MEMORY];
  uint64_t output, steps, taken_branches;
} Machine;

static int is_arithmetic(int opcode) { return opcode >= ADD && opcode <= SHR; }
static int has_target(int opcode) { return opcode >= JUMP && opcode <= CALL; }
static int falls_through(int opcode) { return opcode != JUMP && opcode != RETURN; }
static int writes_a(int opcode) { return opcode <= LOAD || opcode == CALL; }

static uint64_t evaluate(int opcode, uint64_t left, uint64_t right) {
  switch (opcode) {
  case ADD: return left + right;
  case SUB: return left - right;
  case MUL: return left * right;
  case REM: return right ? left % right : 0;
  case XOR: return left ^ right;
  default: return left >> (right & 63);
  }
}

KERNEL void emit(Machine *machine, uint64_t value) { machine->output = mix(machine->output, value); }

// Counts the faults in the code that is reachable from `entry`, and marks the targets of jumps.
KERNEL int verify(const Instruction *code, int length, int entry, uint8_t *is_target,
                  void (*complain)(int position, const char *fault)) {
  int pending[2 * MAX_CODE + 1], count = 0, faults = 0;
  uint8_t seen[MAX_CODE] = {0};
  pending[count++] = entry;
  is_target[entry] = 1;
  while (count) {
    int position = pending[--count];
    if (seen[position]) continue;
    seen[position] = 1;
    Instruction in = code[position];
    if (in.opcode > EMIT) complain(position, "unknown opcode"), faults++;
    if ((in.a | in.b | in.c) >= REGISTERS) complain(position, "unknown register"), faults++;
    if (has_target(in.opcode)) {
      if (in.immediate < 0 || in.immediate >= length) {
        complain(position, "jump out of the code"), faults++;
      } else {
        is_target[in.immediate] = 1;
        pending[count++] = in.immediate;
      }
    }
    if (!falls_through(in.opcode)) continue;
    if (position + 1 == length) complain(position, "runs off the end"), faults++;
    else pending[count++] = position + 1;
  }
  return faults;
}

KERNEL int fold_constants(Instruction *code, int length, const uint8_t *is_target) {
  uint64_t values[REGISTERS] = {0};
  uint32_t known = 0;
  int folded = 0;
  for (int position = 0; position < length; position++) {
    Instruction *in = &code[position];
    if (is_target[position]) known = 0;
    if (is_arithmetic(in->opcode) && (known >> in->b & 1) && (known >> in->c & 1)) {
      uint64_t value = evaluate(in->opcode, values[in->b], values[in->c]);
      if (value <= INT32_MAX) {
        *in = (Instruction){CONST, in->a, 0, 0, (int32_t)value};
        folded++;
      }
    }
    if (in->opcode == CONST) {
      known |= 1u << in->a;
      values[in->a] = (uint64_t)in->immediate;
    } else if (writes_a(in->opcode)) {
      known &= ~(1u << in->a);
    }
  }
  return folded;
}

// Fills live_in, which starts as zeros, and returns the most registers that are live at once.
KERNEL int find_live_registers(const Instruction *code, int length, uint32_t *live_in) {
  int pressure = 0;
  for (int changed = 1; changed;) {
    changed = 0;
    for (int position = length - 1; position >= 0; position--) {
      Instruction in = code[position];
      uint32_t live = falls_through(in.opcode) ? live_in[position + 1] : 0;
      if (in.opcode == JUMP || in.opcode == JUMP_LESS) live |= live_in[in.immediate];
      if (writes_a(in.opcode)) live &= ~(1u << in.a);
      else if (in.opcode != JUMP) live |= 1u << in.a;
      if (in.opcode != CONST && in.opcode != JUMP && in.opcode < RETURN) live |= 1u << in.b;
      if (is_arithmetic(in.opcode)) live |= 1u << in.c;
      changed |= live != live_in[position];
      live_in[position] = live;
      if (__builtin_popcount(live) > pressure) pressure = __builtin_popcount(live);
    }
  }
  return pressure;
}

// Dispatches through a switch, counts how often each instruction runs, and gives up after `fuel` steps.
KERNEL uint64_t run_profiled(Machine *machine, const Instruction *code, uint64_t fuel, uint32_t *counts) {
  const Instruction *callers[MAX_DEPTH], *next = code;
  uint64_t *r = machine->stack, steps = 0, taken = 0;
  int depth = 0;
  while (steps++ < fuel) {
    const Instruction *in = next++;
    counts[in - code]++;
    switch (in->opcode) {
    case CONST: r[in->a] = (uint64_t)in->immediate; break;
    case MOVE: r[in->a] = r[in->b]; break;
    case LOAD: r[in->a] = machine->memory[(r[in->b] + in->immediate) % MEMORY]; break;
    case STORE: machine->memory[(r[in->b] + in->immediate) % MEMORY] = r[in->a]; break;
    case EMIT: emit(machine, r[in->a]); break;
    case JUMP: next = code + in->immediate; break;
    case JUMP_LESS:
      if (r[in->a] < r[in->b]) next = code + in->immediate, taken++;
      break;
    case CALL:
      require(depth + 1 < MAX_DEPTH, "stack depth");
      callers[depth++] = in;
      r[REGISTERS] = r[in->b];
      r += REGISTERS;
      next = code + in->immediate;
      break;
    case RETURN:
      if (depth == 0) {
        machine->steps = steps;
        machine->taken_branches = taken;
        return r[in->a];
      }
      next = callers[--depth];
      r -= REGISTERS;
      r[next++->a] = r[REGISTERS + in->a];
      break;
    default: r[in->a] = evaluate(in->opcode, r[in->b], r[in->c]);
    }
  }
  return 0;
}

// Dispatches through computed gotos, and makes the machine's calls on the C stack.
KERNEL uint64_t run_threaded(Machine *machine, const Instruction *code, int entry, uint64_t *r) {
  static const void *const handlers[] = {&&constant, &&move, &&add,  &&sub,  &&mul,
                                         &&rem,      &&xor_, &&shr,  &&load, &&store,
                                         &&jump,     &&less, &&call, &&leave, &&output};
  const Instruction *next = code + entry;
  uint64_t steps = 0, taken = 0;
  Instruction in;
#define DISPATCH goto *handlers[(steps++, in = *next++).opcode]
  DISPATCH;
constant: r[in.a] = (uint64_t)in.immediate; DISPATCH;
move: r[in.a] = r[in.b]; DISPATCH;
add: r[in.a] = evaluate(ADD, r[in.b], r[in.c]); DISPATCH;
sub: r[in.a] = evaluate(SUB, r[in.b], r[in.c]); DISPATCH;
mul: r[in.a] = evaluate(MUL, r[in.b], r[in.c]); DISPATCH;
rem: r[in.a] = evaluate(REM, r[in.b], r[in.c]); DISPATCH;
xor_: r[in.a] = evaluate(XOR, r[in.b], r[in.c]); DISPATCH;
shr: r[in.a] = evaluate(SHR, r[in.b], r[in.c]); DISPATCH;
load: r[in.a] = machine->memory[(r[in.b] + in.immediate) % MEMORY]; DISPATCH;
store: machine->memory[(r[in.b] + in.immediate) % MEMORY] = r[in.a]; DISPATCH;
output: emit(machine, r[in.a]); DISPATCH;
jump: next = code + in.immediate; DISPATCH;
less:
  if (r[in.a] < r[in.b]) next = code + in.immediate, taken++;
  DISPATCH;
call:
  require(r + 2 * REGISTERS <= machine->stack + MAX_DEPTH * REGISTERS, "stack depth");
  r[REGISTERS] = r[in.b];
  r[in.a] = run_threaded(machine, code, in.immediate, r + REGISTERS);
  DISPATCH;
leave:
  machine->steps += steps;
  machine->taken_branches += taken;
  return r[in.a];
#undef DISPATCH
}

static void print_fault(int position, const char *fault) { printf("%d: %s\n", position, fault); }

int main(void) {
  static Instruction code[] = {
      // for (i = 0; i < 4 * 6; i++) { memory[i] = fibonacci(i); sum = sum * i ^ memory[i]; emit(sum); }
      {CONST, 1, 0, 0, 4},      {CONST, 2, 0, 0, 6},  {MUL, 1, 1, 2, 0},    {CONST, 0, 0, 0, 0},
      {CONST, 2, 0, 0, 1},      {MOVE, 3, 0, 0, 0},   {CALL, 4, 0, 0, 15},  {STORE, 4, 0, 0, 0},
      {MUL, 3, 3, 0, 0},        {LOAD, 5, 0, 0, 0},   {XOR, 3, 3, 5, 0},    {EMIT, 3, 0, 0, 0},
      {ADD, 0, 0, 2, 0},        {JUMP_LESS, 0, 1, 0, 6}, {RETURN, 3, 0, 0, 0},
      // fibonacci(r0)
      {CONST, 1, 0, 0, 2},      {JUMP_LESS, 0, 1, 0, 23}, {SUB, 2, 0, 1, 0}, {CALL, 2, 2, 0, 15},
      {CONST, 1, 0, 0, 1},      {SUB, 0, 0, 1, 0},    {CALL, 0, 0, 0, 15},  {ADD, 0, 0, 2, 0},
      {RETURN, 0, 0, 0, 0},
  };
  static Machine profiled, threaded;
  static uint8_t is_target[MAX_CODE];
  static uint32_t live_in[MAX_CODE], counts[MAX_CODE];
  int length = sizeof code / sizeof *code;
  require(verify(code, length, 0, is_target, print_fault) == 0, "verification");

  uint64_t result = run_profiled(&profiled, code, 100000000, counts);
  require(profiled.memory[20] == 6765, "fibonacci");
  require(fold_constants(code, length, is_target) == 1, "folding");
  require(run_threaded(&threaded, code, 0, threaded.stack) == result, "same result");
  require(threaded.output == profiled.output && threaded.steps == profiled.steps, "same run");

  uint64_t checksum = mix(profiled.output, find_live_registers(code, length, live_in));
  for (int position = 0; position < length; position++) checksum = mix(checksum, counts[position]);
  return report(mix(checksum, threaded.taken_branches));
}
