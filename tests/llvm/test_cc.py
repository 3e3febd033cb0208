"""`regalloc-ml cc`, run as a build system runs it."""

import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cc_runs import HASH, PROGRAM, SOURCES, cc, launcher, outcome, run
from policy_samples import random_model
from processes import is_running, wait_until

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.logs.format import Header, header_line
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.policy.policy import FrozenPolicy


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test runs in its own folder, and must leave none of our temporary files."""
    folder = tmp_path / "scratch space"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.chdir(tmp_path)
    yield
    wait_until(lambda: not list(folder.glob("regalloc-ml*")))


def mock_clang(body):
    """A script that passes for clang; `$base` names its eviction channel."""
    path = Path("mock-clang").absolute()
    path.write_text(
        "#!/bin/sh\n"
        '[ "$1" = --version ] && exit\n'
        'for word; do case "$word" in -regalloc-evict-*) base="${word#*=}";; esac; done\n'
        f"{body}\n"
    )
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("version", ["22", pytest.param("19", marks=pytest.mark.needs("clang-19"))])
@pytest.mark.parametrize("policy", ["linear", "random:7"])
def test_a_real_program_computes_the_same(llvm, policy, version):
    clang = llvm.clang if version == "22" else "clang-19"
    arguments = [clang, "-O2", "-Werror", SOURCES / "interpreter.c", "-lm", "-o"]
    run(*arguments, "plain", check=True)
    assert outcome(cc(policy, *arguments, "steered")) == (0, "", "")
    assert run("./steered", check=True).stdout == run("./plain", check=True).stdout != ""
    assert policy == "linear" or Path("steered").read_bytes() != Path("plain").read_bytes()


def test_the_numpy_runner_gives_the_same_code(llvm, monkeypatch):
    save_policy(FrozenPolicy("", [random_model(EVICT), random_model(PRIORITY)]), Path("network"))
    results = []
    for engine in ("native", "numpy"):
        monkeypatch.setenv("REGALLOC_ML_RUNNER", engine)
        command = [llvm.clang, "-O2", "-S", HASH, "-o", "-"]
        results.append(
            run(
                *PROGRAM, "cc", "--verbose", "--route=channel", "--policy=network", "--", *command, check=True
            )
        )
        assert f"network (eviction: {engine}, priority: {engine}) made" in results[-1].stderr
    assert results[0].stdout == results[1].stdout != run(*command).stdout


def test_llc_from_standard_input_and_the_front_end_alone(llvm):
    module = run(llvm.clang, "-O2", "-S", "-emit-llvm", HASH, "-o", "-", check=True).stdout
    for command in ([llvm.llc], [llvm.clang, "-cc1", "-O2", "-S", "-x", "ir", "-o", "-"]):
        steered = cc("random", *command, input=module)
        assert (steered.returncode, steered.stderr) == (0, "")
        assert steered.stdout not in ("", run(*command, input=module).stdout)


@pytest.mark.needs("make")
def test_as_cc_for_a_parallel_make_with_a_cold_cache(llvm, tmp_path):
    names = ["hash", "parser", "compressor", "sparse"]
    Path("Makefile").write_text(
        f"VPATH = {SOURCES}\nCFLAGS = -O2 -Werror\nLDFLAGS = -Werror\nLDLIBS = -lm\nall: {' '.join(names)}\n"
        + "".join(f"{name}: {name}.o\n" for name in names)
    )
    compiler = shlex.join([*launcher("linear", "--route=channel"), str(llvm.clang)])
    variables = {"CC": compiler, "REGALLOC_ML_CACHE": str(tmp_path / "cache")}
    assert outcome(run("make", "-s", "-j4", env=os.environ | variables)) == (0, "", "")
    for name in names:
        run(llvm.clang, "-O1", SOURCES / f"{name}.c", "-lm", "-o", "plain", check=True)
        assert run(f"./{name}", check=True).stdout == run("./plain").stdout


@pytest.mark.needs("cmake")
def test_as_a_cmake_launcher(llvm):
    Path("CMakeLists.txt").write_text(
        f'cmake_minimum_required(VERSION 3.16)\nproject(sample C)\nadd_executable(hash "{HASH}")\n'
    )
    words = ";".join([*PROGRAM, "cc", "--policy", "random", "--verbose", "--"])
    settings = [f"-DCMAKE_C_COMPILER={llvm.clang}", f"-DCMAKE_C_COMPILER_LAUNCHER={words}"]
    run("cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Release", *settings, check=True)
    assert "route plugin: random served" in run("cmake", "--build", "build", "-j2", check=True).stderr
    run(llvm.clang, HASH, "-o", "plain", check=True)
    assert run("build/hash", check=True).stdout == run("./plain").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "--version",
        "-v",
        "-O2 -E good.c",
        "-O2 -O0 -S good.c -o -",
        "-S good.c -o -",
        "-O2 -fsyntax-only good.c",
        "-O2 -Werror good.o -o program",
        "-O2 -Werror good.unusual -o program",
        "-O2 -S -o - -- data.c",
        "-O2 -c bad.c",
        "-O2 -c missing.c",
        "-O2 -c good.c --target=unknown",
        "-O2 -c good.c -o",
    ],
)
def test_a_call_that_allocates_nothing_is_unchanged(llvm, arguments):
    for name, text in {"good": "int main() { return 0; }", "data": "int x = 1;", "bad": "int f( {"}.items():
        Path(f"{name}.c").write_text(text)
    run(llvm.clang, "-c", "good.c", check=True)
    shutil.copy("good.o", "good.unusual")
    command = [llvm.clang, *arguments.split()]
    assert outcome(cc("random", *command)) == outcome(run(*command))


def test_arguments_environment_descriptors_and_status_pass_through():
    clang = mock_clang(
        'shift $(($# - 3)); printf "<%s>" "$@" "$COLOUR" "$LC_CTYPE"; cat - "$FILE" >&2; exit 42'
    )
    Path("inherited").write_text(" and more")
    with open("inherited") as stream:
        environment = {
            name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH", "TMPDIR", "REGALLOC_ML_CACHE")
        }
        environment |= {"COLOUR": "blue", "FILE": f"/dev/fd/{stream.fileno()}"}
        options = {"env": environment, "input": "input", "pass_fds": [stream.fileno()]}
        result = cc("linear", clang, "-O2", "--help=x", "", "a 'b'.c", **options)
    assert outcome(result) == (42, "<--help=x><><a 'b'.c><blue><>", "input and more")


@pytest.mark.parametrize(
    "flags",
    [
        "-flto",
        "-flto=thin",
        "@flags",
        "-flto -ffat-lto-objects -fno-fat-lto-objects",
        "-mllvm -regalloc=basic",
        "-mllvm -regalloc -mllvm fast",
        "-mllvm=-regalloc=basic",
        "-mllvm -optimize-regalloc=false",
        "-mllvm --optimize-regalloc=0",
        "-mllvm -stop-before=greedy",
        "-fembed-bitcode",
        "-fembed-bitcode=bitcode",
        "-fembed-bitcode-marker",
        "-Xclang -fembed-bitcode=all",
        "-g -gcodeview",
    ],
)
def test_a_policy_without_effect_is_reported(llvm, flags):
    Path("flags").write_text("-g -flto")
    Path("f.c").write_text("int f(int x) { return x * x; }")
    command = [llvm.clang, "-O2", "-S", "f.c", "-o", "-", *flags.split()]
    # Any other route reaches the linker.
    result = cc("linear", *command, flags=["--route=channel"] if re.search("lto|@", flags) else [])
    assert (result.returncode, result.stdout) == (0, run(*command).stdout)
    assert "the policy linear has no effect: with -" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "-flto -ffat-lto-objects",
        "-mllvm -optimize-regalloc",
        "-fembed-bitcode=off",
        "-Xclang -fembed-bitcode=bitcode",
    ],
)
def test_a_policy_with_effect_gets_no_warning(llvm, flags):
    command = [llvm.clang, "-O2", "-S", HASH, "-o", "-", *flags.split()]
    result = cc("random", *command)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout not in ("", run(*command).stdout)


@pytest.mark.parametrize("target", ["wasm32", "nvptx64"])
def test_a_target_without_greedy_is_named(llvm, target):
    Path("f.c").write_text("int f(int x) { return x * x; }")
    clang = [llvm.clang, f"--target={target}", "-O2", "-S", "f.c"]
    run(*clang, "-emit-llvm", check=True)
    for command in (clang, [llvm.llc, "f.ll"]):
        result = cc("x86-64", *command)
        assert (result.returncode, result.stderr.count("\n")) == (0, 1)
        assert f"no effect: LLVM does not run the greedy allocator for {target}" in result.stderr


@pytest.mark.parametrize(
    "flags", ["-frecord-command-line", "-g -grecord-gcc-switches", "-frecord-gcc-switches --"]
)
def test_the_recorded_command_line_is_the_users(llvm, flags):
    command = [llvm.clang, "-O2", "-Werror", '-DTEXT="a $b"', "-S", "-o", "-", *flags.split(), HASH]
    steered, alone = cc("random", *command, check=True).stdout, run(*command).stdout
    records = [[line for line in text.splitlines() if "TEXT" in line] for text in (steered, alone)]
    assert steered != alone and records[0] == records[1] != []


def test_a_plan_matches_a_name_that_is_not_utf8(llvm):
    def write(values):
        lines = [f"%v{number} = load volatile i64, ptr %p" for number in range(values)] + [
            "call void @other()"
        ]
        lines += [f"store volatile i64 %v{number * 5 % values}, ptr %p" for number in range(2 * values)]
        header = (
            'target triple = "x86_64-linux"\ndeclare void @other()\ndefine void @"\\FF\\0A\\1B"(ptr %p) {'
        )
        Path("odd.ll").write_text("\n".join([header, *lines, "ret void }"]))

    write(9)
    run(*PROGRAM, "capture", "odd.ll", "--output", "traces", check=True)
    run(*PROGRAM, "tune", "traces", "--budget", "8", "--workers", "1", "--output", "plan", check=True)
    assert outcome(cc("plan", llvm.llc, "-O2", "odd.ll")) == (0, "", "")
    write(12)
    note = cc("plan", llvm.llc, "-O2", "odd.ll").stderr
    assert "\\x0a\\x1b)" in note and note.count("\n") == 1


def test_the_channel_refuses_a_feature_that_llvm_lacks(llvm):
    signature = (*llvm_signature(PRIORITY), TensorSpec("loop_depth", FLOAT, (1,)))
    save_policy(FrozenPolicy("", [random_model(PRIORITY, signature=signature)]), Path("deep"))
    result = cc("deep", llvm.clang, "-O2", "-c", HASH, flags=["--route=channel"])
    assert (result.returncode, Path("hash.o").exists()) == (1, False)
    assert "LLVM does not offer loop_depth" in result.stderr


def test_another_target_gets_a_note(llvm):
    save_policy(FrozenPolicy("", [random_model(PRIORITY)], "aarch64"), Path("arm"))
    Path("f.c").write_text("int f(int x) { return x; }")
    for target, note in (("aarch64", ""), ("riscv64", "trained for aarch64, not for riscv64")):
        clang = [llvm.clang, f"--target={target}-linux-gnu", "-O2", "-c", "f.c"]
        run(*clang, "-emit-llvm", check=True)
        run(*clang, "-emit-llvm", "-S", check=True)
        for command in (clang, [llvm.llc, "f.ll"], [llvm.llc, "f.bc"]):
            result = cc("arm", *command)
            assert result.returncode == 0
            assert note in result.stderr if note else not result.stderr


@pytest.mark.parametrize("body", ["exit 0", '[ -z "$base" ] || { echo Unknown argument >&2; exit 1; }'])
def test_a_compiler_without_the_channels_is_an_error(body):
    result = cc("linear", mock_clang(body), "-O2", "-c", "f.c")
    assert result.returncode == 1
    assert "does not open the register allocator's interactive channels" in result.stderr


@pytest.mark.parametrize(
    ("policy", "command", "message"),
    [
        ("linear", "true -O2 f.c", "true is neither clang nor llc"),
        ("linear", "./clang-0 -O2 f.c", "cannot run ./clang-0: No such file"),
        ("linear", "clang -O2 f.c -mllvm -regalloc-enable-advisor=default", "conflicts with the policy"),
        ("liner", "clang -O2 f.c", "unknown policy 'liner'"),
        ("", "clang -O2 f.c", "the policy's name is empty"),
        ("linear", "", "cc needs `--`"),
    ],
)
def test_mistakes_get_one_message(policy, command, message):
    result = cc(policy, *command.split())
    assert result.returncode > 0
    assert message in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (b"noise\n", "evict channel is not as expected"),
        (header_line(Header(llvm_signature(EVICT))), "does not take one int64_t"),
    ],
)
def test_a_foreign_stream_stops_the_compiler(stream, message):
    Path("stream").write_bytes(stream)
    result = cc("linear", mock_clang('cat stream > "$base.out"; sleep 1000'), "-O2", "f.c")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_crash_passes_through_and_leaves_no_child():
    clang = mock_clang('sleep 1000 & echo $!; printf \'{"feat\' > "$base.out"; kill -s SEGV $$')
    result = cc(
        "linear", clang, "-O2", "f.c", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    )
    assert (result.returncode, result.stderr) == (-signal.SIGSEGV, "")
    wait_until(lambda: not is_running(int(result.stdout)))


def test_a_crash_of_the_real_compiler_passes_through(llvm):
    Path("crash.c").write_text("#pragma clang __debug crash\n")
    command = [llvm.clang, "-O2", "-fno-crash-diagnostics", "-c", HASH, "crash.c"]
    result = cc("random", *command)
    assert result.returncode == run(*command).returncode != 0
    assert "Stack dump" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupt_leaves_no_process(number):
    # Only one case waits out the time that a compiler is given to end by itself.
    stubborn = "trap '' HUP TERM; " if number == signal.SIGTERM else ""
    clang = mock_clang(f'{stubborn}sleep 1000 & sleep 0.2; echo $$ $!; read answer < "$base.in"')

    def as_in_the_foreground():
        for ignored in (signal.SIGINT, signal.SIGHUP):
            signal.signal(ignored, signal.SIG_DFL)

    with subprocess.Popen(
        [*launcher("linear"), clang, "-O2", "f.c"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=as_in_the_foreground,
    ) as process:
        pids = process.stdout.readline().split()
        assert len(pids) == 2
        process.send_signal(number)
        assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == -number
    wait_until(lambda: not any(is_running(int(pid)) for pid in pids))


def test_start_up_imports_nothing_heavy(llvm):
    variables = {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = cc("linear", llvm.clang, "-O2", "-c", HASH, env=os.environ | variables, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "regalloc_ml.llvm.apply.host" in modules
    assert not modules & {"numpy", "gin", "rich", "tensorflow"}


@pytest.mark.parametrize(
    ("command", "allocates", "obstacle"),
    [
        ("clang -O2 -c a.c -MD -MF a.d", True, False),
        ("clang -O0 -Os a.cpp b.o", True, False),
        ("clang -O2 -x c -", True, False),
        ("ccache /opt/aarch64-linux-gnu-clang++-22 -O2 -flto -fno-lto a.cc", True, False),
        ("clang -O2 -I -E -o -M a.c", True, False),
        ("clang -O2 -flto a.o libb.so.1 -o a", False, False),
        ("clang -O2 -flto -ffat-lto-objects a.c -o a", False, False),
        ("clang -O2 -c a.o -fthinlto-index=a.o.thinlto.bc", True, False),
        ("clang -O2 -c a.c -mllvm -regalloc=fast -mllvm -regalloc=greedy", True, False),
        ("llc-22 -run-pass regallocbasic a.mir", True, True),
        ("clang -O2 -flto -E a.c", False, False),
        ("clang -O2 -Xclang -emit-llvm -S a.c", False, False),
        ("llc-22 -O=0 a.ll", False, False),
    ],
)
def test_what_a_command_does(command, allocates, obstacle):
    invocation = Invocation(command.split())
    assert (invocation.may_allocate, bool(invocation.obstacle)) == (allocates, obstacle)
    assert invocation.kind == ("llc" if "llc" in command else "clang")
