"""Code captured with -g carries its variables' names and its lines, and is allocated as without."""

import dataclasses
import os
import random
import subprocess
from pathlib import Path

import pytest

from regalloc_ml.commands.capture import capture
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.llvm.capture.inputs import list_jobs
from regalloc_ml.llvm.cpp.build import CAPTURE_VARIABLE, build_plugin
from regalloc_ml.llvm.jobs import OBJECT_NAME, compiler_command
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.machine.flags import DEF
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.columns import SOURCE, pack_record
from regalloc_ml.trace.files import read_trace, write_trace
from regalloc_ml.trace.module import parse_records

PROGRAM = """\
long next(long);
#line 100 "folder/helper.h"
static inline long scaled(long factor, long by) {
  return factor * by;
}
#line 10 "main.c"
long total(long count, long größe) {
  long sum = 0;
  do {
    long item = next(sum);
    sum ^= scaled(item, größe);
    count = next(count);
  } while (count > 7);
  return sum;
}
"""


def captured(folder, flags):
    source = folder / "main.c"
    source.write_text(PROGRAM)
    (result,) = capture([source], folder / "out", flags)
    (stored,) = read_trace(result.trace).stored
    return stored


@pytest.mark.llvm
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_registers_get_their_variables(tmp_path, target):
    stored = captured(tmp_path, [*TARGET_FLAGS[target], "-g"])
    function, source = stored.decode(), stored.decode_source()
    assert (source.name, str(source.declared)) == ("total", "main.c:10")
    holders = {}
    for register, variables in enumerate(source.variables):
        for variable in variables:
            holders.setdefault(variable.name, {})[register] = variable
    # Arguments, a call's result, a value that goes round the loop, and an inlined function's parameters.
    assert set(holders) == {"count", "größe", "sum", "item", "factor", "by"}
    assert holders["by"].keys() <= holders["größe"].keys()
    assert not holders["sum"].keys() & holders["count"].keys()
    (by,) = holders["by"].values()
    assert (by.function, by.depth, str(by.declared)) == ("scaled", 1, "helper.h:100")
    assert all(source.variables[register][0].name == "größe" for register in holders["by"])

    code = function.code
    (product,) = [row for row, place in enumerate(source.places) if str(place) == "helper.h:101"]
    assert "MUL" in function.forms.name(product) or "MADD" in function.forms.name(product)
    assert source.own_lines[product] == 14
    operands = range(code.first_operand[product], code.operand_end[product])
    read = {code.virtual[operand] for operand in operands if not code.operand_flags[operand] & DEF}
    assert read & holders["größe"].keys() and read & holders["item"].keys()

    plain = captured(tmp_path, TARGET_FLAGS[target])
    assert plain.decode_source() is None
    assert stored.llvm_score == plain.llvm_score
    assert run_episode(function).score == pytest.approx(plain.llvm_score.total)


@pytest.mark.llvm
def test_line_tables_give_places_without_names(tmp_path):
    source = captured(tmp_path, ["-gline-tables-only"]).decode_source()
    assert not any(source.variables) and 14 in source.own_lines


@pytest.mark.llvm
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_reading_the_names_changes_no_object(llvm, tmp_path, target):
    (job,), _ = list_jobs(
        [Path(__file__).parents[1] / "programs" / "vectors.c"], [*TARGET_FLAGS[target], "-g"]
    )
    objects = []
    for plugin in (None, build_plugin(llvm)):
        command = compiler_command(job, llvm, tmp_path, plugin=plugin)
        subprocess.run(command, env={**os.environ, CAPTURE_VARIABLE: str(tmp_path / "raw")}, check=True)
        objects.append((tmp_path / OBJECT_NAME).read_bytes())
    assert objects[0] == objects[1]
    assert any(any(each.decode_source().variables) for each in parse_records((tmp_path / "raw").read_bytes()))


def test_names_survive_rewriting_and_older_traces_have_none(tmp_path):
    trace = read_trace(bundled("traces") / "x86-64" / "hash.trace")
    write_trace(trace, tmp_path / "again.trace")
    sources = [stored.decode_source() for stored in read_trace(tmp_path / "again.trace").stored]
    assert sources == [stored.decode_source() for stored in trace.stored]
    assert any(any(source.variables) for source in sources)
    first = read_trace(Path(__file__).parents[1] / "fixtures" / "trace-v1.trace")
    assert [stored.decode_source() for stored in first.stored] == [None] * len(first)


def test_damaged_names_are_refused():
    first, second, *_ = read_trace(bundled("traces") / "x86-64" / "hash.trace").stored
    with pytest.raises(RegallocError, match="has source names but was not captured"):
        parse_records(pack_record(SOURCE, first.source))
    for damaged in (second.source, first.source[:-4]):
        with pytest.raises(RegallocError, match=f"source names of {first.name} are damaged"):
            dataclasses.replace(first, source=damaged).decode_source()
    generator = random.Random(0)
    refused = 0
    for _ in range(200):
        body = bytearray(first.source)
        body[generator.randrange(len(body))] = generator.randrange(256)
        try:
            dataclasses.replace(first, source=bytes(body)).decode_source()
        except RegallocError:
            refused += 1
    assert refused > 50
