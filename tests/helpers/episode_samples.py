"""Small inputs and helpers that the tests of episodes, `collect` and `compare` share."""

from pathlib import Path

from policy_samples import random_model

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.trace.builder import FunctionBuilder
from regalloc_ml.trace.files import write_trace
from regalloc_ml.trace.module import Trace

ROOT = Path(__file__).parents[2]
PARSER = ROOT / "traces" / "x86-64" / "parser.trace"


def crowded(name="crowded", values=7, registers=4, frequency=8):
    """A loop that reads more values than there are registers, with a call after it."""
    builder = FunctionBuilder(name, registers)
    entry = builder.block("entry", to="loop")
    loop = builder.block("loop", frequency=frequency, to="loop, exit")
    last = builder.block("exit")
    names = [f"x{number}" for number in range(values)]
    for number, value in enumerate(names):
        entry.load(value)
        for _ in range(1 + number % 3):
            loop.op("USE", uses=value)
    loop.branch("")
    last.call()
    last.store(names[0])
    last.ret("")
    return builder


def write_module(path, *builders):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_trace(Trace(path.stem, {}, [builder.store() for builder in builders]), path)
    return path


def toy_corpus(folder):
    """Two projects, with a function that meets no decision and a module without functions."""
    write_module(folder / "a" / "empty.trace")
    write_module(folder / "a" / "one.trace", crowded("f"), crowded("easy", 1), crowded("g", 9))
    write_module(folder / "b" / "one.trace", crowded("f", 6), crowded("hot", 8, frequency=1000))
    write_module(folder / "b" / "void.trace")
    return folder


def network(seed=0):
    return FrozenPolicy("network", [random_model(decision, (8,), seed) for decision in (EVICT, PRIORITY)])


def allocation(outcome):
    """All that tells two allocations of one function apart."""
    code = outcome.code
    return outcome.counts, outcome.decisions, list(code.physical), list(code.next), list(code.form)


def transcript(function, agent=None):
    """The outcome, and each decision as its kind, observation and answer."""
    heard = []
    return run_episode(function, agent, lambda *decision: heard.append(decision)), heard
