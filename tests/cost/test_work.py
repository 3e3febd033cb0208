"""The cost model of executed work: its counts, and choosing it in gin."""

import json

import pytest

from regalloc_ml import Agent, Settings, WorkWeights, capture, compare, read_trace, run_episode
from regalloc_ml.cli.main import main
from regalloc_ml.commands.tune import tune
from regalloc_ml.cost.estimate.executed import estimate_work
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.builder import FunctionBuilder

SPARSE = bundled("traces") / "x86-64" / "sparse.trace"
WORK = Settings(weights=WorkWeights())


def looping():
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="loop")
    entry.copy("address", "$r0")
    entry.undefined("unknown")
    loop = builder.block("loop", frequency=10, to="loop, end")
    loop.load("value", invariant=True)
    loop.store("value, address")
    builder.block("end").ret("unknown")
    return builder.build()


def work_of(function):
    return estimate_work(function, run_episode(function).code)


def test_every_executed_instruction_counts_and_no_other():
    # The copy stays within one register. LLVM's score takes the load for a rematerialization.
    function = looping()
    assert work_of(function) == (21, 10, 10)
    assert run_episode(function).counts.loads == 0


def test_a_callee_saved_register_costs_a_save_and_a_restore():
    builder = FunctionBuilder("f")
    block = builder.block("entry")
    block.op("MAKE", "kept")
    block.call()
    block.ret("kept")
    assert work_of(builder.build()) == (5, 1, 1)


def sinking(layout):
    """The copy into the callee-saved register sinks from `test` into `rare`, and nothing else writes that register."""
    builder = FunctionBuilder("f")
    entry = builder.block("entry", to="test")
    entry.op("MAKE", "given")
    entry.branch()
    for name in layout:
        if name == "test":
            block = builder.block("test", to="rare, end")
            block.copy("kept", "given")
            block.branch()
        else:
            block = builder.block("rare", frequency=0.25)
            block.call()
            block.ret("kept")
    builder.block("end", frequency=0.75).ret("given")
    return builder.build()


@pytest.mark.parametrize("layout", [("test", "rare"), ("rare", "test")])
def test_a_sunk_copy_makes_its_register_saved_wherever_its_block_lies(layout):
    assert work_of(sinking(layout)) == (5, 0.25, 0.25)


@pytest.mark.parametrize(("entry_count", "calls"), [(None, 1), (0, 1), (7, 7)])
def test_the_profiles_calls_multiply_it(entry_count, calls):
    function = looping()
    function.entry_count = entry_count
    outcome = run_episode(function, Agent(None, Settings(weights=WorkWeights(1, 3, 5))))
    assert outcome.parts == (21 * calls, 30 * calls, 50 * calls)
    assert outcome.score == 101 * calls


def test_compare_splits_it_into_its_own_parts(capsys):
    flags = ["--gin_file=work", "--gin_param=WorkWeights.read=0", "--workers=1", "--json"]
    assert main(["compare", str(SPARSE), "--policy=random", *flags]) == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    own = next(each for each in records if each["scope"] == "all" and each["policy"] == "heuristic")
    assert own["instructions"] == pytest.approx(
        sum(work_of(each).instructions for each in read_trace(SPARSE))
    )
    assert own["reads"] == 0 and own["score"] == pytest.approx(own["instructions"] + own["writes"])


def test_tune_lowers_it(tmp_path):
    tuning = tune([SPARSE], tmp_path, 16, settings=WORK, workers=1)
    figures = compare([SPARSE], [tmp_path], settings=WORK, workers=1).figures(str(tmp_path), "all")
    assert figures.geomean == pytest.approx(-tuning.gain) and figures.wins and not figures.losses


def test_a_plan_made_under_the_other_model_is_searched_again(tmp_path):
    tune([SPARSE], tmp_path, 8, settings=Settings(cost="score"), workers=1)
    before = compare([SPARSE], [tmp_path], settings=WORK, workers=1).scores(str(tmp_path))
    after = [entry.score for entry in tune([SPARSE], tmp_path, 8, settings=WORK, workers=1).entries]
    assert after == pytest.approx(
        compare([SPARSE], [tmp_path], settings=WORK, workers=1).scores(str(tmp_path))
    )
    assert all(after <= before) and any(after < before)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gin_param=WorkWeights.read=3"], "no effect without `--cost work`"),
        (["--gin_file=work", "--gin_param=ScoreWeights.load=3"], "ScoreWeights has no effect"),
        (["--gin_file=work", "--gin_param=WorkWeights.read=-1"], "WorkWeights.read must be a number"),
        (["--gin_param=Settings.weights='time'"], "the cost must be score, work, size, FILE.py:NAME"),
    ],
)
def test_a_binding_that_cannot_work_is_refused(capsys, flags, cause):
    assert main(["allocate", str(SPARSE), *flags]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.llvm
def test_it_predicts_the_final_work_that_the_compiler_counts():
    predicted, final = (
        compare([SPARSE], ["random"], backend=backend, settings=WORK, workers=1).scores("random")
        for backend in ("twin", "llvm")
    )
    assert list(predicted) != list(final) and predicted == pytest.approx(final, rel=0.1)


FRAMES = """
long work(long);
long aligns(long a) { return work(a) + 1; }
long saves_one(long a) { return work(a) + a; }
long saves_four(long a, long b, long c, long d) { return ((work(a) ^ a) * b | c) - d; }
long wraps(long a, long b) { if (__builtin_expect(a > 0, 1)) return b; return work(a) * b; }
"""


@pytest.mark.llvm
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_it_prices_alignment_pairs_and_shrink_wrapping_as_they_come_out(target, tmp_path):
    (tmp_path / "frames.c").write_text(FRAMES)
    capture([tmp_path / "frames.c"], tmp_path, [*TARGET_FLAGS[target], "-O2"])
    predicted, final = (
        compare([tmp_path], ["random"], backend=backend, settings=WORK, workers=1).scores("heuristic", "all")
        for backend in ("twin", "llvm")
    )
    assert len(final) == 4 and predicted == pytest.approx(final, abs=1.01)


# Each calls only on a cold path. What comes before or after decides whether LLVM moves the frame there.
COLD_CALLS = """
#define COLD(condition) __builtin_expect(condition, 0)
long refill(long);
static volatile long total;
extern long shared, *cursor;
long wraps_before_a_global(long a, long n) { if (COLD(n < 0)) n = refill(n); total = n; return a ^ n; }
long *wraps_before_an_argument(long *p, long n) { if (COLD(n < 0)) n = refill(n); *p = n; return p + 90; }
double wraps_before_a_constant(double x, long n) { if (COLD(n < 0)) n = refill(n); return x * n + 0.3; }
long before_any_pointer(long a, long n) { if (COLD(n < 0)) n = refill(n); *cursor = n; return a ^ n; }
long before_the_offset_table(long a, long n) { if (COLD(n < 0)) n = refill(n); shared = n; return a ^ n; }
long after_a_loop(long a, long **next) {
  if (COLD(next != 0)) while (*next) next = (long **)*next;
  return COLD(a < (long)next) ? refill(a) ^ a : a;
}
long before_an_indirect_tail_call(long a, long (***next)(long)) {
  long (**table)(long) = *next;
  if (!a) return 1;
  if (COLD(a < 0)) a = refill(a);
  return table[2](a);
}
long with_a_loop_of_two_entries(long a, long b) {
  if (COLD(a < 0)) return refill(a) ^ b;
  if (COLD(b < 0)) {
    if (b & 1) goto middle;
    while (a > 9) { a = a / 3 + b; middle: a ^= a >> 2; if (a & 64) break; }
  }
  return a;
}
#ifdef __x86_64__
struct large { long words[6]; };
long with_an_argument_in_memory(struct large given, struct large *to) { refill(1); *to = given; return 0; }
#endif
"""


@pytest.mark.llvm
@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_the_frame_leaves_the_hot_path_where_llvm_lets_it_and_the_model_knows_where(target, tmp_path):
    (tmp_path / "cold.c").write_text(COLD_CALLS)
    capture([tmp_path / "cold.c"], tmp_path, [*TARGET_FLAGS[target], "-O2", "-fPIC"])
    names = [function.name for function in read_trace(tmp_path / "cold.trace")]
    twin, llvm = (
        compare([tmp_path], ["search:1"], backend=backend, settings=WORK, workers=1)
        for backend in ("twin", "llvm")
    )
    for policy in ("heuristic", "search:1"):
        final = dict(zip(names, llvm.scores(policy, "all"), strict=True))
        # The smallest frame costs 6.
        assert dict(zip(names, twin.scores(policy, "all"), strict=True)) == pytest.approx(final, abs=2.5)
    assert final["wraps_before_an_argument"] < 9 and final["wraps_before_a_global"] < 9
    assert final["wraps_before_a_constant"] < 10
