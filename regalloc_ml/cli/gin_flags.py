"""The --gin_file and --gin_param flags, for the commands that take gin bindings."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from absl import flags as absl_flags

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled

_INCLUDE: Final = re.compile(r"""^include[ \t]+(['"])(.+?)\1[ \t]*(?:#.*)?$""", re.MULTILINE)


def define_gin_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "gin_file", [], "A gin file, or the name of a bundled one", flag_values=flags
    )
    absl_flags.DEFINE_multi_string(
        "gin_param", [], "A gin binding, applied after the files", flag_values=flags
    )


def apply_gin_flags(flags: absl_flags.FlagValues) -> None:
    """Bind what the flags say. The configurables must be registered by now."""
    for name in flags.gin_file:
        _bind_file(_find(name, [Path()]), ())
    for binding in flags.gin_param:
        _bind(binding, f"--gin_param {binding}", numbered=False)


def _find(name: str, folders: Sequence[Path]) -> Path:
    configs = bundled("configs")
    # Documentation names bundled files as in a checkout, `configs/NAME.gin`, which works from any folder.
    short = name.removeprefix("configs/")
    for path in (*(folder / name for folder in folders), configs / short, configs / f"{short}.gin"):
        if path.exists() and not path.is_dir():
            return path
    known = ", ".join(sorted(str(path.relative_to(configs)) for path in configs.rglob("*.gin")))
    raise RegallocError(f"there is no gin file {name}" + (f"; the bundled ones are {known}" if known else ""))


def _bind_file(path: Path, includers: tuple[Path, ...]) -> None:
    """Follow `include` here, since gin's own reader stumbles over a byte-order mark and over cycles."""
    if path.resolve() in includers:
        raise RegallocError(f"{path} includes itself")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RegallocError(f"{path} is not UTF-8 text") from error

    def bind_part(start: int, end: int) -> None:
        # Blank lines stand in for what came before, so that gin reports the file's own line numbers.
        _bind("\n" * text.count("\n", 0, start) + text[start:end], str(path), numbered=True)

    start = 0
    for include in _INCLUDE.finditer(text):
        bind_part(start, include.start())
        _bind_file(_find(include[2], [path.parent, Path()]), (*includers, path.resolve()))
        start = include.end()
    bind_part(start, len(text))


def _bind(text: str, place: str, *, numbered: bool) -> None:
    import gin

    try:
        gin.parse_config(io.StringIO(text))
    except Exception as error:  # gin lets through whatever its tokenizer, parser or an import raises.
        if isinstance(error, SyntaxError):
            cause, line = error.msg, error.lineno
        else:
            cause = str(error.args[0] if error.args else error).strip().partition("\n")[0]
            found = re.search(r"^\s*In .* line (\d+)", str(error), re.MULTILINE)
            line = int(found[1]) if found else None
        raise RegallocError(
            f"{place}:{line}: {cause}" if numbered and line else f"{place}: {cause}"
        ) from error
