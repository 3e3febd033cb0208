"""Make the paths of exceptions small. They are most of mypyc's C, and keep the C compiler from inlining."""

from mypyc.analysis.blockfreq import frequently_executed_blocks
from mypyc.codegen.emit import Emitter
from mypyc.ir.func_ir import FuncIR
from mypyc.ir.ops import BasicBlock, Branch, CallC, Cast, DecRef, GetAttr, Goto, Integer, Op
from mypyc.ir.rtypes import RVec, int32_rprimitive, void_rtype

from build_support.ir import call_c, replace_ops


class Tracebacks:
    """A table of every line that can raise, so that a traceback's entry takes one number in the code."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str, int], int] = {}

    def number_lines(self, function: FuncIR) -> int:
        entries: list[BasicBlock] = []
        for block in function.blocks:
            branch = block.ops[-1]
            # mypyc merges the entry of a failed cast or attribute with the making of its error.
            if (
                not isinstance(branch, Branch)
                or not branch.traceback_entry
                or isinstance(branch.value, Cast | GetAttr)
            ):
                continue
            key = (function.decl.module_name, *branch.traceback_entry)
            number = Integer(self._numbers.setdefault(key, len(self._numbers)), int32_rprimitive)
            is_index = isinstance(branch.value, CallC) and branch.value.function_name == "in_range"
            entry = BasicBlock()
            name = "raise_index_error" if is_index else "add_traceback"
            entry.ops = [call_c(name, [number], void_rtype, branch.line), Goto(branch.true)]
            branch.true, branch.traceback_entry, branch.rare = entry, None, True
            entries.append(entry)
        function.blocks += entries
        return len(entries)

    def to_c(self, emitter: Emitter, paths: dict[str, str]) -> str:
        """A switch, since a table of pointers would have to be relocated at every start."""
        lines = ", ".join(str(line) for _, _, line in self._numbers)
        functions = list(dict.fromkeys((module, name) for module, name, _ in self._numbers))
        position = {function: number for number, function in enumerate(functions)}
        owners = ", ".join(str(position[module, name]) for module, name, _ in self._numbers)
        cases = "".join(
            f'case {number}: CPy_AddTraceback("{paths[module]}", "{name}", lines[number], '
            f"{emitter.static_name('globals', module)}); break;\n"
            for number, (module, name) in enumerate(functions)
        )
        return (
            f"static const int lines[] = {{{lines}}}, owners[] = {{{owners}}};\n"
            f"void add_traceback(int number) {{\nswitch (owners[number]) {{\n{cases}}}\n}}\n"
        )


def release_out_of_line(function: FuncIR) -> int:
    """mypyc does this for objects on rare paths, but not for vecs."""
    common = frequently_executed_blocks(function.blocks[0])
    replacements: dict[Op, list[Op]] = {
        op: [call_c("release_rarely", [op.src], void_rtype, op.line)]
        for block in function.blocks
        if block not in common
        for op in block.ops
        if isinstance(op, DecRef) and isinstance(op.src.type, RVec)
    }
    return replace_ops(function, replacements)
