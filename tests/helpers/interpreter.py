"""Run a toy function and its allocation side by side along one path: a second opinion on the checker.

A value is a tuple of 4-byte lanes, and None is a lane that the input leaves undefined.
"""

import itertools
import random

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.flags import CALL, COPY, DEF, IMPLICIT_DEF, REMATERIALIZABLE, SPILL, UNDEF
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE

Value = tuple[object, ...]
Lanes = list[tuple[object, ...]]

# By subregister index.
_PARTS = (slice(None), slice(0, 1), slice(0, 2), slice(2, 4))


def runs_correctly(function: Function, allocated: Code, seed: int, block_limit: int = 40) -> bool:
    rng, machine = random.Random(seed), _Machine(function, allocated)
    block = 0
    for _ in range(block_limit):
        row = allocated.next[function.blocks.start[block]]
        while row != function.blocks.end[block]:
            if not machine.step(row):
                return False
            row = allocated.next[row]
        if not len(function.blocks.successors[block]):
            break
        block = rng.choice(list(function.blocks.successors[block]))
    return True


class _Machine:
    def __init__(self, function: Function, allocated: Code) -> None:
        self.function, self.source, self.code = function, function.code, allocated
        self.fresh = itertools.count()
        arguments = {
            lane: next(self.fresh)
            for register in function.blocks.live_in_registers[0]
            for lane in self.lanes(register)
        }
        self.expected: dict[object, object] = dict(arguments)
        self.actual: dict[object, object] = dict(arguments)

    def lanes(self, register: int) -> Lanes:
        halves = 1 if self.function.registers.names[register].startswith("w") else 2
        return [(unit, half) for unit in self.function.registers.units[register] for half in range(halves)]

    def input_lanes(self, operand: int, whole: bool = False) -> Lanes:
        virtual = self.source.virtual[operand]
        if virtual == NONE:
            return self.lanes(self.source.physical[operand])
        size = self.function.registers.classes[self.source.register_class[virtual]].spill_size
        lanes: Lanes = [("virtual", virtual, lane) for lane in range(size // 4)]
        return lanes if whole else lanes[_PARTS[self.source.subregister[operand]]]

    def slot_lanes(self, row: int) -> Lanes:
        width = self.function.forms.width[self.code.form[row]]
        return [("slot", self.code.slot[row], lane) for lane in range(width // 4)]

    def allocated_lanes(self, row: int, input_operand: int) -> Lanes:
        code = self.code
        for operand in range(code.first_operand[row], code.operand_end[row]):
            if code.operand_origin[operand] == input_operand:
                return self.lanes(code.physical[operand])
        return self.slot_lanes(row)

    def operands(self, row: int, are_results: bool) -> list[int]:
        source = self.source
        every = range(source.first_operand[row], source.operand_end[row])
        if are_results:
            return [operand for operand in every if source.operand_flags[operand] & DEF]
        return [operand for operand in every if not source.operand_flags[operand] & (DEF | UNDEF)]

    def result(self, origin: int, operand: int, inputs: list[Value], moment: int) -> Value:
        count, flags = len(self.input_lanes(operand)), self.source.flags[origin]
        if flags & COPY and inputs:
            return inputs[0]
        if flags & (IMPLICIT_DEF | COPY) or (
            flags & REMATERIALIZABLE and any(None in value for value in inputs)
        ):
            return (None,) * count
        return tuple(
            hash((operand, lane, *(inputs if flags & REMATERIALIZABLE else [moment])))
            for lane in range(count)
        )

    def allocated_inputs(self, row: int, origin: int) -> list[Value]:
        code, inputs = self.code, []
        kept = [code.operand_origin[at] for at in range(code.first_operand[row], code.operand_end[row])]
        load = code.folded_load[row]
        for operand in self.operands(origin, False):
            if load not in (NONE, origin) and operand not in kept:
                inputs.append(
                    self.result(load, self.operands(load, True)[0], self.allocated_inputs(row, load), 0)
                )
            else:
                inputs.append(tuple(self.actual.get(lane) for lane in self.allocated_lanes(row, operand)))
        return inputs

    def step(self, row: int) -> bool:
        """False if the allocated instruction reads something else than the input's does."""
        code, moment = self.code, next(self.fresh)
        is_input = row < self.function.row_count
        wanted = self.run_input(row, moment) if is_input else []
        if code.form[row] in (NONE, self.function.forms.kill):
            return True
        origin = row if is_input else code.origin[row]
        if origin == NONE:
            self.run_move(row)
            return True
        inputs = self.allocated_inputs(row, origin)
        if self.source.flags[origin] & CALL:
            for register in range(1, len(self.function.registers.names)):
                if len(self.function.registers.units[register]) == 1 and not self.function.preserves(
                    0, register
                ):
                    self.write(self.lanes(register), ())
        for operand in self.operands(origin, True):
            self.write(self.allocated_lanes(row, operand), self.result(origin, operand, inputs, moment))
        # What a copy of a register to itself reads matters only to later readers.
        return self.source.is_identity_move(origin) or all(
            lane is None or lane == found
            for value, read in zip(wanted, inputs, strict=False)
            for lane, found in itertools.zip_longest(value, read)
        )

    def run_input(self, row: int, moment: int) -> list[Value]:
        inputs = [tuple(map(self.expected.get, self.input_lanes(at))) for at in self.operands(row, False)]
        for operand in self.operands(row, True):
            if self.source.operand_flags[operand] & UNDEF:
                self.expected.update(dict.fromkeys(self.input_lanes(operand, whole=True)))
            self.expected.update(
                zip(self.input_lanes(operand), self.result(row, operand, inputs, moment), strict=True)
            )
        return inputs

    def run_move(self, row: int) -> None:
        code = self.code
        first = self.lanes(code.physical[code.first_operand[row]])
        if code.slot[row] == NONE:
            destination, origin = first, self.lanes(code.physical[code.first_operand[row] + 1])
        elif code.flags[row] & SPILL:
            destination, origin = self.slot_lanes(row), first
        else:
            destination, origin = first, self.slot_lanes(row)
        self.write(destination, tuple(self.actual.get(lane) for lane in origin))

    def write(self, lanes: Lanes, value: Value) -> None:
        self.actual.update(zip(lanes, itertools.chain(value, itertools.repeat(None)), strict=False))
