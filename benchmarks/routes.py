"""Hold the routes into a stock LLVM against it and against each other, on the large corpus.

    python benchmarks/routes.py objects --corpus corpus --target x86-64 --split validation
    python benchmarks/routes.py debug --corpus corpus --split validation
    python benchmarks/routes.py finished --corpus corpus --split test --target aarch64 --policy search
    python benchmarks/routes.py programs --corpus corpus
    python benchmarks/routes.py plan
    python benchmarks/routes.py rust

`objects` compiles the bitcode of `regalloc-ml corpus` under -verify-machineinstrs, and compares the heuristic's
allocation applied with stock llc, and `random` applied and a model as a plugin with the channel. `debug` compiles the
sources with -g.
`finished` counts the functions that fail the check of finished code, and gives the time that it adds to a plugin.
`programs` runs the standard programs, built with and without ThinLTO. `plan` times a compile under plans of up to
a million functions. `rust` builds and runs a crate under a plugin.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from regalloc_ml import launch, plugin, tune
from regalloc_ml.commands.benchmark.builds import has_cxx
from regalloc_ml.commands.benchmark.programs import list_sources, read_programs, select
from regalloc_ml.commands.corpus.manifest import SPLITS, Project, read_manifest
from regalloc_ml.commands.corpus.sources import prepare_sources
from regalloc_ml.commands.measure.shell import children_seconds
from regalloc_ml.llvm.channel import run_compiler
from regalloc_ml.llvm.toolchain import TARGET_FLAGS, find_toolchain
from regalloc_ml.plan.storage import load_plan, save_plan
from regalloc_ml.policy.registry import find_policy
from regalloc_ml.support.files import bundled
from regalloc_ml.support.reporter import SILENT

_COVERED = "sum_all_variables(#bytes in parent scope covered by DW_AT_location)"
_RUST = """fn main() {
    let mut words: Vec<String> = (0..999u64).map(|n| (n * 7919 % 1009).to_string()).collect();
    words.sort();
    println!("{}", words.join(" "));
}
"""


def timed(command: Sequence[str | Path], folder: Path) -> tuple[subprocess.CompletedProcess[str], float]:
    """Run a command that must succeed. Also gives its CPU time."""
    before = children_seconds()
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        sys.exit(
            f"`{' '.join(map(str, command))}` ended with status {finished.returncode}\n{finished.stderr}"
        )
    return finished, children_seconds() - before


def projects(arguments: argparse.Namespace) -> list[Project]:
    return read_manifest().select(arguments.split or ["validation"], arguments.project or ())


def object_of(run: Callable[[list[str]], int], command: Sequence[str | Path], scratch: Path) -> bytes:
    if run([*map(str, command), "-o", str(scratch / "out.o")]) != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return (scratch / "out.o").read_bytes()


def through(route: str, policy: str, notes: list[str]) -> Callable[[list[str]], int]:
    return lambda command: launch(command, policy, route=route, note=notes.append, verbose=True)


def over_channel(policy: str) -> Callable[[list[str]], int]:
    """Without the guard, which would leave whole modules to LLVM."""
    return lambda command: run_compiler(command, find_policy(policy)).status


def bitcode_commands(arguments: argparse.Namespace, target: str) -> Iterator[list[str | Path]]:
    for project in projects(arguments):
        folder = arguments.corpus / "bitcode" / f"{target}-O2" / project.split / project.name
        for module in sorted(folder.glob("*.bc")):
            yield [find_toolchain().llc, "-O2", "-relocation-model=pic", "-filetype=obj", module]


def check_objects(arguments: argparse.Namespace, scratch: Path) -> None:
    for target in arguments.target or ["x86-64"]:
        pairs = {
            "heuristic": ("apply", subprocess.call),
            "random": ("apply", over_channel("random")),
            target: ("plugin", over_channel(target)),
        }
        for policy, (route, reference) in pairs.items():
            if policy not in (arguments.policy or [policy]):
                continue
            counts: collections.Counter[str] = collections.Counter()
            for command in bitcode_commands(arguments, target):
                notes: list[str] = []
                module = Path(command[-1])
                ours = object_of(through(route, policy, notes), [*command, "-verify-machineinstrs"], scratch)
                found = re.search(r"served ([\d,]+) of ([\d,]+)", notes[-1])
                if found is None:
                    sys.exit(f"{module}: {notes[-1]}")
                served, functions = (int(number.replace(",", "")) for number in found.groups())
                is_same = ours == object_of(reference, command, scratch)
                counts.update(modules=1, identical=is_same, functions=functions, left=functions - served)
                if not is_same or served < functions:
                    print(
                        f"  {module.name} {'is identical' if is_same else 'DIFFERS'}", *notes[:-1], sep="; "
                    )
            print(f"{target}, {policy} by {route}: {dict(counts)}", flush=True)


def source_commands(arguments: argparse.Namespace, target: str) -> Iterator[list[str | Path]]:
    clang: list[str | Path] = [find_toolchain().clang, *TARGET_FLAGS[target], "-O2", "-fPIC", "-w"]
    for project in projects(arguments):
        root, files, relative = prepare_sources(read_manifest(), project, arguments.corpus)
        flags = [re.sub("^-I(?!/)", f"-I{root}/", flag) for flag in relative]
        for source in files.values():
            yield [*clang, *flags, "-c", root / source]


def check_debug(arguments: argparse.Namespace, scratch: Path) -> None:
    tools = find_toolchain().llc.parent

    def inspect(run: Callable[[list[str]], int], command: Sequence[str | Path]) -> tuple[str, int]:
        object_of(run, [*command, "-g", "-mllvm", "-verify-machineinstrs"], scratch)
        statistics = json.loads(
            timed([tools / "llvm-dwarfdump", "--statistics", "out.o"], scratch)[0].stdout or "{}"
        )
        code = timed([tools / "llvm-objdump", "-d", "--no-leading-addr", "out.o"], scratch)[0].stdout
        # RISC-V has labels for its debug information in the code.
        return "".join(re.findall(r"^\s+([0-9a-f ]+)\t", code, re.MULTILINE)), statistics.get(_COVERED, 0)

    for target in arguments.target or ["x86-64"]:
        counts: collections.Counter[str] = collections.Counter()
        for command in source_commands(arguments, target):
            stock, ours = (
                inspect(subprocess.call, command),
                inspect(through("apply", "heuristic", []), command),
            )
            counts.update(modules=1, same_code=stock[0] == ours[0], stock=stock[1], ours=ours[1])
        share = counts["ours"] / counts["stock"]
        print(
            f"{target}: {counts['same_code']} of {counts['modules']} have the same code; locations cover {share:.2%}"
        )


def check_finished(arguments: argparse.Namespace, scratch: Path) -> None:
    """Without --policy, under the target's model as a plugin, which has a say in every function."""
    for target in arguments.target or ["x86-64"]:
        for policy in arguments.policy or [target]:
            functions = left = 0
            for command in bitcode_commands(arguments, target):
                notes: list[str] = []
                object_of(through("auto", policy, notes), command, scratch)
                if found := re.search(r"served (\d+) of (\d+)", notes[-1].replace(",", "")):
                    functions, left = functions + int(found[2]), left + int(found[2]) - int(found[1])
                for note in notes[:-1]:
                    print(f"  {Path(command[-1]).name}: {note}")
            print(f"{target}, {policy}: {left} of {functions} functions keep LLVM's allocation", flush=True)
        if arguments.policy:
            continue
        plugin(target, scratch / "policy.so")
        seconds = [0.0, 0.0]
        for command in source_commands(arguments, target):
            checked = [*command, f"-fplugin={scratch / 'policy.so'}", "-o", scratch / "out.o"]
            unchecked = [*checked, "-Xclang=-mllvm", "-Xclang=-regalloc-ml-unchecked"]
            for way, words in ((0, unchecked), (1, checked), (1, checked), (0, unchecked)):
                seconds[way] += timed(words, Path.cwd())[1]
        print(
            f"{target}: the check adds {seconds[1] / seconds[0] - 1:.1%} to {seconds[0] / 2:.1f} s",
            flush=True,
        )


def check_programs(arguments: argparse.Namespace, scratch: Path) -> None:
    """Here --project names programs."""
    manifest, toolchain = read_manifest(), find_toolchain()
    splits = arguments.split or ([] if arguments.project else ["validation"])
    for program in select(read_programs(None, manifest), splits, arguments.project or ()):
        sources, described = list_sources(program, manifest, arguments.corpus, SILENT), program.described
        objects = [str(scratch / f"{number}.o") for number in range(len(sources))]
        driver, expected = toolchain.clangxx if has_cxx(sources) else toolchain.clang, None
        ways = [(policy, lto) for policy in arguments.policy or ["random"] for lto in ([], ["-flto=thin"])]
        for policy, lto in [("heuristic", []), *ways]:
            notes, common = list[str](), ["-O2", "-w", "-fPIC", *lto]
            for source, output in zip(sources, objects, strict=True):
                words = [str(toolchain.clang), *common, *source.flags, "-mllvm", "-verify-machineinstrs"]
                if launch(
                    [*words, "-c", str(source.path), "-o", output], policy, cwd=source.root, note=notes.append
                ):
                    sys.exit(f"{source.path} does not compile under {policy}")
            own = sum(not each.pin for each in sources)
            words = [str(driver), *common, "-fuse-ld=lld", "-Wl,-mllvm,-verify-machineinstrs", *objects[:own]]
            words += [
                "-Wl,--start-lib",
                *objects[own:],
                "-Wl,--end-lib",
                *described.libraries,
                "-o",
                "program",
            ]
            if launch(words, policy, cwd=scratch, note=notes.append):
                sys.exit(f"{program.name} does not link under {policy}")
            printed = timed([scratch / "program", *described.arguments], scratch)[0].stdout
            if expected is None:
                expected = printed
                continue
            verdict = "right" if printed == expected else "WRONG"
            print(
                f"{program.name}, {policy}{' with ThinLTO' * bool(lto)}: {verdict} output",
                *notes,
                sep="; ",
                flush=True,
            )


def check_plan(arguments: argparse.Namespace, scratch: Path) -> None:
    source = bundled("traces") / "src" / "sparse.c"
    tune([bundled("traces") / "x86-64" / "sparse.trace"], scratch / "own", 8)
    own = load_plan(scratch / "own")
    small = min((entry for entry in own if entry.edits), key=lambda entry: len(entry.edits or b""))
    command: list[str | Path] = [find_toolchain().clang, "-O2", "-c", source]
    print(f"stock: {min(timed(command, scratch)[1] for _ in range(5)):.2f} s")
    for count in (0, 1_000_000):
        # One in a hundred has edits, so that the plan fits on a small machine.
        fillers = [
            small._replace(
                name=f"f{number}",
                trace=os.urandom(16).hex(),
                steps=dict.fromkeys(small.steps, b""),
                search={},
                edits=b"" if number % 100 else small.edits,
            )
            for number in range(count)
        ]
        save_plan([*own, *fillers], scratch / "plan")
        plugin(scratch / "plan", scratch / "plan.so")
        ways: dict[str, list[str | Path]] = {
            "cc": [
                sys.executable,
                "-m",
                "regalloc_ml.cli",
                "cc",
                "--strict",
                "--policy=plan",
                "--",
                *command,
            ],
            "-fplugin": [*command, "-fplugin=./plan.so"],
        }
        times = [
            f"{name} {min(timed(words, scratch)[1] for _ in range(5)):.2f} s" for name, words in ways.items()
        ]
        print(f"{len(own) + count:,} functions: {', '.join(times)}", flush=True)


def check_rust(arguments: argparse.Namespace, scratch: Path) -> None:
    timed(["cargo", "init", "--name=sample", "--vcs=none"], scratch)
    (scratch / "src" / "main.rs").write_text(_RUST)
    results = []
    for flags in ([], plugin("x86-64", scratch / "policy.so")):
        words = ["-Clinker-plugin-lto", f"-Clinker={find_toolchain().clang}"]
        words += [f"-Clink-arg={flag}" for flag in ("-fuse-ld=lld", *flags)]
        timed(["env", f"RUSTFLAGS={' '.join(words)}", "cargo", "build", "--release"], scratch)
        program = scratch / "target" / "release" / "sample"
        timed(
            [find_toolchain().llc.with_name("llvm-objcopy"), "-Obinary", "-j.text", program, "code"], scratch
        )
        results.append(((scratch / "code").read_bytes(), timed([program], scratch)[0].stdout))
    print(
        f"the code differs: {results[0][0] != results[1][0]}; the output is the same: {results[0][1] == results[1][1]}"
    )


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--corpus", type=Path, default=Path("corpus"), help="default: corpus")
    parser.add_argument("--split", action="append", choices=SPLITS, help="repeatable; default: validation")
    parser.add_argument("--project", action="append", help="repeatable; default: all")
    parser.add_argument("--policy", action="append", help="repeatable; these in place of the check's own")


def main() -> None:
    checks = {"objects": check_objects, "debug": check_debug}
    checks |= {"finished": check_finished, "programs": check_programs, "plan": check_plan, "rust": check_rust}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    add_corpus_arguments(parser)
    parser.add_argument("--target", action="append", choices=TARGET_FLAGS, help="repeatable; default: x86-64")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checks[arguments.check](arguments, Path(scratch))


if __name__ == "__main__":
    main()
