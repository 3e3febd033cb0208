"""Export a policy to a folder: the frozen policy, and a checked subfolder for each decision."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import known_kinds
from regalloc_ml.episode.corpus import Places
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.folder import check_free_for_policy
from regalloc_ml.policy.frozen import MANIFEST, save_policy
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.policy.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import scratch_path
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.signals import uninterrupted
from regalloc_ml.training.export import cpp, graph
from regalloc_ml.training.export.probes import Probes
from regalloc_ml.training.framework import tf_writing


class Checked(NamedTuple):
    artifact: str
    observations: int
    # Answers that differ from the frozen policy's, by rounding alone.
    differences: int


def _with_priority_of(policy: FrozenPolicy, other: Policy) -> FrozenPolicy:
    if not isinstance(other, FrozenPolicy) or PRIORITY not in other.models:
        raise RegallocError(f"the policy {other.name} has no priority network")
    models = {**policy.models, PRIORITY: other.models[PRIORITY]}
    origin = {**policy.origin, PRIORITY: other.origin}
    return FrozenPolicy(policy.name, list(models.values()), policy.trained_for, origin)


def export(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    priority: str | os.PathLike[str] | None = None,
    traces: Places = (),
    settings: Settings | None = None,
    overwrite: bool = False,
    on_note: Callable[[str], None] = lambda note: None,
) -> list[Checked]:
    """Export a run's best policy, a checkpoint or a frozen policy; only if every check passes.

    `priority` is another frozen policy, whose priority network is to serve.
    """
    folder, policy, traces = Path(output), resolve_policy(source), list(traces)
    if not isinstance(policy, FrozenPolicy):
        raise RegallocError(f"the policy {policy.name} has no network to export")
    if priority is not None:
        policy = _with_priority_of(policy, resolve_policy(priority))
    with own_folder(folder):
        check_free_for_policy(folder)
        if not overwrite and (
            taken := [name for name in (*known_kinds(), MANIFEST) if (folder / name).exists()]
        ):
            raise RegallocError(f"{folder / taken[0]} exists; choose another folder, or pass --overwrite")
        return _write(policy, folder, traces, settings or Settings(), on_note)


def _write(
    policy: FrozenPolicy, folder: Path, traces: Places, settings: Settings, on_note: Callable[[str], None]
) -> list[Checked]:
    settings = settings.for_policy(policy)
    if EVICT in policy.models:
        settings = dataclasses.replace(settings, columns=Mask(policy.models[EVICT].signature).columns)
    if policy.twin_only_features:
        on_note(f"LLVM lacks features that the export reads: {', '.join(policy.twin_only_features)}")
    runners = {"saved_model.pb": graph.run_saved_model, graph.TFLITE: graph.run_tflite}
    if cpp.find_compiler():
        runners[cpp.SOURCE] = cpp.run_cpp
    else:
        on_note(f"{cpp.SOURCE} is written but not checked, since there is no C++ compiler")
    all_probes = [Probes(policy, decision, settings, traces) for decision in policy.decisions]

    checked = []
    with tf_writing(folder), scratch_path(folder) as scratch:
        scratch.mkdir()
        for probes in all_probes:
            model, place = probes.model, scratch / probes.model.decision
            graph.write_saved_model(model, place)
            graph.write_tflite(model, place)
            cpp.write_cpp(model, place)
            for file, run in runners.items():
                artifact = f"{model.decision}/{file}"
                differences = probes.judge(artifact, run(model, place, probes.records))
                checked.append(Checked(artifact, len(probes.records), differences))
        save_policy(policy, scratch)
        with uninterrupted():
            # A subfolder for which this policy has no model goes too. Other files, such as a model card, stay.
            for decision in known_kinds():
                if (folder / decision).exists():
                    (folder / decision).rename(scratch / f"replaced-{decision}")
            for entry in (*policy.decisions, MANIFEST):
                (scratch / entry).replace(folder / entry)
    return checked
