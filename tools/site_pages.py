"""MkDocs's hooks: generate the reference, and take in the files outside docs/ that the manual links to."""

import posixpath
import re
from pathlib import Path
from typing import Any, Final

from mkdocs.structure.files import File, Files

from regalloc_ml.cli.main import COMMANDS, PROGRAM, command_help

_ROOT: Final = Path(__file__).absolute().parents[1]
_LINK: Final = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
_HOME: Final = "index.md"


def _place(path: Path) -> str:
    """Where a file of the repository lies in the site."""
    if path == _ROOT / "README.md":
        return _HOME
    is_page = path.is_relative_to(_ROOT / "docs")
    return str(path.relative_to(_ROOT / "docs") if is_page else "repository" / path.relative_to(_ROOT))


def _commands() -> str:
    sections = (f"## {name}\n\n```text\n{command_help(name)}\n```\n" for name in COMMANDS)
    return "\n".join([f"# Commands\n\nThis is what `{PROGRAM} COMMAND --help` prints.\n", *sections])


def _python() -> str:
    stub = (_ROOT / "regalloc_ml" / "__init__.pyi").read_text()
    places = {name: module for module, name in re.findall(r"^from (\S+) import (\w+)", stub, re.MULTILINE)}
    sections = (f"::: regalloc_ml{places[name]}.{name}\n" for name in sorted(places, key=str.lower))
    return "\n".join(["# Python reference\n\nEach of these can be imported from `regalloc_ml`.\n", *sections])


def on_files(files: Files, config: Any) -> Files:
    waiting = [_ROOT / "README.md", *_ROOT.glob("docs/*.md")]
    for path in waiting:
        if not files.get_file_from_path(_place(path)):
            files.append(File.generated(config, _place(path), abs_src_path=str(path)))
        if path.suffix == ".md":
            linked = {(path.parent / link).resolve() for link in _LINK.findall(path.read_text())}
            waiting += [each for each in linked if each.is_file() and each not in waiting]
    files.append(File.generated(config, "commands.md", content=_commands()))
    files.append(File.generated(config, "python.md", content=_python()))
    return files


def on_page_markdown(markdown: str, page: Any, **others: Any) -> str:
    if page.file.abs_src_path is None:
        return markdown
    folder, here = Path(page.file.abs_src_path).parent, posixpath.dirname(page.file.src_uri)
    return _LINK.sub(
        lambda link: posixpath.relpath(_place((folder / link[0]).resolve()), here or "."), markdown
    )
