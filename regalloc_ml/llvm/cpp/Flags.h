// The bits of a trace. regalloc_ml/machine/flags.py explains them, and a test holds the two files equal.
#pragma once

namespace regalloc_ml::flags {

enum Instruction : int {
  COPY = 1 << 0,
  MOVE = 1 << 1,
  MOVE_FROM_THIRD = 1 << 2,
  SUBREG_TO_REG = 1 << 3,
  IMPLICIT_DEF = 1 << 4,
  KILL = 1 << 5,
  INLINE_ASM = 1 << 6,
  ASM_GOTO = 1 << 7,
  CALL = 1 << 8,
  TERMINATOR = 1 << 9,
  LABEL = 1 << 10,
  DELETABLE = 1 << 11,
  MOVABLE = 1 << 12,
  REMATERIALIZABLE = 1 << 13,
  REMATERIALIZABLE_ONCE_SPLIT = 1 << 14,
  CHEAP = 1 << 15,
  FOLDABLE_LOAD = 1 << 16,
  MAY_LOAD = 1 << 17,
  MAY_STORE = 1 << 18,
  SINGLE_DEF = 1 << 19,
  RELOAD = 1 << 20,
  SPILL = 1 << 21,
  FUSION_HEAD = 1 << 22,
  FUSION_TAIL = 1 << 23,
  REUSES_SHIFT = 24,
  RETURNS_TWICE = 1 << 27,
  STACK_MAP = 1 << 28,
  STATEPOINT = 1 << 29,
  FRAME_LOAD = 1 << 30,
};

enum Operand : int {
  DEF = 1 << 0,
  IMPLICIT = 1 << 1,
  UNDEF = 1 << 2,
  DEAD = 1 << 3,
  EARLY_CLOBBER = 1 << 4,
  TIED = 1 << 5,
  TIED_TO_EARLY_CLOBBER = 1 << 6,
  LAST_USE = 1 << 7,
  CONSTANT = 1 << 8,
  MEMORY_ALTERNATIVE = 1 << 9,
  PARTNER_NEEDS_SUBSET = 1 << 10,
  PARTNERS_SHIFT = 11,
  TIED_SHIFT = 14,
  LIVE_THROUGH = 1 << 30,
};

enum WholeFunction : int {
  FOLLOWS_EARLIER_RUN = 1 << 0,
  TRACKS_LANES = 1 << 1,
  WIN64_UNWINDER = 1 << 2,
};

enum Block : int {
  LANDING_PAD = 1 << 0,
  ASM_GOTO_TARGET = 1 << 1,
  LOOP_EXITING = 1 << 2,
  LOOP_LATCH = 1 << 3,
};

enum PhysicalRegister : int {
  RESERVED = 1 << 0,
  ALLOCATABLE = 1 << 1,
  CALLEE_SAVED_ALIAS = 1 << 2,
  CALL_PRESERVED = 1 << 3,
};

enum ScoreKind : int {
  KIND_FREE = 0,
  KIND_COPY = 1,
  KIND_LOAD = 2,
  KIND_STORE = 3,
  KIND_LOAD_STORE = 4,
  KIND_CHEAP_REMAT = 5,
  KIND_EXPENSIVE_REMAT = 6,
};

} // namespace regalloc_ml::flags
