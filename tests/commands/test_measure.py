"""`measure` and `info`."""

import json
import shutil
import subprocess
import tomllib

import pytest
from episode_samples import ROOT

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.commands.measure.measurement import Executed, Measurement, Times, median_change

LOOP = """
volatile int sink;
__attribute__((noinline)) void spin(void) { for (int i = 0; i < ROUNDS; i++) sink += i; }
"""
MAIN = '#include <stdio.h>\nvoid spin(void);\nint main(void) { spin(); puts("done"); }\n'


@pytest.mark.needs("valgrind")
@pytest.mark.parametrize("shared", [False, True], ids=["program", "library"])
def test_it_counts_a_build_with_dwarf_5_and_names_the_function(llvm, tmp_path, monkeypatch, capsys, shared):
    monkeypatch.chdir(tmp_path)
    for name, text in {"loop.c": LOOP, "other.c": "int other(int x) { return x; }", "main.c": MAIN}.items():
        (tmp_path / name).write_text(text)
    for name, rounds in (("slow", 300_000), ("fast one", 200_000)):
        (tmp_path / name).mkdir()
        command, parts = [llvm.clang, "-O1", "-gdwarf-5", f"-DROUNDS={rounds}"], ["loop.c", "other.c"]
        if shared:
            library = ["-shared", "-fPIC", "-Wl,-soname,libloop.so", "-o", f"{name}/libloop.so"]
            subprocess.run([*command, *parts, *library], check=True)
            parts = ["-g0", f"{name}/libloop.so", "-Wl,-rpath,$ORIGIN"]
        subprocess.run([*command, "main.c", *parts, "-o", f"{name}/app"], check=True)
    before = sorted(tmp_path.rglob("*"))
    flags = ["--baseline=slow/app | cat", "--candidate='fast one/app' | cat", "--pairs=0"]
    assert main(["measure", *flags, "--json", "--min_gain=90"]) == 1
    output = capsys.readouterr()
    record, first = json.loads(output.out), json.loads(output.out)["functions"][0]
    assert first["function"] == "spin"
    assert first["baseline_accesses"] - first["candidate_accesses"] == 100_000
    assert -0.34 < record["instructions"] < -0.1 and record["time"] is None and "less than 90%" in output.err
    assert sorted(tmp_path.rglob("*")) == before


def test_without_valgrind_it_times_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = ra.measure("echo '<b>'; echo >> first", "echo '<b>'; echo >> second", pairs=6, cwd=tmp_path)
    assert [len((tmp_path / name).read_text()) for name in ("first", "second")] == [13, 7]
    assert result.instructions is None and result.time is not None and result.same_output
    assert "valgrind is not installed" in str(result) and result.dataframe().empty
    result.write_html(tmp_path / "report.html")
    assert "&lt;b&gt;" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("baseline", "candidate", "cause"),
    [
        ("echo 1", "echo 2", "`echo 2` does not print what the baseline does"),
        ("echo $$", "echo $$", "prints something else each time"),
        ("true", "echo why >&2; exit 3", "ended with status 3:\nwhy"),
        ("true", "test -e seen && echo late; touch seen", "does not print what the baseline does"),
    ],
)
def test_a_wrong_or_failing_command_is_an_error(tmp_path, baseline, candidate, cause):
    with pytest.raises(ra.RegallocError, match=cause):
        ra.measure(baseline, candidate, count=False, cwd=tmp_path)


def test_the_interval_is_the_sign_tests():
    assert median_change(range(1, 7)) == (2.5, 0, 5)
    assert median_change(range(1, 16)) == (7, 3, 11)


@pytest.mark.parametrize(
    ("candidate", "control", "is_noise"),
    [(0.9, 1.0, False), (0.9, 0.88, True), (1.0, 1.0, True), (1.1, 1.0, False)],
)
def test_a_difference_is_noise_unless_it_passes_zero_and_the_control(candidate, control, is_noise):
    times = [Times(1.0, candidate + jitter, control - jitter) for jitter in (-0.01, 0, 0.01) * 3]
    result = Measurement(("a", "b"), [], times)
    assert result.within_noise == is_noise == ("is within noise" in str(result))
    assert bool(result.shortfalls(0)) == (candidate > 1)
    assert bool(result.shortfalls(5)) == (is_noise or candidate > 1)


@pytest.mark.parametrize(
    ("after", "is_noise"), [([97, 96, 99], True), ([90, 91, 89], False), ([103, 104, 102], True)]
)
def test_a_change_in_work_within_its_noise_is_neither_gain_nor_loss(after, is_noise):
    runs = [[{"f": Executed(count, count)} for count in side] for side in ([102, 98, 100], after)]
    result = Measurement(("a", "b"), runs, [])
    assert result.work == pytest.approx(after[0] / 100 - 1) and result.work_noise == 0.04
    assert result.work_within_noise == is_noise == ("work is within noise" in str(result))
    assert not result.shortfalls(0) and bool(result.shortfalls(2)) == is_noise


def test_info_says_what_to_install(tmp_path, monkeypatch, capsys):
    assert bool(ra.info().found["valgrind"]) == bool(shutil.which("valgrind"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("REGALLOC_ML_LLVM", raising=False)
    assert main(["info", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["missing"]["measure: times"] == [] and record["missing"]["measure: real work"] == [
        "valgrind"
    ]
    assert "llvm-22-dev" in record["install"]["apt"] and "llvmdev=22" in record["install"]["conda"]
    assert "no, without LLVM 22, LLVM's headers" in str(ra.info())


def test_info_knows_every_extra_that_is_for_users():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    known = {name.removeprefix("extra ") for name in ra.info().found if name.startswith("extra ")}
    assert known == extras.keys() - {"test", "dev", "docs", "wheels"}


@pytest.mark.needs("libclang-rt", "llvm-profdata")
def test_info_finds_what_optimize_needs(llvm):
    assert ra.info().missing["optimize"] == [] and ra.info().found["LLVM 22"].startswith(llvm.version)
