"""The entries of `run.json`: what a resumed run must share with its beginning."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Final

from regalloc_ml.decisions.registry import BUILT_IN, find_kind
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.rows import RowNetwork
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.config import Training
from regalloc_ml.training.tasks import Models

_KERAS: Final = "a Keras model"


def record_of(training: Training, settings: Settings) -> dict[str, Any]:
    """All that the run is told, but its networks, its length and where its traces lie."""
    record: dict[str, Any] = {
        "seed": training.seed,
        "start": training.start,
        "options": dataclasses.asdict(settings.options),
        "cost": settings.weights.name,
        "score weights": settings.weights.by_name(),
        "columns": settings.columns,
        "extra features": [extra.name for extra in settings.extras],
        "methods": [type(stage).__name__ for stage in training.stages],
        "score share": training.score_share or None,
        "heat power": training.heat_power or None,
    }
    if settings.decisions:
        record["declared decisions"] = [find_kind(kind).name for kind in settings.decisions]
    for number, stage in enumerate(training.stages, 1):
        fields = {name: described(value) for name, value in vars(stage).items() if name != "rounds"}
        record |= {f"stage {number} {name}": value for name, value in fields.items()}
    return record


def networks_record(training: Training, existing: Models, earlier: Mapping[str, object]) -> dict[str, object]:
    """The shapes that `Networks` asks for. An existing network that it leaves out keeps its shape or its entry."""
    unnamed = existing.keys() - _named_networks(training, existing)
    shapes = {
        name: _shape(existing[name]) if name in unnamed else described(training.networks.design(name))
        for name in (*training.decisions, *existing)
    }
    # A factory is not stored, so it has to be named again.
    kept = {name for name in unnamed if isinstance(existing[name], DenseNetwork)}
    return {name: old if name in kept else shapes.get(name, old) for name, old in earlier.items()} or shapes


def _named_networks(training: Training, existing: Models) -> list[str]:
    """The existing networks that `Networks` speaks of. `other` means the trained kinds, if the run trains any."""
    trained = [name for name in training.decisions if name not in BUILT_IN]
    meant = {*BUILT_IN, *(trained or existing)}
    return [name for name in existing if name in meant and training.networks.given(name) is not None]


def check_networks(training: Training, start: Models) -> None:
    """A starting network keeps its shape, so no other may be asked for. A factory is checked against its graph."""
    for name in _named_networks(training, start):
        field, shape = training.networks.field_for(name), _shape(start[name])
        told = described(training.networks.given(name))
        if shape != (_KERAS if training.networks.factory(name) else told):
            has = f"is {shape}" if shape == _KERAS else f"has the hidden widths {shape}"
            raise RegallocError(
                f"Networks.{field} is {told}, but the {name} network of Training.start, {training.start}, {has}; "
                f"leave Networks.{field} out (or bind None), or distil that policy with Cloning.teacher"
            )


def _shape(model: RowNetwork) -> object:
    return [layer.width for layer in model.layers[:-1]] if isinstance(model, DenseNetwork) else _KERAS


def described(value: Any) -> Any:
    """As JSON. Code is known by its name."""
    if isinstance(value, Mapping):
        return {str(key): described(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(described, value))
    if isinstance(value, str | int | float | None):
        return value
    return (
        value.name
        if isinstance(value, Policy | Allocator)
        else getattr(value, "__name__", type(value).__name__)
    )
