"""The commands on a real Ray cluster, in network namespaces that are joined to each other alone.

The head has no CPUs. The other nodes see none of the tests' files, and have no TensorFlow and no compiler.
"""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from episode_samples import PARSER
from namespace_cluster import ADDRESS, NamespaceCluster, NoNamespaceError
from policy_samples import random_model
from processes import PROGRAM

import regalloc_ml
from regalloc_ml.cli.main import main
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.features.tensor_spec import FLOAT, TensorSpec
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.files import bundled
from regalloc_ml.support.workers import actor
from regalloc_ml.support.workers.cluster import WAIT_VARIABLE

SPARSE = PARSER.with_name("sparse.trace")

# For the scripts below. A worker that calls `hold` says which node it is on, and stays there.
PRELUDE = f"""
import os, pathlib, sys, time
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.support.workers.local import open_pool
work, address, signs = list(stream_work([{str(PARSER)!r}])), {ADDRESS!r}, pathlib.Path(os.environ["SIGNS"])
def hold(*_):
    (signs / os.environ["NODE"]).touch()
    time.sleep(600)
"""


class Site:
    def __init__(self, cluster, shared):
        self.cluster, self.shared = cluster, shared
        self.signs = shared / "signs"
        # By default the head takes a quarter of a minute to give a node up.
        checks = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
        checks["RAY_health_check_timeout_ms"] = "3000"
        self.head = cluster.add_node(cpus=0, **checks)
        self.last, self.nodes = self.head, []
        for name in ("bin", "lacking"):
            (shared / name).mkdir()
        (shared / "bin" / "bash").symlink_to(shutil.which("bash"))
        for name in ("tensorflow", "keras"):
            (shared / "lacking" / f"{name}.py").write_text("raise ImportError('not on this node')\n")

    def add_node(self, *path):
        folders = [*path, self.shared / "lacking", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        self.last = self.cluster.add_node(
            NODE=str(self.last + 1),
            PATH=str(self.shared / "bin"),
            PYTHONPATH=os.pathsep.join(map(str, filter(None, folders))),
        )
        self.nodes.append(self.last)

    def kill_node(self, node):
        self.cluster.kill_node(node)
        self.nodes.remove(node)

    def cut_link(self, node):
        self.cluster.cut_link(node)
        self.nodes.remove(node)

    def have_nodes(self, count):
        while len(self.nodes) < count:
            self.add_node()
        while len(self.nodes) > count:
            self.kill_node(self.nodes[0])

    @contextlib.contextmanager
    def running(self, command, **environment):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        with self.cluster.start(command, {"SIGNS": str(self.signs), **environment}, **options) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def script(self, text, **environment):
        return self.running([sys.executable, "-c", PRELUDE + text], **environment)

    def held_node(self, process):
        """Wait for a worker to call `hold`."""
        wait_until(lambda: any(self.signs.iterdir()) or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        sign = min(self.signs.iterdir())
        sign.unlink()
        return int(sign.name)

    def workers(self):
        listing = (
            "import glob; print([open(path, 'rb').read(10) for path in glob.glob('/proc/[0-9]*/cmdline')])"
        )
        with self.running([sys.executable, "-S", "-c", listing]) as process:
            # It fails if a process ends meanwhile.
            return process.stdout.read().count("ray::Actor") if process.wait() == 0 else None


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def signal_driver(process, number):
    os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), number)


def output_of(process):
    output, messages = process.communicate(timeout=300)
    assert process.returncode == 0, messages
    assert all(line.startswith("regalloc-ml: ") for line in messages.splitlines()), messages
    return output


def error_of(process):
    _, messages = process.communicate(timeout=120)
    assert process.returncode == 1, messages
    *notes, error = messages.splitlines()
    assert all(line.startswith("regalloc-ml: policy ") for line in notes), messages
    return error


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs Ray: pip install '.[ray]'")
    try:
        cluster = NamespaceCluster(hidden=[tmp_path_factory.getbasetemp()])
    except NoNamespaceError as error:
        pytest.skip(str(error))
    with tempfile.TemporaryDirectory(dir="/tmp") as shared, cluster:
        yield Site(cluster, Path(shared))


@pytest.fixture
def site(_site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(_site.signs, ignore_errors=True)
    _site.signs.mkdir()
    return _site


@pytest.mark.parametrize("address", ["local", "", "ray://127.0.0.1:10001", "127.0.0.1", "127.0.0.1:70000"])
def test_an_address_for_which_ray_would_start_a_cluster_or_hang_never_reaches_it(
    address, monkeypatch, capsys
):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("the relay was started"))
    assert main(["compare", str(PARSER), "--policy=random", f"--ray_address={address}"]) == 1
    monkeypatch.setenv("RAY_ADDRESS", address or "local")
    assert main(["compare", str(PARSER), "--policy=random", "--ray_address=auto"]) == 1
    assert capsys.readouterr().err.count("must be the HOST:PORT of a running head") == 2


@pytest.mark.parametrize("command", [["compare"], ["collect", "--output=logs"]])
def test_the_llvm_backend_is_refused(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a process was started"))
    monkeypatch.chdir(tmp_path)
    assert main([*command, str(PARSER), "--policy=random", "--backend=llvm", f"--ray_address={ADDRESS}"]) == 1
    assert "the llvm backend cannot run on a cluster" in capsys.readouterr().err


@pytest.mark.parametrize("changed", ["x86-64/policy.json", "x86-64-rule/policy.rule", "guide/guide.json"])
def test_a_node_is_known_by_every_shipped_model(changed, tmp_path, monkeypatch):
    installed = actor.identity()
    models = shutil.copytree(bundled("models"), tmp_path / "models")
    monkeypatch.setattr("regalloc_ml.support.files.bundled", tmp_path.joinpath)
    assert actor.identity() == installed
    with (models / changed).open("a") as model:
        model.write("\n")
    assert actor.identity()["code"] != installed["code"]


def test_collect_compare_and_tune_give_the_local_results_without_the_users_files(site):
    site.have_nodes(2)
    for trace in (PARSER, SPARSE):
        shutil.copy(trace, ".")
    Path("weights.py").write_text(
        "def lightness(seen, column):\n    return -seen['liverange_size'][column]\n"
    )
    Path("mine.py").write_text(
        "import regalloc_ml, weights\n"
        "regalloc_ml.feature('own')(lambda column: 0.5)\n"
        "def lightest(seen):\n"
        "    return max(seen.legal, key=lambda column: weights.lightness(seen, column))\n"
        "advisor = regalloc_ml.Advisor(lightest)\n"
    )
    signature = (*llvm_signature(EVICT), TensorSpec("own", FLOAT, (1, 33)))
    models = [random_model(EVICT, [4], signature=signature), random_model(PRIORITY, [4])]
    save_policy(FrozenPolicy("network", models), Path("network"))
    script = f"""
import shutil, mine, regalloc_ml
from regalloc_ml.cli.main import main
here = os.getcwd()
def sees(*_):
    try:
        import tensorflow
    except ImportError:
        return os.path.exists(here), shutil.which("cc"), shutil.which("llc-22")
class Probing(regalloc_ml.Advisor):
    def runner(self, decision, signature):
        assert "NODE" not in os.environ or sees() == (False, None, None), "the node is not bare"
        (signs / os.environ.get("NODE", "driver")).touch()
        return super().runner(decision, signature)
for name, place in (("local", {{"workers": 1}}), ("ray", {{"ray_address": address}})):
    flags = [f"--{{key}}={{value}}" for key, value in place.items()]
    assert main(["collect", ".", "--policy=network", "--sample", "--seed=3", f"--output={{name}}/logs", *flags]) == 0
    assert main(["tune", {SPARSE.name!r}, "--budget=8", "--seed=3", f"--output={{name}}/plan", *flags]) == 0
    policies = ["mine:advisor", "mine.py:advisor", "network", Probing(mine.lightest), "local/plan"]
    regalloc_ml.compare(".", policies, **place).write_csv(f"{{name}}/scores.csv")
assert "ray" not in sys.modules
"""
    with site.script(script) as process:
        output_of(process)
    assert {sign.name for sign in site.signs.iterdir()} & set(map(str, site.nodes))
    assert len(contents("local")) == 9
    assert contents("ray") == contents("local")


def test_ctrl_c_stops_all_workers(site):
    site.have_nodes(2)
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with open_pool(ray_address="auto") as pool:
        list(pool.map(hold, work))
except KeyboardInterrupt:
    print("interrupted", flush=True)
    time.sleep(600)
"""
    with site.script(script) as process:
        assert {site.held_node(process), site.held_node(process)} == set(site.nodes)
        wait_until(lambda: site.workers() == 2)
        signal_driver(process, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        wait_until(lambda: site.workers() == 0, 20)


def test_training_loses_a_link_and_then_its_driver_and_ends_as_the_local_run_does(site):
    if importlib.util.find_spec("tensorflow") is None:
        pytest.skip("needs TensorFlow: pip install '.[train]'")
    from training_samples import FEW, last_checkpoint, run

    from regalloc_ml.training.config import Cloning, Evolution, Forking, Ppo

    site.have_nodes(2)
    stages = (
        Cloning(rounds=1, steps=5),
        Evolution(rounds=12, validate_every=2, perturbations=16),
        Forking(rounds=1, functions=4, steps=2),
        Ppo(rounds=1, functions=4, batches=1),
    )
    bindings = [
        f"Data.traces = {FEW}",
        f"Data.validation = {FEW}",
        "Networks.evict = [8]",
        "Training.stages = [@Cloning(), @Evolution(), @Forking(), @Ppo()]",
        *(
            f"{type(stage).__name__}.{key} = {value!r}"
            for stage in stages
            for key, value in vars(stage).items()
        ),
    ]
    Path("run.gin").write_text("\n".join(bindings))
    command = [*PROGRAM, "train", "--gin_file=run.gin", "--output=ray", "--json", f"--ray_address={ADDRESS}"]

    def numbers(lines):
        return (json.loads(line)["number"] for line in lines)

    with site.running(command) as process:
        assert 2 in numbers(process.stdout), process.stderr.read()
        # Stopped, so that the run cannot get far ahead of this test.
        signal_driver(process, signal.SIGSTOP)
        wait_until(lambda: site.workers() == 2)
        site.cut_link(cut := site.nodes[0])
        signal_driver(process, signal.SIGCONT)
        assert 8 in numbers(process.stdout), process.stderr.read()
        site.cluster.kill_node(cut)
        signal_driver(process, signal.SIGKILL)
    wait_until(lambda: site.workers() == 0, 20)
    with site.running(command) as process:
        resumed = list(numbers(output_of(process).splitlines()))
    assert resumed[0] >= 8
    assert resumed[-1] == 15
    run(Path("local"), *stages)
    assert (
        load_policy(last_checkpoint(Path("ray"))).models == load_policy(last_checkpoint(Path("local"))).models
    )
    assert load_policy(Path("ray")).models == load_policy(Path("local")).models


def test_tune_loses_a_link_and_writes_the_local_plan(site):
    site.have_nodes(2)
    script = f"""
import regalloc_ml
from regalloc_ml.commands import tune
class Interrupted(tune.TuningTask):
    def __call__(self, *arguments):
        (signs / os.environ["NODE"]).touch()
        while not (signs.parent / "cut").exists():
            time.sleep(0.1)
        return super().__call__(*arguments)
regalloc_ml.tune({str(SPARSE)!r}, "local", 8, workers=1)
tune.TuningTask = Interrupted
regalloc_ml.tune({str(SPARSE)!r}, "ray", 8, ray_address=address)
"""
    with site.script(script) as process:
        site.cut_link(cut := site.held_node(process))
        (site.shared / "cut").touch()
        output_of(process)
    site.cluster.kill_node(cut)
    assert len(contents("local")) == 3
    assert contents("ray") == contents("local")


def test_collect_loses_a_node_in_the_middle_of_a_batch_and_writes_the_local_logs(site):
    site.have_nodes(2)
    script = f"""
import regalloc_ml
calls = []
def last(seen):
    calls.append(None)
    if os.environ.get("NODE") == "{site.nodes[0]}" and len(calls) == 5:
        hold()
    # The other node must not finish all before that.
    while "NODE" in os.environ and len(calls) == 6 and not (signs / "killed").exists():
        time.sleep(0.1)
    return seen.legal[-1]
traces = {str(bundled("traces") / "x86-64")!r}
regalloc_ml.collect(traces, "ray", regalloc_ml.Advisor(last), ray_address=address)
regalloc_ml.collect(traces, "local", regalloc_ml.Advisor(last), workers=1)
"""
    with site.script(script) as process:
        site.kill_node(site.held_node(process))
        (site.signs / "killed").touch()
        output_of(process)
    assert len(contents("local")) > 16
    assert contents("ray") == contents("local")


def test_a_function_is_blamed_for_crashes_but_not_for_nodes_and_a_late_node_is_used(site):
    site.have_nodes(1)
    # One crash and one lost node would make the two deaths at which a function is given up.
    script = f"""
def unlucky(resident, _):
    if not (signs.parent / "crashed").exists():
        (signs.parent / "crashed").touch()
        os._exit(1)
    return hold() if os.environ["NODE"] == "{site.nodes[0]}" else os.environ["NODE"]
with open_pool(ray_address=address) as pool:
    print(next(pool.map(unlucky, work[:1]))[1])
    print(next(pool.map(lambda *_: os._exit(1), work[:1]))[1].message.partition(": ")[2])
"""
    with site.script(script) as process:
        site.kill_node(site.held_node(process))
        site.add_node()
        assert output_of(process).splitlines() == [str(site.last), "skipped, because 2 workers died on it"]


def test_a_cluster_that_loses_all_its_workers_is_one_error(site):
    site.have_nodes(1)
    script = """
import regalloc_ml
with open_pool(ray_address=address) as pool:
    list(pool.map(lambda *_: None, work[:1]))
    pool._transport._timeout = 3
    try:
        list(pool.map(hold, work))
    except regalloc_ml.RegallocError as error:
        sys.exit(str(error))
"""
    with site.script(script) as process:
        site.kill_node(site.held_node(process))
        assert "has had no worker for us in 3 seconds" in error_of(process)


def test_a_node_with_other_code_of_the_same_version_is_one_error(site):
    site.have_nodes(0)
    other = site.shared / "other"
    shutil.copytree(Path(regalloc_ml.__file__).parent, other / "regalloc_ml")
    shutil.copytree(bundled("models"), other / "models")
    with (other / "regalloc_ml" / "episode" / "episode.py").open("a") as source:
        source.write("CHANGED = True\n")
    site.add_node(other)
    try:
        with site.running([*PROGRAM, "tune", PARSER, "--output=plan", f"--ray_address={ADDRESS}"]) as process:
            assert "has another regalloc-ml" in error_of(process)
    finally:
        site.have_nodes(0)
    assert not Path("plan").exists()


def test_an_unreachable_cluster_is_one_error(site):
    command = [*PROGRAM, "collect", PARSER, "--output=logs", "--policy=heuristic"]
    with site.running([*command, "--ray_address=127.0.0.1:6001"]) as process:
        assert error_of(process).endswith("cannot reach a Ray cluster at 127.0.0.1:6001: Connection refused")
    mute = "import socket; server = socket.create_server(('127.0.0.1', 6002)); print(flush=True); time.sleep(600)"
    with site.script(mute) as server:
        server.stdout.readline()
        with site.running([*command, "--ray_address=127.0.0.1:6002"], **{WAIT_VARIABLE: "4"}) as process:
            assert "cannot join the Ray cluster at 127.0.0.1:6002 within 4 seconds" in error_of(process)


def test_a_lost_head_is_one_error(site):
    """The last, since it ends the cluster."""
    script = """
import regalloc_ml
try:
    with open_pool(ray_address=address) as pool:
        print(flush=True)
        pool._transport._timeout = 5
        list(pool.map(hold, work))
except regalloc_ml.RegallocError as error:
    sys.exit(str(error))
"""
    with site.script(script) as process:
        process.stdout.readline()
        site.cluster.kill_node(site.head)
        assert error_of(process).startswith(f"lost the Ray cluster at {ADDRESS}")
