"""Count no reference to what is read from an attribute, a list or a vec while nothing can take it from there.

mypyc borrows only within an expression that calls nothing. With all hot code in view we know what each function
may overwrite, and can borrow across calls and loops. Calling Python may overwrite anything. We do assume that no
finalizer, constructor of an exception or special method such as `__hash__` assigns to a compiled object's attributes.
"""

import collections
import re
from collections.abc import Iterator
from typing import Final

from mypyc.ir.func_ir import FuncDecl, FuncIR
from mypyc.ir.module_ir import ModuleIR
from mypyc.ir.ops import (
    Assign,
    BasicBlock,
    Call,
    CallC,
    Cast,
    ControlOp,
    GetAttr,
    KeepAlive,
    LoadAddress,
    MethodCall,
    Op,
    PrimitiveOp,
    Register,
    Return,
    SetAttr,
    SetMem,
    Unreachable,
    Value,
)
from mypyc.ir.rtypes import is_tagged
from mypyc.primitives.librt_vecs_ops import vec_get_item_unsafe_borrow_op, vec_get_item_unsafe_op
from mypyc.primitives.list_ops import list_get_item_unsafe_op
from mypyc.sametype import is_same_type

from build_support.ir import call_c, ops_of, replace_ops, replace_uses

# A place is the name of an attribute, of whichever class, or one of these.
_ANYTHING: Final = "<anything>"
_LIST_ITEMS: Final = "<list items>"
_VEC_ITEMS: Final = "<vec items>"

# mypyc's primitives, by what they may overwrite. One that is not named here may overwrite anything.
_OVERWRITES_NOTHING: Final = re.compile(
    r"Vec(I\d+|U\d+|Float|Bool)Api\.(alloc|append|pop|slice|extend_vec|to_list)|VecNestedApi\.(alloc|slice)"
    r"|CPy(Tagged|Float|Long|Int\d+|UInt\d+|BytesWriter)_\w+|PyErr_Occurred|fabs"
    r"|CPyBytes_(Read\w+|GetSlice|GetItem\w*|Compare|AdjustIndex|RangeCheck)|CPyStr_(Equal\w*|IsTrue|Startswith|Build)"
    r"|PyList_(New|Append)|CPyList_(GetItem\w*|SetItemUnsafe|SetSizeUnsafe|GetSlice|Copy|Insert)"
    r"|CPySequenceTuple_GetItem\w*|Py(Dict|Set)_(New|Contains|Size|Add)|CPyDict_(Get\w*|SetItem|Next\w+|CheckSize)"
    r"|int_\w+|var_object_size|(vec|list)_get_item_unsafe\w*|list_items|buf_init_item|in_range"
)
_OVERWRITES_LIST_ITEMS: Final = re.compile(r"CPyList_(SetItem\w*|Pop\w*|Clear)")


def borrow(modules: list[ModuleIR]) -> int:
    """Returns how many values it made borrowed."""
    effects = _Effects(modules)
    functions = [function for module in modules for function in module.functions if _is_plain(function)]
    return sum(_borrow_in(function, effects) for function in functions)


def _is_plain(function: FuncIR) -> bool:
    """It is left for good by its first exception, and is never suspended."""
    return not any(
        block.error_handler or (isinstance(last := block.ops[-1], Return) and last.yield_target)
        for block in function.blocks
    )


class _Effects:
    """The places whose references an op may drop."""

    def __init__(self, modules: list[ModuleIR]) -> None:
        self._of_function: dict[FuncDecl, set[str]] = {}
        self._constructors = {
            owner.ctor: initializer.decl
            for module in modules
            for owner in module.classes
            if (initializer := owner.get_method("__init__")) and not owner.has_method("__new__")
        }
        functions = [function for module in modules for function in module.functions if _is_plain(function)]
        callees = {function.decl: set[FuncDecl]() for function in functions}
        for function in functions:
            places = self._of_function[function.decl] = set()
            for op in _ops_before_raising(function):
                if isinstance(op, Call) and (callee := self._constructors.get(op.fn, op.fn)) in callees:
                    callees[function.decl].add(callee)
                else:
                    places |= self.of(op)
        is_growing = True
        while is_growing:
            is_growing = False
            for caller, places in self._of_function.items():
                known = len(places)
                places.update(*(self._of_function[callee] for callee in callees[caller]))
                is_growing |= len(places) > known

    def of(self, op: Op) -> set[str]:
        if isinstance(op, Call):
            return self._of_function.get(self._constructors.get(op.fn, op.fn), {_ANYTHING})
        if isinstance(op, SetAttr):
            return {_ANYTHING} if op.is_propset else {op.attr} if not op.is_init else set()
        if isinstance(op, SetMem):
            return {_VEC_ITEMS} if op.dest_type.is_refcounted else set()
        if isinstance(op, CallC | PrimitiveOp):
            name = op.function_name if isinstance(op, CallC) else op.desc.c_function_name or op.desc.name
            if _OVERWRITES_NOTHING.fullmatch(name):
                return set()
            if name.startswith("VecNestedApi."):
                return {_VEC_ITEMS}
            return {_LIST_ITEMS} if _OVERWRITES_LIST_ITEMS.fullmatch(name) else {_ANYTHING}
        return {_ANYTHING} if isinstance(op, MethodCall) or _is_property(op) else set()


def _ops_before_raising(function: FuncIR) -> Iterator[Op]:
    """Without the calls of Python that make up a `raise` statement."""
    for block in function.blocks:
        raises = isinstance(block.ops[-1], Unreachable) and len(block.ops) > 1
        for op in block.ops:
            if not (raises and isinstance(op, CallC | PrimitiveOp) and op.line >= block.ops[-2].line >= 0):
                yield op


def _is_property(op: Value) -> bool:
    return isinstance(op, GetAttr) and op.class_type.class_ir.has_method(op.attr)


def _place_read(op: Value) -> str | None:
    """Where the op reads a reference from, within its first source. Empty if it is that source itself."""
    if not op.type.is_refcounted or is_tagged(op.type):
        return None
    if isinstance(op, GetAttr) and not _is_property(op) and not op.allow_error_value:
        return op.attr
    if isinstance(op, PrimitiveOp) and op.desc in (vec_get_item_unsafe_op, vec_get_item_unsafe_borrow_op):
        return _VEC_ITEMS
    if isinstance(op, PrimitiveOp) and op.desc is list_get_item_unsafe_op:
        return _LIST_ITEMS
    if isinstance(op, CallC) and op.function_name in ("CPyList_GetItemInt64", "CPyList_GetItemInt64Borrow"):
        return _LIST_ITEMS
    return "" if isinstance(op, Cast) else None


def _remade(op: Op, *, is_borrowed: bool) -> Op:
    if isinstance(op, PrimitiveOp) and op.desc is list_get_item_unsafe_op:
        op = call_c("PyList_GET_ITEM", op.args, op.type, op.line)
    elif isinstance(op, PrimitiveOp):
        kind = vec_get_item_unsafe_borrow_op if is_borrowed else vec_get_item_unsafe_op
        op = PrimitiveOp(op.args, kind, op.line, return_type=op.type, type_args=op.type_args)
    elif isinstance(op, CallC):
        op.function_name = "borrow_list_item" if is_borrowed else "CPyList_GetItemInt64"
    op.is_borrowed = is_borrowed
    return op


def _undo_borrowing(function: FuncIR) -> None:
    """What mypyc has borrowed lasts for too short a time to borrow from it in turn."""
    owned: dict[Value, Op] = {}
    for op in ops_of(function):
        if op.is_borrowed and _place_read(op) is not None:
            holder = op.sources()[0]
            if isinstance(holder, Register) or holder in owned or not holder.is_borrowed:
                owned[op] = _remade(op, is_borrowed=False)
    replace_ops(function, {op: [owned[op]] for op in ops_of(function) if op in owned})


def _forward_variables(function: FuncIR, exposed: set[Value]) -> None:
    """Variables always own what they hold, so use the value itself where a variable never holds another."""
    assignments = collections.defaultdict[Value, list[Assign]](list)
    for op in ops_of(function):
        if isinstance(op, Assign) and op.dest not in exposed and op.dest not in function.arg_regs:
            assignments[op.dest].append(op)
    needless = [
        op
        for op, *others in assignments.values()
        if not others
        and not op.src.is_borrowed
        and _place_read(op.src) is not None
        and is_same_type(op.dest.type, op.src.type)
    ]
    replace_ops(function, {op: [] for op in needless})
    replace_uses(function, {op.dest: op.src for op in needless})


class _Lifetimes:
    def __init__(self, function: FuncIR) -> None:
        self._block_of = {op: block for block in function.blocks for op in block.ops}
        self._predecessors = collections.defaultdict[BasicBlock, list[BasicBlock]](list)
        for block in function.blocks:
            for target in block.terminator.targets():
                self._predecessors[target].append(block)

    def between(self, value: Op, uses: list[Op]) -> Iterator[Op]:
        """The ops that can run after the value is made and until one of these uses is over."""
        pending = [(self._block_of[use], self._block_of[use].ops.index(use) + 1) for use in uses]
        seen: set[BasicBlock] = set()
        while pending:
            block, end = pending.pop()
            for op in reversed(block.ops[:end]):
                if op is value:
                    break
                yield op
            else:
                earlier = self._predecessors[block]
                pending += [(each, len(each.ops)) for each in earlier if each not in seen]
                seen.update(earlier)


def _borrow_in(function: FuncIR, effects: _Effects) -> int:
    exposed: set[Value] = {
        each for op in ops_of(function) if isinstance(op, LoadAddress) for each in op.sources()
    }
    _undo_borrowing(function)
    _forward_variables(function, exposed)
    lifetimes = _Lifetimes(function)
    uses = collections.defaultdict[Value, list[Op]](list)
    for op in ops_of(function):
        for source in op.sources():
            uses[source].append(op)

    # For each value, the uses of all that is borrowed from it. Going backward, they are known when its turn comes.
    lent = collections.defaultdict[Value, list[Op]](list)
    borrowed: list[Op] = []
    passed: set[Value] = set()
    for op in reversed(list(ops_of(function))):
        passed.add(op)
        place = _place_read(op)
        if place is None or op.is_borrowed or any(isinstance(use, Return) for use in uses[op]):
            continue
        holder = op.sources()[0]
        if holder in exposed or holder in passed or (holder.is_borrowed and not isinstance(holder, Register)):
            continue
        needs = uses[op] + lent[op]
        if not any(
            (isinstance(each, Assign) and each.dest is holder)
            or (place and not effects.of(each).isdisjoint((place, _ANYTHING)))
            for each in lifetimes.between(op, needs)
        ):
            borrowed.append(op)
            lent[holder] += needs
            del lent[op]

    # A branch only compares the address.
    kept = collections.defaultdict[Op, list[Value]](list)
    for holder, needs in lent.items():
        for use in dict.fromkeys(needs):
            if not isinstance(use, ControlOp):
                kept[use].append(holder)
    for block in function.blocks:
        block.ops = [each for op in block.ops for each in ([op, KeepAlive(kept[op])] if op in kept else [op])]
    return replace_ops(function, {op: [_remade(op, is_borrowed=True)] for op in borrowed})
