"""Input past the limits of docs/limits.md is refused with one line, under a cap of 2 GB on memory."""

import dataclasses
import json
import resource
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.trace import files as trace_files
from regalloc_ml.trace.columns import FUNCTION, MAX_COLUMN_LENGTH, REGISTER_FILE, ColumnWriter, pack_record
from regalloc_ml.trace.decode import MAX_ROWS
from regalloc_ml.trace.files import read_trace, write_trace
from regalloc_ml.trace.module import MAX_FUNCTIONS, MAX_REGISTER_FILES, Trace

HASH = bundled("traces") / "x86-64" / "hash.trace"
STORED = read_trace(HASH).stored[0]
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(*words):
    run = subprocess.run(
        [sys.executable, "-m", "regalloc_ml.cli", *words],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9)),
    )
    (line,) = [line for line in run.stderr.splitlines() if line != "regalloc-ml: policy heuristic"]
    assert run.returncode == 1
    return line


def write_records(start, zeros=0):
    """A trace whose records are `start` and then so many MiB of zeros."""
    header = json.dumps({"module": "m", "target": "x86-64", "functions": 1, "origin": {}}).encode()
    with open("big.trace", "wb") as stream:
        stream.write(b"RAMLTRC\n" + struct.pack("<II", 1, len(header)) + header)
        with zstandard.ZstdCompressor(level=1).stream_writer(stream, len(start) + zeros * MIB) as frame:
            frame.write(start)
            for _ in range(zeros):
                frame.write(bytes(MIB))


def function_start(rows):
    writer = ColumnWriter()
    writer.text("f")
    writer.numbers([0, rows, 0, 0, 1, 0, -1, -1])
    return bytes(writer.body)


def one_function(body, zeros=0):
    registers = pack_record(REGISTER_FILE, STORED.register_file)
    return registers + struct.pack("<II", FUNCTION, len(body) + zeros * MIB) + body, zeros


LONG_COLUMN = 4 * MAX_COLUMN_LENGTH + MIB


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (lambda: (b"", 1024), "it would unpack to more than 512 MiB"),
        (lambda: (b"", 512), "unknown tag"),
        (lambda: one_function(function_start(2), 300), "a function is larger than the limit of 256 MiB"),
        (lambda: one_function(function_start(MAX_ROWS + 1)), "limit of 1,048,576 instructions"),
        (
            lambda: one_function(function_start(2) + struct.pack("<I", LONG_COLUMN), LONG_COLUMN // MIB),
            "limit of 8,388,608 operands",
        ),
        (
            lambda: (
                one_function(function_start(2))[0] + pack_record(FUNCTION, function_start(2)) * MAX_FUNCTIONS,
            ),
            "limit of 250,000 functions",
        ),
        (
            lambda: (pack_record(REGISTER_FILE, STORED.register_file) * (MAX_REGISTER_FILES + 1),),
            "limit of 1,000 register files",
        ),
    ],
)
def test_a_trace_past_a_limit(records, cause):
    write_records(*records())
    line = refusal("allocate", "big.trace", "--policy=heuristic", "--workers=1")
    assert "big.trace" in line and cause in line


def sparse(path, start):
    with open(path, "wb") as stream:
        stream.write(start)
        stream.truncate(10 << 30)


def test_a_huge_file_is_not_read():
    sparse("huge.trace", HASH.read_bytes())
    assert "huge.trace: cannot read the trace: it is larger than the limit" in refusal(
        "allocate", "huge.trace"
    )
    sparse("huge.log", b"{")
    assert "huge.log: offset 0: a line is longer than the limit" in refusal("log", "huge.log")
    assert "/dev/zero: it is larger than the limit" in refusal("allocate", "--gin_file=/dev/zero")


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("policy.json", lambda path: sparse(path, b"{"), "limit of 16 MiB"),
        ("policy.json", lambda path: path.write_text("[" * 500 + "]" * 500), "limit of 100 levels"),
        ("plan.json", lambda path: path.symlink_to("/dev/zero"), "limit of 256 MiB"),
        ("plan.json", lambda path: path.write_text('{"a":' * 10**6), "limit of 100 levels"),
        (
            "plan.json",
            lambda path: path.write_text("[" + "{}," * 30_000_000),
            "limit of 10,000,000 JSON values",
        ),
    ],
)
def test_json_past_a_limit(name, write, cause):
    write(Path(name))
    line = refusal("allocate", "--policy=.")
    assert name in line and cause in line
    Path(name).unlink()


def test_a_tensor_past_the_limit():
    spec = {"name": "mask", "type": "int64_t", "port": 0, "shape": [2**20, 2**20]}
    Path("wide.log").write_text(json.dumps({"features": [spec]}) + "\n")
    assert "'mask' is larger than the limit of 16 MiB" in refusal("log", "wide.log")


def test_a_trace_that_could_not_be_read_is_not_written(monkeypatch):
    monkeypatch.setattr(trace_files, "MAX_RECORD_BYTES", MIB)
    with pytest.raises(RegallocError, match="would pass the limit of 1 MiB"):
        write_trace(Trace("m", {}, [dataclasses.replace(STORED, body=STORED.body + bytes(MIB))]), "m.trace")
    assert not Path("m.trace").exists()
