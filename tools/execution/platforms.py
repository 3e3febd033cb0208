"""Compile, link and run a program for one target with the stock tools."""

import atexit
import functools
import os
import platform
import re
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from regalloc_ml.llvm.toolchain import TARGET_FLAGS

_ARCHITECTURES: Final = {"x86-64": "x86_64", "aarch64": "aarch64", "riscv64": "riscv64"}
# The programs count on this length of SVE's vectors. Real pointer authentication is slow to emulate.
_PROCESSORS: Final = {
    "x86-64": "max",
    "aarch64": "max,sve-default-vector-length=32,sme-default-vector-length=32,pauth-impdef=on",
    "riscv64": "rv64,v=true,vlen=128,vext_spec=v1.0",
}
# A stock build may happen not to use an extension that a policy's build does, so running it would prove nothing.
_EXTENSIONS: Final = {
    "-mavx( |$)": "vzeroupper",
    "-mavx2|x86-64-v3": "vpaddd %ymm0, %ymm0, %ymm0",
    "x86-64-v4": "vpaddb %ymm16, %ymm16, %ymm16",
}
_ENVIRONMENT: Final = {
    f"{name}_OPTIONS": "detect_leaks=0:symbolize=0"
    for name in ("ASAN", "HWASAN", "MSAN", "TSAN", "UBSAN", "NSAN")
}
_NO_RUNTIMES: Final = ("-fno-sanitize-link-runtime", "-noprofilelib", "-fno-xray-link-deps")
# The programs take milliseconds, but some of csmith's never end, and so may a broken one.
_CPU_SECONDS: Final = 1
_SECONDS: Final = 60


class Output(NamedTuple):
    status: int
    text: bytes


class Platform(NamedTuple):
    clang: str
    target: str

    @property
    def emulator(self) -> list[str]:
        architecture = _ARCHITECTURES[self.target]
        is_own = architecture == platform.machine()
        return [] if is_own else [f"qemu-{architecture}", "-cpu", _PROCESSORS[self.target]]

    def driver(self, is_cpp: bool) -> list[str]:
        # Contraction would make results depend on the optimizer.
        mode = ["--driver-mode=g++"] if is_cpp else []
        return [
            self.clang,
            *mode,
            *TARGET_FLAGS[self.target],
            "-w",
            "-ffp-contract=off",
            "-fno-crash-diagnostics",
        ]

    def link_flags(self, flags: Sequence[str]) -> list[str]:
        """For objects that were compiled with `flags`. Under LTO, the linker needs LLVM's options too."""
        words = [
            f"-Wl,-mllvm,{flag.partition('=')[2]}" if flag.startswith("-mllvm=") else flag for flag in flags
        ]
        # The driver links with this sanitizer only for Android.
        words = [word for word in words if word != "-fsanitize=memtag-stack"]
        if self.emulator:
            words = [*(word for word in words if word != "--coverage"), "-static", *_NO_RUNTIMES]
        elif "-fno-pic" in flags:
            words.append("-no-pie")
        return [*words, f"--ld-path={linker()}", "-Wl,--threads=1", str(_runtime(self))]

    def run(self, program: Path, patience: int = 1) -> Output:
        """A program that does not end in `patience` times the usual limit dies by a signal."""
        command = [*self.emulator, str(program)]
        with subprocess.Popen(
            command,
            cwd=program.parent,
            env=os.environ | _ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            preexec_fn=functools.partial(_limit, patience * _CPU_SECONDS),
        ) as process:
            try:
                text = process.communicate(timeout=_SECONDS)[0]
            except subprocess.TimeoutExpired:
                process.kill()
                text = b""
        return Output(process.returncode, text)

    def has_extensions_for(self, option: str) -> bool:
        needed = (instruction for pattern, instruction in _EXTENSIONS.items() if re.search(pattern, option))
        return all(_runs(self, False, f'int run(void) {{ __asm__("{each}"); return 0; }}') for each in needed)

    def missing_part(self, is_cpp: bool) -> str | None:
        """What this machine lacks to build and run programs."""
        for tool in (self.clang, linker(), *self.emulator[:1]):
            if not shutil.which(tool):
                return f"{tool} is not installed"
        text = (
            'extern "C" int run() { try { throw 0; } catch (int) {} return 0; }'
            if is_cpp
            else "int run(void) { return 0; }"
        )
        if not _runs(self, is_cpp, text):
            return (
                f"the {'C++' if is_cpp else 'C'} libraries of {self.target} are not installed, or do not run"
            )
        return None


def linker() -> str:
    return shutil.which("ld.lld-22") or shutil.which("ld.lld") or "ld.lld"


@functools.cache
def shared_folder() -> Path:
    """For files that many builds use. Workers that are forked later share it."""
    folder = tempfile.mkdtemp(prefix="regalloc-ml-execution-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _limit(seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@functools.cache
def _runtime(where: Platform) -> Path:
    """If it does not compile, the links fail."""
    output = shared_folder() / f"runtime-{where.target}-{os.getpid()}.o"
    source = Path(__file__).with_name("runtime.c")
    subprocess.run([*where.driver(False), "-O2", "-fPIE", "-c", source, "-o", output], capture_output=True)
    return output


@functools.cache
def _runs(where: Platform, is_cpp: bool, text: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        command = [*where.driver(is_cpp), *where.link_flags([]), f"-x{'c++' if is_cpp else 'c'}", "-"]
        built = subprocess.run([*command, "-o", str(program)], input=text.encode(), capture_output=True)
        return built.returncode == 0 and where.run(program).status == 0
