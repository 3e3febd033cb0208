"""Seeded random functions of the toy target, all of which can be allocated."""

import random

from regalloc_ml.machine.function import Function
from regalloc_ml.trace.builder import BlockBuilder, FunctionBuilder


def random_function(seed: int, block_count: int | None = None, block_size: int = 10) -> Function:
    """Any graph whose blocks are reachable, so loops may be irreducible; more values than registers."""
    rng = random.Random(seed)
    registers = rng.choice([6, 6, 7, 8])
    builder = FunctionBuilder(f"random{seed}", registers, callee_saved=rng.choice([0, 1, 2, 3]))
    count = block_count or rng.randint(1, 9)
    writer = _Writer(rng)
    for number in range(count):
        targets = [number + 1] if number + 1 < count else []
        if targets:
            nearby = range(max(1, number - 5), min(count, number + 6))
            targets += rng.choices(nearby, k=rng.choice([0, 1, 1, 2]))
        frequency = rng.choice([0.01, 0.5, 1, 1, 8, 64]) if number else 1
        block = builder.block(f"b{number}", frequency=frequency, to=", ".join(f"b{at}" for at in targets))
        if number == 0:
            writer.define_all(block)
        for _ in range(rng.randint(0, block_size)):
            writer.add_instruction(block)
        if targets:
            block.branch(writer.any_use() if rng.random() < 0.5 else "")
        else:
            for name in rng.sample(writer.names, len(writer.names) // 2):
                block.store(name)
            block.copy("$r0", writer.use())
            block.ret("$r0")
    return builder.build()


class _Writer:
    """No instruction needs more than two pairs, or three single registers, at once."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.general = [f"x{number}" for number in range(rng.randint(3, 11))]
        self.words = [f"w{number}:word" for number in range(rng.randint(1, 2))]
        self.pairs = [f"p{number}" for number in range(rng.choice([0, 0, 1, 2]))]
        # Defined once, so that they can be rematerialized anywhere.
        self.constants = ["base", "constant", "address", "entry"]
        self.names = self.general + self.words + self.constants + [f"{pair}:pair" for pair in self.pairs]

    def define_all(self, block: BlockBuilder) -> None:
        block.copy("base", "$r0")
        block.copy(self.general[0], "$r1")
        block.constant("constant")
        block.op("OFFSET", "address", "base", rematerializable=True)
        block.load("entry", self.rng.choice(["", "base"]), invariant=True)
        for name in self.general[1:] + self.words:
            self.rng.choice([block.load, block.load, block.constant, block.undefined])(name)
        for pair in self.pairs:
            block.load(f"undef {pair}.lo")
            block.load(f"{pair}.hi")

    def variable(self) -> str:
        return self.rng.choice(self.general)

    def use(self) -> str:
        return self.rng.choice(self.general + self.constants)

    def any_use(self) -> str:
        rng = self.rng
        special = [f"{self.use()}.w", rng.choice(self.words), f"undef {self.variable()}"]
        special += [f"{pair}.{rng.choice(['lo', 'hi'])}" for pair in self.pairs]
        return rng.choice(special) if rng.random() < 0.3 else self.use()

    def add_instruction(self, block: BlockBuilder) -> None:
        rng = self.rng
        result, foldable = self.variable(), rng.random() < 0.5
        others = [name for name in self.general + self.constants if name != result]
        match rng.randrange(16):
            case 0 | 1:
                block.op("ADD", result, f"{result}, {self.any_use()}", tied=True, foldable=foldable)
            case 2 | 3:
                block.op("MIX", result, f"{self.use()}, {self.any_use()}", foldable=foldable)
            case 4:
                block.op("EARLY", result, ", ".join(rng.choices(others, k=2)), early_clobber=True)
            case 5:
                block.op("UPDATE", result, f"{result}, {rng.choice(others)}", tied=True, early_clobber=True)
            case 6:
                block.op("NARROW", f"{result}:low", f"{self.use()}:low", foldable=foldable)
            case 7:
                block.copy(result, self.use())
            case 8:
                block.store(f"{self.any_use()}, {self.use()}")
            case 9:
                self._add_call(block, result)
            case 10:
                rng.choice([block.constant, block.load, block.undefined])(result)
            case 11:
                block.op("COMPARE", "$flags", self.use(), foldable=foldable)
                block.op("SELECT", result, f"{result}, {self.use()}, $flags", tied=True, foldable=foldable)
            case 12:
                part = rng.choice([f"{result}.w", f"undef {result}.w"])
                source = rng.choice(self.words)
                rng.choice([block.copy, block.load])(part, source)
            case 13:
                block.copy(rng.choice(self.words), f"{self.use()}.w")
            case 14:
                block.op("OFFSET", result, rng.choice(others), rematerializable=True)
            case _:
                self._add_wide(block, result)

    def _add_call(self, block: BlockBuilder, result: str) -> None:
        arguments = [f"$r{number}" for number in range(self.rng.randint(0, 2))]
        for argument in arguments:
            block.copy(argument, self.use())
        block.call("$r0", ", ".join(arguments))
        if self.rng.random() < 0.7:
            block.copy(result, "$r0")

    def _add_wide(self, block: BlockBuilder, result: str) -> None:
        if not self.pairs:
            block.op("SPLIT", f"{result}, {self.rng.choice(self.words)}", self.use())
            return
        pair, half = self.rng.choice(self.pairs), self.rng.choice(["lo", "hi"])
        match self.rng.randrange(3):
            case 0:
                block.op("WIDE", f"{pair}:pair", f"{self.rng.choice(self.pairs)}:pair", foldable=True)
            case 1:
                block.copy(f"{pair}.{half}", self.use())
            case _:
                block.copy(result, f"{pair}.{half}")


def tight_function(seed):
    """Instructions that need every register, some of them in a small class, so that greedy must recolor."""
    generator = random.Random(seed)
    builder = FunctionBuilder("tight", registers=4, callee_saved=generator.choice([0, 1]))
    entry = builder.block("entry")
    for name in "abcdef":
        entry.load(name)
    for _ in range(8):
        names = generator.sample("abcdef", generator.choice([1, 2, 3, 4, 4]))
        uses = [f"{name}:low" if at < generator.choice([1, 2]) else name for at, name in enumerate(names)]
        entry.op("USE", uses=", ".join(generator.sample(uses, len(uses))), side_effects=True)
        if generator.random() < 0.3:
            entry.call()
    entry.ret("")
    return builder.build()
