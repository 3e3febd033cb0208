// x86-64's APX, where LLVM leaves a constant's register outside the class that its pseudo-instruction asks for.
#include "../pressure.h"

void constants(volatile long *memory, long count) {
#define START(row, column) long v##row##column = 1000 * row + column + 1;
  EIGHT(START, 0) EIGHT(START, 1) EIGHT(START, 2)
  for (long i = 0; i < count; i++) {
    v00 += memory[i];
    EIGHT(STIR, 0) EIGHT(STIR, 1) EIGHT(STIR, 2)
  }
  EIGHT(STORE, 0) EIGHT(STORE, 1) EIGHT(STORE, 2)
}
