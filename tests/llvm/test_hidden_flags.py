"""`cc` goes by what the driver will run, wherever a flag comes from."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from cc_runs import cc, run
from hazard_samples import BUSY

import regalloc_ml as ra
from regalloc_ml.llvm.command.bitcode import holds_bitcode
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.support.errors import RegallocError

pytestmark = pytest.mark.llvm
WAYS = [
    "config",
    "nested",
    "default config",
    "override",
    "script",
    "script with one stream",
    "launcher",
    "env",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("busy.c").write_text(BUSY)


def script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return f"./{name}"


@pytest.fixture
def hiding(llvm, monkeypatch):
    """The start of a command that gets these flags without showing them."""

    def start(way, flags):
        clang, override = str(llvm.clang), "# " + " ".join(f"+{flag}" for flag in flags.split())
        Path("flags").write_text(flags)
        if way in ("config", "nested"):
            Path("outer.cfg").write_text("# A comment: -O0\n@flags\n")
            return [clang, "--config", "./flags"] if way == "config" else [clang, "--config=./outer.cfg"]
        if way == "default config":
            # A copy looks for its libraries in ../lib, and for configuration files beside itself.
            Path("bin").mkdir(exist_ok=True)
            shutil.copy(llvm.clang, "bin/clang")
            Path("lib").unlink(missing_ok=True)
            Path("lib").symlink_to(llvm.clang.resolve().parents[1] / "lib")
            assert Invocation(["bin/clang", "-c", "busy.c"]).level is None
            shutil.copy("flags", "bin/clang.cfg")
            return ["bin/clang"]
        if way == "override":
            monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", override)
            return [clang]
        if way == "env":
            return ["env", f"CCC_OVERRIDE_OPTIONS={override}", clang]
        if way.startswith("script"):
            redirection = "" if way == "script" else "2>&1"
            return [script("compile", f'exec {shlex.quote(clang)} {flags} "$@" {redirection}')]
        return [script("launch", f'exec "$@" {flags}'), clang]

    return start


def facts(command):
    names = (
        *("level", "compiles", "may_allocate", "defers_to_linker", "may_link_bitcode", "linker", "target"),
        *("obstacle", "pipeline_options", "input_files", "has_several_sources", "has_temporary_files"),
        *("reads_standard_input", "writes_standard_output"),
    )
    invocation = Invocation(list(map(str, command)))
    return {name: getattr(invocation, name) for name in names}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_add_flags_is_seen(hiding, way):
    flags = "-Os -flto=thin --target=aarch64-linux-gnu -mllvm -regalloc=basic"
    seen = facts([*hiding(way, flags), "-c", "busy.c"])
    assert (seen["level"], seen["defers_to_linker"], seen["target"]) == ("s", True, "aarch64")
    assert "-regalloc=basic" in seen["obstacle"]


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("-O2", "-c busy.c other.c"),
        ("-O0", "-c busy.c"),
        ("-O2", "-S -x c - -o -"),
        ("-O2", "busy.c"),
        ("-O2", "busy.o"),
        ("-O2", "-c empty.s"),
        ("-O2 -c", "busy.c"),
        ("-O2 -fsyntax-only", "-c busy.c"),
        ("-O2 -emit-llvm", "-c busy.c"),
        ("-O2 -flto", "-fno-lto -c busy.c"),
        ("-O2 -flto", "busy.c"),
        ("-flto", "busy.o"),
        ("-O2 -flto -ffat-lto-objects", "-c busy.c"),
        ("-O2 -save-temps", "-c busy.c"),
        ("-O2 -flto -save-temps", "-c busy.c"),
        ("-O2 -fno-integrated-as -g -gsplit-dwarf", "-c busy.c"),
        ("-O2 -fembed-bitcode=bitcode", "-c busy.c"),
        ("-O2 -Xclang -fembed-bitcode=bitcode", "-c busy.c"),
        ("-O2 -g -gcodeview", "-c busy.c"),
        ("-O2 -mllvm -stop-before -mllvm greedy", "-c busy.c"),
        ("-O2 -m32", "-c busy.c"),
    ],
)
def test_a_hidden_flag_counts_like_a_written_one(llvm, hiding, flags, arguments):
    for name in ("other.c", "busy.o", "empty.s"):
        Path(name).touch()
    hidden, written = (
        facts([*start, *arguments.split()])
        for start in (hiding("config", flags), [llvm.clang, *flags.split()])
    )
    if not written["compiles"]:
        for name in ("level", "input_files", "has_temporary_files"):
            del hidden[name], written[name]
    assert hidden == written


def test_a_flag_that_is_taken_away_does_not_count(llvm, monkeypatch):
    monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", "x-flto s/-O0/-O3/")
    seen = facts([llvm.clang, "-O0", "-flto", "-c", "busy.c"])
    assert (seen["level"], seen["may_allocate"]) == ("3", True)


def test_a_plain_compile_does_not_ask_the_driver(llvm, monkeypatch):
    command = [llvm.clang, "-O2", "-Wp,-DX", "-MD", "-c", "busy.c"]
    if any(llvm.clang.resolve().parent.glob("*.cfg")) or "Configuration file" in run(llvm.clang, "-v").stderr:
        pytest.skip("this clang has default configuration files")
    expected = facts(command)
    monkeypatch.setattr("subprocess.run", None)
    assert facts(command) == expected


def built(command, policy="random", **options):
    notes = []
    assert ra.launch([*map(str, command), "-o", "out"], policy, note=notes.append, **options) == 0
    return Path("out").read_bytes(), notes


LIBRARY = ["-fPIC", "-shared", "-nostdlib"]


@pytest.mark.needs("ld.lld-22")
@pytest.mark.parametrize("way", ["nested", "override", "script"])
def test_the_policy_reaches_a_link_whose_flags_are_hidden(llvm, hiding, way):
    flags = "-O2 -flto -fuse-ld=lld"
    written = [llvm.clang, *flags.split(), *LIBRARY, "busy.c"]
    expected = built(written, strict=True)
    assert expected != built(written, "heuristic")
    start = hiding(way, flags)
    assert built([*start, *LIBRARY, "busy.c"], strict=True) == expected
    run(*start, "-fPIC", "-c", "busy.c", check=True)
    assert built([*start, *LIBRARY, "busy.o"], strict=True) == expected


@pytest.mark.needs("ld.lld-22")
def test_the_policy_reaches_a_default_linker_that_is_lld(llvm):
    Path("tools").mkdir()
    Path("tools/ld").symlink_to(llvm.llc.with_name("ld.lld"))
    run(llvm.clang, "-O2", "-fPIC", "-flto", "-c", "busy.c", check=True)
    link = [llvm.clang, *LIBRARY, "busy.o"]
    assert (
        built([*link, "-Btools"], strict=True)
        == built([*link, "-fuse-ld=lld"])
        != built([*link, "-Btools"], "heuristic")
    )


@pytest.mark.parametrize(
    ("flags", "inputs", "cause"),
    [
        ("-flto --ld-path=./linker", "busy.c", "with -flto.* the linker is not this LLVM's lld"),
        ("--ld-path=./linker", "bitcode.o", "with bitcode.o .* the linker is not this LLVM's lld"),
        ("--ld-path=./linker", "busy.c bitcode.o", "with bitcode.o .* only the sources"),
        ("-mllvm -regalloc=fast", "-c busy.c", "with -regalloc=fast"),
        ("-flto --ld-path=./linker -Wl,-mllvm,-regalloc=basic", "bitcode.o", "with -regalloc=basic"),
        ("-flto --ld-path=./linker -Wl,--lto-CGO0", "bitcode.o", "with --lto-CGO0"),
    ],
)
def test_strict_refuses_what_keeps_the_policy_out(llvm, hiding, flags, inputs, cause):
    script("linker", "")
    run(llvm.clang, "-O2", "-flto", "-c", "busy.c", "-o", "bitcode.o", check=True)
    with pytest.raises(RegallocError, match=f"has no effect: {cause}"):
        built([*hiding("config", flags), "-O2", *inputs.split()], strict=True)


def test_hidden_flags_for_the_record_and_the_dependencies(hiding):
    command = [*hiding("config", "-O2 -MD -frecord-command-line"), "-S", "busy.c", "-o", "out.s"]
    Path("mine.py").write_text("import regalloc_ml as ra\nmine = ra.Advisor(priority=lambda seen: 1)\n")
    records = []
    for result in (lambda: run(*command, check=True), lambda: cc("mine.py:mine", *command, check=True)):
        result()
        records.append([line for line in Path("out.s").read_text().splitlines() if "-o out.s" in line])
    assert records[0] == records[1] != []
    assert os.path.abspath("mine.py") in Path("out.d").read_text()


@pytest.mark.needs("llvm-ar")
def test_bitcode_is_found_in_an_archive(llvm):
    Path("odd.txt").write_text("odd")
    run(llvm.clang, "-c", "busy.c", "-o", "native.o", check=True)
    run(llvm.clang, "-flto", "-c", "busy.c", "-o", "bitcode.o", check=True)
    run(llvm.llc.with_name("llvm-ar"), "rc", "native.a", "odd.txt", "native.o", check=True)
    run(llvm.llc.with_name("llvm-ar"), "rc", "mixed.a", "odd.txt", "native.o", "bitcode.o", check=True)
    Path("thin").mkdir()
    run(llvm.llc.with_name("llvm-ar"), "rcT", "thin/native.a", "native.o", check=True)
    run(llvm.llc.with_name("llvm-ar"), "rcT", "thin/mixed.a", "native.o", "bitcode.o", check=True)
    names = ["native.o", "native.a", "thin/native.a", "missing", ".", "bitcode.o", "mixed.a", "thin/mixed.a"]
    assert [name for name in names if holds_bitcode(Path(name))] == ["bitcode.o", "mixed.a", "thin/mixed.a"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-lmine", "-lmine"),
        ("-l:libmine.a", "-l:libmine.a"),
        ("-lboth", None),
        ("-Wl,-Bstatic -lboth -Wl,-Bdynamic", "-lboth"),
        ("-lm", None),
    ],
)
def test_bitcode_is_found_in_a_library_that_the_linker_looks_up(llvm, flags, cause):
    Path("libraries").mkdir()
    Path("libraries/libboth.so").touch()
    for name in ("mine", "both"):
        Path(f"libraries/lib{name}.a").write_bytes(
            b"!<arch>\n" + b"a.o/".ljust(48) + b"4".ljust(10) + b"`\nBC\xc0\xde"
        )
    assert Invocation([str(llvm.clang), "busy.c", "-L", "libraries", *flags.split()]).lto_cause == cause
