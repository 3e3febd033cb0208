"""The host of the interactive channels, against the real compiler."""

import math
from pathlib import Path

import pytest

from regalloc_ml.decisions.answers import Mask, ModelError
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import MAX_PRIORITY, PRIORITY
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.llvm.channel import run_compiler
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.search.registry import resolve_policy

# More values live across the call than any target has callee-saved registers.
PRESSURE = (
    "void NAME(volatile long *p, void (*call)(void), int n) {"
    + "".join(f"long v{index} = p[{index}];" for index in range(40))
    + "while (n--) { call();"
    + "".join(f"p[{index}] = v{index} += v{index * 7 % 40};" for index in range(40))
    + "}}"
)


@pytest.fixture
def compile_with(llvm, tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.c").write_text(PRESSURE.replace("NAME", name) + "int last(int x) { return x; }")

    def compile_with(answerers, *arguments, **hooks):
        command = [str(llvm.clang), "-O2", "-S", "first.c", *arguments]
        return run_compiler(command, answerers, cwd=tmp_path, capture_output=True, **hooks)

    return compile_with


@pytest.mark.parametrize("target", TARGET_FLAGS)
def test_hooks_see_both_channels_of_every_source(compile_with, target):
    contexts, answers = [], []
    policy = resolve_policy("random:1")
    compilation = compile_with(
        policy,
        "second.c",
        *TARGET_FLAGS[target],
        on_context=contexts.append,
        on_answer=lambda *exchange: answers.append(exchange),
    )
    assert (compilation.status, compilation.modules, compilation.stderr) == (0, 2, b"")
    for channel in (EVICT, PRIORITY):
        seen = [context for context in contexts if context.channel == channel]
        assert [context[1:4] for context in seen] == [
            ("first", 0, 0),
            ("last", 0, 1),
            ("second", 1, 2),
            ("last", 1, 3),
        ]
        assert {context.signature for context in seen} == {llvm_signature(channel)}
        assert compilation.decisions[channel] == sum(item.context.channel == channel for item, _ in answers)

    # A fresh runner, as in the twin, repeats the answers of a later function.
    runner = policy.eviction_runner(llvm_signature(EVICT))
    second = [(item, answer) for item, answer in answers if item.context[:2] == (EVICT, "second")]
    assert second and [item.ordinal for item, _ in second] == list(range(len(second)))
    assert all(runner.choose(item.observation) == answer for item, answer in second)
    assert [item.context.run for item, _ in answers] == sorted(item.context.run for item, _ in answers)


def test_the_answers_shape_the_code(compile_with):
    def assembly(name):
        return compile_with(resolve_policy(name), "-o", "-").stdout

    assert assembly("random:1") == assembly("random:1")
    assert len({assembly(name) for name in ("heuristic", "random:1", "random:2")}) == 3


@pytest.mark.parametrize("wrong", ["masked", -1, 33, 2**70, 1.0, None])
def test_an_illegal_column_is_never_sent(compile_with, wrong, tmp_path):
    def answer(question):
        legal = Mask(question.context.signature).legal_columns(question.observation)
        return min(set(range(33)) - set(legal)) if wrong == "masked" else wrong

    with pytest.raises(ModelError, match=r"evict decision 0 of first: .*column"):
        compile_with({EVICT: answer})
    assert {path.suffix for path in tmp_path.iterdir()} == {".c"}


@pytest.mark.parametrize(("given", "sent"), [(-1, 0), (1e20, MAX_PRIORITY), (math.inf, MAX_PRIORITY)])
def test_priorities_saturate_before_they_are_sent(compile_with, given, sent):
    answers = set()
    compilation = compile_with({PRIORITY: lambda _: given}, on_answer=lambda _, answer: answers.add(answer))
    assert (compilation.status, answers) == (0, {sent})


def test_a_nan_priority_is_a_model_error(compile_with):
    with pytest.raises(ModelError, match=r"priority decision 0 of first: .*NaN"):
        compile_with({PRIORITY: lambda _: math.nan})


def test_no_descriptor_stays_open(compile_with):
    before = len(list(Path("/dev/fd").iterdir()))
    compile_with(resolve_policy("random"))
    with pytest.raises(ZeroDivisionError):
        compile_with({EVICT: lambda _: 1 // 0})
    assert len(list(Path("/dev/fd").iterdir())) == before
