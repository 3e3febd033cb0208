"""Before any long work: find every tool that is needed, and make each policy into a plugin that is known to load."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.commands.benchmark.builds import PolicyPlugin, run_tool
from regalloc_ml.commands.benchmark.hosts import IDLE_VARIABLE
from regalloc_ml.commands.benchmark.results import STOCK, Setup
from regalloc_ml.commands.benchmark.store import Store, digest, key_of, stamp
from regalloc_ml.commands.cc.identity import brings_users_code, cache_identity, hash_files
from regalloc_ml.commands.measure.counting import counting_tool, is_native, under_counting_tool
from regalloc_ml.commands.plugin import plugin
from regalloc_ml.episode.settings import Settings
from regalloc_ml.llvm.cpp.build import PLUGIN_SOURCES
from regalloc_ml.llvm.launch.route import APPLY
from regalloc_ml.llvm.toolchain import LLVM_MAJOR, TARGET_FLAGS, Toolchain
from regalloc_ml.search.registry import PolicyLike, resolve_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_path
from regalloc_ml.support.reporter import Reporter

_DEBIAN_NAMES: Final = {"x86-64": "amd64", "aarch64": "arm64", "riscv64": "riscv64"}
_PROBE: Final = """
#include <stdio.h>
#ifdef __cplusplus
#include <new>
#endif
int main(void) { return getchar() == 0; }
"""


def require_tools(toolchain: Toolchain, setup: Setup, has_cxx: bool, scratch: Path) -> None:
    target = setup.target
    tool = counting_tool(target)
    for name, package in (
        ("ld.lld", "lld"),
        ("llvm-size", "llvm"),
        *[("llvm-profdata", "llvm")] * setup.profile,
    ):
        if not toolchain.llc.with_name(name).exists():
            raise RegallocError(f"`benchmark` needs LLVM's {name}{_install(f'{package}-{LLVM_MAJOR}')}")
    (scratch / "probe.c").write_text(_PROBE)
    language = [toolchain.clangxx, "-xc++"] if has_cxx else [toolchain.clang]
    cross = "" if is_native(target) else f"-{_DEBIAN_NAMES[target]}-cross"
    packages = _install(f"libc6-dev{cross} libstdc++-12-dev{cross}")
    link = ["-fuse-ld=lld", "probe.c", "-o", "probe"]
    failure = f"the headers or libraries for {target} are missing{packages}"
    run_tool([*language, *TARGET_FLAGS[target], *link], scratch, failure)
    if not is_native(target):
        failure = f"{tool} cannot count a program; it must have been built with support for plugins"
        run_tool([*under_counting_tool(target, scratch), "./probe"], scratch, failure)
    if setup.profile:
        failure = f"a profile needs clang's runtime{_install(f'libclang-rt-{LLVM_MAJOR}-dev')}"
        run_tool([toolchain.clang, "-fprofile-generate", *link], scratch, failure)


def _install(packages: str) -> str:
    return f" (Debian: apt install {packages})"


def make_plugins(
    store: Store,
    toolchain: Toolchain,
    policies: Sequence[PolicyLike],
    settings: Settings | None,
    target: str,
    scratch: Path,
    reporter: Reporter,
) -> list[PolicyPlugin]:
    """It compiles the probe that `require_tools` has left in `scratch`."""
    plugins: dict[str, PolicyPlugin] = {}
    passes = hash_files(PLUGIN_SOURCES, ".h"), hash_files(PLUGIN_SOURCES, ".cpp"), stamp(toolchain.clang)
    for given in policies:
        allocator = resolve_allocator(given, target)
        if note := allocator.policy.target_note(target):
            reporter.note(note)
        identity = key_of(cache_identity(allocator, settings, reporter.note, APPLY), passes)
        # Two runs' folders may hold policies of one name.
        name = base = str(given) if isinstance(given, str | Path) else allocator.name
        if name in plugins and isinstance(given, str | Path):
            continue
        while name in (*plugins, STOCK):
            name = f"{base} ({len(plugins) + 1})" if name == base else f"{name}'"
        # The library holds the way to its host's Python and modules.
        library = store.path(key_of(identity, sys.executable, __file__, sys.path), ".so")
        has_users_code = brings_users_code(allocator, settings)
        if has_users_code or not store.is_whole(library):
            with atomic_path(library) as fresh:
                plugin(allocator, fresh, settings)
                # What a first compile adds to the cache is no part of a build's time.
                words = [
                    str(toolchain.clang),
                    *TARGET_FLAGS[target],
                    "-O2",
                    f"-fplugin={fresh}",
                    "-c",
                    "probe.c",
                ]
                run_tool(
                    words, scratch, f"the policy {name} does not compile for {target}", **{IDLE_VARIABLE: "1"}
                )
        if has_users_code:
            # Only the library knows the versions of the packages that the code uses.
            identity = key_of(identity, digest(library))
        plugins[name] = PolicyPlugin(name, identity, library)
    return list(plugins.values())
