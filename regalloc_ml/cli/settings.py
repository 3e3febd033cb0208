"""The flags and gin bindings that change an episode."""

import dataclasses
from typing import Any

from absl import flags as absl_flags

from regalloc_ml.cli.flags import changes_settings, define_batch_flags, define_settings_flags
from regalloc_ml.cli.gin_flags import apply_gin_flags
from regalloc_ml.cli.main import Errors
from regalloc_ml.cost.named import COST_MODELS, find_cost
from regalloc_ml.episode.settings import Settings, check_option
from regalloc_ml.greedy.options import Options
from regalloc_ml.support.errors import RegallocError


def define_run_flags(flags: absl_flags.FlagValues) -> None:
    define_batch_flags(flags)
    define_settings_flags(flags)


def run_options(flags: absl_flags.FlagValues, errors: Errors) -> dict[str, Any]:
    """The arguments that commands have in common, from the flags that this command has."""
    given = {name: flags[name].value for name in ("workers", "backend", "ray_address") if name in flags}
    return {**given, "settings": settings_from(flags), "progress": True, "on_error": errors}


def settings_from(flags: absl_flags.FlagValues) -> Settings:
    """Bindings look like `ScoreWeights.load = 3.0` and `Options.register_limit = 8`."""
    if not changes_settings(flags):
        return Settings()
    import gin

    gin.external_configurable(Options)
    gin.external_configurable(Settings, denylist=["options", "cost"])
    for model in COST_MODELS.values():
        gin.external_configurable(model, denylist=["is_chosen"])
    gin.clear_config()
    # As a binding, the flag replaces a gin file's cost, and reaches a run's `config.gin`.
    built_in = COST_MODELS.get(flags.cost)
    binding = f"Settings.weights = {f'@{built_in.__name__}()' if built_in else repr(flags.cost)}"
    apply_gin_flags(flags, "" if flags.cost is None else binding)
    settings = Settings(**gin.get_bindings(Settings))
    if flags.cost is not None and any("Settings.weights" in each for each in flags.gin_param):
        # Two files may each have a cost of one name.
        bound = settings.weights
        if (bound.name != flags.cost) if built_in else (repr(bound) != repr(find_cost(flags.cost))):
            raise RegallocError(f"--cost {flags.cost} contradicts the gin binding of Settings.weights")
    for name, model in COST_MODELS.items():
        if (weights := gin.get_bindings(model)) and name != settings.weights.name:
            raise RegallocError(f"{model.__name__} has no effect without `--cost {name}`")
        if name == settings.weights.name and (weights or settings.weights.is_chosen):
            settings = dataclasses.replace(settings, weights=model(**weights))
    for name, value in (options := gin.get_bindings(Options)).items():
        # The compiled class would refuse a wrong type in words of its own.
        check_option(name, value)
    return dataclasses.replace(settings, options=Options(**{name: int(options[name]) for name in options}))


def settings_as_gin() -> str:
    """The bindings behind `settings_from`. They are read without a call, so gin does not count them as operative."""
    import gin

    return "".join(
        f"{kind.__name__}.{key} = {value!r}\n"
        for kind in (Settings, Options, *COST_MODELS.values())
        for key, value in gin.get_bindings(kind, resolve_references=False).items()
    )
