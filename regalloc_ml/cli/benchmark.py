"""Usage: regalloc-ml benchmark --policy P [--policy Q ...] [--split S]

Build the standard programs with stock clang and under each policy, check that all builds do the same, and give their
real work, code size and compile time. Lower is better. All builds and results are cached, so a stopped run resumes, and
policies that were run one at a time come together in one table at once. Without a policy, only stock is counted.

Example:
  regalloc-ml benchmark --policy search --policy x86-64-full --split validation
"""

import json
from pathlib import Path
from typing import Any, Final

from absl import flags as absl_flags

from regalloc_ml.cli.flags import POLICY_HELP, changes_settings, define_batch_flags, define_settings_flags
from regalloc_ml.cli.main import UsageError, command_line, refuse_same_file, report
from regalloc_ml.cli.settings import settings_from
from regalloc_ml.commands.benchmark.benchmark import benchmark
from regalloc_ml.commands.benchmark.results import PAGE_TITLE
from regalloc_ml.commands.corpus.manifest import LEVELS, SPLITS
from regalloc_ml.llvm.toolchain import TARGET_FLAGS
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import is_stream
from regalloc_ml.support.outputs import check_replaceable

_OPTIONS: Final = (
    "manifest",
    "target",
    "level",
    "profile",
    "compile_time",
    "orders",
    "corpus",
    "capture",
    "workers",
)


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string("policy", [], POLICY_HELP, flag_values=flags)
    text = "By default test, unless you give --program or --manifest"
    absl_flags.DEFINE_multi_enum("split", [], list(SPLITS), text, flag_values=flags)
    absl_flags.DEFINE_multi_string("program", [], "Only this program", flag_values=flags)
    text = "A TOML file with programs of your own, like configs/programs.toml"
    absl_flags.DEFINE_string("manifest", None, text, flag_values=flags)
    text = "Another machine's programs are counted under qemu"
    absl_flags.DEFINE_enum("target", "x86-64", list(TARGET_FLAGS), text, flag_values=flags)
    absl_flags.DEFINE_enum("level", "O2", list(LEVELS), "Of optimization", flag_values=flags)
    text = "Build all with one profile, from each program's other input"
    absl_flags.DEFINE_boolean("profile", False, text, flag_values=flags)
    text = "Measure compile time, for which stock clang compiles each source again"
    absl_flags.DEFINE_boolean("compile_time", True, text, flag_values=flags)
    text = "Also time the programs, in so many link orders"
    absl_flags.DEFINE_integer("orders", 0, text, 0, flag_values=flags)
    text = "A folder of `corpus`, for the downloads and the sources (default: in the cache)"
    absl_flags.DEFINE_string("corpus", None, text, flag_values=flags)
    text = "Write the traces of stock's builds into this folder's TARGET-LEVEL[-profile]/SPLIT/PROGRAM"
    absl_flags.DEFINE_string("capture", None, text, flag_values=flags)
    absl_flags.DEFINE_string("markdown", None, "Write the tables here, as Markdown", flag_values=flags)
    text = "Write a picture of gain against compile time here"
    absl_flags.DEFINE_string("svg", None, text, flag_values=flags)
    define_batch_flags(flags, "policy")
    define_settings_flags(flags)


def _check_report(path: Path, suffixes: tuple[str, ...], start: str) -> None:
    """A slip of the hand must not cost the manifest, a source or an input."""
    check_replaceable(path)
    if path.suffix.lower() not in suffixes and path.is_file() and not is_stream(path):
        with path.open("rb") as stream:
            if stream.read(len(start)) not in (b"", start.encode()):
                raise RegallocError(f"{path} is not replaced, since it is no {suffixes[0]} file")


def run(flags: absl_flags.FlagValues, arguments: list[str], passthrough: list[str]) -> int:
    if arguments or passthrough:
        raise UsageError("benchmark takes no arguments; name programs with --program or --manifest")
    if flags.svg is not None and not (flags.policy and flags.compile_time):
        raise UsageError("--svg needs a --policy, and its compile time")
    if flags.orders and not flags.policy:
        raise UsageError("--orders needs a --policy")
    if "" in (*flags.policy, flags.manifest, flags.corpus, flags.capture, flags.markdown, flags.svg):
        raise UsageError("--policy and the flags that name a file or a folder cannot be empty")
    refuse_same_file(flags, ["markdown", "svg"])
    if flags.markdown:
        _check_report(Path(flags.markdown), (".md", ".markdown"), f"# {PAGE_TITLE}")
    if flags.svg:
        _check_report(Path(flags.svg), (".svg",), "<svg")
    options: dict[str, Any] = {name: flags[name].value for name in _OPTIONS}
    result = benchmark(
        flags.policy,
        splits=flags.split,
        programs=flags.program,
        settings=settings_from(flags) if changes_settings(flags) else None,
        progress=True,
        on_note=report,
        **options,
    )
    if flags.markdown:
        result.write_markdown(flags.markdown, command_line())
    if flags.svg:
        result.write_svg(flags.svg)
    if not flags.json:
        result.print()
    for record in result.records() if flags.json else ():
        print(json.dumps(record))
    return 0
