"""Capture from end to end, with the real compiler and plugin."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from regalloc_ml.cli.main import main
from regalloc_ml.commands.capture import capture
from regalloc_ml.llvm.capture.inputs import list_jobs
from regalloc_ml.llvm.cpp.build import CAPTURE_VARIABLE, build_plugin
from regalloc_ml.llvm.jobs import OBJECT_NAME, compiler_command
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, Toolchain
from regalloc_ml.trace.files import read_origin

pytestmark = pytest.mark.llvm

PROGRAMS = sorted(
    path
    for path in (Path(__file__).parents[1] / "programs").iterdir()
    if path.suffix in (".c", ".cpp", ".ll")
)
SOURCE = "int triple(int x) { return 3 * x; }\nint twice(int x) { return 2 * x; }\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("a.c").write_text(SOURCE)


def listing(folder: str) -> list[str]:
    return sorted(os.listdir(folder))


@pytest.mark.parametrize("target", TARGET_FLAGS)
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_the_plugin_changes_no_object(llvm: Toolchain, tmp_path: Path, program: Path, target: str) -> None:
    triple = TARGET_FLAGS[target][0].replace("--target", "-mtriple")
    (job,), _ = list_jobs([program], [triple] if program.suffix == ".ll" else TARGET_FLAGS[target])
    raw = tmp_path / "raw"
    objects = []
    for plugin in (None, build_plugin(llvm)):
        command = compiler_command(job, llvm, tmp_path, plugin=plugin)
        subprocess.run(command, env={**os.environ, CAPTURE_VARIABLE: str(raw)}, check=True)
        objects.append((tmp_path / OBJECT_NAME).read_bytes())
    assert objects[0] == objects[1]
    assert (raw.exists() and raw.stat().st_size > 0) == (program.name != "empty_module.c")


def test_every_kind_of_file_is_captured(llvm: Toolchain) -> None:
    Path("in").mkdir()
    for name in ("c.c", "größe 'q\".cpp"):
        Path("in", name).write_text(SOURCE)
    subprocess.run([llvm.clang, "-O2", "-emit-llvm", "-S", "a.c", "-o", "in/text.ll"], check=True)
    subprocess.run([llvm.clang, "-O2", "-emit-llvm", "-c", "a.c", "-o", "in/bits.bc"], check=True)
    subprocess.run(
        [llvm.llc, "-stop-before=machine-scheduler", "in/text.ll", "-o", "in/machine.mir"], check=True
    )
    assert [(result.error, result.functions) for result in capture(["in"], "out")] == [("", 2)] * 5
    assert listing("out") == ["bits.trace", "c.trace", "größe 'q\".trace", "machine.trace", "text.trace"]
    origin = read_origin(Path("out/c.trace"))
    assert (origin["llvm_version"], origin["source"], origin["flags"]) == (llvm.version, "in/c.c", ["-O2"])


def test_an_empty_module_is_no_failure() -> None:
    Path("empty.c").write_text("")
    assert [(result.error, result.functions) for result in capture(["empty.c"], "out")] == [("", 0)]


def test_link_time_optimization_does_not_hide_the_allocator() -> None:
    assert capture(["a.c"], "out", ["-O2", "-flto=thin"])[0].functions == 2


def test_an_unsupported_target_is_refused() -> None:
    (result,) = capture(["a.c"], "out", ["--target=armv7-linux-gnueabihf"])
    assert "arm" in result.error and listing("out") == []


@pytest.mark.needs("llvm-objcopy")
def test_an_mlgo_corpus_is_captured(llvm: Toolchain) -> None:
    Path("corpus/lib").mkdir(parents=True)
    embed = ["-O2", "-Xclang", "-fembed-bitcode=all", "-MD", "-c", "a.c", "-o", "a.o"]
    subprocess.run([llvm.clang, *embed], check=True)
    sections = ["--dump-section=.llvmbc=corpus/lib/a.o.bc", "--dump-section=.llvmcmd=corpus/lib/a.o.cmd"]
    subprocess.run([llvm.llc.with_name("llvm-objcopy"), *sections, "a.o"], check=True)
    Path("corpus/corpus_description.json").write_text('{"has_thinlto": false, "modules": ["lib/a.o"]}')
    (result,) = capture(["corpus"], "out")
    assert (result.error, result.functions, listing("out")) == ("", 2, ["a.o.trace"])
    assert listing("corpus") == ["corpus_description.json", "lib"]


def test_a_failing_module_is_reported_and_the_rest_go_on(capsys: pytest.CaptureFixture[str]) -> None:
    Path("broken.c").write_text("int f(void) { return missing; }")
    assert main(["capture", "broken.c", "absent.c", "a.c", "--output", "out", "--json", "--", "-O1"]) == 1
    output, errors = capsys.readouterr()
    assert "broken.c: clang failed" in errors and "undeclared identifier 'missing'" in errors
    assert "absent.c: No such file" in errors and "2 functions of 1 module into out; 2 failed" in errors
    traces = {row["source"]: row["trace"] for row in map(json.loads, output.splitlines())}
    assert traces == {"absent.c": None, "broken.c": None, "a.c": "out/a.trace"}
    assert listing("out") == ["a.trace"]


def test_only_a_trace_of_the_same_source_is_replaced(monkeypatch: pytest.MonkeyPatch) -> None:
    Path("other").mkdir()
    Path("other/a.c").write_text(SOURCE)
    capture(["a.c"], "out")
    first = Path("out/a.trace").read_bytes()
    Path("out/a-2.trace").write_text("not ours")

    monkeypatch.chdir("other")
    for level in ("-O1", "-O3"):
        assert capture(["a.c"], "../out", [level])[0].trace == Path("../out/a-3.trace")
    assert read_origin(Path("../out/a-3.trace"))["flags"] == ["-O3"]
    assert Path("../out/a.trace").read_bytes() == first
    assert Path("../out/a-2.trace").read_text() == "not ours"


def test_ctrl_c_ends_the_compilers_and_leaves_nothing(llvm: Toolchain, tmp_path: Path) -> None:
    build_plugin(llvm)
    Path("scratch").mkdir()
    # The compiler waits for ever on this source.
    os.mkfifo("slow.c")
    command = [sys.executable, "-m", "regalloc_ml.cli", "capture", "slow.c", "--output", "out"]
    with subprocess.Popen(
        command,
        env={**os.environ, "TMPDIR": str(tmp_path / "scratch")},
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs, perhaps this test run, with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not list(Path("scratch").glob("regalloc-ml-*")) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20)[1] == "regalloc-ml: interrupted\n"
    assert (process.returncode, listing("out"), listing("scratch")) == (130, [], [])
    with pytest.raises(OSError, match="No such device"):  # Nothing reads the source any more.
        os.open("slow.c", os.O_WRONLY | os.O_NONBLOCK)
