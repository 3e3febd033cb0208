"""The twin against what LLVM 22 did with the bundled traces. None of this needs LLVM."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from record_llvm_results import digest

import regalloc_ml
from regalloc_ml.checker import check
from regalloc_ml.commands.transcripts import Exchange
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.greedy import allocator
from regalloc_ml.machine import flags
from regalloc_ml.search.registry import resolve_policy
from regalloc_ml.support.compiled import FINGERPRINT_FILE, fingerprint, is_stale
from regalloc_ml.support.files import bundled
from regalloc_ml.trace.files import find_traces, read_trace

PACKAGE = Path(regalloc_ml.__file__).parent
RECORDED = json.loads((Path(__file__).parents[1] / "fixtures" / "llvm-results.json").read_text())
each_trace = pytest.mark.parametrize(
    "path", find_traces(), ids=lambda path: f"{path.parent.name}-{path.stem}"
)


@each_trace
def test_the_heuristic_gets_each_of_llvms_counts(path):
    for stored in read_trace(path).stored:
        function = stored.decode()
        outcome = run_episode(function)
        check(function, outcome.code)
        assert outcome.counts == pytest.approx(stored.llvm_score.counts, rel=1e-9), stored.name
        assert outcome.score == pytest.approx(stored.llvm_score.total, rel=1e-9), stored.name


@pytest.mark.parametrize("policy", ["linear", "random"])
@each_trace
def test_a_policy_is_asked_llvms_questions_and_gets_llvms_score(path, policy):
    trace, agent = read_trace(path), Agent(resolve_policy(policy))
    for function in trace:
        heard = []
        outcome = run_episode(
            function, agent, lambda *exchange, heard=heard: heard.append(Exchange(*exchange))
        )
        check(function, outcome.code)
        exchanges = [exchange for exchange in heard if exchange.kind in agent.policy.decisions]
        count, observations, score = RECORDED[f"{trace.target} {trace.module} {function.name} {policy}"]
        assert (len(exchanges), digest(exchanges)) == (count, observations), function.name
        assert outcome.score == pytest.approx(score, rel=1e-9), function.name


def test_the_bundle_is_small_and_meets_decisions_on_every_target():
    deciding = dict.fromkeys(["x86-64", "aarch64", "riscv64"], 0)
    for key, (count, _, _) in RECORDED.items():
        deciding[key.split()[0]] += key.endswith(" linear") and count > 0
    assert deciding["x86-64"] >= 40
    assert min(deciding.values()) > 0
    assert sum(path.stat().st_size for path in bundled("traces").rglob("*")) <= 3_000_000


def test_the_plugin_and_the_twin_agree_on_every_bit():
    header = (PACKAGE / "llvm" / "cpp" / "Flags.h").read_text()
    found = re.findall(r"^  (\w+) = (1 << )?(\d+),", header, re.MULTILINE)
    stored = {
        name: value for name, value in vars(flags).items() if name.isupper() and not name.endswith("_FLAGS")
    }
    del stored["BOUNDARY"], stored["IDENTITY"], stored["IN_SLOT"], stored["IN_FRAME"], stored["PLACE_SHIFT"]
    assert {name: 1 << int(number) if shift else int(number) for name, shift, number in found} == stored


def copy_source(folder):
    """The package without its compiled modules, laid out as an installed one."""
    package = folder / "regalloc_ml"
    shutil.copytree(
        PACKAGE, package, ignore=shutil.ignore_patterns("*.so", "__pycache__", "data", FINGERPRINT_FILE)
    )
    shutil.copytree(bundled("models") / "linear", package / "data" / "models" / "linear")
    return package


def allocate_in(folder, *words):
    command = [sys.executable, "-m", "regalloc_ml.cli", "allocate", "--json", "--workers=1", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.skipif(allocator.__file__.endswith(".py"), reason="the package is not compiled")
def test_compiled_and_uncompiled_code_agree(tmp_path):
    """Native integers wrap around, and Python's do not."""
    (tmp_path / "plain").mkdir()
    copy_source(tmp_path / "plain")
    traces = [path for path in find_traces() if path.stem in ("parser", "sparse", "graph")]
    results = []
    for folder in (tmp_path, tmp_path / "plain"):
        run = allocate_in(folder, "--policy=random:3", *traces)
        assert run.returncode == 0, run.stderr
        results.append([{**json.loads(line), "seconds": 0} for line in run.stdout.splitlines()])
    assert results[0] == results[1]
    assert len(results[0]) > 50


def test_stale_compiled_code_is_refused(tmp_path):
    package = copy_source(tmp_path)
    (tmp_path / "setup.py").touch()
    (package / FINGERPRINT_FILE).write_text(fingerprint(package))
    assert not is_stale(package)
    with (package / "greedy" / "weights.py").open("a") as source:
        source.write("# An edit.\n")
    run = allocate_in(tmp_path, find_traces()[0])
    assert run.returncode == 1
    assert "changed since it was compiled" in run.stderr
    assert "Traceback" not in run.stderr


def test_respacing_the_indexes_at_every_step_changes_nothing():
    path = next(path for path in find_traces() if path.parts[-2:] == ("x86-64", "compressor.trace"))
    for stored in read_trace(path).stored:
        function = stored.decode()
        state = allocator.prepare(function)
        running = allocator.Greedy(state, allocator.default_advisors(), allocator.LLVM_PASSES)
        while running.step():
            state.indexes.is_crowded = True
        assert list(running.finish().physical) == list(allocator.allocate(function).physical)


def test_release_mode_loads_no_tensorflow(tmp_path):
    script = (
        "import sys; from regalloc_ml.cli.main import main; "
        f"status = main(['allocate', '--workers=1', '--policy=linear', {str(find_traces()[0])!r}]); "
        "sys.exit(status or 'tensorflow' in sys.modules or 'keras' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
