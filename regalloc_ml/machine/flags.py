"""The bits that describe instructions, operands, functions, blocks and physical registers. Traces store them."""

from typing import Final

# Instructions.
COPY: Final = 1 << 0  # The COPY pseudo-instruction.
MOVE: Final = 1 << 1  # A COPY, or a target instruction that acts as one.
MOVE_FROM_THIRD: Final = 1 << 2  # The move's source is its third operand, not its second.
SUBREG_TO_REG: Final = 1 << 3
IMPLICIT_DEF: Final = 1 << 4
KILL: Final = 1 << 5
INLINE_ASM: Final = 1 << 6
ASM_GOTO: Final = 1 << 7
CALL: Final = 1 << 8
TERMINATOR: Final = 1 << 9
LABEL: Final = 1 << 10  # Nothing may be inserted before the labels that open a block.
DELETABLE: Final = 1 << 11  # It has no effect but its definitions.
MOVABLE: Final = 1 << 12  # It may also move across stores.
REMATERIALIZABLE: Final = 1 << 13
REMATERIALIZABLE_ONCE_SPLIT: Final = 1 << 14  # So, as soon as it stops reading the register it defines.
CHEAP: Final = 1 << 15  # As cheap as a move.
FOLDABLE_LOAD: Final = 1 << 16
MAY_LOAD: Final = 1 << 17
MAY_STORE: Final = 1 << 18
SINGLE_DEF: Final = 1 << 19  # Its first operand is its only explicit definition.
RELOAD: Final = 1 << 20  # A plain load of its first operand from a spill slot.
SPILL: Final = 1 << 21  # A plain store of its first operand to a spill slot.
FUSION_HEAD: Final = 1 << 22  # It fuses with a tail that follows it and updates its result in place.
FUSION_TAIL: Final = 1 << 23
REUSES_SHIFT: Final = 24  # Three bits: the positions, from 2 on, whose register the result would like.
RETURNS_TWICE: Final = 1 << 27  # Like setjmp: any later call or jump may come back to just after it.
STACK_MAP: Final = 1 << 28  # A stack map, patch point or statepoint: it records where its operands are.
STATEPOINT: Final = 1 << 29
FRAME_LOAD: Final = 1 << 30  # It loads a stack object that a MEMORY_ALTERNATIVE operand could name instead.
# These two are never stored.
BOUNDARY: Final = 1 << 31  # Not an instruction: one block ends here and the next starts.
IDENTITY: Final = 1 << 32  # A COPY that the rewrite made pointless. It emits no code.

# Of the instructions that the allocator makes from no template.
COPY_FLAGS: Final = COPY | MOVE | CHEAP | DELETABLE | MOVABLE
KILL_FLAGS: Final = KILL | DELETABLE | MOVABLE

# Operands.
DEF: Final = 1 << 0
IMPLICIT: Final = 1 << 1
UNDEF: Final = 1 << 2  # A use of no value, or a partial definition that does not keep the other parts.
DEAD: Final = 1 << 3
EARLY_CLOBBER: Final = 1 << 4
TIED: Final = 1 << 5
TIED_TO_EARLY_CLOBBER: Final = 1 << 6
LAST_USE: Final = 1 << 7  # LLVM's kill flag, kept for physical registers only.
CONSTANT: Final = 1 << 8  # A physical register that holds one value throughout the function.
MEMORY_ALTERNATIVE: Final = 1 << 9  # An operand of inline assembly or a stack map that may be in memory.
PARTNER_NEEDS_SUBSET: Final = 1 << 10  # The partner hint holds only within the target's favoured registers.
PARTNERS_SHIFT: Final = 11  # Three bits: the positions whose register the target would like to share.
TIED_SHIFT: Final = 14  # The rest, if TIED: the position of the operand that it is tied to.
LIVE_THROUGH: Final = 1 << 30  # A use, never a tied one, that must survive its own call.
# These are never stored. An operand with either of the two names no register any more.
IN_SLOT: Final = 1 << 31
IN_FRAME: Final = 1 << 32  # It names the stack object of a FRAME_LOAD.
PLACE_SHIFT: Final = 33  # The rest: the spill slot, or the input row of the load.

# Functions.
FOLLOWS_EARLIER_RUN: Final = 1 << 0  # LLVM allocated its AMX tiles or RISC-V vectors before the capture.
TRACKS_LANES: Final = 1 << 1  # LLVM lets others use the dead parts of a register; the twin keeps it whole.
WIN64_UNWINDER: Final = 1 << 2  # It has landing pads, and is for x86-64 Windows.

# Blocks.
LANDING_PAD: Final = 1 << 0
ASM_GOTO_TARGET: Final = 1 << 1
LOOP_EXITING: Final = 1 << 2
LOOP_LATCH: Final = 1 << 3

# Physical registers.
RESERVED: Final = 1 << 0
ALLOCATABLE: Final = 1 << 1
CALLEE_SAVED_ALIAS: Final = 1 << 2  # It overlaps a register that the prologue would have to save.
CALL_PRESERVED: Final = 1 << 3  # The function's own calling convention preserves it.

# What an instruction counts as in the score.
KIND_FREE: Final = 0
KIND_COPY: Final = 1
KIND_LOAD: Final = 2
KIND_STORE: Final = 3
KIND_LOAD_STORE: Final = 4
KIND_CHEAP_REMAT: Final = 5
KIND_EXPENSIVE_REMAT: Final = 6
