"""The training loop: stages of rounds, with validation and checkpoints."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.policy import HEURISTIC, FrozenPolicy
from regalloc_ml.policy.registry import resolve_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.config import Cloning, Evolution, Forking, Networks, Ppo, Stage, Training
from regalloc_ml.training.corpus import Corpus, load_corpora
from regalloc_ml.training.curves import Curves
from regalloc_ml.training.demonstrations import Demonstrations
from regalloc_ml.training.methods.cloning import CloningMethod
from regalloc_ml.training.methods.evolution import EvolutionMethod
from regalloc_ml.training.methods.forking import ForkingMethod
from regalloc_ml.training.methods.method import Method, Metrics
from regalloc_ml.training.methods.ppo import PpoMethod
from regalloc_ml.training.network import StateError, new_model, widened
from regalloc_ml.training.run_folder import Checkpoint, Progress, RunFolder
from regalloc_ml.training.tasks import Models
from regalloc_ml.workers.interface import Rollout
from regalloc_ml.workers.local import open_rollout

METHODS: Final[dict[type[Stage], Callable[[Any, Models, Corpus], Method]]] = {
    Cloning: CloningMethod,
    Ppo: PpoMethod,
    Evolution: EvolutionMethod,
    Forking: ForkingMethod,
}

# The preprocessing is fitted to the decisions of this many functions.
_FITTED_FUNCTIONS: Final = 512


class Round(NamedTuple):
    """What a round measured. Round 0 only validates the starting policy."""

    method: str
    number: int
    total: int
    seconds: float
    metrics: Metrics
    # As in `Progress`, where the round was validated.
    validation: float | None = None
    is_best: bool = False


def train(
    training: Training,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    gin_config: str = "",
    on_note: Callable[[str], None] = lambda note: None,
) -> Generator[Round, None, None]:
    """Train or resume in the folder `output`, which then holds the best policy. Yields each round."""
    with open_rollout(workers, ray_address) as rollout:
        yield from _rounds(
            training, RunFolder(Path(output)), rollout, settings or Settings(), gin_config, on_note
        )


def _rounds(
    training: Training,
    run: RunFolder,
    rollout: Rollout,
    settings: Settings,
    gin_config: str,
    on_note: Callable[[str], None],
) -> Iterator[Round]:
    started = time.monotonic()
    record = _record(training, settings)
    run.check(record)
    checkpoint = run.latest()
    if checkpoint and not _fits(checkpoint, training):
        raise run.unresumable("it is not of one of this run's stages")
    start = checkpoint.policy if checkpoint else _starting_policy(training.start)
    # A policy that does not fit fails here, and not in every worker. Its extra features are switched on.
    settings = Agent(start, settings).settings
    models: Models = start.models if start else {}
    corpus, validation = load_corpora(training.data, rollout, settings, on_note)
    record |= {"corpus fingerprint": corpus.fingerprint(), "validation fingerprint": validation.fingerprint()}
    on_note(
        f"{len(corpus.deciding)} training and {len(validation.deciding)} validation functions meet a decision"
    )
    for stage in training.stages:
        # Logs that do not fit are refused now, and not an hour into the run.
        for decision in stage.decisions if isinstance(stage, Cloning) and stage.logs else ():
            _demonstrations(stage, decision, corpus).sample(1, np.random.default_rng(0))

    with run.claimed(record, gin_config), contextlib.closing(Curves(run.path / "tensorboard")) as curves:
        at = checkpoint.progress if checkpoint else Progress()
        started -= at.seconds
        total = at.rounds - at.stage_rounds + sum(stage.rounds for stage in training.stages[at.stage :])
        if checkpoint:
            on_note(f"resuming after round {at.rounds} of {total}")

        def conclude(name: str, method: Method, at: Progress, metrics: Metrics, validates: bool) -> Round:
            curves.add(at.rounds, {f"{name}/{key}": value for key, value in metrics.items()})
            if not validates:
                return Round(name, at.rounds, total, time.monotonic() - started, metrics)
            ratio = math.exp(validation.cost(method.models))
            at = at._replace(validation=ratio, seconds=round(time.monotonic() - started, 1))
            origin = {"run": record, "progress": at._asdict()}
            policy = FrozenPolicy(str(run.path), list(method.models.values()), corpus.target(), origin)
            is_best = run.save(Checkpoint(policy, at, method.state()))
            curves.add(at.rounds, {"validation": ratio})
            curves.flush()
            return Round(name, at.rounds, total, at.seconds, metrics, ratio, is_best)

        for index, stage in list(enumerate(training.stages))[at.stage :]:
            name = type(stage).__name__.lower()
            if checkpoint and index == checkpoint.progress.stage:
                method = METHODS[type(stage)](stage, models, corpus)
                try:
                    method.restore(checkpoint.state)
                except StateError as error:
                    raise run.unresumable(str(error)) from None
            else:
                random = np.random.default_rng([training.seed, index, 0])
                models = _completed(models, stage, training.networks, corpus, random)
                method = METHODS[type(stage)](stage, models, corpus)
                at = Progress(index, 0, at.rounds)
                if index == 0:
                    yield conclude(name, method, at, {}, validates=True)
            for number in range(at.stage_rounds + 1, stage.rounds + 1):
                method.set_rate(stage.learning_rate * (1 - (number - 1) / stage.rounds))
                metrics = method.run_round(np.random.default_rng([training.seed, index, number]))
                at = Progress(index, number, at.rounds + 1)
                yield conclude(
                    name, method, at, metrics, number % stage.validate_every == 0 or number == stage.rounds
                )
            models = method.models


def _record(training: Training, settings: Settings) -> dict[str, Any]:
    """What a resumed run must share with its beginning: all but its length and where its traces lie."""
    record = {
        "seed": training.seed,
        "start": training.start,
        "networks": dataclasses.asdict(training.networks),
        "options": dataclasses.asdict(settings.options),
        "score weights": dataclasses.asdict(settings.weights),
        "columns": settings.columns,
        "extra features": [extra.name for extra in settings.extras],
        "methods": [type(stage).__name__ for stage in training.stages],
    }
    for number, stage in enumerate(training.stages, 1):
        fields = dataclasses.asdict(stage)
        record |= {f"stage {number} {name}": value for name, value in fields.items() if name != "rounds"}
    return record


def _fits(checkpoint: Checkpoint, training: Training) -> bool:
    stage = checkpoint.progress.stage
    return stage < len(training.stages) and {*training.stages[stage].decisions} <= {*checkpoint.policy.models}


def _starting_policy(start: str | None) -> FrozenPolicy | None:
    policy = resolve_policy(start or HEURISTIC)
    if isinstance(policy, FrozenPolicy):
        return policy
    if policy.decisions:
        raise RegallocError(f"Training.start: the policy {policy.name} has no network to start from")
    return None


def _demonstrations(stage: Stage, decision: str, corpus: Corpus) -> Demonstrations:
    return Demonstrations(decision, corpus, stage.logs if isinstance(stage, Cloning) else ())


def _completed(
    models: Models, stage: Stage, networks: Networks, corpus: Corpus, random: np.random.Generator
) -> Models:
    """With a network for each decision that the stage trains, which reads every feature."""
    models = dict(models)
    for decision in stage.decisions:
        signature = corpus.settings.signature(decision)
        if decision not in models or models[decision].signature != signature:
            records = _demonstrations(stage, decision, corpus).sample(_FITTED_FUNCTIONS, random)
            models[decision] = (
                widened(models[decision], signature, records)
                if decision in models
                else new_model(decision, signature, records, getattr(networks, decision), random)
            )
    return models
