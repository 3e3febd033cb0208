"""Find the profiles that a recorded command names. They set block frequencies, and so every score."""

import functools
import os
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.command.flags import split_options
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.support.errors import RegallocError

_PROFILE: Final = re.compile(
    r"(?P<flag>-f(?:profile-(?:sample-use|use|instr-use|instrument-use-path|remapping-file)|auto-profile"
    r"|memory-profile-use|basic-block-sections=list)=|(?:-mllvm=)?--?fs-(?:profile|remapping)-file=)(?P<path>.+)",
    re.DOTALL,
)
# How -cc1 is given an instrumented profile.
_INSTRUMENTED: Final = "-fprofile-instrument-use-path="
_KIND: Final = "-fprofile-instrument-use="


class ProfileMap:
    """Where profiles lie now: from a recorded file or folder to the present one."""

    def __init__(self, places: Mapping[str, str | Path]) -> None:
        for old, new in places.items():
            if not os.path.exists(new):
                raise RegallocError(f"the profile map leads from {old} to {new}, which does not exist")
        # The longest first, so that a file can be excepted from its folder.
        self._places = {old: Path(places[old]).absolute() for old in sorted(places, key=len, reverse=True)}
        self.unused = list(places)

    def apply(self, flags: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            found["flag"] + self._moved(found["path"]) if (found := _PROFILE.fullmatch(flag)) else flag
            for flag in flags
        )

    def _moved(self, path: str) -> str:
        for old, new in self._places.items():
            if Path(path).is_relative_to(old):
                self.unused = [each for each in self.unused if each != old]
                return str(new / Path(path).relative_to(old))
        return path


def bitcode_profiles(words: Sequence[str], directory: Path, note: Callable[[str], None]) -> list[str]:
    """A corpus module's flags without the profiles that are gone, since a corpus does not carry them."""
    options = list(split_options(words))
    profiles = {option: found for option in options if (found := _PROFILE.fullmatch(option[-1]))}
    # Of two flags of one kind, clang reads the last.
    paths = {found["flag"]: found["path"] for found in profiles.values()}
    for flag, path in list(paths.items()):
        if not os.path.exists(directory / path):
            del paths[flag]
            # The front end has written the counts of its own kind of profile into the bitcode.
            if flag != _INSTRUMENTED or f"{_KIND}clang" not in words:
                note(
                    f"the profile {path} is missing, so the code and its scores may differ from the build's; "
                    f"name it with --profile_map {path}=FILE"
                )
    kept = [
        option
        for option in options
        if (option not in profiles or paths.get(profiles[option]["flag"]) == profiles[option]["path"])
        and (_INSTRUMENTED in paths or not option[-1].startswith(_KIND))
    ]
    if _INSTRUMENTED in paths and not any(word.startswith(_KIND) for word in words):
        kept += [
            ("-Xclang",) * ("-cc1" not in words) + (each,) for each in _kind(directory / paths[_INSTRUMENTED])
        ]
    return [word for option in kept for word in option]


@functools.cache
def _kind(profile: Path) -> list[str]:
    """Commands of an older clang lack this flag, which the driver now derives from the file."""
    command = [str(find_toolchain().clang), "-###", "-c", "-x", "c", os.devnull, f"-fprofile-use={profile}"]
    return re.findall(
        rf"{_KIND}\w+", subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    )
