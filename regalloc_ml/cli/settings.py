"""The gin bindings that change an episode, and the flags that several commands share."""

import dataclasses
from typing import Any, Final

from absl import flags as absl_flags

from regalloc_ml.cli.gin_flags import apply_gin_flags, define_gin_flags
from regalloc_ml.cli.main import report
from regalloc_ml.episode.settings import Settings, check_field
from regalloc_ml.greedy.options import Options
from regalloc_ml.scoring.score import ScoreWeights
from regalloc_ml.scoring.work import WorkWeights
from regalloc_ml.support.errors import RegallocError

_COST_MODELS: Final[tuple[type, type]] = (ScoreWeights, WorkWeights)

POLICY_HELP: Final = "heuristic, random[:SEED], a shipped model, a folder or file.py:name"


class Errors:
    """Reports each error that a command goes on after, and remembers that there was one."""

    def __init__(self) -> None:
        self.status = 0

    def __call__(self, message: str) -> None:
        self.status = 1
        report(message)


def define_backend_flag(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_enum(
        "backend",
        "twin",
        ["twin", "llvm"],
        "llvm runs each trace's recorded compiler command again",
        flag_values=flags,
    )


def define_run_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_integer(
        "workers", None, "Processes to run at once (default: one per core)", lower_bound=1, flag_values=flags
    )
    absl_flags.DEFINE_boolean("json", False, "Print one JSON object per line", flag_values=flags)
    define_gin_flags(flags)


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
