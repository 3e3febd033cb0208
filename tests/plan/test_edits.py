"""An allocation survives as an edit list, and a list that is not whole or not the function's is refused."""

import re

import pytest
from librt.vecs import vec
from mypy_extensions import i64
from random_functions import random_function

import regalloc_ml as ra
from regalloc_ml.cost.estimate.instructions import count_instructions
from regalloc_ml.llvm.cpp.build import PLUGIN_SOURCES
from regalloc_ml.machine.flags import RELOAD
from regalloc_ml.machine.numbers import NONE
from regalloc_ml.plan.edits import EditsError, layout
from regalloc_ml.plan.edits.slots import needed_segments
from regalloc_ml.support.files import bundled


def functions(target):
    return list(ra.read_trace(bundled("traces") / target / "parser.trace"))


def instructions(function, code):
    """Without the numbers of new rows, which a list gives anew."""
    return [re.sub(r"^\s*\d+\s", "", line) for line in ra.format_function(function, code).splitlines()]


@pytest.fixture(scope="module")
def spilling():
    allocations = [
        (each, ra.run_episode(each, ra.resolve_policy("random")).code) for each in functions("x86-64")
    ]
    return max(allocations, key=lambda pair: len(pair[1].slot_size))


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "riscv64"])
@pytest.mark.parametrize("policy", ["heuristic", "random"])
def test_a_list_gives_back_the_allocation(target, policy):
    for function in functions(target):
        outcome = ra.run_episode(function, ra.resolve_policy(policy))
        code = ra.read_edits(function, ra.write_edits(function, outcome.code))
        assert instructions(function, code) == instructions(function, outcome.code)
        assert count_instructions(function, code) == pytest.approx(outcome.counts)


def test_any_damage_is_refused(spilling):
    function, code = spilling
    edits = ra.write_edits(function, code)
    flipped = (edits[:at] + bytes([edits[at] ^ 4]) + edits[at + 1 :] for at in range(0, len(edits), 37))
    for damaged in (b"", edits[:-1], edits[4:], edits + b"\0", *flipped):
        with pytest.raises(EditsError, match="damaged"):
            ra.read_edits(function, damaged)


def test_another_functions_list_is_refused(spilling):
    function, code = spilling
    other = next(each for each in functions("x86-64") if each.name != function.name)
    with pytest.raises(EditsError, match=f"not for {other.name}"):
        ra.read_edits(other, ra.write_edits(function, code))


def test_a_wrong_allocation_becomes_no_list(spilling):
    function, code = spilling
    broken = code.copy()
    broken.erase(
        next(row for row in range(len(code.form)) if code.flags[row] & RELOAD and code.slot[row] != NONE)
    )
    with pytest.raises(ra.CheckError):
        ra.write_edits(function, broken)


def test_every_access_lies_in_its_slots_segments_even_if_none_were_recorded(spilling):
    function, code = spilling
    bare = code.copy()
    bare.slot_segments = vec[i64]()
    code = ra.read_edits(function, ra.write_edits(function, bare))
    order, row = {}, 0
    while row != NONE:
        order[row], row = len(order), code.next[row]
    listed = list(code.slot_segments)
    segments = [
        (slot, order[start >> 2], order[end >> 2])
        for slot, start, end in zip(*[iter(listed)] * 3, strict=True)
    ]
    accesses = [row for row in order if code.is_instruction(row) and code.slot[row] != NONE]
    assert len(accesses) > 10 and len(needed_segments(function, code)) > 0
    for row in accesses:
        assert any(slot == code.slot[row] and start <= order[row] <= end for slot, start, end in segments)


def test_the_plugin_reads_the_same_layout():
    source = (PLUGIN_SOURCES / "Edits.h").read_text()
    actions = re.findall(r"^  ([A-Z_]+) = (\d+),", source, re.MULTILINE)
    assert len(actions) == 7 and all(getattr(layout, name) == int(number) for name, number in actions)
    fields = {
        name: words.split(", ") for name, words in re.findall(r"struct (\w+) \{\s+Word ([^;]+);", source)
    }
    for number, field in enumerate(fields["Edit"]):
        assert getattr(layout, "EDIT" + re.sub("[A-Z]", r"_\g<0>", field).upper()) == number
    sizes = (layout.EDIT_FIELDS, layout.OPERAND_FIELDS, layout.REGISTER_FIELDS, layout.RANGE_FIELDS)
    assert tuple(len(fields[name]) for name in ("Edit", "Operand", "VirtualRegister", "Range")) == sizes


def test_a_slot_is_needed_only_where_greedy_occupied_it():
    """Else slots would share memory otherwise than in LLVM. That ends at a value that is undefined."""
    needed = 0
    for seed in range(150):
        function = random_function(seed)
        code, places, row = ra.run_episode(function).code, {}, 0
        while row != NONE:
            places[row], row = 4 * len(places), code.next[row]

        def points(triples, places=places):
            numbers = iter(triples)
            return {
                (slot, point)
                for slot, start, end in zip(numbers, numbers, numbers, strict=True)
                for point in range(places[start >> 2] + (start & 3), places[end >> 2] + (end & 3))
            }

        own = points(needed_segments(function, code))
        assert own <= points(code.slot_segments), seed
        needed += len(own)
    assert needed
