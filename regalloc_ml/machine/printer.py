"""A function as text that resembles LLVM's MIR, before or after allocation. Nothing reads it back."""

from typing import Final

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import (
    ASM_GOTO_TARGET,
    BOUNDARY,
    DEAD,
    DEF,
    EARLY_CLOBBER,
    IDENTITY,
    IMPLICIT,
    IN_FRAME,
    IN_SLOT,
    LANDING_PAD,
    PLACE_SHIFT,
    TIED,
    TIED_SHIFT,
    UNDEF,
)
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE

_OPERAND_WORDS: Final = ((UNDEF, "undef"), (DEAD, "dead"), (EARLY_CLOBBER, "early-clobber"))
_BLOCK_WORDS: Final = ((LANDING_PAD, "landing-pad"), (ASM_GOTO_TARGET, "asm-goto-target"))


def format_function(function: Function, code: Code | None = None) -> str:
    """The function as text. Input instructions show their row, others a +.

    Args:
        function: From a trace or a `FunctionBuilder`.
        code: An allocation of it, such as `Outcome.code`; by default the code as captured.
    """
    code = code or function.code
    lines = [f"function {function.name} ({function.target})"]
    for block in function.blocks.layout:
        lines.append(_format_block_header(function, block))
        row = code.following(function.blocks.start[block])
        while not code.flags[row] & BOUNDARY:
            label = str(row) if row < function.row_count else "+"
            lines.append(f"{label:>5}  {format_instruction(function, code, row)}")
            row = code.following(row)
    return "\n".join(lines) + "\n"


def format_instruction(function: Function, code: Code, row: int) -> str:
    """One instruction on one line. Traces keep no immediates or symbols, so only registers appear."""
    form = code.form[row]
    if form == NONE:
        return "(no instruction)"
    results: list[str] = []
    arguments: list[str] = []
    for operand in range(code.first_operand[row], code.operand_end[row]):
        is_result = code.operand_flags[operand] & (DEF | IMPLICIT) == DEF and not arguments
        (results if is_result else arguments).append(_format_operand(function, code, operand, is_result))
    if code.slot[row] != NONE:
        arguments.append(f"%stack.{code.slot[row]} ({function.forms.width[form]} bytes)")
    if function.forms.mask[form] != NONE:
        arguments.append(f"<mask {function.forms.mask[form]}>")

    text = f"{function.forms.name(form)} {', '.join(arguments)}".rstrip()
    if results:
        text = f"{', '.join(results)} = {text}"
    remarks = _remarks(code, row)
    return f"{text}  ; {', '.join(remarks)}" if remarks else text


def format_virtual(function: Function, register: int) -> str:
    """An input register has LLVM's number; those that the allocator made continue after the highest."""
    numbers = function.register_numbers
    if register < len(numbers):
        return f"%{numbers[register]}"
    highest = numbers[len(numbers) - 1] if len(numbers) else -1
    return f"%{highest + 1 + register - len(numbers)}"


def _format_block_header(function: Function, block: int) -> str:
    blocks = function.blocks
    facts = [f"frequency {blocks.relative_frequency[block]:.4g}"]
    if blocks.loop[block] != NONE:
        facts.append(f"loop bb.{blocks.loop[block]} depth {blocks.loop_depth[block]}")
    facts += [word for flag, word in _BLOCK_WORDS if blocks.flags[block] & flag]
    if len(blocks.live_in_registers[block]):
        names = [f"${function.registers.names[register]}" for register in blocks.live_in_registers[block]]
        facts.append(f"live-in {' '.join(names)}")
    successors = " ".join([f"bb.{successor}" for successor in blocks.successors[block]])
    return f"bb.{block} ({', '.join(facts)})" + (f" -> {successors}:" if successors else ":")


def _format_operand(function: Function, code: Code, operand: int, is_result: bool) -> str:
    registers = function.registers
    flags, virtual = code.operand_flags[operand], code.virtual[operand]
    words = [word for flag, word in _OPERAND_WORDS if flags & flag]
    if flags & IMPLICIT:
        words.insert(0, "implicit-def" if flags & DEF else "implicit")
    elif flags & DEF and not is_result:
        words.insert(0, "def")

    name = ""
    if virtual != NONE:
        name = format_virtual(function, virtual)
        if code.subregister[operand]:
            name += f".{registers.subregister_names[code.subregister[operand]]}"
    if flags & IN_SLOT:
        name = f"%stack.{flags >> PLACE_SHIFT}"
    elif flags & IN_FRAME:
        name = f"<what {flags >> PLACE_SHIFT} loads>"
    elif code.physical[operand] or virtual == NONE:
        physical = f"${registers.names[code.physical[operand]]}"
        name = f"{physical}({name})" if name else physical
    elif flags & DEF:
        name += f":{registers.classes[code.register_class[virtual]].name.lower()}"
    if flags & TIED and not flags & DEF:
        name += f"(tied-def {flags >> TIED_SHIFT})"
    return " ".join([*words, name])


def _remarks(code: Code, row: int) -> list[str]:
    remarks = []
    if code.origin[row] != NONE and code.origin[row] != row:
        remarks.append(f"rematerializes {code.origin[row]}")
    if code.folded_load[row] != NONE:
        remarks.append(f"folds {code.folded_load[row]}")
    if code.flags[row] & IDENTITY:
        remarks.append("identity")
    return remarks
