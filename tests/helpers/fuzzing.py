"""Damage traces, logs, plans and policies at random, and use whatever still loads.

Each round must end in a result or a RegallocError, within a time and a memory limit. test_fuzz.py runs a few
hundred rounds. For a longer run, or to see one round's traceback again:

    python tests/helpers/fuzzing.py --rounds 100000 --seed 1
    python tests/helpers/fuzzing.py trace --first 4711 --rounds 1 --seed 1
"""

import argparse
import collections
import dataclasses
import functools
import json
import multiprocessing
import pickle
import random
import resource
import signal
import struct
import sys
import tempfile
import traceback
from pathlib import Path

import zstandard

from regalloc_ml.checker import check
from regalloc_ml.commands.log import log_lines
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.logs.dataframe import read_dataframe
from regalloc_ml.machine.printer import format_function
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.files import find_traces, read_trace
from regalloc_ml.trace.module import pack_records

FIXTURES = Path(__file__).parents[1] / "fixtures"
SECONDS_PER_ROUND = 20
MEMORY = 2 << 30

ODD_NUMBERS = [0, 1, -1, 2, 3, 31, 32, 255, 1 << 16, 1 << 20, (1 << 31) - 1, -(1 << 31)]
ODD_VALUES = [
    *(None, True, 0, -1, 1, 2**31, 2**64, 10**400, 0.5, -0.0, 1e39, float("nan"), float("inf")),
    *("", "\0", "\ud800", "../..", "mask", "int8_t", "evict", "AAAAAAAAAAA=", "x" * 5000),
    *([], {}, [[]], [0], [1, 2**40], {"": None}, json.loads("[" * 400 + "]" * 400)),
]


def damage_bytes(data, generator):
    at = min(generator.randrange(len(data)), generator.choice([200, len(data)]))
    at, length = generator.randint(0, at), generator.choice([1, 1, 1, 4, 50])
    return generator.choice(
        [
            data[:at],
            data[:at] + data[at + length :],
            data[:at] + generator.randbytes(length) + data[at + length :],
            data[: at + length] + data[at:],
        ]
    )


def damage_json(text, generator):
    """Replace, drop or repeat one value, at any depth."""
    root = [json.loads(text)]
    parent, key = root, 0
    while isinstance(parent[key], dict | list) and parent[key] and generator.random() < 0.9:
        parent = parent[key]
        key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    action = generator.randrange(6)
    if action == 0 and parent is not root:
        del parent[key]
    elif action == 1 and isinstance(parent, list):
        parent.insert(key, parent[key])
    elif action == 2 and isinstance(parent[key], str) and parent[key]:
        at = generator.randrange(len(parent[key]))
        parent[key] = parent[key][:at] + generator.choice("AB/9") + parent[key][at + 1 :]
    else:
        parent[key] = generator.choice(ODD_VALUES)
    return json.dumps(root[0], separators=(",", ":")).encode()


def damage_columns(body, generator):
    """Change a number or two of a record, mostly to ones that pass a check of their range."""
    columns = []
    while body:
        end = 4 + struct.unpack_from("<I", body)[0]
        columns.append(body[4:end])
        body = body[end:]
    for _ in range(generator.choice([1, 1, 1, 2, 4])):
        which = generator.choice([at for at, column in enumerate(columns) if len(column) >= 4])
        count = len(columns[which]) // 4
        numbers = list(struct.unpack_from(f"<{count}i", columns[which]))
        at, other = generator.randrange(count), generator.randrange(count)
        match generator.randrange(12):
            case 0:
                numbers[at] = generator.choice(ODD_NUMBERS)
            case 1 | 2:
                numbers[at] += generator.choice([-4, -1, 1, 4])
            case 3 | 4 | 5:
                numbers[at] ^= 1 << generator.randrange(max(numbers).bit_length() + 1)
            case 6 | 7:
                numbers[at] = numbers[other]
            case 8:
                numbers[at], numbers[other] = numbers[other], numbers[at]
            case 9:
                numbers = [numbers[other] if number == numbers[at] else number for number in numbers]
            case 10:
                bit = 1 << generator.randrange(max(numbers).bit_length() + 1)
                numbers = [number ^ bit if generator.random() < 0.2 else number for number in numbers]
            case _:
                numbers[at : at + 3] = generator.choice([[], numbers[at : at + 3] * 2])
        packed = struct.pack(f"<{len(numbers)}I", *(number & 0xFFFF_FFFF for number in numbers))
        columns[which] = packed + columns[which][4 * count :]
    return b"".join(struct.pack("<I", len(column)) + column for column in columns)


@functools.cache
def small_functions():
    """From every target, those that are quick to allocate and yet run out of registers."""
    stored = [function for path in find_traces() for function in read_trace(path).stored]
    return [
        function for function in stored if function.rows < 500 and run_episode(function.decode()).decisions
    ]


@functools.cache
def agents():
    return [Agent(resolve_policy(name)) for name in ("heuristic", "random", "linear")]


def use_function(stored, agent):
    function = stored.decode()
    code = run_episode(function, agent).code
    format_function(function, code)
    stored.decode_source()
    check(function, code)


def fuzz_function(generator, folder):
    stored = generator.choice(small_functions())
    part = generator.choice(["body"] * 16 + ["register_file", "source"])
    if getattr(stored, part):
        stored = dataclasses.replace(stored, **{part: damage_columns(getattr(stored, part), generator)})
    use_function(stored, generator.choice(agents()))


def fuzz_trace(generator, folder):
    stored = generator.choice(small_functions())
    header = json.dumps({"module": "m", "target": stored.target, "functions": 1, "origin": {}}).encode()
    records = pack_records([stored])
    layer = generator.randrange(3)
    if layer == 0:
        header = damage_json(header, generator)
    elif layer == 1:
        start = generator.choice([0, 8 + len(stored.register_file)])
        records = records[:start] + damage_bytes(records[start:], generator)
    frame = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(records)
    data = b"RAMLTRC\n" + struct.pack("<II", 1, len(header)) + header + frame
    (folder / "a.trace").write_bytes(damage_bytes(data, generator) if layer == 2 else data)
    for function in read_trace(folder / "a.trace").stored:
        use_function(function, agents()[0])


def fuzz_log(generator, folder):
    data = (FIXTURES / "log-v1.evict.log").read_bytes()
    if generator.random() < 0.5:
        data = damage_bytes(data, generator)
    else:
        start = generator.choice([0, 0, data.find(b'\n{"', generator.randrange(len(data))) + 1])
        end = data.index(b"\n", start)
        data = data[:start] + damage_json(data[start:end], generator) + data[end:]
        data = data[: generator.choice([len(data), data.index(b"\n") + 1])]
    (folder / "a.log").write_bytes(data)
    collections.deque(log_lines(folder / "a.log"), maxlen=0)
    read_dataframe(folder / "a.log", by_column=generator.random() < 0.5)


def fuzz_policy(fixture, generator, folder):
    damage = generator.choice([damage_bytes, damage_json, damage_json, damage_json])
    (folder / fixture.name).write_bytes(damage(fixture.read_bytes(), generator))
    policy = pickle.loads(pickle.dumps(resolve_policy(folder)))
    policy.identity()
    if isinstance(policy, FrozenPolicy):
        save_policy(policy, folder / "again", overwrite=True)
    use_function(function_of_the_plan(), Agent(policy))


@functools.cache
def function_of_the_plan():
    name = json.loads((FIXTURES / "plan-v1" / "plan.json").read_text())["functions"][4]["name"]
    stored = read_trace(FIXTURES / "trace-v1.trace").stored
    return next(function for function in stored if function.name == name)


FUZZERS = {
    "function": fuzz_function,
    "trace": fuzz_trace,
    "log": fuzz_log,
    "plan": functools.partial(fuzz_policy, FIXTURES / "plan-v1" / "plan.json"),
    "policy": functools.partial(fuzz_policy, FIXTURES / "policy-v1" / "policy.json"),
}

ROUND, USED, REFUSED, FAILED = range(4)


def run_rounds(kind, seed, end, tally, folder):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    while tally[ROUND] < end:
        # The signal kills the process: compiled code would never run a handler.
        signal.alarm(SECONDS_PER_ROUND)
        try:
            FUZZERS[kind](random.Random(f"{kind} {seed} {tally[ROUND]}"), folder)
            tally[USED] += 1
        except RegallocError:
            tally[REFUSED] += 1
        except Exception:
            print(f"{kind}, round {tally[ROUND]}: {traceback.format_exc(-3)}", file=sys.stderr)
            tally[FAILED] += 1
        tally[ROUND] += 1


def fuzz(kind, seed, first, rounds):
    """How many rounds were used, were refused and failed. A process that hangs or crashes is replaced."""
    context = multiprocessing.get_context("fork")
    tally = context.RawArray("q", [first, 0, 0, 0])
    with tempfile.TemporaryDirectory() as folder:
        while tally[ROUND] < first + rounds:
            child = context.Process(target=run_rounds, args=(kind, seed, first + rounds, tally, Path(folder)))
            child.start()
            child.join()
            if child.exitcode:
                print(f"{kind}, round {tally[ROUND]}: ended with status {child.exitcode}", file=sys.stderr)
                tally[FAILED] += 1
                tally[ROUND] += 1
    return {"kind": kind, "used": tally[USED], "refused": tally[REFUSED], "failed": tally[FAILED]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(FUZZERS), help=", ".join(FUZZERS))
    parser.add_argument("--rounds", type=int, default=1000, help="of each kind")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    small_functions(), agents()
    failures = 0
    for kind in given.kinds:
        result = fuzz(kind, given.seed, given.first, given.rounds)
        print(json.dumps(result), flush=True)
        failures += result["failed"]
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
