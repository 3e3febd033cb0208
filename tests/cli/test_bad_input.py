"""Mistakes, odd files and a hostile machine, as a user meets them on the command line."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import gin
import pytest

from regalloc_ml.cli.main import main
from regalloc_ml.commands.capture import capture
from regalloc_ml.llvm.cpp.build import build_plugin
from regalloc_ml.llvm.jobs import TRUST_VARIABLE, Job, failure_message
from regalloc_ml.support.files import atomic_write, bundled
from regalloc_ml.trace.files import read_trace, write_trace

FIXTURES = Path(__file__).parents[1] / "fixtures"
HASH = str(bundled("traces") / "x86-64" / "hash.trace")
PROGRAM = [sys.executable, "-m", "regalloc_ml.cli"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.c").write_text("int triple(int x) { return 3 * x; }\n")
    Path("empty").mkdir()
    Path("empty.log").touch()
    yield
    gin.clear_config()


def scores(capsys, *words):
    try:
        assert main(["allocate", "--json", "--workers=1", *words]) == 0
    finally:
        gin.clear_config()
    return [json.loads(line)["score"] for line in capsys.readouterr().out.splitlines()]


def binding(text):
    return ["allocate", HASH, f"--gin_param={text}"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["allocate", "a.c"], "a.c: cannot read the trace: it is not a trace file; `regalloc-ml capture`"),
        (["allocate", "--policy=a.c"], "a.c is not a policy"),
        (["allocate", "--policy=" + "x" * 300], "unknown policy"),
        (["allocate", "--workers=two"], "--workers=two: it is not a whole number"),
        (["capture", "a.c", "-o", "out", "-O2"], "the compiler's flags go after `--`"),
        (["compare", "--csv=out", "--markdown=./out"], "--csv and --markdown name the same file"),
        (["log", "empty.log"], "empty.log: the log is empty"),
        (["log", str(FIXTURES / "log-v1.evict.log"), "--function=nobody"], "no function named nobody"),
        (binding("Options.register_limit = six"), "'six' is not a value; put text in quotes"),
        (binding("Options.register_limit = %LIMIT"), "the macro %LIMIT, which is not defined"),
        (binding("Options.register_limit = @Options()"), "bindings of Options refer to themselves"),
        (binding("typo/Options.register_limit = 8"), "typo/Options have no effect"),
        (binding("Options.hint_split_threshold = 2000000000"), "hint_split_threshold must be at most 100"),
        (binding("Options.interference_cutoff = 0"), "interference_cutoff must be at least 1"),
    ],
)
def test_a_mistake_is_one_line(capsys, words, message):
    assert main(words) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_defined_macro_is_no_mistake(capsys):
    through_macro = scores(capsys, HASH, "--gin_param=Options.register_limit = %N", "--gin_param=N = 9")
    assert (
        through_macro
        == scores(capsys, HASH, "--gin_param=Options.register_limit = 9")
        != scores(capsys, HASH)
    )


@pytest.mark.llvm
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-I"], "the compiler flag -I needs a value"),
        (["--version"], "clang compiles nothing"),
        (["--target=i386-linux-gnu"], "captures x86-64, AArch64 and RISC-V 64, not i386"),
    ],
)
def test_flags_that_give_no_trace_are_a_short_error(flags, message):
    (result,) = capture(["a.c"], "out", flags)
    assert message in result.error and len(result.error.splitlines()) <= 2
    assert not list(Path().glob("out/*"))


@pytest.mark.llvm
def test_too_few_registers_for_an_indirect_call_blames_the_limit(capsys):
    Path("a.c").write_text("long f(long (*g)(int, ...)) { return g(1, 2, 3, 4, 5, 6); }")
    capture(["a.c"], "out", ["--target=x86_64-linux-gnu"])
    assert main(["allocate", "out", "--workers=1", "--gin_param=Options.register_limit = 6"]) == 1
    message = capsys.readouterr().err
    assert "f: ran out of GR64" in message and "register_limit = 6" in message


@pytest.mark.parametrize("command", [["allocate"], ["compare", "--policy=linear"], ["collect", "-o", "logs"]])
def test_places_without_traces_do_not_stop_the_rest(capsys, command):
    assert main([*command, "missing.trace", "empty", HASH, "--json", "--workers=1"]) == 1
    output, messages = capsys.readouterr()
    assert "missing.trace: no such file" in messages and "empty: no .trace files" in messages
    assert output


def test_the_files_that_macos_adds_to_an_archive_are_passed_over(capsys):
    shutil.copy(HASH, "empty")
    Path("empty/._hash.trace").write_bytes(b"\0\5\26\7")
    assert scores(capsys, "empty") == scores(capsys, HASH)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("source", ["policy-v1/policy.json", "plan-v1/plan.json", None])
def test_files_as_windows_saves_them(capsys, source, encoding):
    text = (FIXTURES / source).read_text() if source else "# größe\nOptions.register_limit = \\\n 9\n"
    path, flag = Path(Path(source or "own.gin").name), "--policy" if source else "--gin_file"
    results = []
    for saved in (text.encode(), text.replace("\n", "\r\n").encode(encoding)):
        path.write_bytes(saved)
        results.append(scores(capsys, str(FIXTURES / "trace-v1.trace"), f"{flag}={path}"))
    assert results[0] == results[1] != scores(capsys, str(FIXTURES / "trace-v1.trace"))


@pytest.mark.llvm
def test_a_gcc_database_with_accents_in_an_ascii_locale():
    # GCC before 14 accepts the implicit declaration, and neither its profile nor this option means anything to clang.
    Path("größe.c").write_text("int f(void) { return undeclared(); }")
    entry = {"file": "größe.c", "command": "gcc -O2 -fprofile-use=x.gcda -Wa,-adhln -c größe.c"}
    Path("compile_commands.json").write_text(json.dumps([entry]), encoding="utf-16")
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for words in (["capture", "compile_commands.json", "-o", "größe"], ["allocate", "größe"]):
        subprocess.run([*PROGRAM, *words], env=environment, check=True, capture_output=True)


@pytest.mark.llvm
def test_a_build_with_control_flow_integrity_is_captured():
    assert capture(["a.c"], "out", ["-flto", "-fvisibility=hidden", "-fsanitize=cfi"])[0].functions == 1


def test_names_do_not_reach_the_terminal_as_commands(capsys):
    shutil.copy(HASH, "empty/\x1b[2J[bold].trace")
    Path("empty/\x1b[31m.trace").touch()
    assert main(["allocate", "empty", "--workers=1"]) == 1
    output, messages = capsys.readouterr()
    assert "\x1b" not in output + messages and "\\x1b[31m.trace" in messages


@pytest.mark.llvm
@pytest.mark.parametrize(
    "flags", [["-fplugin=x.so"], ["-Xclang", "-load"], ["-Wp,-load,x.so"], ["@x"], ["-Bx"]]
)
def test_a_trace_cannot_make_the_compiler_load_code_unasked(capsys, monkeypatch, flags):
    (result,) = capture(["a.c"], "out")
    trace = read_trace(result.trace)
    trace.origin["flags"] += flags
    write_trace(trace, result.trace)
    for trusts in ("", "1"):
        monkeypatch.setenv(TRUST_VARIABLE, trusts)
        main(["fidelity", "out", "--policy=heuristic", "--workers=1"])
        assert (f"captured with {flags[-1]}" in capsys.readouterr().err) != bool(trusts)


def run_on_a_small_disk(*words, room):
    return subprocess.run(
        [*PROGRAM, *words],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )


def test_a_full_disk_names_the_output_and_keeps_the_old_files():
    words = ["collect", HASH, "-o", "logs", "--policy=heuristic", "--overwrite", "--workers=1"]
    assert main(words) == 0
    before = {path: path.read_bytes() for path in Path("logs").glob("*.log")}
    run = run_on_a_small_disk(*words, "--policy=random", room=4096)
    assert run.returncode == 1 and "Traceback" not in run.stderr
    assert "logs/hash.evict.log: File too large" in run.stderr
    assert {path: path.read_bytes() for path in before} == before
    assert not list(Path("logs").glob(".*partial"))


def test_a_write_that_fails_names_the_file_and_not_its_scratch_name():
    with pytest.raises(OSError, match=r"No space left on device: 'a\.c'"), atomic_write(Path("a.c")):
        Path("/dev/full").write_text("more")
    with (
        pytest.raises(OSError, match=r"No such file or directory: 'gone/a\.c'"),
        atomic_write(Path("gone/a.c")),
    ):
        pass
    assert "triple" in Path("a.c").read_text()


def test_a_full_standard_output_is_one_line():
    with open("/dev/full", "w") as full:
        command = [*PROGRAM, "log", str(FIXTURES / "log-v1.evict.log")]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1 and "standard output" in line and "No space left on device" in line


def test_a_compiler_that_had_no_room_for_its_message_is_explained(monkeypatch, tmp_path):
    job = Job("clang", "a.c", (), tmp_path)
    assert failure_message(job, 1, b"", tmp_path) == "clang failed"
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=0))
    assert "no space left" in failure_message(job, 1, b"", tmp_path)


@pytest.mark.parametrize("closed", [1, 2])
def test_a_closed_stream_is_no_error(closed):
    command = [*PROGRAM, "allocate", HASH, "--workers=1"]
    assert subprocess.run(command, preexec_fn=lambda: os.close(closed)).returncode == 0


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(Path("pipe")) as stream:
            stream.write(b"through")
        assert reader.read() == b"through" and Path("pipe").is_fifo()


def test_concurrent_first_uses_of_a_policy_build_it_once_and_privately(tmp_path):
    Path("bin").mkdir()
    Path("bin/cc").write_text(f'#!/bin/sh\necho call >> "{tmp_path}/calls"\nexec {shutil.which("cc")} "$@"\n')
    Path("bin/cc").chmod(0o755)
    environment = {
        **os.environ,
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "REGALLOC_ML_CACHE": "relative",
        "REGALLOC_ML_RUNNER": "native",
    }
    command = [*PROGRAM, "allocate", HASH, "--policy=linear", "--workers=1"]
    runs = [subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, umask=0) for _ in range(3)]
    assert [run.wait() for run in runs] == [0] * 3
    assert Path("calls").read_text() == "call\n"
    (library,) = Path("relative/policies").glob("*.so")
    assert [path.stat().st_mode & 0o077 for path in (library, library.parent, Path("relative"))] == [0] * 3


def has_reader(fifo):
    try:
        # Kept open, or the reader would see the end of its file.
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return None


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_during_fidelity_ends_the_compilers(llvm, tmp_path, workers):
    build_plugin(llvm)
    capture(["a.c"], "out")
    # The compiler now waits for ever on the trace's source.
    os.unlink("a.c")
    os.mkfifo("a.c")
    with subprocess.Popen(
        [*PROGRAM, "fidelity", "out", f"--workers={workers}"],
        env={**os.environ, "TMPDIR": str(tmp_path / "empty")},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while (source := has_reader("a.c")) is None and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=20)[1] == "regalloc-ml: interrupted\n"
    assert process.returncode == 130
    deadline = time.monotonic() + 20
    with contextlib.suppress(BrokenPipeError):
        while os.write(source, b"\n") and time.monotonic() < deadline:
            time.sleep(0.05)
    os.close(source)
    while os.listdir("empty") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert time.monotonic() < deadline
