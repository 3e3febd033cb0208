"""The description of a corpus. configs/corpus.toml is the standard one, and explains the fields."""

from collections.abc import Collection
from pathlib import Path
from typing import Final, Literal, get_args

import msgspec

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import bundled
from regalloc_ml.support.reading import read_text

Split = Literal["train", "validation", "test"]
SPLITS: Final[tuple[str, ...]] = get_args(Split)
LEVELS: Final = ("O1", "O2", "O3", "Os", "Oz")
STANDARD_LEVELS: Final = ("O2", "O3", "Os")

_MAX_FILE_SIZE: Final = 2**20


class Package(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: str
    sha256: str
    name: str = ""


class Project(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    split: Split
    package: str
    sources: list[str]
    name: str = ""
    archive: str = ""
    root: str = ""
    exclude: list[str] = []
    flags: list[str] = []
    targets: list[str] = []
    python_headers: bool = False
    headers_of: list[str] = []
    generated: dict[str, str] = {}
    templates: dict[str, str] = {}
    values: dict[str, str | int] = {}


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    packages: dict[str, Package]
    projects: dict[str, Project]

    def __post_init__(self) -> None:
        self.packages = {
            name: msgspec.structs.replace(each, name=name) for name, each in self.packages.items()
        }
        self.projects = {
            name: msgspec.structs.replace(each, name=name) for name, each in self.projects.items()
        }
        for name, project in self.projects.items():
            if project.package not in self.packages:
                raise ValueError(
                    f"the project {name} needs the package {project.package}, which is not pinned"
                )
            if missing := set(project.headers_of) - self.projects.keys():
                raise ValueError(f"the project {name} takes headers of {min(missing)}, which is no project")

    def select(self, splits: Collection[str], names: Collection[str] = ()) -> list[Project]:
        """The projects in these splits; with `names`, only those."""
        if unknown := [name for name in names if name not in self.projects]:
            raise RegallocError(
                f"there is no project {unknown[0]}; the projects are {', '.join(self.projects)}"
            )
        if elsewhere := [each for each in map(self.projects.__getitem__, names) if each.split not in splits]:
            raise RegallocError(f"the project {elsewhere[0].name} is in the split {elsewhere[0].split}")
        return [
            each
            for each in self.projects.values()
            if each.split in splits and (not names or each.name in names)
        ]


def read_manifest(path: Path | None = None) -> Manifest:
    path = path or bundled("configs") / "corpus.toml"
    try:
        return msgspec.toml.decode(read_text(path, _MAX_FILE_SIZE), type=Manifest)
    except (msgspec.MsgspecError, RegallocError) as error:
        raise RegallocError(f"{path} does not describe a corpus: {error}") from None
