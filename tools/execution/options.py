"""clang's options for hardening, sanitizers, instrumentation, debugging and size, and a draw from them."""

import random
from collections.abc import Collection
from typing import Final

_ZEROED: Final = ("used-gpr-arg", "used-gpr", "used-arg", "used", "all-gpr-arg", "all-gpr", "all-arg", "all")
_UNTAGGED: Final = (
    "-fsanitize=hwaddress -mllvm=-hwasan-instrument-stack=0 -mllvm=-hwasan-globals=0 "
    "-mllvm=-hwasan-instrument-mem-intrinsics=0 -mllvm=-hwasan-mapping-offset-dynamic=global "
    "-mllvm=-hwasan-instrument-personality-functions=0 -Xclang=-target-feature -Xclang=-tagged-globals"
)

_COMMON: Final = {
    "probes": ("-fstack-clash-protection",) * 3 + ("-fstack-clash-protection -mstack-probe-size=1024",),
    "protectors": ("-fstack-protector", "-fstack-protector-strong", "-fstack-protector-all"),
    "initialization": (
        "-ftrivial-auto-var-init=zero",
        "-ftrivial-auto-var-init=pattern",
        "-ftrapv",
        "-fwrapv",
    ),
    "frames": (
        "-fno-omit-frame-pointer",
        "-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer",
        "-fomit-frame-pointer",
        "-fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables",
        "-mstackrealign",
        "-fno-optimize-sibling-calls",
    ),
    "prologues": ("-mllvm=-enable-ipra", "-mllvm=-enable-shrink-wrap=true"),
    "indirect branches": ("-fsanitize=kcfi", "-fno-jump-tables"),
    "sanitizers": (
        "-fsanitize=undefined -fsanitize-trap=all",
        "-fsanitize=undefined,local-bounds -fsanitize-trap=all -fno-sanitize-merge",
        "-fsanitize=function -fsanitize-trap=all",
    ),
    "coverage": (
        "-fsanitize-coverage=trace-pc",
        "-fsanitize-coverage=trace-pc-guard,indirect-calls",
        "-fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp,trace-div,trace-gep",
        "-fsanitize-coverage=inline-bool-flag,stack-depth",
        "-fsanitize-coverage=func,trace-pc,trace-loads,trace-stores",
        "-fexperimental-sanitize-metadata=all",
        "-fprofile-generate",
        "-fprofile-generate -fprofile-update=atomic",
        "-fprofile-instr-generate -fcoverage-mapping",
        "-fcs-profile-generate",
        "--coverage",
        "-fpseudo-probe-for-profiling",
    ),
    "entries": (
        "-pg",
        "-finstrument-functions",
        "-finstrument-functions-after-inlining",
        "-finstrument-function-entry-bare",
        "-fpatchable-function-entry=4",
        "-fpatchable-function-entry=5,2",
        "-fxray-instrument -fxray-instruction-threshold=1",
    ),
    "debugging": (
        "-g",
        "-g3 -gdwarf-4",
        "-gline-tables-only -fdebug-info-for-profiling",
        "-g -gsplit-dwarf -gkey-instructions",
        "-g -fforce-dwarf-frame -fstack-size-section",
    ),
    "liveness": ("-Og", "-Og -g", "-fextend-variable-liveness", "-g -fextend-variable-liveness"),
    "addresses": (
        "-fPIC",
        "-fPIC -fno-plt",
        "-fPIC -ftls-model=initial-exec",
        "-fPIC -femulated-tls",
        "-fno-pic",
        "-fno-pic -mcmodel=large",
    ),
    "layout": (
        "-ffunction-sections -fdata-sections",
        "-fno-unroll-loops -fno-vectorize -fno-slp-vectorize",
        "-falign-functions=64 -falign-loops=32",
        "-fmerge-all-constants -Xclang=-fmerge-functions",
    ),
    "outlining": ("-mllvm=-enable-machine-outliner=always",),
}

_SECTIONS: Final = ("-fbasic-block-address-map", "-fsplit-machine-functions -mllvm=-mfs-split-ehcode")
_OF_TARGET: Final[dict[str, dict[str, tuple[str, ...]]]] = {
    "x86-64": {
        "protectors": ("-fstack-protector-all -mstack-protector-guard=global", "-fsanitize=safe-stack"),
        "frames": ("-mno-red-zone", "-mstack-alignment=32 -mstackrealign", "-mstack-arg-probe"),
        "prologues": ("-fsplit-stack", "-fms-hotpatch", "-Oz"),
        "returns": (
            *(f"-fzero-call-used-regs={which}" for which in _ZEROED),
            "-mfunction-return=thunk-extern",
            "-mharden-sls=all",
            "-mlvi-cfi",
            "-mlvi-hardening",
            "-fcf-protection=return",
        ),
        "indirect branches": (
            "-fcf-protection=full",
            "-mretpoline",
            "-mretpoline -mindirect-branch-cs-prefix -fsanitize=kcfi",
            "-mretpoline-external-thunk",
            "-fsanitize=kcfi -fsanitize-kcfi-arity -fcf-protection=branch",
            "-mlvi-cfi",
        ),
        "speculation": ("-mspeculative-load-hardening", "-mlvi-hardening", "-mseses"),
        "sanitizers": (
            "-fsanitize=address",
            "-fsanitize=address -fsanitize-address-use-after-return=never -fsanitize-recover=address",
            "-fsanitize=address -fsanitize-address-outline-instrumentation -mllvm=-asan-optimize-callbacks",
            "-fsanitize=hwaddress -fsanitize-hwaddress-experimental-aliasing",
            "-fsanitize=undefined",
            "-fsanitize=undefined -fsanitize-minimal-runtime",
            "-fsanitize=undefined -fsanitize-minimal-runtime -fsanitize-handler-preserve-all-regs",
            "-fsanitize=memory",
            "-fsanitize=memory -fsanitize-memory-track-origins",
            "-fsanitize=thread",
            "-fsanitize=type",
            "-fsanitize=numerical",
            "-fsanitize=realtime",
            "-fmemory-profile",
        ),
        "entries": ("-pg -mfentry",),
        "addresses": ("-fPIC -mtls-dialect=gnu2", "-fPIC -mcmodel=large", "-mcmodel=medium"),
        "layout": (*_SECTIONS, "-fbasic-block-sections=all", "-mbranches-within-32B-boundaries"),
        "processors": (
            *("-mavx2",) * 4,
            "-mavx",
            "-mavx2 -mno-vzeroupper",
            "-march=x86-64-v3",
            "-march=x86-64-v3 -mtune=znver3",
            "-march=x86-64-v4",
            "-march=x86-64-v4 -mprefer-vector-width=512",
            "-mtune=atom",
            "-mtune=silvermont",
        ),
    },
    "aarch64": {
        "prologues": (
            "-fsanitize=shadow-call-stack -ffixed-x18",
            "-Oz -fomit-frame-pointer -mllvm=-homogeneous-prolog-epilog",
            "-Oz -mllvm=-homogeneous-prolog-epilog",
            "-mllvm=-aarch64-redzone",
            "-ffixed-x9 -ffixed-x15 -ffixed-x20",
        ),
        "returns": (
            *(f"-fzero-call-used-regs={which}" for which in _ZEROED[1::2]),
            "-mbranch-protection=standard",
            "-mbranch-protection=pac-ret+leaf+b-key",
            "-mbranch-protection=pac-ret+pc",
            "-mbranch-protection=pac-ret -mllvm=-aarch64-authenticated-lr-check-method=xpac-hint",
            "-march=armv8.3-a -Xclang=-fptrauth-returns -Xclang=-fptrauth-auth-traps",
            "-mharden-sls=retbr",
        ),
        "indirect branches": (
            "-mbranch-protection=bti",
            "-mbranch-protection=bti+pac-ret+pc -fsanitize=kcfi",
            "-mharden-sls=all",
            "-mharden-sls=blr",
            "-faarch64-jump-table-hardening",
            "-march=armv8.3-a -Xclang=-fptrauth-calls -Xclang=-fptrauth-returns -Xclang=-fptrauth-auth-traps",
        ),
        "speculation": ("-mspeculative-load-hardening",),
        "sanitizers": (_UNTAGGED, _UNTAGGED),
        "addresses": ("-fno-pic -mcmodel=tiny", "-mno-outline-atomics", "-fPIC -mno-outline-atomics"),
        "layout": (
            *_SECTIONS,
            "-mllvm=-aarch64-tbz-offset-bits=5 -mllvm=-aarch64-cbz-offset-bits=5 -mllvm=-aarch64-bcc-offset-bits=5",
            "-mfix-cortex-a53-835769",
            "-mstrict-align",
        ),
        "outlining": ("-moutline", "-Oz -moutline"),
        "processors": (
            *("-march=armv8.3-a+sve",) * 3,
            "-march=armv9-a",
            "-march=armv9-a+sme",
            "-march=armv8.3-a+sve -msve-vector-bits=256",
            "-mcpu=cortex-a57",
            "-mcpu=falkor",
            "-mcpu=neoverse-n1",
            "-fglobal-isel",
        ),
    },
    "riscv64": {
        "prologues": (*("-msave-restore",) * 3, "-fsanitize=shadow-call-stack", "-ffixed-x9 -ffixed-x28"),
        "indirect branches": (
            "-menable-experimental-extensions -march=rv64gc_zicfilp1p0 -fcf-protection=branch "
            "-mcf-branch-label-scheme=unlabeled",
        ),
        "sanitizers": (_UNTAGGED, _UNTAGGED),
        "addresses": ("-mcmodel=medany", "-fPIC -mtls-dialect=desc", "-mno-relax"),
        "outlining": ("-moutline", "-Oz -moutline"),
        "processors": (
            *("-march=rv64gcv",) * 3,
            "-march=rv64gcv_zba_zbb_zbs -mrvv-vector-bits=zvl",
            "-march=rv64gc_zba_zbb_zbs",
            "-march=rv64g",
            "-mtune=sifive-7-series",
        ),
    },
}

# Only a link that sees the whole program can have this.
LTO_OPTION: Final = "-fsanitize=cfi -fsanitize-trap=cfi -fno-sanitize-ignorelist -fvisibility=hidden"

_LEVELS: Final = {"-O2": 10, "-O3": 2, "-O1": 2, "-Os": 2, "-Oz": 3, "-Og": 1}
_FAVOURED: Final = 0.7
_USUAL: Final = 0.25
# These keep a prologue at the function's start, where the late passes have little to get wrong.
_RARER: Final = dict.fromkeys(
    ("protectors", "sanitizers", "coverage", "entries", "speculation", "liveness"), 0.1
)


def _groups_of(target: str) -> dict[str, tuple[str, ...]]:
    own = _OF_TARGET[target]
    return {name: _COMMON.get(name, ()) + own.get(name, ()) for name in _COMMON | own}


def draw_options(draws: random.Random, target: str, favoured: Collection[str]) -> list[str]:
    """A level, and at most one option of each group. An option may have several words."""
    level = draws.choices(list(_LEVELS), list(_LEVELS.values()))
    return level + [
        draws.choice(options)
        for name, options in _groups_of(target).items()
        if draws.random() < (_FAVOURED if name in favoured else _RARER.get(name, _USUAL))
    ]
