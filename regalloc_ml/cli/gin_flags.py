"""Bind what --gin_file and --gin_param say."""

import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Final

from absl import flags as absl_flags

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.support.reading import read_text
from regalloc_ml.support.user_imports import importing_from

_INCLUDE: Final = re.compile(r"""^include[ \t]+(['"])(.+?)\1[ \t]*(?:#.*)?$""", re.MULTILINE)
_BOUND: Final = re.compile(r"^\s*([\w./]+)\s*=", re.MULTILINE)
_MAX_FILE_SIZE: Final = 2**20


def apply_gin_flags(flags: absl_flags.FlagValues, after_files: str = "") -> None:
    """Bind the files, then `after_files`, then the parameters. The configurables must be registered by now."""
    for name in flags.gin_file:
        path = _find(name, [Path()])
        with importing_from(path.parent):
            _bind_file(path, ())
    if after_files:
        _bind(after_files, after_files, numbered=False)
    for binding in flags.gin_param:
        _bind(binding, f"--gin_param {binding}", numbered=False)
    if flags.gin_file or flags.gin_param:
        _check_bindings()


def unused_bindings(flags: absl_flags.FlagValues, names: Collection[str]) -> list[str]:
    """Those for these configurables that no reference to one gets. An included file's do not count: it serves many."""
    bound, references = _bindings()
    used = set()
    for reference in references:
        selector = reference.configurable.selector
        scopes = ("/".join(reference.scopes[:depth]) for depth in range(len(reference.scopes) + 1))
        innermost = {key: scope for scope in scopes for key in bound.get((scope, selector), ())}
        used |= {(scope, selector, key) for key, scope in innermost.items()}
    files = (read_text(_find(name, [Path()]), _MAX_FILE_SIZE) for name in flags.gin_file)
    written = set(_BOUND.findall("\n".join([*files, *flags.gin_param])))
    unused = (
        f"{scope}/{name}.{key}".removeprefix("/")
        for (scope, selector), bindings in bound.items()
        for key in bindings
        if (name := selector.rpartition(".")[2]) in names and (scope, selector, key) not in used
    )
    return [binding for binding in unused if binding in written]


def _bindings() -> tuple[dict[tuple[str, str], dict[str, Any]], list[Any]]:
    """All of them, by scope and configurable, and the references in their values. gin has no public list."""
    import gin

    bound = gin.config._CONFIG
    return bound, [each for bindings in bound.values() for each in gin.config.iterate_references(bindings)]


def _check_bindings() -> None:
    """gin says nothing of a scope that nothing enters, and looks at `%NAME` and `@name()` only on a call."""
    import gin

    bound, references = _bindings()
    for reference in references:
        if reference.configurable.selector == "gin.macro" and reference.config_key not in bound:
            raise RegallocError(f"a gin binding uses the macro {reference!r}, which is not defined")
    entered = {scope for reference in references for scope in reference.scopes}
    for scope, selector in list(bound):
        name = selector.rpartition(".")[2]
        if selector == "gin.macro":
            continue
        if scope and not entered.issuperset(scope.split("/")):
            raise RegallocError(f"the gin bindings of {scope}/{name} have no effect: nothing uses the scope")
        try:
            gin.get_bindings(f"{scope}/{selector}" if scope else selector)
        except RecursionError:
            raise RegallocError(f"the gin bindings of {name} refer to themselves") from None
        except RegallocError as error:
            # gin appends the configurables that it was calling.
            raise RegallocError(_first_line(error)) from None
        except (TypeError, ValueError) as error:
            raise RegallocError(f"the gin bindings of {name}: {_first_line(error)}") from error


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
        text = read_text(path, _MAX_FILE_SIZE).replace("\r", "\n")
        text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise RegallocError(f"{path} is not UTF-8 text, from line {line} on") from error
    except RegallocError as error:
        raise RegallocError(f"{path}: {error}") from None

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
            cause = _first_line(error)
            found = re.search(r"^\s*In .* line (\d+)", str(error), re.MULTILINE)
            line = int(found[1]) if found else None
        if token := re.search(r"Failed to parse token (.*)", cause):
            cause = (
                f"{token[1]} is not a value; put text in quotes, and write True, False or None as in Python"
            )
        raise RegallocError(
            f"{place}:{line}: {cause}" if numbered and line else f"{place}: {cause}"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error.args[0] if error.args else error).strip().partition("\n")[0]
