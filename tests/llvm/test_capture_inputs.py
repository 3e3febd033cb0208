"""From what the user names to jobs, and from jobs to commands."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from regalloc_ml.llvm.capture.inputs import list_jobs
from regalloc_ml.llvm.command.flags import clang_flags, llc_flags
from regalloc_ml.llvm.jobs import OBJECT_NAME, Job, compiler_command, job_from_origin, job_origin
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.support.errors import RegallocError

BOM = "\ufeff"
SOURCE = "int triple(int x) { return 3 * x; }\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def write(name: str, text: str = SOURCE) -> Path:
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def good_jobs(*inputs: str, flags: tuple[str, ...] = ()) -> list[Job]:
    jobs, bad_inputs = list_jobs(inputs, flags)
    assert bad_inputs == []
    return jobs


def database_jobs(*entries: object, flags: tuple[str, ...] = ()) -> list[Job]:
    write("compile_commands.json", json.dumps(entries))
    return good_jobs("compile_commands.json", flags=flags)


def compile_job(job: Job, llvm: Toolchain, scratch: Path) -> bytes:
    scratch.mkdir(exist_ok=True)
    subprocess.run(compiler_command(job, llvm, scratch), cwd=job.directory, check=True)
    return (scratch / OBJECT_NAME).read_bytes()


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("", "-O2"),
        ("-O0 -Os", "-O0 -Os"),
        ("-c -o a.o -ob.o --output=c.o -S -emit-llvm -O3", "-O3"),
        ("-MD -MMD -MP -MF a.d -MFb.d -MT a.o -MJ a.json -Wp,-MMD,c.d -O1", "-O1"),
        ("-flto=thin -fwhole-program-vtables -save-temps=obj --serialize-diagnostics a.dia -g", "-g -O2"),
        (
            "-mllvm -opt-bisect-limit=9 -Xlinker -E -D -c -I -O0",
            "-mllvm -opt-bisect-limit=9 -Xlinker -E -D -c -I -O0 -O2",
        ),
    ],
)
def test_clang_flags_keep_only_what_shapes_the_code(given: str, kept: str) -> None:
    assert clang_flags(given.split()) == tuple(kept.split())


def test_llc_flags_drop_the_output_and_start_mir_before_the_plugin() -> None:
    assert llc_flags(["-o", "a.s", "--filetype=asm", "-optimize-regalloc"], "a.ll") == (
        "-optimize-regalloc",
        "-O2",
    )
    assert llc_flags(["-O=3"], "a.mir") == ("-O=3", "-start-before=machine-scheduler")


@pytest.mark.parametrize("flags", [["-O2", "-O0"], ["-mllvm", "-regalloc=basic"]])
def test_flags_that_bypass_greedy_are_refused(flags: list[str]) -> None:
    for reduce in (clang_flags, lambda words: llc_flags(words, "a.ll")):
        with pytest.raises(RegallocError, match="does not run the greedy allocator"):
            reduce(flags)


def test_a_folder_is_searched_and_a_file_named_twice_is_one_job() -> None:
    for name in ("a.c", "deep/b.cpp", "deep/c.ll", "d.bc", "e.h", ".git/f.c", "notes.txt"):
        write(f"tree/{name}")
    jobs = good_jobs("tree", "./tree/deep/../a.c")
    assert {job.module: job.compiler for job in jobs} == {"a": "clang", "b": "clang", "c": "llc", "d": "llc"}
    assert len(jobs) == 4


def test_equal_names_stay_apart() -> None:
    names = ["net/util.c", "gui/util.c", "gui/util.cpp", "main.c", "gui/Main.c"]
    for name in names:
        write(name)
    assert [job.module for job in good_jobs(*names)] == [
        "net-util",
        "gui-util",
        "gui-util-2",
        "main",
        "Main-2",
    ]


def test_a_module_name_is_one_visible_file_name() -> None:
    names = ["...c", "new\nline.c", "größe 'q'.c", "é" * 120 + ".c", os.fsdecode(b"\xff.c")]
    for name in names:
        write(name)
    assert [job.module for job in good_jobs(*names)] == ["module", "new_line", "größe 'q'", "é" * 90, "_"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("absent.c", None, "No such file"),
        ("notes.txt", "", "expected C, C++"),
        ("compile_commands.json", "[{", "not JSON"),
        ("compile_commands.json", "[" * 100_000, "nested deeper"),
        ("compile_commands.json", "{}", "list of entries"),
        ("compile_commands.json", "[]", "holds no C"),
        ("compile_commands.json", '[{"file": "a.c"}]', 'entry 1 (a.c): it needs a "file"'),
        ("compile_commands.json", '[{"file": "a.c", "command": "cc \'a.c"}]', "malformed"),
        ("compile_commands.json", '[{"file": "a.c", "command": "cc @gone.rsp"}]', "gone.rsp"),
        ("compile_commands.json", '[{"file": "a.c", "command": "clang -O0 a.c"}]', "`-- -O2`"),
        ("corpus_description.json", '{"modules": "a"}', "got `str` - at `$.modules`"),
        ("corpus_description.json", r'{"modules": [], "\ud800": 1}', "not valid Unicode"),
        ("corpus_description.json", '{"modules": ["a"]}', "a.cmd: No such file"),
        (
            "corpus_description.json",
            '{"modules": [], "global_command_override": ["<UNSPECIFIED>"]}',
            "fill in",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_input_is_named_and_the_good_one_goes_on(name: str, text: str | None, cause: str) -> None:
    write("good.c")
    if text is not None:
        write(name, text)
    jobs, (bad,) = list_jobs([name, "good.c"])
    assert [job.module for job in jobs] == ["good"]
    assert bad.message.startswith(name) and cause in bad.message


def test_a_response_file_that_includes_itself_is_refused() -> None:
    write("loop.rsp", "@loop.rsp")
    with pytest.raises(RegallocError, match=r"loop\.rsp includes itself"):
        list_jobs(["a.c"], ["@loop.rsp"])


def test_both_forms_of_a_database_entry_give_one_job(tmp_path: Path) -> None:
    write("build/flags.rsp", f'{BOM}"-DGREETING=\\"a b\\""\r\n-MF a.d\r\n')
    place = {"directory": "build", "file": "../my src/a.c"}
    entries = [
        {**place, "command": "ccache clang-17 @flags.rsp -o a.o -c '../my src/a.c'"},
        {**place, "arguments": ["clang", '-DGREETING="a b"', "-c", str(tmp_path / "my src/a.c")]},
        {**place, "command": "regalloc-ml cc --policy linear -- clang @flags.rsp -c ../my\\ src/a.c"},
    ]
    write("compile_commands.json", BOM + json.dumps(entries, indent=1).replace("\n", "\r\n"))
    (job,) = good_jobs(".")
    assert job.flags == ('-DGREETING="a b"', "-O2")
    assert job.path == tmp_path.resolve() / "my src/a.c"


def test_a_file_built_twice_with_other_flags_is_two_modules() -> None:
    jobs = database_jobs(
        {"file": "a.c", "command": "clang -O0 -c a.c"},
        {"file": "a.c", "command": "clang -O0 -fPIC -c a.c"},
        {"file": "start.S", "command": "clang -c start.S"},
        {"file": "pch.cxx", "command": "clang++ -x c++-header -c pch.cxx"},
        flags=("-O3",),
    )
    assert [(job.module, job.flags) for job in jobs] == [
        ("a", ("-O0", "-O3")),
        ("a-2", ("-O0", "-fPIC", "-O3")),
    ]


def test_a_cross_compilers_name_picks_the_target_and_the_language() -> None:
    (job,) = database_jobs(
        {"file": "a.c", "command": "sccache /opt/bin/aarch64-linux-gnu-g++-12 -O1 a.c b.c"}
    )
    assert job.flags == ("--target=aarch64-linux-gnu", "--driver-mode=g++", "-O1")


def test_a_gcc_command_runs_under_clang_and_touches_nothing(llvm: Toolchain, tmp_path: Path) -> None:
    project = {name: write(f"project/{name}", SOURCE).read_bytes() for name in ("a.c", "a.o", "a.d")}
    command = (
        "gcc -O2 -Werror -Wlogical-op -fconserve-stack -mindirect-branch=thunk -fanalyzer -fwrapv -flto=auto"
        " -fsanitize=bounds-strict --param max-inline-insns-single=9 -g -gsplit-dwarf -fstack-usage"
        " -MD -MF a.d -save-temps -c a.c -o a.o"
    )
    (job,) = database_jobs({"directory": "project", "file": "a.c", "command": command})
    assert "-fwrapv" in job.flags
    assert compile_job(job, llvm, tmp_path / "scratch").startswith(b"\x7fELF")
    assert {path.name: path.read_bytes() for path in Path("project").iterdir()} == project


@pytest.mark.parametrize("name", ["-dash.c", "@at.c"])
def test_a_source_is_never_read_as_an_option(llvm: Toolchain, tmp_path: Path, name: str) -> None:
    write(name)
    write("at.c", "-bad-flag")
    assert b"triple" in compile_job(good_jobs(name)[0], llvm, tmp_path / "scratch")


def test_ir_with_a_byte_order_mark_and_crlf_compiles_the_same(llvm: Toolchain, tmp_path: Path) -> None:
    text = 'source_filename = "f"\ndefine i32 @f(i32 %a) {\n  ret i32 %a\n}\n'
    write("clean.ll", text)
    write("saved.ll", BOM + text.replace("\n", "\r\n"))
    clean, saved = (compile_job(job, llvm, tmp_path / "scratch") for job in good_jobs("clean.ll", "saved.ll"))
    assert clean == saved


def test_a_thinlto_corpus_uses_the_override_and_each_index() -> None:
    description = {"modules": ["../x/a.o"], "has_thinlto": True, "global_command_override": ["-O3", "-c"]}
    write("deep/corpus/corpus_description.json", json.dumps(description))
    (job,) = good_jobs("deep")
    assert (job.module, job.source) == ("a.o", "../x/a.o.bc")
    assert job.flags[:2] == ("-O3", "-fthinlto-index=../x/a.o.thinlto.bc")


def test_the_origin_gives_the_job_back(tmp_path: Path) -> None:
    write("src/a.c")
    (job,) = good_jobs("src/a.c", flags=("-Os",))
    toolchain = Toolchain("22.1.0", Path(), Path(), Path(), Path())
    origin = json.loads(json.dumps(job_origin(job, toolchain, Path("out"))))
    assert str(tmp_path) not in str(origin)
    assert job_from_origin(origin, Path("out/a.trace")) == job
    with pytest.raises(RegallocError, match="does not record"):
        job_from_origin({"compiler": "sh"}, Path("out/a.trace"))
