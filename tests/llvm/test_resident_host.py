"""Any policy as a plugin, and the resident host that serves it."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from cc_runs import PROGRAM, SOURCES, cc, run
from hazard_samples import BUSY, X86
from processes import is_running, wait_until

import regalloc_ml as ra
from regalloc_ml.llvm.plugin.hosts import running_hosts
from regalloc_ml.support.files import bundled

pytestmark = pytest.mark.llvm

SEVERAL = "".join(BUSY.replace("busy", f"busy{number}") for number in range(3))


class Build:
    """Compiles with hosts of its own, which no other test shares."""

    def __init__(self, llvm, folder, monkeypatch):
        self.command = [llvm.clang, X86, "-O2", "-c", "several.c"]
        # Longer than the address of a socket.
        self.cache = folder / ("long " * 25)
        self.env = {"REGALLOC_ML_CACHE": str(self.cache)}
        self._monkeypatch = monkeypatch

    def run(self, plugin="policy.so", **options):
        return run(*self.command, f"-fplugin=./{plugin}", env=self.env, **options)

    def start(self, *flags):
        return subprocess.Popen([*self.command, "-fplugin=./policy.so", *flags], env=self.env)

    def object(self, plugin="policy.so"):
        result = self.run(plugin)
        assert (result.returncode, result.stderr) == (0, "")
        return Path("several.o").read_bytes()

    def by_cc(self, policy, *flags):
        cc(policy, *self.command, flags=["--route=apply", "--strict", *flags], check=True)
        return Path("several.o").read_bytes()

    def ask(self, question=running_hosts):
        with self._monkeypatch.context() as patch:
            patch.setenv("REGALLOC_ML_CACHE", str(self.cache))
            return question()


@pytest.fixture
def build(llvm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("regalloc_ml.support.user_imports._last_resort.folders", [])
    Path("several.c").write_text(SEVERAL)
    made = Build(llvm, tmp_path, monkeypatch)
    yield made
    made.ask(ra.stop_hosts)


def advisor_plugin(*lines, setup=""):
    body = "".join(f"    {line}\n" for line in lines)
    Path("mine.py").write_text(
        f"import os, time, regalloc_ml as ra\n{setup}\ndef answer(seen):\n{body}mine = ra.Advisor(priority=answer)"
    )
    ra.plugin("mine.py:mine", "policy.so")


@pytest.mark.parametrize(
    ("policy", "flags"),
    [
        ("search", []),
        ("search:1", ["--cost=score"]),
        ("x86-64-full", []),
        ("random:3", []),
        ("linear", ["--gin_param=Options.register_limit = 6"]),
    ],
)
def test_a_plugin_gives_the_objects_of_cc(build, policy, flags):
    Path("several.c").write_text(SEVERAL + f'#include "{SOURCES / "sparse.c"}"')
    run(*build.command, check=True)
    stock = Path("several.o").read_bytes()
    run(*PROGRAM, "plugin", "--policy", policy, "--output", "policy.so", *flags, check=True)
    build.env["PATH"] = os.environ["PATH"]
    assert build.object() == build.by_cc(policy, *flags) != stock
    result = cc(policy, *build.command, flags=[*flags, "--verbose"], check=True)
    assert "route plugin" in result.stderr and Path("several.o").read_bytes() == build.object()


@pytest.mark.parametrize("policy", ["search", "x86-64-full"])
def test_making_it_again_gives_the_same_file(build, policy):
    for seed in "12":
        variables = os.environ | {"PYTHONHASHSEED": seed}
        run(*PROGRAM, "plugin", "--policy", policy, "--output", seed, env=variables, check=True)
    assert Path("1").read_bytes() == Path("2").read_bytes()


def test_one_private_host_serves_the_build_and_holds_none_of_its_pipes(build):
    ra.plugin("search", "policy.so")
    source, sink = os.pipe()
    with open(source, "rb") as jobs:
        assert build.run(pass_fds=[sink]).returncode == 0
        os.close(sink)
        assert jobs.read() == b""
    (first,) = build.ask()
    build.object()
    wait_until(lambda: build.ask() == [(first.pid, "search", 6)])
    assert stat.S_IMODE((build.cache / "hosts").stat().st_mode) == 0o700
    assert os.readlink(f"/proc/{first.pid}/cwd") == "/"

    variables = os.environ | build.env
    assert json.loads(run(*PROGRAM, "info", "--json", env=variables).stdout)["hosts"][0]["pid"] == first.pid
    assert str(first.pid) in run(*PROGRAM, "plugin", "--stop_hosts", env=variables, check=True).stderr
    assert build.ask() == [] == os.listdir(build.cache / "hosts")
    wait_until(lambda: not is_running(first.pid))


def test_an_idle_host_ends_however_often_it_is_looked_at(build):
    ra.plugin("search", "policy.so")
    build.env["REGALLOC_ML_HOST_IDLE_SECONDS"] = "0.5"
    build.object()
    wait_until(lambda: not build.ask())
    assert os.listdir(build.cache / "hosts") == []


def test_a_parallel_build_is_served_in_parallel_by_one_host(build):
    advisor_plugin(
        "open(f'here-{os.getpid()}-{os.getppid()}', 'w').close()",
        "while sum(name.startswith('here') for name in os.listdir()) < 3: time.sleep(0.01)",
    )
    compiles = [build.start("-o", f"{number}.o") for number in range(3)]
    try:
        assert [each.wait(120) for each in compiles] == [0] * 3
    finally:
        for each in compiles:
            each.kill()
    assert {int(path.name.split("-")[2]) for path in Path().glob("here-*")} == {build.ask()[0].pid}


@pytest.mark.parametrize("victims", ["[os.getpid()]", "[os.getppid()]", "[os.getppid(), os.getpid()]"])
def test_killing_the_host_changes_no_object_even_if_the_policy_has_state(build, victims):
    advisor_plugin(
        "asked.append(seen.function)",
        "if seen.function == 'busy1' and os.path.exists('kill'):",
        f"    os.remove('kill'); [os.kill(victim, 9) for victim in {victims}]",
        "return len(asked) * 7919 % 101",
        setup="asked = []",
    )
    expected = build.by_cc("mine.py:mine")
    Path("kill").touch()
    assert build.object() == expected == build.object()
    assert not Path("kill").exists()


def test_a_worker_ends_with_its_compile(build):
    advisor_plugin("open('new', 'w').write(str(os.getpid())); os.rename('new', 'worker')", "time.sleep(1000)")
    with build.start() as compiler:
        wait_until(Path("worker").exists)
        compiler.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_running(int(Path("worker").read_text())))


def test_each_plugin_keeps_the_policy_that_it_was_made_with(build):
    Path("table.py").write_text("SIGN = 1")
    advisor_plugin("return 1e6 + table.SIGN * seen['li_size']", setup="import table")
    os.rename("policy.so", "old.so")
    old = build.object("old.so")
    Path("table.py").write_text("SIGN = -1")
    run(*PROGRAM, "plugin", "--policy", "mine.py:mine", "--output", "policy.so", check=True)
    assert build.object() == build.by_cc("mine.py:mine") != old
    build.ask(ra.stop_hosts)
    os.remove("mine.py")
    assert build.object("old.so") == old


def test_no_other_install_serves_than_the_plugins_own(build, tmp_path):
    package = tmp_path / "install" / "regalloc_ml"
    shutil.copytree(Path(ra.__file__).parent, package, ignore=shutil.ignore_patterns("data"))
    shutil.copytree(bundled("models"), package / "data" / "models")

    def make(name):
        command = [*PROGRAM, "plugin", "--policy=search", "--output", tmp_path / name]
        run(*command, cwd=package.parent, check=True)

    make("old.so")
    old = build.object("old.so")
    with (package / "search" / "allocators.py").open("a") as source:
        source.write("SearchAllocator.allocate = lambda self, function, settings, greedy: greedy()\n")
    make("policy.so")
    assert build.object() != old and len(build.ask()) == 2
    build.ask(ra.stop_hosts)
    os.remove("several.o")
    refused = build.run("old.so")
    assert refused.returncode == 1 and "has changed since this plugin was made" in refused.stderr
    assert not list(Path().glob("several*.o*"))


@pytest.mark.parametrize("obstacle", ["a file", "open to others", "a link"])
def test_without_a_private_folder_a_compile_starts_its_own_host(build, obstacle):
    ra.plugin("search", "policy.so")
    build.cache.mkdir()
    Path("elsewhere").mkdir(0o700)
    hosts = build.cache / "hosts"
    if obstacle == "a file":
        hosts.touch()
    elif obstacle == "a link":
        hosts.symlink_to(Path("elsewhere").absolute())
    else:
        hosts.mkdir()
        hosts.chmod(0o777)
    assert build.object() == build.by_cc("search")
    assert not list(hosts.glob("*"))


def test_without_python_a_compile_fails_with_the_cause(build, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/gone/python")
    ra.plugin("search", "policy.so")
    result = build.run()
    assert result.returncode == 1 and "/gone/python: No such file" in result.stderr
    assert len(result.stderr.splitlines()) == 1 and not list(Path().glob("several*.o*"))


def test_a_policys_words_and_errors_reach_the_compiles_messages(build):
    advisor_plugin("if seen.function == 'busy1': print(os.environ['WORD']); raise ValueError('no answer')")
    build.env["WORD"] = "first"
    build.run()
    build.env["WORD"] = "second"
    result = build.run()
    assert (result.returncode, result.stdout) == (1, "") and result.stderr.startswith("second\n")
    assert "busy1" in result.stderr and "no answer" in result.stderr and "Stack dump" not in result.stderr


def test_a_policy_that_exits_fails_the_compile(build):
    advisor_plugin("raise SystemExit(0)")
    for result in (build.run(), cc("mine.py:mine", *build.command)):
        assert result.returncode == 1 and "busy0: the policy has called sys.exit(0)" in result.stderr


def test_a_policys_seeds_and_all_of_its_output_reach_the_compile(build):
    advisor_plugin(
        "if seen.function == 'busy1' and not seen.ordinal: os.write(2, b'heard')",
        "return 1000 * (random.random() + numpy.random.random())",
        setup="import random, numpy; random.seed(1); numpy.random.seed(2)",
    )
    expected = build.by_cc("mine.py:mine")
    for _ in range(2):
        assert (build.run().stderr, Path("several.o").read_bytes()) == ("heard", expected)


def test_a_library_that_the_policy_uses_is_pinned_too(build, tmp_path):
    (installed := tmp_path / "site-packages").mkdir()
    Path("mine.py").write_text(
        "import library, regalloc_ml as ra\nmine = ra.Advisor(priority=library.answer)"
    )
    objects = []
    for name, sign in (("old.so", "+"), ("policy.so", " -")):
        (installed / "library.py").write_text(f"def answer(seen): return 1e6 {sign} seen['li_size']")
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), *sys.path])}
        run(*PROGRAM, "plugin", "--policy=mine.py:mine", "--output", name, env=variables, check=True)
        objects.append(build.object(name))
    build.ask(ra.stop_hosts)
    assert (
        objects[0] != objects[1]
        and "library, which the policy uses, has changed" in build.run("old.so").stderr
    )


def test_one_builds_mistake_does_not_stay_with_the_host(build):
    ra.plugin("x86-64-full", "policy.so")
    build.env["REGALLOC_ML_RUNNER"] = "no such runner"
    assert "REGALLOC_ML_RUNNER" in build.run().stderr
    build.env["REGALLOC_ML_RUNNER"] = "numpy"
    assert build.object() == build.by_cc("x86-64-full")


def test_two_policies_are_refused(build):
    ra.plugin("search", "policy.so")
    result = cc("linear", *build.command, "-fplugin=./policy.so")
    assert result.returncode != 0 and "two policies" in result.stderr


@pytest.mark.needs("ld.lld-22")
@pytest.mark.parametrize("kind", ["thin", "full"])
def test_the_linker_takes_the_same_file(build, llvm, kind):
    Path("other.c").write_text(BUSY)
    run(llvm.clang, "-O2", "-fPIC", f"-flto={kind}", "-c", "several.c", "other.c", check=True)
    link = [llvm.clang, "-O2", "-fuse-ld=lld", "-shared", "-nostdlib", "several.o", "other.o", "-o"]
    run(*link, "stock", check=True)
    run(*link, "plugin", *ra.plugin("search", "policy.so"), env=build.env, check=True)
    cc("search", *link, "cc", flags=["--route=apply", "--strict"], check=True)
    assert Path("plugin").read_bytes() == Path("cc").read_bytes() != Path("stock").read_bytes()


def test_cc_searches_by_default_and_takes_the_model_on_the_channel(build):
    def summary(*flags):
        return run(*PROGRAM, "cc", "--verbose", *flags, "--", *build.command, check=True).stderr

    assert "route plugin: search served 3 of 3" in summary()
    assert Path("several.o").read_bytes() == build.by_cc("search")
    assert "route channel: x86-64" in summary("--route=channel")
    build.command.append("--target=riscv64-linux-gnu")
    assert "warning: no policy is the default for riscv64" in summary("--route=channel")
    assert Path("several.o").read_bytes() == build.by_cc("heuristic")
    assert "route channel: riscv64" in summary("--route=channel", "--policy=riscv64")
    build.command[-1] = "-m32"
    assert "warning: no policy is the default for i386" in summary()
