"""Seeded programs that put LLVM's rarer features under register pressure."""

import random

_DECLARATIONS = """
declare void @poll()
declare void @use(i64)
declare i32 @personality(...)
declare void @llvm.experimental.stackmap(i64, i32, ...)
declare i64 @llvm.experimental.patchpoint.i64(i64, i32, ptr, i32, ...)
declare token @llvm.experimental.gc.statepoint.p0(i64, i32, ptr, i32, i32, ...)
declare ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token, i32, i32)
"""
_REFERENCE = "ptr addrspace(1)"


def _recording_function(name, draw):
    """A loop whose stack maps, patch points and statepoints record more values than there are registers."""
    values = [f"%a{number}" for number in range(10)]
    lines = []
    for number in range(draw.randrange(4, 36)):
        values.append(f"%v{number}")
        lines.append(f"{values[-1]} = load volatile i64, ptr %p")
    references = [f"%r{number}" for number in range(draw.randrange(1, 12))]
    lines += [f"{reference} = load volatile {_REFERENCE}, ptr %p" for reference in references]
    lines += ["br label %loop", "loop:"]
    for step in range(draw.randrange(1, 5)):
        recorded = ", ".join(
            f"i64 {value}" for value in draw.choices(values, k=draw.randrange(1, len(values)))
        )
        kind = draw.choice(["stack map", "patch point", "statepoint"])
        if kind == "stack map":
            lines.append(f"call void (i64, i32, ...) @llvm.experimental.stackmap(i64 1, i32 0, {recorded})")
        elif kind == "patch point":
            lines.append(
                f"%s{step} = call anyregcc i64 (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.i64"
                f"(i64 2, i32 32, ptr null, i32 1, {recorded})"
            )
            values.append(f"%s{step}")
        else:
            lines.append(f'call void @poll() ["deopt"({recorded})]')
        lines.append(f"call void @use(i64 {draw.choice(values)})")
    lines += ["%again = load volatile i1, ptr %p", "br i1 %again, label %loop, label %collect", "collect:"]

    live = ", ".join(f"{_REFERENCE} {reference}" for reference in references)
    lines.append(
        "%normal = invoke token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0"
        f'(i64 0, i32 0, ptr elementtype(void ()) @poll, i32 0, i32 0, i32 0, i32 0) ["gc-live"({live})]'
        " to label %after.normal unwind label %after.thrown"
    )
    for token in ("normal", "thrown"):
        lines += [f"after.{token}:", *(["%thrown = landingpad token cleanup"] if token == "thrown" else [])]
        for number in range(len(references)):
            lines.append(
                f"%{token}{number} = call {_REFERENCE} @llvm.experimental.gc.relocate.p1"
                f"(token %{token}, i32 {number}, i32 {number})"
            )
        lines += [f"call void @use(i64 {value})" for value in draw.sample(values, 3)]
        lines += [f"store volatile i8 0, {_REFERENCE} %{token}{number}" for number in range(len(references))]
        lines.append("ret void")
    arguments = ", ".join(f"i64 {value}" for value in values[:10])
    header = (
        f'define void @{name}(ptr %p, {arguments}) gc "statepoint-example" personality ptr @personality {{'
    )
    return "\n".join([header, *lines, "}"])


def stack_maps(count, seed=0):
    draw = random.Random(seed)
    return _DECLARATIONS + "\n".join(_recording_function(f"record{number}", draw) for number in range(count))


def memory_alternatives(count, seed=0):
    """MIR for x86-64, since instruction selection gives every `rm` operand its memory at once."""
    draw = random.Random(seed)
    general = {"use": 9, "def": 10}
    documents = []
    for number in range(count):
        total = draw.randrange(10, 24)
        lines = ["%100:gr64 = COPY $rdi"]
        lines += [f"%{value}:gr64 = MOV64rm %100, 1, $noreg, 0, $noreg" for value in range(total)]
        for _ in range(3):
            result, *inputs = draw.sample(range(total), draw.randrange(3, total))
            # Bit 30 of an operand's description lets it be in memory.
            operands = [f"{general['def'] | 1 << 30}, def %{result}"]
            operands += [f"{general['use'] | 1 << 30}, %{value}" for value in inputs]
            lines.append(f'INLINEASM &"", 1, {", ".join(operands)}')
        lines += [f"MOV64mr %100, 1, $noreg, 0, $noreg, %{value}" for value in range(total)]
        body = "".join(f"    {line}\n" for line in [*lines, "RET 0"])
        documents.append(
            f"---\nname: mix{number}\ntracksRegLiveness: true\nbody: |\n  bb.0:\n    liveins: $rdi\n{body}...\n"
        )
    return "".join(documents)


def predicated_vectors(count):
    """Values with several definitions from one source, so that SVE hints at its register more than once."""
    lines = [
        "#include <arm_sve.h>",
        "void rotate(float *p, long rounds, int *kinds) {",
        "svbool_t all = svptrue_b32();",
    ]
    lines += [f"svfloat32_t v{number} = svld1_vnum(all, p, {number});" for number in range(count)]
    lines.append("while (rounds--) {")
    for number in range(count):
        source = f"v{(number + 1) % count}"
        if number % 4:
            lines.append(f"v{number} = svmin_x(all, {source}, v{(number + 7) % count});")
            continue
        lines.append("switch (*kinds++) {")
        for label, operation in {
            "case 0": "neg",
            "case 1": "abs",
            "case 2": "sqrt",
            "default": "rinta",
        }.items():
            lines.append(f"{label}: v{number} = sv{operation}_x(all, {source}); break;")
        lines.append("}")
    lines += ["}", *(f"svst1_vnum(all, p, {number}, v{number});" for number in range(count)), "}"]
    return "\n".join(lines)


def transposed_tuples(count, seed=0):
    """SME loads whose parts are gathered across the tuples."""
    draw = random.Random(seed)
    lines = ["#include <arm_sme.h>"]
    for number in range(count):
        size, groups = draw.choice([2, 4]), draw.randrange(1, 4)
        lines.append(f"void transpose{number}(int *p, long stride, long rounds) __arm_streaming {{")
        lines += [
            "svcount_t all = svptrue_c32();",
            "svint32_t floor = svdup_s32(3);",
            "for (; rounds--; p++) {",
        ]
        lines += [
            f"svint32x{size}_t t{at} = svld1_x{size}(all, p + {at} * stride);" for at in range(size * groups)
        ]
        for at in draw.sample(range(size * groups), size * groups):
            group, part = divmod(at, size)
            parts = ", ".join(f"svget{size}(t{group * size + each}, {part})" for each in range(size))
            lines.append(f"svst1(all, p - {at + 1} * stride, svmax(svcreate{size}({parts}), floor));")
        lines.append("}}")
    return "\n".join(lines)
