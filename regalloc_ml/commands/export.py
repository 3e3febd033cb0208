"""Export a policy to a folder: the frozen policy, and a checked subfolder for each decision."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

from regalloc_ml.decisions.answers import Mask
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind, known_kinds
from regalloc_ml.episode.settings import Settings
from regalloc_ml.plan.folder import check_free_for_policy
from regalloc_ml.policy.foreign import SAVED_MODEL, TFLITE_FILE
from regalloc_ml.policy.frozen import MANIFEST, save_policy
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.search.registry import resolve_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import scratch_path
from regalloc_ml.support.outputs import own_folder
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore
from regalloc_ml.support.signals import uninterrupted
from regalloc_ml.trace.files import find_traces
from regalloc_ml.trace.places import Places
from regalloc_ml.training.export import cpp
from regalloc_ml.training.export.probes import Probes


class Checked(NamedTuple):
    """An exported file that agrees with the frozen policy.

    Attributes:
        artifact: Its path within the folder.
        observations: How many it answered.
        differences: Answers that differ from the frozen policy's, by rounding alone.
    """

    artifact: str
    observations: int
    differences: int


def _with_priority_of(policy: Policy, other: Policy) -> FrozenPolicy:
    if PRIORITY not in other.models:
        raise RegallocError(f"the policy {other.name} has no priority network or rule")
    models = {**policy.models, PRIORITY: other.models[PRIORITY]}
    origin = {**policy.origin, PRIORITY: other.origin}
    return FrozenPolicy(policy.name, list(models.values()), policy.trained_for, origin)


def export(
    source: Policy | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    priority: Policy | str | os.PathLike[str] | None = None,
    traces: Places = (),
    settings: Settings | None = None,
    overwrite: bool = False,
    on_note: OnMessage = ignore,
) -> list[Checked]:
    """Write a policy in the forms that LLVM's builds take; only if each agrees with the frozen policy.

    Args:
        source: A run, a checkpoint, a frozen policy, a rule or a shipped model's name.
        output: The folder to write.
        priority: Another frozen policy, whose priority network or rule is to serve.
        traces: The files are checked on their decisions; by default the bundled ones.
        settings: What those are allocated with.
        overwrite: Replace a policy in the folder.
        on_note: Hears remarks.
    """
    folder, policy, traces = Path(output), resolve_allocator(source).policy, find_traces(traces)
    if not policy.models:
        raise RegallocError(f"the policy {policy.name} has no network or rule to export")
    if priority is not None:
        policy = _with_priority_of(policy, resolve_allocator(priority).policy)
    with own_folder(folder):
        check_free_for_policy(folder)
        if not overwrite and (
            taken := [name for name in (*known_kinds(), MANIFEST) if (folder / name).exists()]
        ):
            raise RegallocError(f"{folder / taken[0]} exists; choose another folder, or pass --overwrite")
        return _write(policy, folder, traces, settings or Settings(), Reporter(on_note))


def _write(
    policy: Policy, folder: Path, traces: Places, settings: Settings, reporter: Reporter
) -> list[Checked]:
    fixed = [extra for extra in settings.extras if not extra.is_table]
    settings = dataclasses.replace(settings, features=fixed).for_policy(policy)
    for decision, model in policy.models.items():
        kind = find_kind(decision)
        if kind.has_register_columns:
            settings = dataclasses.replace(settings, columns=Mask(model.signature).columns)
        if not kind.channel:
            reporter.note(f"LLVM does not ask for {kind.noun} decisions")
    if policy.twin_only_features:
        reporter.note(f"LLVM lacks features that the export reads: {', '.join(policy.twin_only_features)}")
    if not cpp.find_compiler():
        reporter.note(f"{cpp.SOURCE} is written but not checked, since there is no C++ compiler")
    all_probes = [Probes(policy, decision, settings, traces) for decision in policy.decisions]

    checked = []
    with scratch_path(folder) as scratch:
        scratch.mkdir()
        for probes in all_probes:
            model, place = probes.model, scratch / probes.model.decision
            place.mkdir()
            answers = _write_graphs(model, place, probes, folder) if isinstance(model, DenseNetwork) else {}
            cpp.write_cpp(model, place)
            if cpp.find_compiler():
                answers[cpp.SOURCE] = cpp.run_cpp(model, place, probes.records)
            for file, given in answers.items():
                artifact = f"{model.decision}/{file}"
                checked.append(Checked(artifact, len(probes.records), probes.judge(artifact, given)))
        save_policy(policy, scratch)
        with uninterrupted():
            # A subfolder for which this policy has no model goes too. Other files, such as a model card, stay.
            for decision in known_kinds():
                if (folder / decision).exists():
                    (folder / decision).rename(scratch / f"replaced-{decision}")
            for entry in (*policy.decisions, MANIFEST):
                (scratch / entry).replace(folder / entry)
    return checked


def _write_graphs(model: DenseNetwork, place: Path, probes: Probes, folder: Path) -> dict[str, list[float]]:
    """Each file's answers to the probes. Errors name `folder`."""
    # Late, since a rule needs no TensorFlow.
    from regalloc_ml.training.export import graph
    from regalloc_ml.training.framework import tf_writing

    with tf_writing(folder):
        graph.write_saved_model(model, place)
        graph.write_tflite(model, place)
    return {
        SAVED_MODEL: graph.run_saved_model(model, place, probes.records),
        TFLITE_FILE: graph.run_tflite(model, place, probes.records),
    }
