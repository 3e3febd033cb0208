"""What a run may train and validate on, and what `compare` then knows of it."""

import json
import shutil

import pytest
from episode_samples import PARSER, ROOT, crowded, write_module
from training_samples import FEW, run

import regalloc_ml as ra
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.trace.files import write_trace
from regalloc_ml.training.corpus import load_corpora

TINY = ra.Evolution(rounds=1, perturbations=2)


def corpora(data):
    with open_pool(1) as pool:
        return load_corpora(data, pool, ra.Settings(), Reporter())


def test_one_module_is_validated_on_other_functions_than_it_trains_on():
    builds = [str(ROOT / "traces" / target / "parser.trace") for target in ("x86-64", "riscv64")]
    training, validation = (
        {each.function.name for each in part.members} for part in corpora(ra.Data(builds))
    )
    assert validation and not training & validation and len(training) > len(validation)
    assert training | validation == {each.name for path in builds for each in ra.read_trace(path).stored}


def test_a_single_function_cannot_be_held_out(tmp_path):
    path = write_module(tmp_path / "one.trace", crowded(), crowded("easy", 1))
    with pytest.raises(ra.RegallocError, match=r"only one function.*Data\.validation"):
        corpora(ra.Data(str(path)))


def test_a_run_that_validated_one_module_on_itself_still_resumes(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "run")
    stage = ra.Forking(rounds=2, validate_every=1, functions=2, samples=2, steps=2, memory=4)
    data, notes = ra.Data(str(ROOT / "tests/fixtures/trace-v1.trace")), []
    rounds = run(folder, stage, data=data, networks=ra.Networks((2,)), on_note=notes.append)
    assert [each.number for each in rounds] == [2]
    assert any("so the validation may overstate" in note for note in notes)


@pytest.fixture
def corpus(tmp_path):
    """As `corpus` lays it out. A project of the train split is called `test`."""
    for place, source in (("train/test", FEW[0]), ("test/lua", FEW[1])):
        trace, folder = ra.read_trace(source), tmp_path / "corpus/traces/x86-64-O2" / place
        trace.origin = {"directory": "../../../../..", "source": f"corpus/bitcode/x86-64-O2/{place}/one.bc"}
        folder.mkdir(parents=True)
        write_trace(trace, folder / "one.trace")
    return tmp_path / "corpus/traces/x86-64-O2"


def test_the_test_split_is_refused_however_it_is_reached(corpus, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(corpus / "test")
    shutil.copytree(corpus / "test/lua", tmp_path / "copy")
    for split in ("train", "test"):
        write_module(tmp_path / "own" / split / "project/one.trace", crowded())
    monkeypatch.chdir(corpus / "test/lua")
    places = [corpus / "test", corpus, corpus / "train/../test/", ".", "one.trace"]
    for place in [*places, tmp_path / "link", tmp_path / "copy", tmp_path / "own"]:
        for data, name in ((ra.Data(str(place), FEW), "traces"), (ra.Data(FEW, str(place)), "validation")):
            with pytest.raises(ra.RegallocError, match=f"Data.{name} reaches .* test split"):
                corpora(data)


def test_other_folders_called_test_are_read(corpus, tmp_path):
    (tmp_path / "test").mkdir()
    shutil.copy(FEW[1], tmp_path / "test")
    assert all(part.deciding for part in corpora(ra.Data(str(corpus / "train"), str(tmp_path / "test"))))


def test_logs_of_the_test_split_are_refused(corpus, tmp_path):
    ra.collect(corpus / "test", tmp_path / "logs", "heuristic", workers=1)
    with pytest.raises(ra.RegallocError, match=r"Cloning\.logs reaches .* test split"):
        run(tmp_path / "run", ra.Cloning(logs=str(tmp_path / "logs")))


def seen(traces, policy):
    """How many functions it has seen, and the notes."""
    notes = []
    comparison = ra.compare(traces, [policy], workers=1, on_note=notes.append)
    (record,) = (
        each for each in comparison.records()[:4] if each["policy"] != "heuristic" and each["scope"] == "all"
    )
    return record["seen"], "\n".join(notes)


def test_compare_knows_a_models_functions_wherever_they_and_the_model_go(tmp_path):
    first, second = (len(ra.read_trace(path)) for path in FEW)
    run(tmp_path / "run", TINY, data=ra.Data(FEW[0], FEW[1]))
    moved = [shutil.copy(path, tmp_path / f"{number}.trace") for number, path in enumerate(FEW)]
    count, notes = seen(moved, tmp_path / "run")
    assert count == first + second
    assert (
        f"was trained on {first}, and was validated, and so chosen, on {second} of the {count} functions"
        in notes
    )
    other = str(ROOT / "traces/x86-64/hash.trace")
    assert seen(other, tmp_path / "run") == (0, "")

    run(tmp_path / "child", TINY, start=str(tmp_path / "run"), data=ra.Data(other))
    run(
        tmp_path / "student",
        ra.Cloning(rounds=1, steps=1, teacher=str(tmp_path / "run")),
        data=ra.Data(other),
    )
    ra.collect(FEW[0], tmp_path / "logs", "heuristic", workers=1)
    run(tmp_path / "logged", ra.Cloning(rounds=1, steps=1, logs=str(tmp_path / "logs")), data=ra.Data(other))
    ra.export(tmp_path / "child", tmp_path / "export", traces=[PARSER])
    shutil.rmtree(tmp_path / "run")
    for name in ("child", "student", "logged", "export", "export/evict"):
        assert seen(moved[0], tmp_path / name)[0] == first, name


def test_a_run_of_the_first_release_says_what_it_can(tmp_path):
    run(tmp_path, TINY, data=ra.Data(FEW[0], FEW[1]))
    document = json.loads((tmp_path / "policy.json").read_text())
    del document["origin"]["seen"]
    (tmp_path / "policy.json").write_text(json.dumps(document))
    count, notes = seen(FEW, tmp_path)
    assert count == len(ra.read_trace(FEW[1])) and "does not record all the functions" in notes
