"""Make calls between compiled functions direct, and their tests for errors free once they are inlined.

mypyc signals an error in a function that returns `i64` or `float` by a rare value. Every caller compares with that
value and then asks Python, and the C compiler can remove neither step. So such a function gets a twin that returns
a flag beside the value. The flag is a constant on each path, and disappears on inlining.
"""

from typing import Final

from mypyc.analysis.blockfreq import frequently_executed_blocks
from mypyc.ir.func_ir import FUNC_NORMAL, FUNC_STATICMETHOD, FuncDecl, FuncIR, FuncSignature
from mypyc.ir.module_ir import ModuleIR
from mypyc.ir.ops import (
    NO_TRACEBACK_LINE_NO,
    Assign,
    BasicBlock,
    Call,
    GetAttr,
    Goto,
    Integer,
    MethodCall,
    Op,
    Register,
    Return,
    TupleGet,
    TupleSet,
    Value,
)
from mypyc.ir.rtypes import RTuple, bool_rprimitive

from build_support.ir import ops_of, replace_ops

# In ops. Reading an item of an attribute takes eight.
_SMALL: Final = 60


def make_direct(function: FuncIR) -> int:
    """Turn the uses of methods and properties that nothing overrides into plain calls."""
    replacements: dict[Op, list[Op]] = {}
    for op in ops_of(function):
        if isinstance(op, MethodCall):
            owner, name, arguments = op.receiver_type.class_ir, op.method, [op.obj, *op.args]
        elif isinstance(op, GetAttr) and op.class_type.class_ir.get_method(op.attr):
            owner, name, arguments = op.class_type.class_ir, op.attr, [op.obj]
        else:
            continue
        callee = owner.method_decl(name)
        if callee.kind == FUNC_NORMAL and owner.is_method_final(name) and not op.is_borrowed:
            replacements[op] = [Call(callee, arguments, op.line)]
    return replace_ops(function, replacements)


def return_flags(modules: list[ModuleIR]) -> set[FuncDecl]:
    """Returns the functions that have got a twin."""
    twins: dict[FuncDecl, FuncDecl] = {}
    for module in modules:
        for function in list(module.functions):
            if function.ret_type.error_overlap and not function.ret_type.is_refcounted:
                module.functions.append(_move_to_twin(function))
                twins[function.decl] = module.functions[-1].decl
    for module in modules:
        for function in module.functions:
            calls = [op for op in ops_of(function) if isinstance(op, Call) and op.fn in twins]
            replace_ops(function, {op: _call_twin(twins[op.fn], op.args, op.line) for op in calls})
    return set(twins)


def _move_to_twin(function: FuncIR) -> FuncIR:
    """The function itself remains for Python and for tables of methods, and only calls its twin."""
    old = function.decl
    signature = FuncSignature(old.sig.real_args(), RTuple([bool_rprimitive, function.ret_type]))
    # With the name of a class, it stays out of the module's table of functions.
    owner = f"flagged_{old.class_name or ''}"
    declaration = FuncDecl(old.name, owner, old.module_name, signature, FUNC_STATICMETHOD, internal=True)
    twin = FuncIR(declaration, function.arg_regs, function.blocks, function.line, function.traceback_name)
    for block in twin.blocks:
        if isinstance(last := block.ops[-1], Return):
            last.value = pair = TupleSet([Integer(1, bool_rprimitive), last.value], last.line)
            block.ops.insert(-1, pair)
    function.arg_regs = [Register(each.type, each.name, is_arg=True) for each in twin.arg_regs]
    function.blocks = [BasicBlock()]
    body = _call_twin(declaration, list(function.arg_regs), NO_TRACEBACK_LINE_NO)
    function.blocks[0].ops = [*body, Return(body[-1])]
    return twin


def _call_twin(twin: FuncDecl, arguments: list[Value], line: int) -> list[Op]:
    call = Call(twin, arguments, line)
    return [call, TupleGet(call, 1, line)]


def small_functions(functions: list[FuncIR]) -> list[FuncIR]:
    """Those to inline. The C compiler would take their bounds checks and error paths for real work, and decline."""
    by_declaration = {function.decl: function for function in functions}
    sizes: dict[FuncDecl, int] = {}
    recursive: set[FuncDecl] = set()

    def inlined_size(callee: FuncDecl) -> int:
        """With all that is inlined into it; 0 if it is to stay a call, as one function of each circle must."""
        if callee not in sizes:
            sizes[callee] = -1
            blocks = by_declaration[callee].blocks
            common = frequently_executed_blocks(blocks[0])
            size = sum(not isinstance(op, Assign | Goto) for block in common for op in block.ops)
            calls = [op for block in blocks for op in block.ops if isinstance(op, Call)]
            size += sum(inlined_size(call.fn) for call in calls if call.fn in by_declaration)
            sizes[callee] = size if size <= _SMALL and callee not in recursive else 0
        elif sizes[callee] < 0:
            recursive.add(callee)
        return max(sizes[callee], 0)

    return [function for function in functions if inlined_size(function.decl)]
