"""Compile an export's eviction SavedModel as LLVM's build does, and run it in LLVM's ReleaseModeModelRunner.

Needs LLVM 22's headers, a C++ compiler and a second environment with TensorFlow 2.19.1. Later versions put
the weights in an object file that LLVM's build does not link.

  python -m venv aot && aot/bin/pip install tensorflow-cpu==2.19.1
  python tools/check_aot.py models/x86-64 --environment aot
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.llvm.toolchain import find_toolchain
from regalloc_ml.policy.frozen import load_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.export.cpp import c_string
from regalloc_ml.training.export.probes import Probes

# The part of XLA's runtime that a dense network calls.
RUNTIME: Final = (
    "tensorflow/compiler/tf2xla/xla_compiled_cpu_function.cc",
    "xla/cpu_function_runtime.cc",
    "xla/executable_run_options.cc",
    "xla/service/custom_call_status.cc",
    "xla/service/cpu/runtime_single_threaded_matmul_f32.cc",
)

HARNESS: Final = """
#include "RegAllocEvictModel.h"
#include "llvm/Analysis/ReleaseModeModelRunner.h"
#include "llvm/IR/LLVMContext.h"
#include <cstdio>
using namespace llvm;
int main() {
  LLVMContext context;
  std::vector<TensorSpec> specs{%s};
  ReleaseModeModelRunner<RegAllocEvictModel> runner(context, specs, "index_to_evict");
  for (;;) {
    for (size_t i = 0; i < specs.size(); ++i)
      if (!std::fread(runner.getTensorUntyped(i), specs[i].getTotalTensorBufferSize(), 1, stdin)) return 0;
    std::printf("%%lld\\n", (long long)runner.evaluate<int64_t>());
  }
}
"""


def run(command: Sequence[str | Path], given: bytes = b"") -> str:
    # The other environment must not see this one's packages.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, input=given, capture_output=True, env=environment)
    if result.returncode:
        raise RegallocError(f"{command[0]} failed:\n{result.stderr.decode(errors='replace')[-3000:]}")
    return result.stdout.decode()


def build(saved_model: Path, signature: Sequence[TensorSpec], environment: Path, scratch: Path) -> Path:
    toolchain = find_toolchain()
    packages = run(
        [environment / "bin/python", "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"]
    )
    tensorflow, prefix = Path(packages.strip(), "tensorflow"), scratch / "RegAllocEvictModel"
    options = (
        "--multithreading false --tag_set serve --signature_def_key action --cpp_class llvm::RegAllocEvictModel "
        f"--target_triple {toolchain.config('--host-target')}"
    )
    compiler = environment / "bin/saved_model_cli"
    run([compiler, "aot_compile_cpu", *options.split(), "--dir", saved_model, "--output_prefix", prefix])

    specs = ", ".join(
        f"TensorSpec::createSpec<{spec.type}>({c_string(spec.name)}, {{{', '.join(map(str, spec.shape))}}})"
        for spec in signature
    )
    (scratch / "main.cpp").write_text(HARNESS % specs)
    runtime = tensorflow / "xla_aot_runtime_src"
    includes = [f"-I{path}" for path in (toolchain.config("--includedir"), tensorflow / "include", runtime)]
    sources = [scratch / "main.cpp", prefix.with_suffix(".o"), *(runtime / name for name in RUNTIME)]
    libraries = [*toolchain.config("--ldflags").split(), *toolchain.config("--libs").split()]
    # Unused parts of the runtime refer to Abseil, which the package has only as headers.
    flags = ["-std=c++17", "-w", "-DNDEBUG", "-fno-rtti", "-ffunction-sections", "-Wl,--gc-sections"]
    run([toolchain.clangxx, *flags, *includes, *sources, *libraries, "-o", scratch / "main"])
    return scratch / "main"


def check(folder: Path, environment: Path) -> str:
    policy = load_policy(folder)
    if not (folder / EVICT / "saved_model.pb").exists() or EVICT not in policy.models:
        raise RegallocError(f"{folder} holds no exported eviction model")
    probes = Probes(policy, EVICT, Settings().for_policy(policy))
    with tempfile.TemporaryDirectory() as scratch:
        program = build(folder / EVICT, probes.model.signature, environment, Path(scratch))
        answers = [float(line) for line in run([program], probes.records.tobytes()).split()]
    differences = probes.judge("the compiled model", answers)
    return f"ReleaseModeModelRunner agrees on {len(answers)} observations, {differences} up to rounding"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("export", type=Path, help="a folder that `regalloc-ml export` wrote")
    parser.add_argument("--environment", type=Path, required=True, help="a venv with TensorFlow 2.19.1")
    arguments = parser.parse_args()
    try:
        print(check(arguments.export, arguments.environment))
    except (RegallocError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
