"""`optimize` on what real programs do: threads, servers, workers, given profiles and cargo."""

import math
import re
import shutil

import pytest
from toy_project import NEEDS, code_of, edit, make_toy, optimize, shell

import regalloc_ml as ra
from regalloc_ml.commands.optimize.orders import mean_change

pytestmark = NEEDS

HEAD = """\
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
unsigned long hot(unsigned long, int);
static void *work(void *given) { for (int i = 0; i < 50000; i++) hot(i, 1); return given; }
"""
# Each with how often it calls `hot`.
PROGRAMS = {
    "threads": (
        "pthread_t other; pthread_create(&other, 0, work, 0); work(0); pthread_join(other, 0);",
        100_000,
    ),
    "a worker that ends by _exit": ("work(0); if (!fork()) { work(0); _exit(0); } wait(0);", 100_000),
    "a server that gets SIGTERM": ("work(0); raise(SIGTERM);", 50_000),
}


@pytest.fixture
def project(tmp_path):
    return make_toy(tmp_path / "project")


def entry_counts(project):
    traces = map(ra.read_trace, ra.find_traces([project / "tuning/traces"]))
    return {function.name: function.entry_count for trace in traces for function in trace}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_call_is_counted(tmp_path, name):
    project, (body, calls) = make_toy(tmp_path / "100%p"), PROGRAMS[name]
    (project / "main.c").write_text(f"{HEAD}int main(void) {{ {body} }}\n")
    optimize(project, run="env -i ./app; echo done")
    assert entry_counts(project)["hot"] == calls


def test_indirect_calls_keep_their_targets(project):
    edit(
        project / "main.c",
        "int main",
        "unsigned long (*volatile chosen)(unsigned long, int) = hot;\nint main",
    )
    edit(project / "main.c", "hot(count", "chosen(count")
    optimize(project)
    assert re.search(r"^hot:1$", (project / "tuning/profile.proftext").read_text(), re.MULTILINE)


def test_a_damaged_raw_profile_is_skipped(project):
    notes = []
    run = "./app; head -c 200 tuning/raw/*.profraw > cut && mv cut tuning/raw/cut.profraw"
    assert optimize(project, run=run, workload="./app", on_note=notes.append).improved
    assert "skipped 1 damaged raw profile: cut.profraw" in notes


@pytest.mark.needs("valgrind")
@pytest.mark.parametrize(("flag", "place"), [("", "mix"), ("-s", "code without symbols")])
def test_a_thin_profile_is_an_error_whatever_its_cause(project, flag, place):
    with pytest.raises(ra.RegallocError, match=rf"the profile misses (9\d|100)% of the work.* {place}"):
        optimize(
            project,
            f"make CFLAGS='-O2 {flag}'",
            run="LLVM_PROFILE_FILE=/dev/null ./app; ./app 0",
            count=True,
            pairs=0,
        )


@pytest.mark.needs("valgrind")
def test_a_function_that_the_given_profile_never_saw_makes_it_thin(project):
    (project / "given.txt").write_text("main:10:1\n 1: 1\n")
    with pytest.raises(ra.RegallocError, match=r"the profile misses .* mix.*the same sources"):
        optimize(project, profile=project / "given.txt", count=True, pairs=0)


def test_with_no_time_it_is_as_good_as_search(llvm, project):
    optimize(project, seconds=0, budget=None, workers=2)
    plan, search = (
        ra.compare([project / "tuning/traces"], [policy], settings=ra.Settings(cost="work"), workers=1)
        for policy in (project / "tuning/plan", "search")
    )
    assert plan.dataframe()["score"].sum() <= search.dataframe()["score"].sum()


def test_the_users_instrumented_profile_may_come_from_another_folder(llvm, project, tmp_path):
    other = make_toy(tmp_path / "other")
    shell(f'{llvm.clang} -O2 -fprofile-generate=raw "$PWD"/*.c -o app && ./app 777', other)
    shell(f"{llvm.llc.with_name('llvm-profdata')} merge raw -o given.profdata", other)
    optimize(project, run=None, workload="./app", profile=other / "given.profdata")
    assert entry_counts(project)["mix"] == 2 and not (project / "tuning/instrumented-build.txt").exists()


def test_the_users_sampled_profile(llvm, project):
    (project / "given.txt").write_text("mix:90000:2\n 3: 10000\n 5: 10000\n 6: 10000\n 7: 300\n")
    result = optimize(project, profile=project / "given.txt")
    assert entry_counts(project)["mix"] > 0 and result.improved
    assert shell(f"{llvm.clang} {result.flag} -O2 -c hot.c -o again.obj", project).stderr == ""
    assert code_of(llvm, project / "again.obj") == code_of(llvm, project / "hot.o")


@pytest.mark.parametrize("name", ["missing", "hot.c"])
def test_what_is_no_profile_is_refused_before_any_build(project, name):
    with pytest.raises(ra.RegallocError, match=r"does not exist|neither an instrumented nor a sampled"):
        optimize(project, profile=project / name)
    assert not (project / "tuning").exists()


def test_commands_are_prepared_and_have_a_time_limit(project):
    optimize(project, run="./app && rm ready", test="rm ready", prepare="touch ready")
    with pytest.raises(ra.RegallocError, match="`sleep 600` did not end within 2 seconds"):
        optimize(project, run="sleep 600", timeout=2)


@pytest.mark.needs("ld.lld-22")
def test_link_orders_give_an_interval_and_leave_the_tuned_build(llvm, project):
    result = optimize(project, workload="./app; cksum <app >>seen", orders=2)
    record = result.record()
    assert (
        record["orders"] == 2
        and record["orders_time_low"] < record["orders_time"] < record["orders_time_high"]
    )
    assert record["orders_control"] is not None and record["baseline_code_size"] > 0
    # The plain, the baseline and the tuned program, and six more.
    assert len(set((project / "seen").read_text().splitlines())) > 6 and "2 link orders" in str(result)
    shell(f"make -q && {llvm.clang} {result.flag} -O2 main.c hot.c -o again", project)
    assert code_of(llvm, project / "again") == code_of(llvm, project / "app")


def test_the_interval_over_orders_is_students():
    change, low, high = mean_change([math.exp(each) for each in (0.01, 0.02, 0.03)])
    margin = 4.303 * 0.01 / math.sqrt(3)
    expected = [math.expm1(0.02 + side * margin) for side in (0, -1, 1)]
    assert [change, low, high] == pytest.approx(expected, rel=0.01)


RUST = """\
use std::hint::black_box;
#[inline(never)]
fn seldom(x: u64) -> u64 { black_box(x).wrapping_mul(5) }
#[inline(never)]
pub fn mix(seed: u64, rounds: u64) -> u64 {
    let mut v: [u64; 15] = std::array::from_fn(|i| seed.wrapping_mul(i as u64 + 3));
    for round in 0..rounds {
        for i in 0..9 { v[i] = v[i].wrapping_add(v[(i + 4) % 9] >> 3 ^ round); }
        if v[0] & 31 == 0 {
            v[9] = v[9].wrapping_add(seldom(v[10]));
            for i in 10..15 { v[i] ^= v[i - 1].wrapping_add(v[i - 9]); }
        }
    }
    v.iter().fold(0, |all, each| all ^ each)
}
"""


@pytest.mark.needs("cargo with LLVM 22", "ld.lld-22")
@pytest.mark.parametrize("lto", ["false", "true", '"thin"', '"off"'])
def test_cargo(llvm, tmp_path, lto):
    project = tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "Cargo.toml").write_text(
        f'[package]\nname = "app"\nedition = "2021"\n[profile.release]\nlto = {lto}\n'
    )
    (project / "build.rs").write_text("fn main() {}\n")
    (project / "src/lib.rs").write_text(RUST)
    (project / "src/main.rs").write_text(
        'fn main() { println!("{}", app::mix(std::env::args().count() as u64, 9000)); }\n'
    )
    shell("cargo build --release --offline", project)
    result = optimize(project, "cargo build --release --offline", "target/release/app")
    assert result.improved and max(filter(None, entry_counts(project).values())) > 100

    clone = shutil.copytree(
        project, tmp_path / "clone", ignore=shutil.ignore_patterns("target", "bin", "cargo*", "work")
    )
    flag = ra.restore_tuning(clone / "tuning")
    shell(f"cargo build --release --offline && cargo build --release --offline {flag}", clone)
    assert code_of(llvm, clone / "target/release/app") == code_of(llvm, project / "target/release/app")
