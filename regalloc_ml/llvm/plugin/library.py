"""Link a policy's networks, a plan's allocations or a host's policy into one library that a stock LLVM can load."""

import hashlib
import os
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.registry import WITH_CHANNEL
from regalloc_ml.features.specs import llvm_signature
from regalloc_ml.llvm.cpp.build import (
    LINK_FLAGS,
    PASSES_UNIT,
    PLUGIN_SOURCES,
    build_unit,
    run_clang,
    unit_key,
)
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.plan.storage import Plan, require_whole
from regalloc_ml.plan.table import pack_table
from regalloc_ml.policy.network.codegen import ALIGNMENT, EXACT_FLAGS, GNU_C, generate_c
from regalloc_ml.policy.network.dense import DenseNetwork
from regalloc_ml.policy.network.model import MisfitError
from regalloc_ml.policy.policy import Policy
from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import supervise
from regalloc_ml.trace.columns import ColumnWriter

_ADVISORS: Final = "Advisors.cpp"
_STORED_PLAN: Final = "StoredPlan.cpp"

# Data goes in through the assembler, which copies a file of any size at once.
_DATA: Final = """
__asm__(".section .rodata\\n.balign {alignment}\\n.globl {name}\\n.hidden {name}\\n"
        "{name}: .incbin \\"{name}.data\\"\\n.text");
"""
_NETWORK: Final = """
extern const float regalloc_ml_{kind}_parameters[];
static {result} ask(const char *observation) {{ return answer(regalloc_ml_{kind}_parameters, observation); }}
{result} (*const regalloc_ml_{kind})(const char *) = ask;
"""


class Library(NamedTuple):
    """A unit of the plugin, and the files to link it with. `identity` stands for those, and is cheaper to get."""

    unit: str
    identity: bytes
    files: Callable[[], Mapping[str, bytes]]


def plan_library(plan: Plan, tuning: str = "", sources: Sequence[str] = ()) -> Library:
    """With the identity of a `tuning`, the library refuses the options of another, and knows where the heat is.

    Functions count as stale only in the files that `sources` names, if any, since other programs have a `main` too.
    """
    if plan.needs_capture:
        raise RegallocError(
            "it was tuned on traces without digests; capture them again, and `tune` takes its entries over"
        )

    def files() -> dict[str, bytes]:
        require_whole(plan)
        tables = {
            "regalloc_ml_plan": plan.allocations.data[:],
            "regalloc_ml_heat": _heat_table(plan, sources) if tuning else pack_table({}),
            "regalloc_ml_tuning": tuning.encode(),
        }
        parts = (_with_size(name, table) for name, table in tables.items())
        return {name: content for part in parts for name, content in part.items()}

    return Library(_STORED_PLAN, ascii((plan.identity, tuning, sources)).encode(), files)


def _heat_table(plan: Plan, sources: Sequence[str]) -> bytes:
    """Each name's percentage of the heat. Of several functions with one name, the hottest stands for all."""
    entries = sorted(plan.entries(), key=lambda entry: entry.heuristic_score)
    whole = sum(entry.heuristic_score for entry in entries) or 1.0
    # ThinLTO's suffix changes with any edit to the module. No symbol starts as the key of a source does.
    heat = {entry.name.partition(".llvm.")[0]: 100 * entry.heuristic_score / whole for entry in entries}
    heat |= {f"/{name}": 100.0 for name in sources or [""]}
    return pack_table(
        {
            hashlib.md5(os.fsencode(name), usedforsecurity=False).digest(): struct.pack("<d", percent)
            for name, percent in heat.items()
        }
    )


def network_library(policy: Policy) -> Library | None:
    """None unless the policy is all dense networks, which answer what LLVM asks by the features that LLVM offers."""
    if not policy.models or not all(isinstance(each, DenseNetwork) for each in policy.models.values()):
        return None
    if policy.twin_only_features or not {*policy.decisions} <= {*WITH_CHANNEL}:
        return None
    files = _network_files(policy)
    return Library(_ADVISORS, b"".join(files.values()), lambda: files)


def hosted_library(command: Sequence[str], policy: bytes, has_users_code: bool) -> Library:
    """It starts a host by `command`, and sends it `policy`. Libraries share a host only if both are the same."""
    words = b"\0".join(map(os.fsencode, command))
    key = hashlib.sha256(words + policy).hexdigest()[:24].encode()
    writer = ColumnWriter()
    for column in (key, words, b"1" * has_users_code, policy):
        writer.raw(column)
    return Library(PASSES_UNIT, key, lambda: _with_size("regalloc_ml_policy", bytes(writer.body)))


def cached_policy_library(toolchain: Toolchain, library: Library) -> Path:
    digest = hashlib.sha256(unit_key(toolchain, PLUGIN_SOURCES / library.unit).encode() + library.identity)
    return cached_library(
        "plugin", f"policy-{digest.hexdigest()[:32]}", lambda: link_library(toolchain, library)
    )


def _network_files(policy: Policy) -> dict[str, bytes]:
    tensors = "".join(f"{spec.name}:{spec.size}," for spec in llvm_signature(EVICT))
    common = f'const char regalloc_ml_evict_signature[] = "{tensors}";\n'
    files: dict[str, bytes] = {}
    for kind in WITH_CHANNEL:
        result = "int" if kind == EVICT else "float"
        if not isinstance(model := policy.models.get(kind), DenseNetwork):
            common += f"{result} (*const regalloc_ml_{kind})(const char *) = 0;\n"
            continue
        try:
            code = generate_c(model.bind(llvm_signature(kind)), GNU_C._replace(entry="static "))
        except MisfitError as error:
            raise RegallocError(f"the policy {policy.name} does not fit: {error}") from None
        code += _NETWORK.format(kind=kind, result=result)
        files |= _with_data(f"regalloc_ml_{kind}_parameters", model.parameters(), code)
    return files | {"common.c": common.encode()}


def _with_size(name: str, data: bytes) -> dict[str, bytes]:
    return _with_data(name, data, f"const __SIZE_TYPE__ {name}_size = {len(data)};\n")


def _with_data(name: str, data: bytes, code: str) -> dict[str, bytes]:
    return {f"{name}.data": data, f"{name}.c": (code + _DATA.format(name=name, alignment=ALIGNMENT)).encode()}


def link_library(toolchain: Toolchain, library: Library) -> bytes:
    """It runs on any processor that this LLVM does."""
    files, passes = library.files(), build_unit(toolchain, library.unit)
    with supervise() as supervisor:
        folder = supervisor.folder
        for name, content in files.items():
            (folder / name).write_bytes(content)
        sources = [folder / name for name in files if name.endswith(".c")]
        output = folder / "policy.so"
        run_clang(
            toolchain, [*EXACT_FLAGS, *LINK_FLAGS, f"-I{folder}", passes, "-x", "c", *sources, "-o", output]
        )
        return _with_headers_last(output.read_bytes())


def _with_headers_last(library: bytes) -> bytes:
    """The loader then refuses a file that is cut short. Otherwise it maps the missing part, and crashes there."""
    if not library.startswith(b"\x7fELF\x02\x01"):
        return library
    (start,), (size, count) = struct.unpack_from("<Q", library, 32), struct.unpack_from("<HH", library, 54)
    padded = library + bytes(-len(library) % 8)
    return padded[:32] + struct.pack("<Q", len(padded)) + padded[40:] + library[start : start + size * count]
