"""Writing and reading MLGO's log format."""

import contextlib
import io
import json
import pickle
import random
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from policy_samples import observation, random_observation

from regalloc_ml.cli.main import main
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import ELEMENT_SIZES, FLOAT, TensorSpec
from regalloc_ml.logs import reader as reader_module
from regalloc_ml.logs.dataframe import read_dataframe
from regalloc_ml.logs.format import Header, header_line
from regalloc_ml.logs.reader import LogError, Reader
from regalloc_ml.logs.writer import LogWriter, answer_bytes, log_features, write_log

EVICTION = log_features(EVICT, llvm_signature(EVICT), [TensorSpec("logits", FLOAT, (1, 33))])
PRIORITIES = log_features(PRIORITY, llvm_signature(PRIORITY))


def log_bytes(features, functions):
    stream = io.BytesIO()
    writer = LogWriter(stream, features)
    for name, records, score in functions:
        writer.write_function(name, records, score)
    return stream.getvalue()


def random_functions(features, counts):
    generator = np.random.default_rng(0)
    return [
        (f"f{index}", [random_observation(features, generator) for _ in range(count)], index + 0.5)
        for index, count in enumerate(counts)
    ]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.log"


@pytest.fixture
def read(path):
    def read(content):
        path.write_bytes(content)
        return list(Reader(path))

    return read


LOGGER_PROGRAM = r"""
#include "llvm/Analysis/Utils/TrainingLogger.h"
using namespace llvm;
int main() {
  std::error_code error;
  Logger log(std::make_unique<raw_fd_ostream>("-", error),
             {TensorSpec::createSpec<int64_t>("mask", {1, 2}), TensorSpec::createSpec<uint8_t>("b", {1}, 3)},
             TensorSpec::createSpec<float>("reward", {1}), true);
  const char *names[] = {"f", "none", "\1\b\f\t\n\r\"\\/\x7f \xc3\xa9\xf0\x9f\x98\x80 \xff", "f"};
  for (int function = 0; function < 4; function++) {
    log.switchContext(names[function]);
    for (int64_t index = 0; function != 1 && index < 12; index++) {
      int64_t mask[] = {index, -1};
      log.startObservation();
      log.logTensorValue(0, reinterpret_cast<const char *>(mask));
      log.logTensorValue(1, "\n");
      log.endObservation();
      log.logReward<float>(index == 11 ? 0.1f : 0.0f);
    }
  }
}
"""


def test_the_bytes_are_those_of_llvms_logger(llvm, tmp_path, read):
    (tmp_path / "logger.cpp").write_text(LOGGER_PROGRAM)
    flags = [
        word for option in ("--cxxflags", "--ldflags", "--libs") for word in shlex.split(llvm.config(option))
    ]
    flags += ["-DNDEBUG", "-w", f"-Wl,-rpath,{llvm.config('--libdir')}"]
    subprocess.run([llvm.clangxx, "logger.cpp", *flags, "-o", "logger"], cwd=tmp_path, check=True)
    expected = subprocess.run([tmp_path / "logger"], capture_output=True, check=True).stdout

    features = [TensorSpec("mask", "int64_t", (1, 2)), TensorSpec("b", "uint8_t", (1,), 3)]
    records = [struct.pack("=qqc", index, -1, b"\n") for index in range(12)]
    odd = '\1\b\f\t\n\r"\\/\x7f é😀 \udcff'
    functions = [("f", records, 0.1), ("none", [], 7), (odd, records, 0.1), ("f", records, 0.1)]
    assert log_bytes(features, functions) == expected
    assert [function.decisions for function in read(expected)] == [12, 0, 12, 12]


GOOGLE_PROGRAM = """
import json, sys
from compiler_opt.rl import log_reader
for record in log_reader.read_log(sys.argv[1]):
    tensors = {value.spec.name: value.to_numpy().tobytes().hex() for value in record.feature_values}
    print(json.dumps([record.context, record.observation_id, tensors, record.score[0]]))
"""


@pytest.mark.needs("import compiler_opt", "import tensorflow")
def test_googles_reader_gets_the_same_values(path, read):
    functions = read(log_bytes(EVICTION, random_functions(EVICTION, [12, 0, 1])))
    output = subprocess.run([sys.executable, "-c", GOOGLE_PROGRAM, path], stdout=subprocess.PIPE, check=True)
    assert [json.loads(line) for line in output.stdout.splitlines()] == [
        [name, index, {spec.name: records[spec.name][index].tobytes().hex() for spec in EVICTION}, reward[0]]
        for name, records, rewards in functions
        for index, reward in enumerate(rewards.tolist())
    ]


@pytest.mark.parametrize("chunk", [7, 5000, 2**20])
@pytest.mark.parametrize(("features", "longest"), [(EVICTION, 101), (PRIORITIES, 2100)])
def test_what_is_written_is_read(features, longest, chunk, path, monkeypatch):
    monkeypatch.setattr(reader_module, "_CHUNK_SIZE", chunk)
    functions = random_functions(features, [0, 1, 10, 11, longest, 0])
    path.write_bytes(log_bytes(features, functions))
    reader = Reader(path)
    assert reader.header.features == features
    for logged, (name, records, score) in zip(reader, functions, strict=True):
        assert (logged.name, logged.records.tobytes()) == (name, b"".join(records))
        assert logged.score == (score if records else None)
        assert not logged.rewards[:-1].any()
    assert (reader.functions, reader.functions_without_decisions, reader.decisions) == (6, 2, 22 + longest)


def test_every_type_and_shape(read):
    features = [TensorSpec(name, name, (2, 3)) for name in ELEMENT_SIZES] + [TensorSpec("one", FLOAT, ())]
    (function,) = read(
        log_bytes(features, [("f", [observation(features, **dict.fromkeys(ELEMENT_SIZES, 5))], 1)])
    )
    for name, size in ELEMENT_SIZES.items():
        assert function.records[name].tolist() == [[[5] * 3] * 2]
        assert function.records[name].itemsize == size
    assert function.records["one"].tolist() == [0]


def test_tensors_may_look_like_lines(read):
    record = b'\n{"context":"x"}\n{"outcome":0}\n'
    functions = read(log_bytes([TensorSpec("t", "uint8_t", (len(record),))], [("f", [record] * 30, 2)]))
    assert [(item.name, item.records.tobytes()) for item in functions] == [("f", record * 30)]


def test_a_recorded_channel_has_no_rewards(read):
    header = header_line(Header(PRIORITIES[2:3], advice=PRIORITIES[3]))
    records = b"".join(b'{"observation":%d}\n%s\n' % (index, struct.pack("=f", index)) for index in range(15))
    (function,) = read(header + b'{"context": "f"}\n' + records)
    assert function.records["weight"].ravel().tolist() == list(range(15))
    assert function.rewards is function.score is None


def test_a_second_run_of_greedy_may_come_before_the_outcome(read):
    content = log_bytes(PRIORITIES, random_functions(PRIORITIES, [3]))
    (function,) = read(content.replace(b'{"outcome":1}', b'{"context":"f0"}\n{"outcome":1}'))
    assert (function.decisions, function.score) == (3, 0.5)


def test_a_cut_is_an_error_except_between_records(read, path):
    functions = random_functions(PRIORITIES, [2, 0, 11])
    content = log_bytes(PRIORITIES, functions)
    boundaries = {0, len(content)} | {
        offset
        for offset in range(len(content))
        if content.startswith((b'{"context"', b'{"observation"'), offset)
    }
    for length in range(len(content) + 1):
        if length in boundaries:
            assert sum(item.decisions for item in read(content[:length])) == content[:length].count(
                b"outcome"
            )
        else:
            with pytest.raises(LogError, match="the log ends") as error:
                read(content[:length])
            assert error.value.path == path
            assert length - 400 < error.value.offset <= length


def test_damage_to_any_separator_is_found(read):
    content = log_bytes(PRIORITIES, [("f", [b"\xee" * 24] * 12, struct.unpack("=f", b"\xee" * 4)[0])])
    for offset in range(content.index(b'{"observation"'), len(content)):
        if content[offset] not in b"\0\xee":
            damaged = content[:offset] + bytes([content[offset] ^ 0x40]) + content[offset + 1 :]
            with pytest.raises(LogError, match=r"test.log: offset \d+, function 'f': ") as error:
                read(damaged)
            assert offset - 20 < error.value.offset <= offset
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'{"features"', b"\x7fELF", "not an MLGO log"),
        (b'{"features"', b'{"other"', "not the header"),
        (b'"int64_t"', b'"bool"', "unknown type 'bool'"),
        (b"[1]", b"[-1]", r"the shape \[-1\], with an extent below 1"),
        (b"[1]", b"[99999999999]", "larger than the limit"),
        (b'"stage"', b'"weight"', "two tensors are named 'weight'"),
        (b'{"context":"f0"}\n', b"", "before any context"),
        (b'{"observation":1}', b'{"observation":2}', "expected observation 1"),
        (b'{"outcome":1}', b'{"outcome":0}', "not followed by its outcome"),
        pytest.param(b"f0", b"f" * 2**20, "a line is longer", id="long line"),
    ],
)
def test_the_cause_is_named(old, new, message, read):
    with pytest.raises(LogError, match=message):
        read(log_bytes(PRIORITIES, random_functions(PRIORITIES, [3])).replace(old, new, 1))


def test_a_huge_function_is_refused(read, monkeypatch):
    monkeypatch.setattr(reader_module, "MAX_FUNCTION_SIZE", 1000)
    with pytest.raises(LogError, match="function is larger than the limit"):
        read(log_bytes(PRIORITIES, random_functions(PRIORITIES, [200])))


def test_random_damage_gives_only_our_errors(read):
    content = log_bytes(PRIORITIES, random_functions(PRIORITIES, [3, 0, 12]))
    generator = random.Random(0)
    for _ in range(1000):
        start = generator.randrange(len(content))
        filler = bytes(generator.choices(b'\n\0\xff"{}[]019-e', k=generator.randrange(3)))
        with contextlib.suppress(LogError):
            read(content[:start] + filler + content[start + generator.randrange(3) :])


def test_an_unfinished_log_does_not_appear(path):
    with (
        pytest.raises(ValueError, match="has not been given its score"),
        write_log(path, PRIORITIES) as writer,
    ):
        writer.begin_function("f")
        with pytest.raises(ValueError, match="has 20 bytes"):
            writer.write_observation(bytes(20))
        writer.write_observation(bytes(20), answer_bytes(PRIORITY, 1))
    assert not list(path.parent.iterdir())


@pytest.fixture
def eviction_log(path):
    record = observation(EVICTION, mask={3: 1, 32: 1}, nr_urgent={3: 0.25}, progress=0.5, index_to_evict=3)
    path.write_bytes(log_bytes(EVICTION, [("idle", [], 1), ("busy", [record] * 2, 12.5)]))
    return path


@pytest.mark.needs("import pandas")
def test_dataframes(eviction_log):
    table = read_dataframe(eviction_log)
    scalars = table[["function", "observation", "index_to_evict", "reward"]]
    assert scalars.values.tolist() == [["busy", 0, 3, 0], ["busy", 1, 3, 12.5]]
    assert table["nr_urgent"][1][3] == 0.25
    columns = read_dataframe(eviction_log, by_column=True)[["observation", "column", "nr_urgent", "progress"]]
    assert columns.values.tolist() == [[0, 3, 0.25, 0.5], [0, 32, 0, 0.5], [1, 3, 0.25, 0.5], [1, 32, 0, 0.5]]
    for content in (log_bytes(EVICTION, []), b""):
        eviction_log.write_bytes(content)
        assert read_dataframe(eviction_log).empty


def test_the_first_version_stays_readable():
    # Written once, by `collect` in the first version of the format. Never regenerate it.
    reader = Reader(Path(__file__).parents[1] / "fixtures" / "log-v1.evict.log")
    functions = [(each.name, each.records["index_to_evict"].ravel().tolist(), each.score) for each in reader]
    assert functions == [
        ("parse_number", [], None),
        ("print_value", [12, 11, 32, 12, 32], 189.63853454589844),
        ("sum_matching", [], None),
    ]
    assert reader.header.features == log_features(EVICT, llvm_signature(EVICT))


def test_the_log_command_goes_on_after_a_bad_file(eviction_log, capsys):
    assert main(["log", "missing.log", str(eviction_log)]) == 1
    output, errors = capsys.readouterr()
    assert "cannot read missing.log" in errors
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[:4] == [
        "idle: 0 decisions",
        "busy: 2 decisions, score 12.5",
        "0: progress=0.5 index_to_evict=3 reward=0",
        "column 3 32",
    ]
    assert "nr_urgent 0.25 0" in lines
    assert lines[-1].endswith("2 decisions in 2 functions, 1 without decisions")
