"""An offer is taken only if its finished code is better, and the build cannot tell which process went on."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from cc_runs import SOURCES, cc, run
from hazard_samples import BUSY, X86

import regalloc_ml as ra
from regalloc_ml.refine import Move

pytestmark = pytest.mark.llvm

COUNT = 24
# With these, followers try both ways.
REMARKS = "-fsave-optimization-record"


class Offers(ra.Allocator):
    """Offers the search's allocation for even functions, and one with few registers for odd ones."""

    def needs_trial(self, function):
        return True

    def with_cost(self, settings):
        return settings.by_default(ra.WorkWeights())

    def allocate(self, function, settings, greedy):
        if int(function.name[-1]) % 2 == 0:
            return ra.resolve_policy("search").allocate(function, settings, greedy)
        cramped = ra.Agent(None, ra.Settings(ra.Options(register_limit=5)))
        return ra.run_episode(function, cramped)._replace(moves=(Move("worse", (), "", 1.0),))


@pytest.fixture
def command(llvm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("all.c").write_text("".join(BUSY.replace("busy", f"busy{number}") for number in range(COUNT)))
    return [str(llvm.clang), X86, "-O2", "-gline-tables-only", "-S", "all.c", "-Wframe-larger-than=1"]


def bodies(text):
    return re.findall(r"^busy\d+:.*?\.cfi_endproc", text, re.MULTILINE | re.DOTALL)


def test_each_function_gets_the_better_code_and_only_that_codes_warning(command, capfd):
    def compiled(policy, *flags):
        assert ra.launch([*command, *flags], policy, strict=True) == 0
        return bodies(Path("all.s").read_text()), re.findall(r"frame size .*", capfd.readouterr().err)

    stock, searched, offered = compiled("heuristic"), compiled("search"), compiled(Offers())
    assert len(stock[0]) == len(stock[1]) == COUNT and stock[0][0] != searched[0][0]
    for own, stocks, searchs in zip(offered, stock, searched, strict=True):
        assert own[::2] == searchs[::2] and own[1::2] == stocks[1::2]
    assert compiled(Offers(), REMARKS) == offered
    assert len(re.findall("Name: +StackSize", Path("all.opt.yaml").read_text())) == COUNT


def descendants(process):
    for listing in Path(f"/proc/{process}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            yield process, child
            yield from descendants(child)


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL])
def test_followers_that_hang_or_die_between_trials_are_replaced(command, number):
    victims = []

    def is_compiler(process):
        return Path(f"/proc/{process}/comm").read_text().startswith("clang")

    class Disturbing(Offers):
        def allocate(self, function, settings, greedy):
            if function.name == "busy4":
                victims.extend(child for parent, child in descendants(os.getpid()) if is_compiler(parent))
                for victim in victims:
                    os.kill(victim, number)
            return super().allocate(function, settings, greedy)

    outputs = []
    for policy in (Offers(), Disturbing()):
        assert ra.launch([*command, "-w", REMARKS], policy, strict=True) == 0
        outputs.append(Path("all.s").read_text())
    assert outputs[0] == outputs[1] and len(victims) == 2


def test_the_process_that_goes_on_gives_the_status_and_the_streams(command):
    ra.plugin(Offers(), "offers.so")
    command.append("-fplugin=./offers.so")
    run(*command, check=True)
    assert run(*command, "-o", "-", check=True).stdout == Path("all.s").read_text()
    os.remove("all.s")
    with Path("all.c").open("a") as source:
        source.write('void last0(void) { __asm__("no such instruction"); }')
    failed = run(*command)
    assert failed.returncode == 1 and failed.stderr.count("error: ") == 1
    assert sorted(os.listdir()) == ["all.c", "offers.so"]


@pytest.mark.parametrize("flags", [[], ["-mllvm", "-enable-ipra"], ["-Os", "-fstack-usage"]])
def test_followers_give_a_standbys_verdicts_in_real_code(llvm, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    command = [
        llvm.clang,
        X86,
        "-O2",
        "-gline-tables-only",
        *flags,
        "-S",
        SOURCES / "parser.c",
        "-o",
        "out.s",
    ]
    outputs = []
    for more in ([], [REMARKS]):
        cc("search:1", *command, *more, flags=["--strict"], check=True)
        outputs.append([path.read_text() for path in sorted(Path().glob("out.s*"))])
    assert outputs[0] == outputs[1] != []


def test_a_build_that_ignores_its_children_gets_the_same_code(command):
    ra.plugin(Offers(), "offers.so")
    command += ["-fplugin=./offers.so", "-w", "-o", "-"]
    ignoring = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert (ignoring.returncode, ignoring.stdout) == (0, run(*command).stdout)
