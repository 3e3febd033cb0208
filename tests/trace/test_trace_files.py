"""Trace files: what they keep, and what they say when they are damaged."""

import dataclasses
import random
import struct
from pathlib import Path

import pytest
import zstandard

from regalloc_ml.checker import check
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.machine.flags import RETURNS_TWICE
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.files import MAX_RECORD_BYTES, find_traces, read_header, read_trace, write_trace
from regalloc_ml.trace.module import Trace

# Written once, by the first version of the format. Never regenerate it.
FIRST_VERSION = Path(__file__).parents[1] / "fixtures" / "trace-v1.trace"


def test_the_first_version_still_opens_whole():
    trace = read_trace(FIRST_VERSION)
    assert (trace.module, trace.target, len(trace)) == ("parser", "x86-64", 8)
    assert trace.origin["llvm_version"].startswith("22.")
    for stored in trace.stored:
        function = stored.decode()
        outcome = run_episode(function)
        check(function, outcome.code)
        assert outcome.score == pytest.approx(stored.llvm_score.total)


def test_the_second_version_still_opens_whole():
    trace = read_trace(FIRST_VERSION.with_name("trace-v2.trace"))
    assert [(refusal.position, refusal.name) for refusal in trace.refused] == [(2, "bundled")]
    maps, twice = trace
    assert maps.registers.llvm_options == {"split-spill-mode": 1}
    assert any(flags & RETURNS_TWICE for flags in twice.code.flags)
    outcome = run_episode(maps)
    check(maps, outcome.code)
    assert outcome.score == pytest.approx(644.2) == trace.stored[0].llvm_score.total


@pytest.mark.parametrize(
    ("written", "count"), [(2**64 - 1, None), (0, 0), (2**32 - 1, 2**32 - 1), (2**63, 2**63)]
)
def test_the_entry_count_is_unsigned_before_and_after_decoding(written, count):
    stored = read_trace(FIRST_VERSION).stored[0]
    body = bytearray(stored.body)
    # After the name's column, the scalars' length and six of the scalars.
    struct.pack_into("<Q", body, 4 + len(stored.name) + 4 + 24, written)
    stored = dataclasses.replace(stored, body=bytes(body))
    assert stored.entry_count == stored.decode().entry_count == count


def test_functions_of_several_traces_can_be_written_together(tmp_path):
    stored = [read_trace(path).stored[0] for path in find_traces()[::5]]
    write_trace(Trace("größe", {"flags": ["-O2"]}, stored), tmp_path / "mixed.trace")
    again = read_trace(tmp_path / "mixed.trace")
    assert (again.module, again.origin) == ("größe", {"flags": ["-O2"]})
    assert [run_episode(function).score for function in again] == pytest.approx(
        [function.llvm_score.total for function in stored]
    )
    assert read_header(tmp_path / "mixed.trace")["functions"] == len(stored)


def header_end(data):
    return 16 + struct.unpack_from("<I", data, 12)[0]


def with_huge_frame(data):
    # A frame header that announces its size in eight bytes.
    return (
        data[: header_end(data)]
        + zstandard.FRAME_HEADER
        + b"\xc0\x00"
        + struct.pack("<Q", MAX_RECORD_BYTES + 1)
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: b"\x7fELF" + data, "not a trace"),
        (lambda data: data[:10], "cut short"),
        (lambda data: data[:40], "cut short"),
        (lambda data: data[:-100], "cut short"),
        (lambda data: data + b"more", "damaged"),
        (lambda data: data[:-500] + bytes([data[-500] ^ 1]) + data[-499:], "damaged"),
        (lambda data: data[:8] + struct.pack("<I", 5) + data[12:], "format version 5"),
        (with_huge_frame, "more than 512 MiB"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, damage, cause):
    path = tmp_path / "bad.trace"
    path.write_bytes(damage(FIRST_VERSION.read_bytes()))
    with pytest.raises(RegallocError, match=rf"bad\.trace: .*{cause}"):
        read_trace(path)


def test_a_damaged_function_is_refused_or_decoded_but_never_crashes_the_reader():
    stored = min(read_trace(FIRST_VERSION).stored, key=lambda function: abs(function.rows - 100))
    generator = random.Random(0)
    refused = 0
    for _ in range(400):
        body = bytearray(stored.body)
        body[generator.randrange(len(body))] = generator.randrange(256)
        try:
            dataclasses.replace(stored, body=bytes(body)).decode()
        except RegallocError as error:
            assert stored.name in str(error)
            refused += 1
    assert refused > 100


def test_places_without_traces_are_errors(tmp_path):
    with pytest.raises(RegallocError, match="no such file"):
        find_traces([tmp_path / "missing"])
    with pytest.raises(RegallocError, match=r"no \.trace files"):
        find_traces([tmp_path])
    assert find_traces([FIRST_VERSION, FIRST_VERSION.parent]).count(FIRST_VERSION) == 1
