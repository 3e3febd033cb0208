"""Find a policy by its name, its folder or its file."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from regalloc_ml.plan.storage import PLAN_FILE, open_plan
from regalloc_ml.policy.foreign import load_foreign, model_files
from regalloc_ml.policy.frozen import MANIFEST, RULE_FILE, load_policy
from regalloc_ml.policy.policy import HEURISTIC, Policy, RandomPolicy
from regalloc_ml.policy.replay import PlanReplay
from regalloc_ml.policy.rule.files import Rule
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.support.user_code import is_reference, load_reference


class Located(NamedTuple):
    """How to load a policy, and the user's file that it comes from."""

    load: Callable[[], Any]
    file: Path | None = None


def shipped_models() -> list[str]:
    return sorted(
        {path.parent.name for file in (MANIFEST, RULE_FILE) for path in bundled("models").glob(f"*/{file}")}
    )


def default_policy(target: str | None) -> Policy:
    """The shipped model named after the target, such as `x86-64`; else the heuristic."""
    return find_policy(target) if target and target in shipped_models() else Policy()


def plan_fallback(target: str | None) -> Policy:
    """The model that a search starts from beside the heuristic, and that answers where a plan cannot."""
    return find_policy(target if target and target in shipped_models() else "linear")


def find_policy(name_or_folder: str | os.PathLike[str]) -> Policy:
    load, file = locate_policy(name_or_folder)
    return as_policy(load(), name_or_folder, file)


def as_policy(found: object, name_or_folder: str | os.PathLike[str], file: Path | None) -> Policy:
    if not isinstance(found, Policy):
        raise RegallocError(
            f"{name_or_folder} is not a policy; make one with Advisor(evict=...) or priority=..."
        )
    found.file = file or found.file
    return found


def locate_policy(name_or_folder: str | os.PathLike[str], other_names: Sequence[str] = ()) -> Located:
    """`other_names` are those that the caller takes as well, for the error."""
    name, is_text = os.fspath(name_or_folder), isinstance(name_or_folder, str)
    if not name:
        raise RegallocError("the policy's name is empty; leave it out to get the target's default")
    if is_text and name == HEURISTIC:
        return Located(Policy)
    if is_text and (match := re.fullmatch(r"random(?::([0-9]{1,30}))?", name)):
        return Located(functools.partial(RandomPolicy, int(match[1] or 0)))
    if is_text and name in shipped_models():
        return Located(functools.partial(_load_shipped, name))
    if os.path.exists(name):
        return _locate_in_files(name)
    if _is_rule(Path(name)):
        raise RegallocError(f"cannot read {name}: there is no such file")
    known, place = [HEURISTIC, "random", "random:SEED", *other_names], name.rpartition(":")[0]
    if is_text and place not in known and is_reference(name):
        file = Path(place).absolute() if place.endswith(".py") else None
        return Located(functools.partial(load_reference, name), file)
    listed = ", ".join([*known, *shipped_models(), "file.py:name"])
    raise RegallocError(f"unknown policy {name!r}: it is no folder, and none of {listed}")


def _load_shipped(name: str) -> Policy:
    folder = bundled("models") / name
    if (folder / MANIFEST).exists():
        return load_policy(folder, name)
    rule = Rule((folder / RULE_FILE).read_text(), name=name)
    # A rule's file has no place for its target.
    rule.trained_for = name.removesuffix("-rule")
    return rule


def _is_rule(path: Path) -> bool:
    return path.name.lower().endswith(".rule") and not path.is_dir()


def _locate_in_files(name: str) -> Located:
    """Naming the folder's one file is as good as naming the folder."""
    path = Path(name)
    if _is_rule(path):
        return Located(functools.partial(Rule, path, name=name), path.absolute())
    folder, file = (path, PLAN_FILE if os.path.lexists(path / PLAN_FILE) else MANIFEST)
    if not path.is_dir():
        folder, file = path.parent, path.name
    is_own = file in (PLAN_FILE, MANIFEST)
    if not (is_own and os.path.lexists(folder / file)) and (files := model_files(path)):
        return Located(functools.partial(load_foreign, files, name), files[0].absolute())
    if is_own:
        load = _load_plan if file == PLAN_FILE else load_policy
        return Located(functools.partial(load, folder, name), (folder / file).absolute())
    hint = f"for an advisor in Python, write {name}:NAME" if path.suffix == ".py" else "give its folder"
    raise RegallocError(
        f"{name} is not a policy, whose file is {MANIFEST}, {PLAN_FILE}, *.rule, *.onnx or *.tflite; {hint}"
    )


def _load_plan(folder: Path, name: str) -> Policy:
    plan = open_plan(folder)
    return PlanReplay(name, plan, functools.partial(plan_fallback, plan.target))
