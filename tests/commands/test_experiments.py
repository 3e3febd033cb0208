"""Seeds, Markdown, resampled projects and folders of logs."""

import json
import shutil
import statistics

import numpy as np
import pytest
from episode_samples import PARSER, crowded, toy_corpus, write_module
from markdown_it import MarkdownIt

import regalloc_ml as ra
from regalloc_ml.cli.main import main
from regalloc_ml.commands.compare.scores import TRAINED_ON_SPLIT, VALIDATED_ON_SPLIT
from regalloc_ml.commands.corpus.manifest import read_manifest
from regalloc_ml.commands.report.statistics import figures


def test_seeds_are_grouped_with_their_spread(capsys):
    seeds = ["random:1", "random:2", "random:3"]
    arguments = [f"--policy={each}" for each in seeds] + ["--group", "hand = linear, densest"]
    assert main(["compare", str(PARSER), *arguments, "--json", "--workers=1"]) == 0
    records = map(json.loads, capsys.readouterr().out.splitlines())
    found = {
        each["policy"]: each for each in records if (each["project"], each["scope"]) == (None, "deciding")
    }
    assert [each["group"] for each in found.values()] == [None, *["random:*"] * 3, "hand", "hand"]
    changes, first = [found[each]["geomean"] for each in seeds], found[seeds[0]]
    expected = [3, statistics.mean(changes), statistics.stdev(changes), min(changes), max(changes)]
    assert [first[f"group_{name}"] for name in ra.Spread._fields] == pytest.approx(expected)
    assert first["compilers"] == ["clang 22.1.8"] and first["flags"] == ["--target=x86_64-linux-gnu -O2 -g"]


def test_markdown_has_the_figures_and_names_stay_text(tmp_path):
    name = "a|b *c* <i>[d](e) `f`"
    advisor = ra.Advisor(lambda seen: seen.legal[0], name=name)
    comparison = ra.compare(toy_corpus(tmp_path), [], groups={name: [advisor, "random"]}, workers=1)
    comparison.write_markdown(tmp_path / "out.md", "regalloc-ml compare")
    page = MarkdownIt().enable("table").render((tmp_path / "out.md").read_text())
    assert page.count(">a|b *c* &lt;i&gt;[d](e) `f`</td>") == 12
    assert f">{comparison.spread(name).mean:+.2%}</td>" in page and comparison.subject.corpus in page


def test_resampling_projects_widens_the_interval_where_projects_differ():
    scores, projects = np.repeat([0.9, 1.0, 1.08], 100), np.repeat(["a", "b", "c"], 100)
    by_function, by_project = figures(scores, np.ones(300)), figures(scores, np.ones(300), projects)
    assert by_function.geomean == by_project.geomean
    assert by_function.geomean_high < 0.005 and by_project.geomean_high == pytest.approx(0.08)


def test_compare_resamples_projects_only_where_there_are_several(tmp_path):
    comparison = ra.compare(toy_corpus(tmp_path), ["random"], resample="projects", workers=1)
    own = [comparison.figures("random", project=each).geomean for each in comparison.projects]
    together = comparison.figures("random")
    assert [together.geomean_low, together.geomean_high] == pytest.approx(sorted(own))
    assert ra.compare(tmp_path / "a", ["random"], resample="projects", workers=1).resample == "functions"


@pytest.mark.parametrize(
    "layout", ["x86-64-{level}/test/{project}", "{project}/{level}", "{project}-{level}"]
)
def test_a_project_is_drawn_once_however_many_levels_it_was_built_at(tmp_path, layout):
    for number, project in enumerate("abc"):
        for step, level in enumerate(("O2", "O3", "Os")):
            function = crowded(project, 6 + number, frequency=2 + 7 * step)
            write_module(
                tmp_path / "levels" / layout.format(level=level, project=project) / "one.trace", function
            )
            write_module(tmp_path / "together" / project / f"{level}.trace", function)
    levels, together = (
        ra.compare(tmp_path / name, ["random"], resample="projects", workers=1)
        for name in ("levels", "together")
    )
    assert levels.figures("random") == pytest.approx(together.figures("random"))
    assert len(levels.projects) == 9 and "9 functions in 3 projects" in str(levels)


def test_builds_of_one_project_are_known_by_their_functions_too(tmp_path):
    for folder, target in (("desktop", "x86-64"), ("phone", "aarch64")):
        (tmp_path / folder).mkdir()
        shutil.copy(PARSER.parents[1] / target / PARSER.name, tmp_path / folder)
    notes = []
    assert (
        ra.compare(tmp_path, ["linear"], resample="projects", workers=1, on_note=notes.append).project_count
        == 1
    )
    assert notes == ["the traces are all of one project, so the intervals resample functions"]


def test_a_shipped_model_is_known_to_have_seen_the_standard_corpus(tmp_path):
    places = {split: read_manifest().select([split])[0].name for split in ("train", "validation", "test")}
    for number, (split, project) in enumerate([*places.items(), ("train", "mine")]):
        write_module(tmp_path / "x86-64-O2" / split / project / "one.trace", crowded(f"f{number}"))
    comparison = ra.compare(tmp_path, ["x86-64", "riscv64", "linear"], workers=1)
    assert comparison.seen("x86-64") == {TRAINED_ON_SPLIT: 1, VALIDATED_ON_SPLIT: 1}
    assert comparison.seen("riscv64") == comparison.seen("linear") == {}
    assert "x86-64 was chosen on" in str(comparison)


def test_logs_are_read_by_folder_and_list_and_can_name_their_logits(tmp_path):
    name = "CategoricalProjectionNetwork_logits"
    flags = ["--policy=linear", f"--logits_name={name}", f"--output={tmp_path / 'logs'}", "--workers=1"]
    assert main(["collect", str(toy_corpus(tmp_path / "traces")), *flags]) == 0
    logs = [tmp_path / "logs" / project / "one.evict.log" for project in "ab"]
    table = ra.read_dataframe(tmp_path / "logs")
    assert table.groupby("log").size().to_dict() == {str(log): len(ra.read_dataframe(log)) for log in logs}
    assert name in table and "logits" not in table and table["progress"].dtype == np.float32
    assert ra.read_dataframe(logs)["progress"].equals(table["progress"])
    assert "li_size" in ra.read_dataframe(tmp_path / "logs", decision="priority")
    with pytest.raises(ra.RegallocError, match="has other tensors"):
        ra.read_dataframe([logs[0], logs[0].with_name("one.priority.log")])
    with pytest.raises(ra.RegallocError, match="no log of split decisions"):
        ra.read_dataframe(tmp_path, decision="split")


def test_public_objects_print_readably(tmp_path):
    path = write_module(tmp_path / "one.trace", crowded())
    episode = ra.Episode(crowded().build(), ra.resolve_policy("linear"))
    objects = [
        episode,
        episode.agent,
        episode.agent.policy,
        episode.decision,
        episode.features(),
        episode.view(),
    ]
    objects += [
        ra.read_trace(PARSER),
        crowded(),
        crowded().build(),
        episode.fork().finish(),
        ra.EvictionEnv(path),
    ]
    objects += [ra.Settings(columns=65), *episode.agent.policy.models.values(), *ra.Settings().kinds.values()]
    assert [text for text in map(repr, objects) if " at 0x" in text or len(text) > 500] == []
    assert repr(ra.Settings(columns=65)) == "Settings(columns=65)"
