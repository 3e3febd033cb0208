"""Make a function of the toy target by hand, for tests and teaching.

Operands are written much as in MIR, and separated by commas:

    x          a virtual register, of class `gpr` unless another operand says otherwise
    x:low      the same, where this instruction needs the class `low`; also `word` and `pair`
    x.w        a subregister: `w` of a `gpr`, `lo` or `hi` of a `pair`
    undef x    a use of no value, or a partial definition that does not keep the other parts
    $r0        a physical register

The code is in the state that greedy inherits: there are no PHIs, and a name may be defined many times.
"""

import dataclasses
import math
import re
from typing import Final

from regalloc_ml.machine.flags import (
    ASM_GOTO,
    ASM_GOTO_TARGET,
    CALL,
    CHEAP,
    CONSTANT,
    COPY,
    DEF,
    DELETABLE,
    EARLY_CLOBBER,
    FOLDABLE_LOAD,
    IMPLICIT,
    IMPLICIT_DEF,
    INLINE_ASM,
    KIND_CHEAP_REMAT,
    KIND_COPY,
    KIND_EXPENSIVE_REMAT,
    KIND_FREE,
    KIND_LOAD,
    KIND_STORE,
    LABEL,
    LANDING_PAD,
    MAY_LOAD,
    MAY_STORE,
    MOVABLE,
    MOVE,
    REMATERIALIZABLE,
    RETURNS_TWICE,
    SINGLE_DEF,
    TERMINATOR,
    TIED,
    TIED_SHIFT,
    TIED_TO_EARLY_CLOBBER,
    UNDEF,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.draft import DraftBlock, DraftInstruction, DraftOperand
from regalloc_ml.trace.encode import Encoder
from regalloc_ml.trace.module import StoredFunction
from regalloc_ml.trace.toy import CLASSES, SUBREGISTERS, BuildError, ToyRegisters

_OPERAND: Final = re.compile(r"(undef +)?(\$)?(\w+)(?:\.(\w+))?(?::(\w+))?")
_PURE: Final = DELETABLE | MOVABLE


def _split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")] if text.strip() else []


class FunctionBuilder:
    """Makes a function of the toy target. Blocks are laid out as they are made, and the first is the entry.

    Args:
        name: The function's.
        registers: How many general registers there are, from 2 to 64.
        callee_saved: How many of them, the last ones, calls preserve.
    """

    def __init__(self, name: str, registers: int = 4, callee_saved: int = 1) -> None:
        self.name = name
        self.toy = ToyRegisters(registers, callee_saved)
        self._blocks: dict[str, DraftBlock] = {}

    def __repr__(self) -> str:
        return f"<FunctionBuilder of {self.name!r}, with the blocks {list(self._blocks)}>"

    def block(
        self,
        name: str,
        *,
        frequency: float = 1.0,
        to: str = "",
        landing_pad: bool = False,
        asm_goto_target: bool = False,
    ) -> "BlockBuilder":
        """Add a block.

        Args:
            name, to: Its name, and its successors' with commas between them.
            frequency: How often it runs, relative to the other blocks.
            landing_pad: It is entered from the last call of each predecessor.
            asm_goto_target: It is entered from an `asm_goto`, which falls through to the first successor.
        """
        if name in self._blocks:
            raise BuildError(f"{self.name} has two blocks named {name}")
        if not 0 < frequency < math.inf:
            raise BuildError(f"block {name} of {self.name} needs a positive frequency, not {frequency}")
        successors = list(dict.fromkeys(_split(to)))
        flags = landing_pad * LANDING_PAD | asm_goto_target * ASM_GOTO_TARGET
        self._blocks[name] = DraftBlock(name, frequency, successors, flags)
        return BlockBuilder(self, self._blocks[name])

    def store(self) -> StoredFunction:
        """The function as a trace holds it."""
        blocks = [dataclasses.replace(block) for block in self._blocks.values()]
        for block in blocks:
            block.instructions = [instruction.copy() for instruction in block.instructions]
        try:
            encoder = Encoder(self.name, self.toy, blocks)
        except BuildError as error:
            raise BuildError(f"cannot build {self.name}: {error}") from None
        return StoredFunction(self.name, encoder.row_count, self.toy.encode(), encoder.encode())

    def build(self) -> Function:
        return self.store().decode()


class BlockBuilder:
    """Appends instructions to one block."""

    def __init__(self, function: FunctionBuilder, draft: DraftBlock) -> None:
        self._function = function
        self._draft = draft

    def op(
        self,
        opcode: str,
        defs: str = "",
        uses: str = "",
        *,
        tied: bool = False,
        early_clobber: bool = False,
        foldable: bool = False,
        rematerializable: bool = False,
        side_effects: bool = False,
    ) -> None:
        """Any computation. `tied` binds the first definition to the first use, and `early_clobber` writes
        it before the uses are read. If it is `foldable`, any one register may be in memory instead."""
        has_effects = side_effects or not defs
        flags = (0 if has_effects else _PURE) | rematerializable * REMATERIALIZABLE
        instruction = self._make(opcode, defs, uses, flags, KIND_FREE)
        instruction.is_foldable = foldable
        written = [operand for operand in instruction.operands if operand.is_definition]
        if (tied or early_clobber) and not written:
            raise self._error(opcode, "has no definition to tie or to write early")
        if early_clobber:
            written[0].flags |= EARLY_CLOBBER
        if tied:
            self._tie(instruction, early_clobber)
        if rematerializable and has_effects:
            raise self._error(opcode, "cannot be rematerialized, because it has side effects")
        self._append(instruction)

    def copy(self, destination: str, source: str) -> None:
        instruction = self._make("COPY", destination, source, COPY | MOVE | CHEAP | _PURE, KIND_COPY)
        if [operand.is_definition for operand in instruction.operands] != [True, False]:
            raise self._error("COPY", "needs one destination and one source")
        self._append(instruction)

    def constant(self, destination: str) -> None:
        """A value that is as cheap to make again as to copy."""
        self._append(self._make("CONST", destination, "", REMATERIALIZABLE | CHEAP | _PURE, KIND_CHEAP_REMAT))

    def undefined(self, destination: str) -> None:
        """An IMPLICIT_DEF: any value will do."""
        flags = IMPLICIT_DEF | REMATERIALIZABLE | _PURE
        self._append(self._make("IMPLICIT_DEF", destination, "", flags, KIND_FREE))

    def load(self, destination: str, address: str = "", *, invariant: bool = False) -> None:
        """An `invariant` load can be rematerialized, or folded into a foldable reader."""
        flags = MAY_LOAD | DELETABLE | invariant * (MOVABLE | REMATERIALIZABLE | FOLDABLE_LOAD)
        kind = KIND_EXPENSIVE_REMAT if invariant and not address else KIND_LOAD
        self._append(self._make("LOAD", destination, address, flags, kind))

    def store(self, uses: str) -> None:
        self._append(self._make("STORE", "", uses, MAY_STORE, KIND_STORE))

    def call(self, defs: str = "", uses: str = "", *, returns_twice: bool = False) -> None:
        """Destroys the registers that are not callee-saved. Results and arguments are physical registers."""
        self._append(self._make("CALL", defs, uses, CALL | returns_twice * RETURNS_TWICE, KIND_FREE))

    def asm_goto(self, defs: str = "", uses: str = "") -> None:
        """May leave for a successor that is an `asm_goto_target`, with its results defined."""
        self._append(self._make("ASM_GOTO", defs, uses, INLINE_ASM | ASM_GOTO, KIND_FREE))

    def assembly(self, defs: str = "", uses: str = "") -> None:
        """Inline assembly. Before a label it may unwind to a landing pad, as a call does."""
        self._append(self._make("ASM", defs, uses, INLINE_ASM, KIND_FREE))

    def label(self) -> None:
        """Opens a landing pad, or follows the call that may throw."""
        self._append(self._make("LABEL", "", "", LABEL, KIND_FREE))

    def branch(self, uses: str = "") -> None:
        """End the block. One that reads nothing may be left out."""
        self._append(self._make("BRANCH", "", uses, TERMINATOR, KIND_FREE))

    def ret(self, uses: str = "") -> None:
        self._append(self._make("RET", "", uses, TERMINATOR, KIND_FREE))

    def _error(self, opcode: str, problem: str) -> BuildError:
        return BuildError(f"{opcode} in block {self._draft.name} of {self._function.name} {problem}")

    def _make(self, opcode: str, defs: str, uses: str, flags: int, kind: int) -> DraftInstruction:
        if not re.fullmatch(r"\w+", opcode):
            raise self._error(repr(opcode), "is not a name")
        operands = [self._parse(opcode, text, DEF) for text in _split(defs)]
        operands += [self._parse(opcode, text, 0) for text in _split(uses)]
        for operand in operands:
            if operand.is_physical and (operand.name == "flags" or flags & (CALL | TERMINATOR)):
                operand.flags |= IMPLICIT
        operands.sort(key=lambda operand: operand.flags & IMPLICIT)
        results = [operand for operand in operands if operand.flags & (DEF | IMPLICIT) == DEF]
        return DraftInstruction(opcode, operands, flags | (len(results) == 1) * SINGLE_DEF, kind)

    def _parse(self, opcode: str, text: str, flags: int) -> DraftOperand:
        match = _OPERAND.fullmatch(text)
        if not match:
            raise self._error(opcode, f"has the malformed operand {text!r}")
        undefined, dollar, name, subregister, constraint = match.groups("")
        if dollar:
            numbers = self._function.toy.numbers
            if not numbers.get(name) or subregister or constraint or undefined:
                raise self._error(
                    opcode, f"names {text}; the physical registers are {', '.join(list(numbers)[1:])}"
                )
            is_constant = name == "sp" and not flags & DEF
            return DraftOperand(name, True, flags | is_constant * CONSTANT, number=-numbers[name])
        if subregister not in SUBREGISTERS:
            raise self._error(opcode, f"names {text}; the subregisters are {', '.join(SUBREGISTERS[1:])}")
        if constraint and constraint not in CLASSES:
            raise self._error(opcode, f"names {text}; the classes are {', '.join(CLASSES)}")
        if subregister and constraint:
            raise self._error(opcode, f"names {text}, but a subregister implies its class")
        if undefined and flags & DEF and not subregister:
            raise self._error(opcode, f"names {text}, but only a partial definition can be undef")
        kind = CLASSES.index(constraint) if constraint else NONE
        return DraftOperand(
            name, False, flags | bool(undefined) * UNDEF, SUBREGISTERS.index(subregister), kind
        )

    def _tie(self, instruction: DraftInstruction, is_early: bool) -> None:
        operands = instruction.operands
        position = next((at for at, operand in enumerate(operands) if not operand.is_definition), 0)
        result, use = operands[0], operands[position]
        is_same = (result.name, result.subregister, result.is_physical) == (
            use.name,
            use.subregister,
            use.is_physical,
        )
        if not position or not is_same:
            raise self._error(
                instruction.opcode, "is tied, so its first use must be its first definition; copy first"
            )
        result.flags |= TIED | position << TIED_SHIFT
        use.flags |= TIED | is_early * TIED_TO_EARLY_CLOBBER

    def _append(self, instruction: DraftInstruction) -> None:
        instructions, opcode = self._draft.instructions, instruction.opcode
        if instructions and instructions[-1].flags & TERMINATOR and not instruction.flags & TERMINATOR:
            raise self._error(opcode, "follows the end of its block")
        operands = instruction.operands
        reads = {operand.name for operand in operands if operand.reads and not operand.is_physical}
        if instruction.flags & (REMATERIALIZABLE | IMPLICIT_DEF):
            if not instruction.flags & SINGLE_DEF:
                raise self._error(opcode, "needs exactly one result")
            # As in LLVM, this cannot be repeated if it has no virtual result, or overwrites its own input.
            if operands[0].is_physical or operands[0].name in reads:
                instruction.flags &= ~(REMATERIALIZABLE | FOLDABLE_LOAD)
            elif operands[0].subregister:
                instruction.flags &= ~FOLDABLE_LOAD
            if any(
                operand.is_physical and operand.reads and not operand.flags & CONSTANT for operand in operands
            ):
                instruction.flags &= ~(REMATERIALIZABLE | FOLDABLE_LOAD)
        is_untied_early = bool(operands) and operands[0].flags & (EARLY_CLOBBER | TIED) == EARLY_CLOBBER
        if is_untied_early and not operands[0].is_physical and operands[0].name in reads:
            raise self._error(opcode, f"writes {operands[0].name} before it reads it")
        instructions.append(instruction)
