"""Link a frozen policy's networks, or a plan's allocations, into one library that a stock LLVM can load."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.registry import WITH_CHANNEL, find_kind, llvm_signature
from regalloc_ml.llvm.plugin_build import LINK_FLAGS, PLUGIN_SOURCES, build_unit, run_clang, unit_key
from regalloc_ml.llvm.toolchain import Toolchain
from regalloc_ml.network.codegen import ALIGNMENT, EXACT_FLAGS, GNU_C, generate_c
from regalloc_ml.network.dense import DenseNetwork
from regalloc_ml.network.model import MisfitError
from regalloc_ml.policy.plan import require_whole
from regalloc_ml.policy.planned import PlanPolicy
from regalloc_ml.policy.policy import FrozenPolicy, Policy
from regalloc_ml.support.cache import cached_library
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.process import supervise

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


def why_not_linkable(policy: Policy) -> str | None:
    if isinstance(policy, PlanPolicy):
        if policy.plan.has_answers_only:
            return (
                "it holds answers from version 1 instead of allocations; `tune` on its traces converts them"
            )
        if policy.plan.needs_capture:
            return "it was tuned on traces without digests; capture them again, and `tune` takes its entries over"
        return None
    if not isinstance(policy, FrozenPolicy) or not all(
        isinstance(each, DenseNetwork) for each in policy.models.values()
    ):
        return "it is neither a frozen dense network nor a plan"
    if others := [find_kind(name).noun for name in policy.decisions if name not in WITH_CHANNEL]:
        return f"LLVM does not ask its {others[0]} decisions"
    if policy.twin_only_features:
        return f"LLVM does not offer {', '.join(policy.twin_only_features)}"
    return None


def cached_policy_library(toolchain: Toolchain, policy: Policy) -> Path:
    unit = PLUGIN_SOURCES / (_STORED_PLAN if isinstance(policy, PlanPolicy) else _ADVISORS)
    # A plan's allocations are in its identity, and reading them would take as long as the plan is large.
    files = {} if isinstance(policy, PlanPolicy) else _network_files(policy)
    hasher = hashlib.sha256(unit_key(toolchain, unit).encode() + b"".join(files.values()))
    hasher.update(policy.identity().encode() if isinstance(policy, PlanPolicy) else b"")
    return cached_library(
        "plugin", f"policy-{hasher.hexdigest()[:32]}", lambda: link_policy(toolchain, policy)
    )


def link_policy(toolchain: Toolchain, policy: Policy) -> bytes:
    """The library, for a policy that is linkable. It runs on any processor that this LLVM does."""
    if isinstance(policy, PlanPolicy):
        require_whole(policy.plan)
        table = policy.plan.allocations.data[:]
        size = f"const __SIZE_TYPE__ regalloc_ml_plan_size = {len(table)};\n"
        return _link(toolchain, _STORED_PLAN, _with_data("regalloc_ml_plan", table, size))
    return _link(toolchain, _ADVISORS, _network_files(policy))


def _network_files(policy: Policy) -> dict[str, bytes]:
    assert isinstance(policy, FrozenPolicy)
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


def _with_data(name: str, data: bytes, code: str) -> dict[str, bytes]:
    return {f"{name}.data": data, f"{name}.c": (code + _DATA.format(name=name, alignment=ALIGNMENT)).encode()}


def _link(toolchain: Toolchain, unit: str, files: Mapping[str, bytes]) -> bytes:
    passes = build_unit(toolchain, unit)
    with supervise() as supervisor:
        folder = supervisor.folder
        for name, content in files.items():
            (folder / name).write_bytes(content)
        sources = [folder / name for name in files if name.endswith(".c")]
        library = folder / "policy.so"
        run_clang(
            toolchain, [*EXACT_FLAGS, *LINK_FLAGS, f"-I{folder}", passes, "-x", "c", *sources, "-o", library]
        )
        return library.read_bytes()
