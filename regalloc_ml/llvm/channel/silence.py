"""Say why a compiler opened no channel."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.channel.host import Compilation, run_compiler
from regalloc_ml.llvm.invocation import Invocation
from regalloc_ml.policy.policy import Policy, RandomPolicy
from regalloc_ml.support.errors import RegallocError

_PROBE: Final = "define i32 @probe(i32 %x) {\n  ret i32 %x\n}\n"
# Their code keeps its virtual registers.
_WITHOUT_GREEDY: Final = ("wasm", "nvptx", "spir", "dxil")


def explain_silence(invocation: Invocation, policy: Policy, compilation: Compilation) -> str | None:
    """None if it did open one, or if the module gave greedy nothing to do. Raises if it has no channels."""
    optimizes = invocation.level is not None or invocation.kind == "llc"
    if compilation.modules or compilation.status < 0 or not (optimizes or compilation.status > 0):
        return None
    target, pipeline = invocation.target, invocation.pipeline_options
    if target and target.startswith(_WITHOUT_GREEDY):
        return f"LLVM does not run the greedy allocator for {target}"
    if _has_channels(invocation, pipeline):
        return None
    if pipeline and _has_channels(invocation, []):
        return f"with {' '.join(pipeline)}, LLVM does not ask the greedy allocator's advisors"
    raise RegallocError(
        f"the policy {policy.name} was not applied: {invocation.program[-1]} does not open the register "
        "allocator's interactive channels for this target; use clang or llc from LLVM 19 or later"
    )


def _has_channels(invocation: Invocation, options: Sequence[str]) -> bool:
    """Tell a compiler without channels from a module that is empty or has errors, by trying a good one.

    A compiler that cannot compile it at all has already said why.
    """
    with tempfile.TemporaryDirectory(prefix="regalloc-ml-") as folder:
        source = Path(folder, "probe.ll")
        source.write_text(_PROBE)
        frontend = ["-cc1", "-S"] if invocation.arguments[:1] == ["-cc1"] else ["-S"]
        command = [*invocation.program, *([] if invocation.kind == "llc" else frontend)]
        command += [*invocation.target_flags, "-O1", str(source), "-o", str(source.with_suffix(".s"))]
        command = Invocation(command, invocation.env, invocation.cwd).with_llvm_options(options)

        def compile_probe(policy: Policy) -> Compilation:
            return run_compiler(command, policy, env=invocation.env, cwd=invocation.cwd, capture_output=True)

        return compile_probe(RandomPolicy()).modules > 0 or compile_probe(Policy()).status != 0
