"""A tuning in later builds: committed, cloned, behind ccache, and after the source or the flags have changed."""

import shutil

import pytest
from episode_samples import ROOT
from toy_project import NEEDS, code_of, edit, make_toy, optimize, shell

import regalloc_ml as ra

pytestmark = NEEDS

# As CMake does, it names the sources by their whole paths.
BUILD = '$CC -O2 -c "$PWD/hot.c" && $CC -O2 -c "$PWD/main.c" && $CC hot.o main.o -o app'
COMMIT = "git init -q && git add tuning *.c && git -c user.name=a -c user.email=a@example.invalid commit -qm tuning"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    project = make_toy(tmp_path_factory.mktemp("tuned") / "project")
    assert optimize(project, BUILD).improved
    return project


@pytest.fixture
def moved(tuned, tmp_path):
    return shutil.copytree(tuned, tmp_path / "moved", symlinks=True)


def compile_hot(llvm, project, flags="", before="", check=True):
    return shell(
        f'{before} {llvm.clang} --config="$PWD/tuning/tuned.cfg" -O2 {flags} -c "$PWD/hot.c"', project, check
    )


@pytest.mark.needs("git")
def test_a_clone_gets_the_same_code_from_a_few_plain_files(llvm, tuned, moved):
    shell(f"{COMMIT} && git -c core.autocrlf=true clone -q . ../clone", moved)
    clone = moved.parent / "clone"
    files = [path for path in (clone / "tuning").rglob("*") if path.is_file()]
    assert len(files) == 9
    for content in (path.read_bytes() for path in files):
        assert b"\x7fELF" not in content and bytes(tuned.parent) not in content and b"/usr" not in content
    ra.restore_tuning(clone / "tuning")
    assert shell("git status --porcelain tuning", clone).stdout == ""
    for project in (moved, clone):
        assert compile_hot(llvm, project).stderr == ""
        assert code_of(llvm, project / "hot.o") == code_of(llvm, tuned / "hot.o")


def test_a_budget_and_a_seed_give_the_same_bytes(tuned, tmp_path):
    other = make_toy(tmp_path / "elsewhere")
    optimize(other, BUILD, workers=2)
    names = [
        "optimize.json",
        "tuned.cfg",
        "profile.proftext",
        "profile.profdata",
        "plan.so",
        "plan/plan.json",
    ]
    for name in ("hot.o", *(f"tuning/{name}" for name in names)):
        assert (other / name).read_bytes() == (tuned / name).read_bytes(), name


@pytest.mark.needs("ccache", "ninja")
def test_ccache_make_and_ninja_notice_a_new_tuning(llvm, moved, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(moved / "cache"))
    command = f"{llvm.clang} --config={moved}/tuning/tuned.cfg -O2 -MD -c hot.c -o"
    (moved / "later.mk").write_text(f"made.obj: hot.c\n\tccache {command} $@\n-include made.d\n")
    rule = f"rule cc\n command = ccache {command} $out\n depfile = ninja.d\n deps = gcc\nbuild ninja.obj: cc hot.c\n"
    (moved / "build.ninja").write_text(rule)
    shell("make -f later.mk && ninja && make -qf later.mk", moved)
    before = code_of(llvm, moved / "made.obj")
    optimize(moved, BUILD, "./app 0")
    shell("make -f later.mk && ninja", moved)
    now = code_of(llvm, moved / "hot.o")
    assert before != now == code_of(llvm, moved / "made.obj") == code_of(llvm, moved / "ninja.obj")


def test_a_library_of_another_tuning_is_refused(llvm, moved):
    edit(moved / "tuning/tuned.cfg", "-tuning=", "-tuning=0")
    assert "optimize --restore" in compile_hot(llvm, moved, check=False).stderr
    ra.restore_tuning(moved / "tuning")
    compile_hot(llvm, moved)


@pytest.mark.parametrize("flag", ["-flto", "-flto=thin"])
def test_lto_that_is_added_later_is_refused(llvm, moved, flag):
    finished = compile_hot(llvm, moved, flag, check=False)
    assert (
        finished.returncode
        and "made without -flto" in finished.stderr
        and "Stack dump" not in finished.stderr
    )


@pytest.mark.parametrize("kept", [0.001, 0.3, 0.999])
def test_a_library_that_is_cut_short_is_refused(llvm, moved, kept):
    library = moved / "tuning/plan.so"
    library.write_bytes(library.read_bytes()[: int(kept * library.stat().st_size)])
    finished = compile_hot(llvm, moved, check=False)
    assert finished.returncode == 1 and "unable to load plugin" in finished.stderr


def test_a_build_fails_when_too_much_heat_is_stale(llvm, moved):
    ra.restore_tuning(moved / "tuning", max_stale=10)
    optimize(moved, BUILD)
    (moved / "conftest.c").write_text("unsigned long mix(void) { return 0; }\n")
    shell(f"{llvm.clang} --config=tuning/tuned.cfg -O2 -std=c89 -pedantic -Werror -c conftest.c", moved)
    edit(moved / "hot.c", "x * 3", "x * 7")
    assert "0.0% of the heat" in compile_hot(llvm, moved).stderr
    edit(moved / "hot.c", ">> 3", ">> 4")
    finished = compile_hot(llvm, moved, check=False)
    assert finished.returncode and "no longer matches the tuning" in finished.stderr


@pytest.mark.needs("ld.lld-22")
@pytest.mark.parametrize("flags", ["", "-flto=thin"])
def test_the_stale_heat_of_all_modules_is_added_up(llvm, tmp_path, flags):
    project = make_toy(tmp_path / "project")
    (project / "twin.c").write_text(
        (project / "hot.c").read_text().replace("mix", "blend").replace("hot(", "warm(")
    )
    edit(project / "twin.c", "int cold", "static int cold")
    edit(project / "main.c", "hot(count,", "warm(count, 5000) + hot(count,")
    edit(project / "main.c", "int);", "int), warm(unsigned long, int);")
    build = f"$CC -O2 {flags} hot.c twin.c main.c -o app"
    optimize(project, build, max_stale=70)
    again, tuned = (
        build.replace("$CC", f"{llvm.clang} --config=tuning/tuned.cfg"),
        code_of(llvm, project / "app"),
    )
    assert shell(again, project).stderr == "" and code_of(llvm, project / "app") == tuned
    edit(project / "hot.c", ">> 3", ">> 4")
    shell(again + " && ./app", project)
    edit(project / "twin.c", ">> 3", ">> 4")
    assert "more than 70% of the heat" in shell(again, project, check=False).stderr


def test_the_second_version_still_restores(llvm, tmp_path):
    project = make_toy(tmp_path / "project")
    shutil.copytree(ROOT / "tests/fixtures/optimize-v2", project / "tuning")
    # A tuning fits only the LLVM that made it, whose version the digests hold.
    edit(project / "tuning/optimize.json", '"llvm": "22.1.8"', '"llvm": ""')
    ra.restore_tuning(project / "tuning")
    finished = compile_hot(llvm, project)
    assert llvm.version != "22.1.8" or finished.stderr == ""
