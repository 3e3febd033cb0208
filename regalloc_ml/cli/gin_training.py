"""Turn gin files and bindings into a training run, for the command and for a program that starts many runs."""

import contextlib
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from absl import flags as absl_flags

from regalloc_ml.cli.flags import define_settings_flags
from regalloc_ml.cli.gin_flags import unused_bindings
from regalloc_ml.cli.settings import settings_as_gin, settings_from
from regalloc_ml.episode.settings import Settings
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import OnMessage, ignore
from regalloc_ml.training.attention import attention
from regalloc_ml.training.config import (
    Bandit,
    Cloning,
    Custom,
    Data,
    Evolution,
    Forking,
    Networks,
    Offline,
    Ppo,
    Training,
)
from regalloc_ml.training.graph_network import graph_network

if TYPE_CHECKING:
    from regalloc_ml.training.run import Round

# gin keeps one configuration for the process, and has no public way to set it aside.
_GIN_STATE: Final = ("_CONFIG", "_OPERATIVE_CONFIG", "_SINGLETONS", "_IMPORTS", "_CONFIG_IS_LOCKED")
_gin_lock: Final = threading.RLock()


def configure(flags: absl_flags.FlagValues, on_note: OnMessage) -> tuple[Training, Settings, str]:
    """With the operative gin config, which repeats the run."""
    import gin

    parts = (Cloning, Ppo, Evolution, Forking, Bandit, Offline, Custom, attention, graph_network)
    for kind in parts:
        gin.external_configurable(kind)
    data, networks = gin.external_configurable(Data), gin.external_configurable(Networks)
    make = gin.external_configurable(Training, denylist=["data", "networks"])
    settings = settings_from(flags)
    try:
        training = make(data=data(), networks=networks())
    except (RegallocError, ValueError, TypeError) as error:
        # gin appends the configurables that it was calling.
        raise RegallocError(str(error).partition("\n")[0]) from None
    if unused := unused_bindings(flags, [kind.__name__ for kind in parts]):
        on_note(f"these bindings have no effect, since no stage or network gets them: {', '.join(unused)}")
    # A factory or a method has not been called yet, so gin does not count its bindings as operative.
    own = [*vars(training.networks).values(), *(getattr(stage, "method", None) for stage in training.stages)]
    bindings = gin.config_str() if any(map(callable, own)) else gin.operative_config_str()
    return training, settings, f"{bindings}\n{settings_as_gin()}"


def train_with_gin(
    output: str | os.PathLike[str],
    gin_files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    bindings: Mapping[str, object] | Iterable[str] | str = (),
    *,
    cost: str | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    on_note: OnMessage = ignore,
) -> Generator["Round", None, None]:
    """`train`, configured as the command is. Its bindings are its own: it neither sees nor changes any others.

    Args:
        output: The run's folder.
        gin_files: As `--gin_file` takes them.
        bindings: Applied after the files: values by name, such as `{"Forking.rounds": 5}`, or lines of gin.
        cost: As `--cost` takes it.
        workers: Processes; by default one for each core.
        ray_address: Runs them on this Ray cluster.
        on_note: Hears remarks.
    """
    flags: Any = absl_flags.FlagValues()  # type: ignore[no-untyped-call]
    define_settings_flags(flags)
    files = [gin_files] if isinstance(gin_files, str | os.PathLike) else gin_files
    try:
        flags(["train", *([] if cost is None else [f"--cost={cost}"])])
    except absl_flags.Error as error:
        raise RegallocError(str(error)) from None
    flags.gin_file, flags.gin_param = [os.fspath(file) for file in files], _lines(bindings)

    state: dict[str, Any] = {}
    with _own_gin(state):
        training, settings, gin_config = configure(flags, on_note)
    # TensorFlow takes seconds to import, which a mistyped binding must not.
    from regalloc_ml.training.loop import train

    options: dict[str, Any] = {"workers": workers, "ray_address": ray_address, "on_note": on_note}
    with contextlib.closing(train(training, output, settings, gin_config=gin_config, **options)) as rounds:
        while True:
            # A factory or a method reads its bindings only when a round calls it.
            with _own_gin(state):
                finished = next(rounds, None)
            if finished is None:
                return
            yield finished


def _lines(bindings: Mapping[str, object] | Iterable[str] | str) -> list[str]:
    if isinstance(bindings, Mapping):
        return [f"{name} = {_literal(value)!r}" for name, value in bindings.items()]
    return [bindings] if isinstance(bindings, str) else list(bindings)


def _literal(value: object) -> object:
    """As gin can read it."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _literal(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_literal, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextlib.contextmanager
def _own_gin(state: dict[str, Any]) -> Iterator[None]:
    """Within the block gin has this state, which starts empty and keeps the block's changes."""
    import gin

    names = vars(gin.config)
    with _gin_lock:
        outer = {name: names[name] for name in _GIN_STATE}
        names.update(state or {name: type(value)() for name, value in outer.items()})
        try:
            yield
        finally:
            state.update({name: names[name] for name in _GIN_STATE})
            names.update(outer)
