"""The training loop: stages of rounds, with validation and checkpoints. `run.py` resumes it."""

import os
from collections.abc import Generator
from pathlib import Path

from regalloc_ml.episode.settings import Settings
from regalloc_ml.support.reporter import OnMessage, Reporter, ignore
from regalloc_ml.support.workers.local import open_pool
from regalloc_ml.training.config import Training
from regalloc_ml.training.run import Round, Run


def train(
    training: Training,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    gin_config: str = "",
    on_note: OnMessage = ignore,
) -> Generator[Round, None, None]:
    """Train a policy, or resume a run, and yield each round as it finishes. Nothing happens until you iterate.

    Args:
        training: The stages, the data and the start.
        output: The run's folder, which then holds the best policy.
        settings: What episodes run with.
        workers: Processes; by default one for each core.
        ray_address: Runs them on this Ray cluster.
        gin_config: Text to keep as the run's `config.gin`.
        on_note: Hears remarks.
    """
    settings = settings or Settings()
    training.check_cost(settings.weights)
    with open_pool(workers, ray_address) as pool:
        run = Run(training, Path(output), settings, pool, Reporter(on_note))
        with run.claimed(gin_config):
            for stage, method, finished in run.remaining_stages():
                if run.is_new:
                    yield run.conclude(method, {}, validates=True)
                for number in range(finished + 1, stage.rounds + 1):
                    method.set_rate(stage.learning_rate * (1 - (number - 1) / stage.rounds))
                    metrics = method.advance(run.begin_round())
                    validates = number % stage.validate_every == 0 or number == stage.rounds
                    yield run.conclude(method, metrics, validates)
