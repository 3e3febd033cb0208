"""The gin bindings that change an episode."""

import dataclasses
from typing import Any, Final

from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_batch_flags, define_gin_flags
from regalloc_ml.cli.gin_flags import apply_gin_flags
from regalloc_ml.cli.main import Errors
from regalloc_ml.episode.settings import Settings, check_field
from regalloc_ml.greedy.options import Options
from regalloc_ml.scoring.score import ScoreWeights
from regalloc_ml.scoring.work import WorkWeights
from regalloc_ml.support.errors import RegallocError

_COST_MODELS: Final[tuple[type, type]] = (ScoreWeights, WorkWeights)


def define_run_flags(flags: absl_flags.FlagValues) -> None:
    define_batch_flags(flags)
    define_gin_flags(flags)


def run_options(flags: absl_flags.FlagValues, errors: Errors) -> dict[str, Any]:
    """The arguments that workflows have in common, from the flags that this command has."""
    given = {name: flags[name].value for name in ("workers", "backend", "ray_address") if name in flags}
    return {**given, "settings": settings_from(flags), "progress": True, "on_error": errors}


def settings_from(flags: absl_flags.FlagValues) -> Settings:
    """Bindings look like `ScoreWeights.load = 3.0` and `Options.register_limit = 8`."""
    if not flags.gin_file and not flags.gin_param:
        return Settings()
    import gin

    for configurable in (Options, *_COST_MODELS):
        gin.external_configurable(configurable)
    gin.external_configurable(Settings, denylist=["options"])
    gin.clear_config()
    apply_gin_flags(flags)
    settings: Settings = _bound(Settings, gin.get_bindings(Settings))
    chosen, unused = _COST_MODELS if isinstance(settings.weights, ScoreWeights) else _COST_MODELS[::-1]
    if gin.get_bindings(unused):
        raise RegallocError(
            f"{unused.__name__} has no effect without `Settings.weights = @{unused.__name__}()`"
        )
    options, weights = _bound(Options, gin.get_bindings(Options)), _bound(chosen, gin.get_bindings(chosen))
    return dataclasses.replace(settings, options=options, weights=weights)


def settings_as_gin() -> str:
    """The bindings behind `settings_from`. They are read without a call, so gin does not count them as operative."""
    import gin

    return "".join(
        f"{kind.__name__}.{key} = {value!r}\n"
        for kind in (Settings, Options, *_COST_MODELS)
        for key, value in gin.get_bindings(kind, resolve_references=False).items()
    )


def _bound(kind: Any, bindings: dict[str, Any]) -> Any:
    """An instance with the bound values, each of the type of the default that it replaces."""
    defaults = kind()
    values = {}
    for name, value in bindings.items():
        wanted = type(getattr(defaults, name))
        if kind is not Settings:
            # Compiled classes would refuse a wrong type in words of their own.
            check_field(kind, name, value)
            value = wanted(value)
        values[name] = value
    return kind(**values)
