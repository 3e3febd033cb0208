"""What `measure` takes for doing the same: processes that fail, files, and standard input."""

import hashlib
import os
import subprocess
import sys

import pytest

import regalloc_ml as ra
from regalloc_ml.commands.measure import equivalence, watch
from regalloc_ml.commands.measure import measure as measuring

CRASH = "sh -c 'echo 1; kill -SEGV $$'"
FAIL = "sh -c 'echo 1; exit 3'"


@pytest.fixture
def measure(tmp_path):
    return lambda *commands, **options: ra.measure(*commands, pairs=6, count=False, cwd=tmp_path, **options)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (f"{CRASH} | cat", "Segmentation fault"),
        (f"{CRASH}; true", "Segmentation fault"),
        (f"echo $({CRASH})", "Segmentation fault"),
        (f"{CRASH} & wait", "Segmentation fault"),
        (f"{FAIL} | cat", "with status 3"),
        ("(echo 1; exit 3) | cat", "with status 3"),
        ("sh script", "only in it, .* with status 3"),
        ("echo 1; no-such-program | cat", "with status 127"),
        ("sh -c 'echo 1; kill -KILL $$' | cat", "Killed"),
        (f"if [ -d seen ]; then {CRASH} | cat; else echo 1; mkdir seen; fi", "Segmentation fault"),
    ],
)
def test_a_failure_that_the_shell_hides_is_an_error(measure, tmp_path, candidate, cause, check):
    (tmp_path / "script").write_text(f"{FAIL} | cat\n")
    with pytest.raises(ra.RegallocError, match=cause):
        measure("echo 1", candidate, check=check)


@pytest.mark.parametrize(
    ("baseline", "candidate", "cause"),
    [
        (f"{FAIL} | cat", f"{FAIL} | cat", "with status 3"),
        ("./missing | cat", "./missing | cat", "with status 127"),
        ("/dev/null | cat", "/dev/null | cat", "with status 126"),
        (f"{FAIL}; true", "echo 1", "only in the baseline, .* with status 3"),
        ("echo 1", "echo 1; sleep 1000 &", r"leaves .*sleep running"),
    ],
)
def test_other_ends_that_spoil_a_measurement(measure, monkeypatch, baseline, candidate, cause):
    monkeypatch.setattr(watch, "PATIENCE_SECONDS", 0.5)
    with pytest.raises(ra.RegallocError, match=cause):
        measure(baseline, candidate)


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ("echo y", "yes | head -n 1"),
        ("echo y", "(trap '' PIPE; exec yes) | head -n 1"),
        ("echo 0", "echo a | grep b | wc -l"),
        (f"{FAIL} || true", f"({FAIL} || true) | cat"),
        ("mkdir out; echo 1", "mkdir out; echo 1"),
        ("echo 1", "(sleep 0.01; echo 1) &"),
        ("echo 1", "sh -c 'kill -STOP $$; echo 1' & while kill -CONT $!; do sleep 0.01; done"),
    ],
)
def test_failures_on_purpose_are_no_errors(measure, baseline, candidate):
    assert measure(baseline, candidate).same_output


@pytest.mark.parametrize(
    ("baseline", "candidate", "cause"),
    [
        ("echo 1 > out", "echo 2 > out", "does not leave in .*/out what"),
        ("echo 1 >> out", "echo 2 >> out", "does not leave in .*/out what"),
        ("echo 1 > ../out", "cd ..; echo 2 > out", "does not leave in .*/out what"),
        ("echo 1 > a; mv a out", "echo 2 > a; mv a out", "does not leave in .*/out what"),
        ("echo 1 1<> old", "echo 2 1<> old", "does not leave in .*/old what"),
        ("ln -sf a out", "ln -sf b out", "does not leave in .*/out what"),
        ("rm -rf d; mkdir e; echo 1 > e/f; mv e d", "rm -rf d; mkdir e; echo 2 > e/f; mv e d", "d/f what"),
        ("echo 1 > a", "echo 2 > b", "writes no file like the baseline's .*/a"),
        ("echo 1 > out", "true", "writes no file like"),
        ("true", "echo 1 > out", "writes .*/out, unlike"),
        ("rm -f old", "true", "does not delete .*/old"),
        ("true", "rm -f old", "deletes .*/old"),
        ("echo 1 > out", "echo $$ > out", "does not leave in .*/out what"),
        ("echo $$ > log; echo 1 > out", "echo $$ > log; echo 2 > out", "does not leave in .*/out what"),
        ("echo 1 > out", "echo 1 > out; [ -d seen ] && echo 2 > out; mkdir -p seen", "now and then.*/out"),
    ],
)
def test_commands_that_leave_other_files_differ(tmp_path, baseline, candidate, cause):
    (tmp_path / "cwd").mkdir()
    (tmp_path / "cwd/old").write_text("old")
    with pytest.raises(ra.RegallocError, match=cause):
        ra.measure(f"echo; {baseline}", f"echo; {candidate}", pairs=6, count=False, cwd=tmp_path / "cwd")


@pytest.mark.parametrize(
    ("baseline", "candidate", "compared", "uncompared"),
    [
        ("echo 1 > out", "echo 1 > t; rm -f out; cp t out; rm t", ["out"], []),
        ("echo 1 > out", "d=$(mktemp -d); echo 1 > $d/t; cp $d/t out; rm -r $d", ["out"], []),
        ("echo 1 > plain.txt", "echo 1 > tuned.txt", ["tuned.txt"], []),
        ("echo 1 > out; echo $$ > log", "echo 1 > out; echo $$ > log", ["out"], ["log"]),
        ("[ -e cache ] || echo > cache; echo 1", "echo 1 > /dev/stdout", [], ["cache"]),
    ],
)
def test_commands_that_leave_the_same_agree(measure, baseline, candidate, compared, uncompared):
    result = measure(baseline, candidate)
    names = [list(map(os.path.basename, each)) for each in (result.compared_files, result.uncompared_files)]
    assert result.same_output and names == [compared, uncompared]
    assert ("were not compared" in str(result)) == bool(uncompared)


def test_an_only_output_that_varies_cannot_be_checked(measure):
    with pytest.raises(ra.RegallocError, match=r"writes something else to .*/out each time"):
        measure("echo $$ > out", "echo $$ > out")
    assert measure("echo $$ > out", "echo $$ > out", check=False).same_output is None


@pytest.mark.parametrize("kind", ["file", "pipe"])
def test_every_run_reads_the_same_standard_input(measure, tmp_path, give_input, kind):
    content = os.urandom(3_000_000)
    give_input(b"header\n" + content, kind)
    os.read(0, 7)
    assert measure("sha256sum >> seen", "cat | sha256sum >> seen").same_output
    assert (tmp_path / "seen").read_text() == f"{hashlib.sha256(content).hexdigest()}  -\n" * 20


def test_an_input_that_never_ends_does_not_hold_it_up(measure, give_input):
    give_input(b"first\n", "open pipe")
    assert measure("echo first", "head -n 1").same_output


def test_a_pipe_that_no_command_reads_is_left_to_the_caller(measure, give_input):
    give_input(b"the next turn of a loop\n", "pipe")
    assert measure("echo 1", "sleep 0.02; echo 1").same_output
    assert os.read(0, 100) == b"the next turn of a loop\n"


def test_a_command_gets_our_environment_and_default_signals(measure, tmp_path, monkeypatch):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    command = "echo $LC_CTYPE; grep SigIgn /proc/self/status"
    (tmp_path / "expected").write_bytes(subprocess.check_output(command, shell=True, env=os.environ))
    assert measure("cat expected", command).same_output


def test_a_thread_may_write_and_exec(measure):
    code = "import os, threading; threading.Thread(target=os.execlp, args=['cp', 'cp', 'old', 'out']).start()"
    with pytest.raises(ra.RegallocError, match=r"does not leave in .*/out"):
        measure("echo 1 > out; echo 2 > old", f'echo 2 > old; {sys.executable} -c "{code}"')


@pytest.mark.parametrize(("end", "watched"), [("", 2), ("sleep 0.1 &", 20)], ids=["many", "outlived"])
def test_many_short_processes_are_timed_unwatched_unless_one_outlives_the_shell(
    measure, tmp_path, end, watched
):
    command = f"grep TracerPid /proc/self/status >> seen; for i in $(seq 100); do (:); done; {end}"
    measure(command, command, check=False)
    tracers = [int(line.split()[1]) for line in (tmp_path / "seen").read_text().splitlines()]
    assert len(tracers) == 20 and sum(map(bool, tracers)) == watched


def test_where_nothing_can_be_watched_it_only_times(measure, monkeypatch):
    for module in (equivalence, measuring):
        monkeypatch.setattr(module, "why_unwatchable", lambda: "no ptrace")
    with pytest.raises(ra.RegallocError, match="cannot be watched here: no ptrace"):
        measure("true", "true")
    assert measure("true", "true", check=False).time is not None
