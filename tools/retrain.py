"""Retrain a shipped model, from the download of its data to its folder in models/.

    python tools/retrain.py x86-64-full

It builds the traces that configs/MODEL.gin names into corpus/, and trains into runs/MODEL. Of a full model's
checkpoints, the one with the least real work in the validation programs is shipped. Of any other model, the run's best
is exported. If it is stopped, the same command goes on where it was.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import Final

from gin.config_parser import ConfigParser

import regalloc_ml as ra
from regalloc_ml.cli.main import main as regalloc_ml
from regalloc_ml.commands.corpus.manifest import read_manifest
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.policy.frozen import load_policy, save_policy
from regalloc_ml.policy.policy import FrozenPolicy
from regalloc_ml.support.files import bundled
from regalloc_ml.training.seen import SEEN, Functions, Seen, seen_by

CORPUS: Final = Path("corpus")
# They take more than half of the time of a build, so only x86-64 at -O2 has them.
SLOW_PROJECTS: Final = ("bullet", "highspy", "igraph", "lexbor", "lightgbm", "samtools")
# A candidate that adds more to the real work of any program is chosen only if all do.
MOST_LOSS: Final = 0.002


def run(*words: object) -> None:
    if status := regalloc_ml(list(map(str, words))):
        sys.exit(status)


def data_of(gin_file: Path) -> tuple[list[Path], list[Path]]:
    """Each folder is corpus/traces/TARGET-LEVEL/SPLIT, or corpus/programs/TARGET-LEVEL-profile/SPLIT."""
    text = gin_file.read_text()
    if not (lines := re.findall(r"^Data\..*", text, re.MULTILINE)):
        return data_of(gin_file.with_name(re.findall(r"^include '(.*)'", text, re.MULTILINE)[0]))
    bindings = {each.arg_name: each.value for each in ConfigParser("\n".join(lines), None)}
    return [*map(Path, bindings["traces"])], [*map(Path, bindings["validation"])]


def build(folder: Path, workers: list[str]) -> None:
    target, _, level = folder.parent.name.removesuffix("-profile").rpartition("-")
    flags = [f"--target={target}", f"--level={level}", *workers]
    if folder.parent.name.endswith("-profile"):
        places = f"--corpus={CORPUS}", f"--capture={folder.parents[1]}"
        run("benchmark", "--profile", "--nocompile_time", f"--split={folder.name}", *places, *flags)
        return
    left_out = () if (target, level) == ("x86-64", "O2") else SLOW_PROJECTS
    projects = [
        f"--project={name}"
        for name, project in read_manifest().projects.items()
        if project.split == folder.name and name not in left_out
    ]
    run("corpus", f"--output={CORPUS}", *projects, *flags)


def least_real_work(folder: Path, target: str, workers: int | None) -> Path:
    checkpoints = [
        str(each)
        for each in sorted(folder.glob("checkpoints/round-*"))
        if "explore" in load_policy(each).models
    ]
    result = ra.benchmark(
        checkpoints, splits=["validation"], target=target, compile_time=False, corpus=CORPUS, workers=workers
    )
    print(result)
    figures = {name: result.overall(name) for name in checkpoints}
    return Path(
        min(figures, key=lambda name: (figures[name]["worst_work"] > MOST_LOSS, figures[name]["work"]))
    )


def naming_splits(policy: FrozenPolicy, training: list[Path], validation: list[Path]) -> FrozenPolicy:
    """A list of all the functions that it has seen would be most of its file."""
    known = seen_by(policy)
    splits = (
        Functions(splits=earlier.splits | {f"{each.parent.name}/{each.name}" for each in folders})
        for earlier, folders in ((known.training, training), (known.validation, validation))
    )
    origin = {**policy.origin, SEEN: Seen(next(splits), next(splits)).to_json()}
    return FrozenPolicy(policy.name, list(policy.models.values()), policy.trained_for, origin)


def main() -> None:
    models = [target + ending for target in TARGET_FLAGS for ending in ("", "-full")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=models)
    parser.add_argument("--output", type=Path, default=Path("models"), help="default: models")
    parser.add_argument("--workers", type=int, help="default: one for each core")
    arguments = parser.parse_args()
    model, workers = arguments.model, [f"--workers={arguments.workers}"] if arguments.workers else []
    gin_file, folder, output = (
        bundled("configs") / f"{model}.gin",
        Path("runs", model),
        arguments.output / model,
    )
    training, validation = data_of(gin_file)
    for traces in (*training, *validation):
        build(traces, workers)
    run("train", f"--gin_file={gin_file}", f"--output={folder}", *workers)
    is_full = model.endswith("-full")
    try:
        chosen = (
            least_real_work(folder, model.removesuffix("-full"), arguments.workers) if is_full else folder
        )
        if not is_full:
            run(
                "export", chosen, f"--output={output}", f"--traces={bundled('traces') / model}", "--overwrite"
            )
        save_policy(naming_splits(load_policy(chosen), training, validation), output, overwrite=True)
    except ra.RegallocError as error:
        sys.exit(str(error))
    print(f"{output} now holds {chosen}")


if __name__ == "__main__":
    main()
