"""Turn what a user gives as `--policy` into a policy."""

import functools
import importlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from regalloc_ml.policy.foreign import load_foreign, model_files
from regalloc_ml.policy.frozen import MANIFEST, load_policy
from regalloc_ml.policy.plan import PLAN_FILE, open_plan
from regalloc_ml.policy.planned import PlanPolicy
from regalloc_ml.policy.policy import HEURISTIC, Policy, RandomPolicy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.support.user_code import is_reference, load_reference

PolicyLike = Policy | str | os.PathLike[str] | None


def shipped_models() -> list[str]:
    return sorted(path.parent.name for path in bundled("models").glob(f"*/{MANIFEST}"))


def default_policy(target: str | None) -> Policy:
    """The shipped model named after the target, such as `x86-64`; else the heuristic."""
    return resolve_policy(target) if target in shipped_models() else Policy()


def plan_fallback(target: str | None) -> Policy:
    """The model that a search starts from beside the heuristic, and that answers where a plan cannot."""
    return resolve_policy(target if target in shipped_models() else "linear")


def resolve_policy(name_or_folder: str | os.PathLike[str] | None, target: str | None = None) -> Policy:
    """Find or load a policy.

    Args:
        name_or_folder: `heuristic`, `random`, `random:SEED`, `search`, `search:EFFORT`, `unguided`, `fixed`, a
            shipped model, a policy's or plan's folder, an ONNX, TFLite or SavedModel's file or folder, or
            `file.py:name`. A name wins over a folder of that name, which `./linear` or a `Path` still reaches.
        target: Whose default policy None stands for.
    """
    if name_or_folder is None:
        return default_policy(target)
    load, file = _locate(name_or_folder)
    policy = load()
    policy.file = file or policy.file
    return policy


def unloaded_policy(name_or_folder: str | os.PathLike[str]) -> Policy:
    """For a compiler call that allocates nothing: it is known to exist, but no model is read and no code is run."""
    return (
        Policy()
        if name_or_folder == HEURISTIC
        else _Unloaded(os.fspath(name_or_folder), _locate(name_or_folder)[1])
    )


class _Unloaded(Policy):
    is_heuristic = False

    def __init__(self, name: str, file: Path | None) -> None:
        self.name, self.file = name, file


def _locate(name_or_folder: str | os.PathLike[str]) -> tuple[Callable[[], Policy], Path | None]:
    """How to load it, and the user's file that it comes from."""
    name = os.fspath(name_or_folder)
    if not name:
        raise RegallocError("the policy's name is empty; leave it out to get the target's default")
    if isinstance(name_or_folder, str):
        if name == HEURISTIC:
            return Policy, None
        if match := re.fullmatch(r"random(?::([0-9]{1,30}))?", name):
            return functools.partial(RandomPolicy, int(match[1] or 0)), None
        if match := re.fullmatch(r"search(?::([0-9]{1,30}))?", name):
            effort = match[1] and int(match[1])
            return lambda: _searching().SearchPolicy(effort), None
        if (match := re.fullmatch(r"unguided(?::([0-9]{1,30}))?", name)) and not os.path.exists(name):
            effort = match[1] and int(match[1])
            return lambda: _searching().SearchPolicy(effort, guided=False), None
        if name == "fixed" and not os.path.exists(name):
            return lambda: _searching().FixedPolicy(), None
        if name in shipped_models():
            return functools.partial(load_policy, bundled("models") / name, name), None
    if os.path.exists(name):
        return _locate_in_files(name)
    if (
        isinstance(name_or_folder, str)
        and not name.startswith(("random:", "search:", "unguided:"))
        and is_reference(name)
    ):
        place = name.rpartition(":")[0]
        return functools.partial(_load_advisor, name), Path(place).absolute() if place.endswith(
            ".py"
        ) else None
    known = ", ".join(
        [
            HEURISTIC,
            "random",
            "random:SEED",
            "search",
            "search:EFFORT",
            "unguided",
            "fixed",
            *shipped_models(),
            "file.py:name",
        ]
    )
    raise RegallocError(f"unknown policy {name!r}: it is no folder, and none of {known}")


def _searching() -> Any:
    """Those policies run whole episodes, so they lie above this package."""
    return importlib.import_module("regalloc_ml.search.policy")


def _locate_in_files(name: str) -> tuple[Callable[[], Policy], Path]:
    """Naming the folder's one file is as good as naming the folder."""
    path = Path(name)
    folder, file = (path, PLAN_FILE if os.path.lexists(path / PLAN_FILE) else MANIFEST)
    if not path.is_dir():
        folder, file = path.parent, path.name
    is_own = file in (PLAN_FILE, MANIFEST)
    if not (is_own and os.path.lexists(folder / file)) and (files := model_files(path)):
        return functools.partial(load_foreign, files, name), files[0].absolute()
    if is_own:
        load = _load_plan if file == PLAN_FILE else load_policy
        return functools.partial(load, folder, name), (folder / file).absolute()
    hint = f"for an advisor in Python, write {name}:NAME" if path.suffix == ".py" else "give its folder"
    raise RegallocError(
        f"{name} is not a policy, whose file is {MANIFEST}, {PLAN_FILE}, *.onnx or *.tflite; {hint}"
    )


def _load_advisor(reference: str) -> Policy:
    policy = load_reference(reference)
    if not isinstance(policy, Policy):
        raise RegallocError(f"{reference} is not a policy; make one with Advisor(evict=...) or priority=...")
    return policy


def _load_plan(folder: Path, name: str) -> Policy:
    plan = open_plan(folder)
    return PlanPolicy(name, plan, functools.partial(plan_fallback, plan.target))


class PolicyChoice:
    """The policy for each target: the one that was asked for, or else the target's default."""

    def __init__(self, policy: PolicyLike) -> None:
        self._given = policy if policy is None or isinstance(policy, Policy) else resolve_policy(policy)
        self._defaults: dict[str, Policy] = {}

    def for_target(self, target: str) -> Policy:
        if self._given is None and target not in self._defaults:
            self._defaults[target] = default_policy(target)
        return self._given or self._defaults[target]
