"""One run at a time in a folder, and outputs that are checked before the work."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from episode_samples import PARSER
from processes import ending, running, wait_until

from regalloc_ml import RegallocError, capture, collect, read_trace, resolve_policy, tune
from regalloc_ml.cli.main import main
from regalloc_ml.llvm.capture import trace_folder
from regalloc_ml.plan.storage import load_plan, save_plan
from regalloc_ml.policy.frozen import save_policy
from regalloc_ml.support.outputs import claim_folder
from regalloc_ml.trace.module import StoredFunction
from regalloc_ml.training.run_folder import RunFolder


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(folder):
    pytest.importorskip("tensorflow")
    from regalloc_ml.commands.export import export

    export("linear", folder, traces=[PARSER], overwrite=True)


def train(folder):
    RunFolder(Path(folder)).check({})


WRITERS = {
    "tune": lambda folder: tune(PARSER, folder, 0, workers=1),
    "collect": lambda folder: collect(PARSER, folder, "heuristic", workers=1),
    "train": train,
    "export": export,
}


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(StoredFunction, "decode", lambda _: pytest.fail("the work has begun"))


@pytest.mark.parametrize("command", WRITERS)
def test_a_folder_in_use_is_refused_before_the_work(no_work, command):
    Path("out").mkdir()
    Path("link").symlink_to("out")
    with claim_folder(Path("out")), pytest.raises(RegallocError, match="another process is writing to link"):
        WRITERS[command]("link")
    assert os.listdir("out") == []


def test_a_second_run_is_refused_until_the_first_is_killed():
    with running("tune", PARSER, "--budget=1000000000", "--workers=2", "-o", "plan") as first:
        # Its workers, which must not keep the lock alive, start after it has taken it.
        children = Path(f"/proc/{first.pid}/task/{first.pid}/children")
        wait_until(lambda: children.read_text() if children.exists() else list(Path().glob("plan/.*lock")))
        with running("tune", PARSER, "--budget=0", "-o", "plan") as second:
            status, messages = ending(second)
        assert status == 1 and "another process is writing to plan" in messages
        first.kill()
        assert ending(first)[0] == -signal.SIGKILL
    Path(f"plan/.{first.pid}-0123456789ab.partial").touch()
    tune(PARSER, "plan", 0, workers=1)
    assert sorted(path.suffix for path in Path("plan").iterdir()) == [".json", ".table", ".table"]
    assert len(load_plan(Path("plan"))) == len(read_trace(PARSER))


def test_the_lock_excludes_while_its_file_comes_and_goes():
    script = (
        "from pathlib import Path\n"
        "from regalloc_ml.support.outputs import claim_folder\n"
        "for _ in range(100):\n"
        "    with claim_folder(Path(), 600):\n"
        "        Path('count').write_text(str(int(Path('count').read_text()) + 1))\n"
    )
    Path("count").write_text("0")
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert Path("count").read_text() == "400"


@pytest.mark.parametrize(
    ("other", "flag", "names"),
    [
        ("b/util.c", "-O2", ["util", "util-2"]),
        ("a/util.c", "-O1", ["util", "util-2"]),
        ("a/util.c", "-O2", ["util"]),
    ],
)
def test_captures_at_the_same_time_keep_both_traces(llvm, monkeypatch, other, flag, names):
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "util.c").write_text(f"int {folder}(int x) {{ return x + 1; }}")
    write = trace_folder.TraceFolder.write

    def overtaken(*arguments):
        monkeypatch.setattr(trace_folder.TraceFolder, "write", write)
        assert capture([other], "out", [flag])[0].trace == Path("out/util.trace")
        return write(*arguments)

    monkeypatch.setattr(trace_folder.TraceFolder, "write", overtaken)
    (result,) = capture(["a/util.c"], "out", ["-O2"])
    assert sorted(os.listdir("out")) == sorted(f"{name}.trace" for name in names)
    trace = read_trace(result.trace)
    assert (trace.module, trace.origin["source"], trace.origin["flags"]) == (names[-1], "a/util.c", ["-O2"])
    assert read_trace("out/util.trace").origin["source"] == other


def test_many_captures_share_a_folder_as_under_make(llvm):
    sources = [Path(f"part{number}/util.c") for number in range(6)]
    for source in sources:
        source.parent.mkdir()
        source.write_text(f"int {source.parent}(int x) {{ return x + 1; }}")
    for _ in range(2):
        with ThreadPoolExecutor(len(sources)) as pool:
            results = list(pool.map(lambda source: capture([source], "out", progress=False)[0], sources))
        assert [read_trace(each.trace).stored[0].name for each in results] == [
            each.parent.name for each in sources
        ]
        assert len(os.listdir("out")) == len(sources)


# Not even root can write to /proc.
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
class TestUnwritable:
    @pytest.mark.parametrize("folder", ["/proc", "/proc/new/out", "file/out", "x" * 300])
    @pytest.mark.parametrize("command", WRITERS)
    def test_a_folder_is_refused_before_the_work(self, no_work, command, folder):
        Path("file").touch()
        with pytest.raises(RegallocError, match=f"cannot write to the output {folder}"):
            WRITERS[command](folder)

    def test_capture_compiles_nothing(self, llvm):
        Path("a.c").touch()
        with pytest.raises(RegallocError, match="cannot write to the output /proc"):
            capture(["a.c"], "/proc")

    @pytest.mark.parametrize(
        "words",
        [
            ["compare", "--workers=1", "--csv=/proc/scores.csv"],
            ["compare", "--workers=1", "--html=/proc/report.html"],
            ["explain", "--function=main", "--output=/proc/picture.svg"],
        ],
    )
    def test_a_file_is_refused_before_the_work(self, no_work, capsys, words):
        assert main([*words, str(PARSER)]) == 1
        assert capsys.readouterr().err.startswith("regalloc-ml: cannot write /proc/")


def test_a_run_that_fails_leaves_no_new_folder():
    with pytest.raises(RegallocError, match="no such file"):
        tune(["missing.trace"], "new/plan")
    assert os.listdir() == []


@pytest.mark.parametrize(
    "write", [export, train, lambda folder: save_policy(resolve_policy("linear"), folder)]
)
def test_a_policy_is_not_put_where_a_plan_would_hide_it(no_work, write):
    save_plan([], Path("plan"))
    with pytest.raises(RegallocError, match="plan holds a plan"):
        write(Path("plan"))
    assert sorted(path.suffix for path in Path("plan").iterdir()) == [".json", ".table", ".table"]


@pytest.mark.parametrize(
    ("file", "content"), [("policy.json", "a frozen policy"), ("run.json", "a training run")]
)
def test_a_plan_is_not_put_where_it_would_hide_a_policy(no_work, file, content):
    Path(file).write_text("{}")
    for write in (WRITERS["tune"], lambda folder: save_plan([], folder)):
        with pytest.raises(RegallocError, match=f"holds {content}"):
            write(Path())
    assert os.listdir() == [file]


def test_a_run_that_moved_on_while_the_corpus_was_read_is_refused():
    run = RunFolder(Path("run"))
    assert run.latest() is None
    with RunFolder(Path("run")).claimed({}, ""):
        Path("run/checkpoints/round-000001").mkdir(parents=True)
    with pytest.raises(RegallocError, match="has trained in run meanwhile"), run.claimed({}, ""):
        pass
