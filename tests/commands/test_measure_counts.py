"""What `measure` counts of programs that fork, exec, start threads or get killed."""

import re
import subprocess

import pytest

import regalloc_ml as ra
from regalloc_ml.commands.measure import callgrind, counting

pytestmark = pytest.mark.needs("valgrind", "cc")

# Each letter of its argument is a step. A `w` is one unit of work, and the others pass the remaining steps on.
STEPS = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
volatile long sink;
char stack[1 << 16];
__attribute__((noinline)) void work(long rounds) { while (rounds--) sink = rounds; }
void *unit(void *unused) { work(100000); return 0; }
int cloned(void *unused) { unit(0); return 0; }
int main(int argc, char **argv) {
  for (char *step = argv[1]; *step; step++) {
    char *rest[] = {argv[0], step + 1, 0};
    pthread_t thread;
    pid_t child;
    int ends[2];
    switch (*step) {
    case 'w': unit(0); break;
    case 'f': if (!fork()) _exit(3); wait(0); break;
    case 'F': if (fork()) return wait(0) < 0; break;
    case 'b': if (fork()) return 0; usleep(200000); break;
    case 'e': execv(argv[0], rest); return 1;
    case 'E': fexecve(open(argv[0], O_RDONLY), rest, environ); return 1;
    case 'n': execv("/no/such/program", rest); break;
    case 'v': if (!vfork()) execv(argv[0], rest); return wait(0) < 0;
    case 's': posix_spawn(&child, argv[0], 0, 0, rest, environ); return wait(0) < 0;
    case 'y': if (system("./steps w")) return 1; break;
    case 'c': clone(cloned, stack + sizeof stack, SIGCHLD, 0); wait(0); break;
    case 'r': if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) _exit(0); wait(0); break;
    case 't': pthread_create(&thread, 0, unit, 0); pthread_join(thread, 0); break;
    case 'i': while (getchar() != EOF) unit(0); break;
    case 'p': work(100000 + getpid() % 1000 * 100); break;
    case 'k': case 'K':
      if (pipe(ends)) return 1;
      if (!(child = fork())) { unit(0); if (write(ends[1], "", 1)) pause(); }
      if (read(ends[0], stack, 1)) kill(child, *step == 'k' ? SIGTERM : SIGKILL);
      wait(0);
    }
  }
}
"""
# The stores of one unit.
UNIT = 100_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    (folder / "steps.c").write_text(STEPS)
    for name, flags in {"steps": [], "static": ["-static"], "stripped": ["-static", "-s"]}.items():
        subprocess.run(["cc", "-O1", "-pthread", *flags, "steps.c", "-o", name], cwd=folder, check=True)
    return folder


def units(result):
    (row,) = (each for each in result.functions() if each["function"] == "work")
    return [pytest.approx(row[f"{side}_accesses"] / UNIT, abs=0.001) for side in ("baseline", "candidate")]


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ("./steps wfffwFw", "./steps wewnwEw", [3, 4]),
        ("./steps wvwsw", "./steps wcrtbw", [3, 4]),
        ("./steps wky", "./static wkfvwtew", [3, 5]),
        ("./steps w | (./steps w; exec ./steps w)", "./steps w & env -i ./steps w", [3, 2]),
    ],
    ids=["fork and exec", "spawn, clone and thread", "killed and static", "shell"],
)
def test_each_piece_of_work_is_counted_once(folder, baseline, candidate, expected):
    assert units(ra.measure(baseline, candidate, pairs=0, cwd=folder)) == expected


def test_the_total_is_valgrinds_whatever_its_own_settings_say(folder, tmp_path, monkeypatch):
    # Without its exec, the shell runs in one process, and valgrind's summary is whole.
    command = "i=0; while [ $i -lt 300 ]; do i=$((i + 1)); done"
    flags = ["--tool=callgrind", "--cache-sim=yes", "--callgrind-out-file=out"]
    summary = subprocess.run(
        ["valgrind", *flags, "/bin/sh", "-c", command], cwd=tmp_path, capture_output=True, text=True
    ).stderr
    instructions, accesses = (
        int(each.replace(",", "")) for each in re.findall(r"[ID] +refs: +([\d,]+)", summary)
    )
    (tmp_path / ".valgrindrc").write_text("--collect-atstart=no\n--no-such-option\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("VALGRIND_OPTS", "--leak-check=full --trace-children-skip=*")
    result = ra.measure(command, f"{folder}/steps w", pairs=0, cwd=tmp_path)
    record = result.record()
    assert record["baseline_instructions"] == pytest.approx(instructions, rel=0.01)
    assert record["baseline_accesses"] == pytest.approx(accesses, rel=0.01)
    assert units(result) == [0, 1] and record["counted_runs"] == 2 and result.work_noise < 1e-4


def test_one_program_is_counted_by_the_faster_tool_with_the_same_result(folder, monkeypatch):
    tools, usual = [], counting.under_valgrind
    monkeypatch.setattr(
        callgrind, "under_valgrind", lambda tool, *rest: tools.append(tool) or usual(tool, *rest)
    )
    result = ra.measure("./steps wtw", "./steps wtw;", pairs=0, cwd=folder)
    assert tools[:2] == ["cachegrind", "callgrind"]
    assert units(result) == [3, 3] and abs(result.work) < 0.002


def test_counts_that_vary_are_repeated_and_their_noise_is_reported(folder):
    result = ra.measure("./steps p", "./steps w", pairs=0, cwd=folder)
    assert result.record()["counted_runs"] == 5 and result.work_noise > 1e-4
    assert "its work varies by" in str(result)


def test_the_counted_runs_get_the_standard_input(folder, give_input):
    give_input(b"abc", "pipe")
    assert units(ra.measure("./steps i", "./steps iw", pairs=0, cwd=folder)) == [3, 4]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("./steps wK", "gets SIGKILL"),
        ("./stripped wf", "calls fork where valgrind cannot see"),
        ("./stripped we", "calls exec where valgrind cannot see"),
        ("sh -c 'case $LD_PRELOAD in *valgrind*) kill -ILL $$; esac' | cat", "under valgrind.*Illegal"),
    ],
)
def test_what_cannot_be_counted_is_an_error(folder, command, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        ra.measure(command, command, pairs=0, cwd=folder)


def test_a_command_that_does_something_else_under_valgrind_is_an_error(folder):
    with pytest.raises(ra.RegallocError, match=r"under valgrind, `case.*` prints something else"):
        ra.measure("echo 1", "case $LD_PRELOAD in *valgrind*) ;; *) echo 1; esac", pairs=0, cwd=folder)


def test_code_without_a_name_has_one_row_in_both_builds(tmp_path):
    rows = ["events: Ir Dr Dw", "fn=0x0000000000001020", "0 5 1 1", "fn=0x000000000010c380 [PLT]", "0 2 1 0"]
    (tmp_path / "1.out").write_text("\n".join(rows))
    assert counting.read_counts(tmp_path) == {"???": (7, 3)}
