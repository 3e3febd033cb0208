"""Every allocation of a tiny toy function, up to a number of added instructions. It shares nothing with the solver."""

import itertools
import random

from hand_allocation import HandAllocation

from regalloc_ml.checker import CheckError, check
from regalloc_ml.machine.flags import CALL, COPY, DEF, IDENTITY, REMATERIALIZABLE, TERMINATOR, TIED
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.trace.builder import FunctionBuilder


def tiny_function(seed):
    """Three values, two registers, and a line, a triangle or a loop."""
    rng = random.Random(seed)
    builder = FunctionBuilder(f"tiny{seed}", 2, callee_saved=rng.choice([0, 1, 1]))
    shape = rng.choice(["line", "triangle", "loop"])
    entry = builder.block("entry", to="middle, exit" if shape == "triangle" else "middle")
    middle = builder.block(
        "middle",
        frequency={"line": 1, "triangle": 0.25, "loop": 8}[shape],
        to="middle, exit" if shape == "loop" else "exit",
    )
    last = builder.block("exit")
    entry.copy("a", "$r0")
    rng.choice([entry.load, entry.constant, lambda name: entry.copy(name, "a")])("b")
    for block in (middle, rng.choice([middle, last])):
        first, second = rng.sample("ab", 2)
        match rng.randrange(5):
            case 0:
                block.call()
            case 1:
                block.op("ADD", first, f"{first}, {second}", tied=True, foldable=True)
            case 2:
                block.load("c", first)
                block.store("c")
            case 3:
                block.copy("$r0", first)
                block.call("", "$r0")
            case _:
                block.copy("c", first)
                block.op("NEGATE", "c", "c", tied=True)
                block.store("c")
    last.store("a, b")
    last.ret()
    return builder.build()


def allocations(function, most_added):
    """Those that the checker passes. Each variable has one slot, and a register holds one variable."""
    for choices in _Enumeration(function).from_row(1, {}, {}, most_added, ()):
        code = _build(function, choices)
        try:
            check(function, code)
        except CheckError:
            continue
        yield code


class _Enumeration:
    """A state says which variable each of the registers `r0` and `r1` holds, and which slots are filled."""

    def __init__(self, function):
        self.function, self.code = function, function.code
        self.constants = _constants(function)
        # By row: the variables whose next mention is a read.
        self.live = [set() for _ in range(function.row_count)]
        for row in range(function.row_count - 2, 0, -1):
            for variable in range(len(self.code.register_class)):
                is_kept = variable in self.live[row + 1] and not self.code.writes(row, variable)
                self.live[row] |= {variable} if is_kept or self.code.reads(row, variable) else set()

    def from_row(self, row, state, exits, left, choices):
        code, blocks = self.code, self.function.blocks
        if not self.live[row] <= {*state.values(), *self.constants}:
            return
        if not code.flags[row - 1] & TERMINATOR and left:
            for move, after in self._moves(state, self.live[row]):
                yield from self.from_row(row, after, exits, left - 1, (*choices, (row, *move)))
        if code.form[row] != NONE:
            for choice, after in self._forms(row, state):
                yield from self.from_row(row + 1, after, exits, left, (*choices, (row, *choice)))
        elif row + 1 == self.function.row_count:
            yield choices
        else:
            # The checker sees to the edges that lead backward.
            exits = {**exits, code.block[row - 1]: state}
            earlier = [
                set(exits[each].items()) for each in blocks.predecessors[code.block[row]] if each in exits
            ]
            yield from self.from_row(row + 1, dict(set.intersection(*earlier)), exits, left, choices)

    def _moves(self, state, live):
        for register, other in (("r0", "r1"), ("r1", "r0")):
            held = state.get(register)
            if held in live and held not in state:
                yield ("spill", register, held), {**state, held: held}
            for variable in live:
                sources = {"copy": state.get(other) == variable, "reload": variable in state}
                for kind, is_there in (sources | {"remat": variable in self.constants}).items():
                    if is_there and variable != held:
                        yield (kind, register, variable), {**state, register: variable}

    def _forms(self, row, state):
        code = self.code
        operands = range(code.first_operand[row], code.operand_end[row])
        if code.flags[row] & REMATERIALIZABLE:
            yield ("erase", (), None), _without(state, code.virtual[operands[0]])
        places = []
        for operand in operands:
            variable, is_result = code.virtual[operand], code.operand_flags[operand] & DEF
            may_fold = self.function.forms.folds[row] != NONE and not code.operand_flags[operand] & TIED
            if variable == NONE:
                places.append([self.function.registers.names[code.physical[operand]]])
            else:
                found = [each for each in ("r0", "r1") if is_result or state.get(each) == variable]
                places.append(found + [variable] * (may_fold and not is_result and variable in state))
        for chosen in itertools.product(*places):
            after = dict(state)
            if code.flags[row] & CALL:
                kept = ["r1"] * self.function.preserves(0, 2)
                after = {place: held for place, held in after.items() if place in kept or place == held}
            if operands and code.operand_flags[operands[0]] & DEF:
                variable = code.virtual[operands[0]]
                if code.operand_flags[operands[0]] & TIED and chosen[0] != chosen[1]:
                    continue
                if variable != NONE:
                    after = {**_without(after, variable), chosen[0]: variable}
                elif chosen[0] != chosen[1]:
                    after.pop(chosen[0], None)
            yield ("keep", chosen, None), after


def _constants(function):
    code = function.code
    rows = [row for row in range(function.row_count) if code.flags[row] & REMATERIALIZABLE]
    return {code.virtual[code.first_operand[row]]: row for row in rows}


def _without(state, variable):
    return {place: held for place, held in state.items() if held != variable}


def _build(function, choices):
    hand = HandAllocation(function, function.code)
    code, source = hand.code, function.code
    slots = [hand.slot() for _ in source.register_class]
    for row, kind, places, variable in choices:
        if kind == "erase":
            code.erase(row)
        elif kind == "keep":
            folded = [at for at, place in enumerate(places) if not isinstance(place, str)]
            if folded:
                hand.fold(row, folded[0], " ".join(places[: folded[0]]), slot=slots[places[folded[0]]])
                continue
            for position, place in enumerate(places):
                hand.set(row, position, place)
            code.flags[row] |= IDENTITY if source.flags[row] & COPY and places[0] == places[1] else 0
        else:
            if kind == "copy":
                added = hand.copy(row, places, "r1" if places == "r0" else "r0")
            elif kind == "remat":
                origin = _constants(function)[variable]
                added = hand.rematerialize(row, origin, places)
            else:
                added = getattr(hand, kind)(row, places, slots[variable])
            # The work model renames only what was a virtual register.
            for operand in range(code.first_operand[added], code.operand_end[added]):
                code.virtual[operand] = variable
    return code
