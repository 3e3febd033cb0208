"""Settings that a run is given but has no use for."""

from collections.abc import Collection, Iterator

from regalloc_ml.cost.score import ScoreWeights
from regalloc_ml.decisions.answers import Choice, Number
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.settings import Settings
from regalloc_ml.training.config import Offline, Ppo, Training
from regalloc_ml.training.demonstrations import teachers_of


def unused_settings(training: Training, settings: Settings, networks: Collection[str]) -> Iterator[str]:
    """A note on each. `networks` are the kinds of decision that the run has a model for."""
    used = set(map(training.networks.field_for, networks))
    for field, design in vars(training.networks).items():
        if design is not None and field not in used:
            yield f"Networks.{field} has no effect: no stage trains such a network"
    for extra in settings.extras:
        if not any(map(extra.is_for, training.decisions)):
            yield f"no stage trains a decision that has the feature {extra.name!r}"
    if training.score_share and settings.weights == ScoreWeights():
        yield "Training.score_share has no effect: without `--cost work`, all of the cost is LLVM's score"
    if training.is_offline and training.data.traces and training.data.validation:
        yield "Data.traces has no effect: every stage is Offline, and Data.validation names the validation"
    if training.export:
        yield "Training.export has no effect in Python: call `export` on the run"
    for number, stage in enumerate(training.stages, 1):
        shapes = {type(find_kind(name).answers) for name in stage.decisions}
        if (
            isinstance(stage, Ppo)
            and Number not in shapes
            and stage.priority_deviation != Ppo.priority_deviation
        ):
            yield f"Ppo.priority_deviation has no effect in stage {number}, which trains only choices"
        if isinstance(stage, Ppo) and Choice not in shapes and stage.entropy != Ppo.entropy:
            yield f"Ppo.entropy has no effect in stage {number}, which trains only numbers"
        if isinstance(stage, Offline) and training.score_share:
            yield f"Training.score_share does not change the stored costs that stage {number} learns from"
    for number, teacher in teachers_of(training).items():
        teaches_its_policy = not teacher.teaches_rules and not teacher.is_heuristic
        for name in training.stages[number - 1].decisions:
            if teaches_its_policy and name not in teacher.policy.decisions:
                yield f"the teacher {teacher.name} does not answer {name}, so stage {number} clones the heuristic"
