"""Include a build's precompiled headers as text: they may be unbuilt, or made by another compiler."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.command.flags import Option

SUFFIXES: Final = (".gch", ".pch")

# From a precompiled header's true path to its source.
Headers = Mapping[str, str]


def with_headers_as_text(options: list[Option], directory: Path, headers: Headers) -> list[Option]:
    precompiled, options = _take(options, "-include-pch")
    included, options = _take(options, "-include")
    folders = [
        directory / (option[-1] if len(option) == 2 else option[0].removeprefix(flag))
        for flag in ("-iquote", "-I")
        for option in options
        if option[0].startswith(flag)
    ]
    texts = []
    for path in precompiled:
        beside = os.path.splitext(path)[0]
        # CMake includes the text as well.
        if beside in included:
            continue
        if source := headers.get(os.path.realpath(directory / path)):
            texts.append(source)
        elif beside != path and os.path.isfile(directory / beside):
            texts.append(beside)
        else:
            options.append(("-include-pch", path))
    texts += [_source(name, [directory, *folders], headers) for name in included]
    # Past the driver, which would prefer a precompiled header that lies beside the text.
    return options + [option for text in texts for option in (("-Xclang", "-include"), ("-Xclang", text))]


def _take(options: list[Option], flag: str) -> tuple[list[str], list[Option]]:
    """The values of `flag`, given to the driver or through -Xclang, and the other options."""
    values, others = [], []
    remaining = iter(options)
    for option in remaining:
        if option == ("-Xclang", flag):
            values.append(next(remaining, ("",))[-1])
        elif option[0] == flag and len(option) == 2:
            values.append(option[1])
        else:
            others.append(option)
    return values, others


def _source(name: str, folders: list[Path], headers: Headers) -> str:
    """GCC finds NAME.gch on the include path, where Meson puts no NAME."""
    for folder in folders if headers else ():
        if os.path.isfile(folder / name):
            break
        for suffix in SUFFIXES:
            if source := headers.get(os.path.realpath(folder / f"{name}{suffix}")):
                return source
    return name
