"""The manual's examples run, and the public names are the documented ones."""

import ast
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig

import gin
import pytest
from episode_samples import ROOT

import regalloc_ml
from regalloc_ml.cli.main import main
from regalloc_ml.llvm.plugin.library import network_library

PAGES = [
    "api",
    "compare",
    "costs",
    "decisions",
    "development",
    "explain",
    "features",
    "logs",
    "measure",
    "policies",
    "refine",
    "search",
    "toy-functions",
]


def run_page(page, with_llvm, shorten=str):
    """In order. A block that starts with a file's name is also saved under it."""
    names, ran = {}, 0
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python" and not with_llvm:
            if saved := re.match(r"# (\w+\.py)\n", block):
                with open(saved[1], "w") as stream:
                    stream.write(block)
            exec(compile(block, f"{page}.md", "exec"), names)
            ran += 1
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            if ("--backend llvm" in line) == with_llvm and not line.startswith("pip install"):
                program, *words = shlex.split(shorten(line), comments=True)
                try:
                    assert program == "regalloc-ml" and main(words) == 0, line
                finally:
                    gin.clear_config()
                ran += 1
    assert ran


@pytest.fixture
def _in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "traces").symlink_to(ROOT / "traces")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("_in_a_checkout")
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page):
    run_page(page, with_llvm=False)


@pytest.mark.needs("import highspy")
@pytest.mark.usefixtures("_in_a_checkout")
def test_the_solvers_examples_run(capsys):
    run_page("optimal", False, lambda line: re.sub(r"(optimal:|--bound )[\d.]+", r"\g<1>0.05", line))
    printed = capsys.readouterr().out
    assert "Proved" in printed and "Gap closed" in printed


@pytest.mark.needs("import tensorflow")
@pytest.mark.usefixtures("_in_a_checkout")
def test_a_users_model_and_method_are_trained_and_distilled():
    run_page("own-models", with_llvm=False)
    assert regalloc_ml.resolve_policy("runs/mine").engine("evict") == "litert"
    assert network_library(regalloc_ml.resolve_policy("runs/dense")).files()


@pytest.mark.needs("import tensorflow", "import pyarrow")
@pytest.mark.usefixtures("_in_a_checkout")
def test_regrets_are_collected_read_and_learned_from():
    run_page("regrets", with_llvm=False)
    assert regalloc_ml.resolve_policy("runs/offline").decisions == ("callee_saved",)


@pytest.mark.needs("import tensorflow", "import optuna")
@pytest.mark.usefixtures("_in_a_checkout")
def test_an_interrupted_sweep_goes_on_with_the_same_trials(tmp_path, monkeypatch, capsys):
    def interrupt(run):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(regalloc_ml, "best_round", interrupt)
        run_page("sweeps", with_llvm=False)
    capsys.readouterr()
    run_page("sweeps", with_llvm=False)
    trained = set(re.findall(r"^sweep/(\S+) 1 ", capsys.readouterr().out, re.MULTILINE))
    assert trained == {"trial-0/seed-1", "trial-1/seed-0", "trial-1/seed-1"}
    assert len({path.read_text() for path in tmp_path.glob("sweep/*/*/config.gin")}) == 4


@pytest.mark.needs("import tensorflow")
@pytest.mark.usefixtures("_in_a_checkout")
def test_the_page_on_graphs_trains_a_network_that_reads_tables():
    run_page("graphs", with_llvm=False)
    assert "interference_edges" in regalloc_ml.resolve_policy("runs/graph").twin_only_features


@pytest.mark.llvm
@pytest.mark.usefixtures("_in_a_checkout")
@pytest.mark.parametrize("page", ["compare", "development"])
def test_the_examples_with_a_compiler_run(page):
    run_page(page, with_llvm=True)


def run_script(page, folder):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    variables = {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}", "SEARCH_SECONDS": "1"}
    finished = subprocess.run(
        ["bash", "-euxc", script], cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert finished.returncode == 0 and "does not match" not in finished.stderr, finished.stderr
    return finished.stdout


FOR_OPTIMIZE = ("make", "clang-22", "llvm-profdata", "libclang-rt", "valgrind")


@pytest.mark.needs("cmake", *FOR_OPTIMIZE)
def test_the_tutorial_leads_to_a_tuned_build(llvm, tmp_path):
    (tmp_path / "traces").symlink_to(ROOT / "traces")
    printed = run_script("tutorial", tmp_path)
    assert re.search(r"^Work .* -\d+\.\d+%$", printed, re.MULTILINE)
    assert re.search(r"^lz_compress ", printed, re.MULTILINE)
    assert 'class="source"' in (tmp_path / "my-project" / "function.html").read_text()


@pytest.mark.needs(*FOR_OPTIMIZE)
def test_the_recipe_for_ci_passes_its_gate(llvm, tmp_path):
    (tmp_path / "Makefile").write_text(f"app: {ROOT}/traces/src/parser.c\n\t$(CC) -O2 $< -lm -o $@\n")
    run_script("optimize", tmp_path)
    record = json.loads((tmp_path / "tuning.json").read_text())
    assert record["work"] < 0 and record["same_output"] and record["flag"].endswith("tuned.cfg")


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("models/*/README.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([\w./#-]+)\)", page.read_text())]
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"
    listed = {link for page, link in links if page == pages[0]}
    assert listed >= {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}


def test_the_public_names_are_documented_typed_and_real():
    table = (ROOT / "docs" / "api.md").read_text().split("\n## ")[0]
    documented = {
        name for cell in re.findall(r"^\| (`.*?) \|", table, re.M) for name in cell.split("`")[1::2]
    }
    assert documented == set(dir(regalloc_ml))


def test_every_argument_of_a_public_name_is_documented():
    missing = []
    for name in dir(regalloc_ml):
        try:
            value = getattr(regalloc_ml, name)
        except regalloc_ml.RegallocError as error:
            assert "needs TensorFlow" in str(error)
            continue
        if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
            continue
        # The source, because compiled functions keep neither docstrings nor argument names.
        tree = ast.parse(ROOT.joinpath(*value.__module__.split(".")).with_suffix(".py").read_text())
        (node,) = (each for each in tree.body if getattr(each, "name", None) == value.__name__)
        text = ast.get_docstring(node) or ""
        for maker in [node, *(each for each in node.body if getattr(each, "name", None) == "__init__")]:
            text += ast.get_docstring(maker) or ""
        missing += [f"{name}({each})" for each in arguments(node) if not re.search(rf"\b{each}\b", text)]
    assert missing == []


def arguments(node):
    if isinstance(node, ast.FunctionDef):
        return [each.arg for each in (*node.args.args, *node.args.kwonlyargs) if each.arg != "self"]
    fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
    return [name for name in fields if not name.startswith("_")]


def test_importing_the_package_loads_nothing_else():
    code = "import sys, regalloc_ml; print([name for name in sys.modules if name.startswith('regalloc_ml.')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
