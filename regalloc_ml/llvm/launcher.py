"""`regalloc-ml cc`: one call of a build's compiler, under a policy.

This runs once for every file of a build, so nothing on its path imports NumPy, gin or rich.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.llvm.channel.guard import run_guarded
from regalloc_ml.llvm.channel.host import Compilation, run_compiler
from regalloc_ml.llvm.channel.invocation import Invocation
from regalloc_ml.policy.planned import mismatch_note, take_mismatches
from regalloc_ml.policy.policy import Policy, RandomPolicy
from regalloc_ml.policy.registry import default_policy, resolve_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.terminal import harmless

_PROBE: Final = "define i32 @probe(i32 %x) {\n  ret i32 %x\n}\n"
# Their code keeps its virtual registers.
_WITHOUT_GREEDY: Final = ("wasm", "nvptx", "spir", "dxil")


def _print_note(message: str) -> None:
    print(harmless(message), file=sys.stderr)


def launch(
    command: Sequence[str],
    policy: Policy | str | os.PathLike[str] | None = None,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    note: Callable[[str], None] = _print_note,
    verbose: bool = False,
) -> int:
    """Run clang or llc, and return its exit status, which is negative after a signal.

    Args:
        command: The compiler and its arguments.
        policy: By default the target's. It is an error if it or the compiler keeps it from taking effect.
        env, cwd: The compiler's environment and folder; by default the caller's.
        note: Hears if the command keeps the policy from taking effect, and if a module that the policy could
            break gets LLVM's own allocation.
        verbose: Tell `note` what the policy did as well.
    """
    invocation = Invocation(command, env, cwd)
    allocates = invocation.may_allocate
    if invocation.level is None and allocates and invocation.kind is None:
        # Another compiler, called without optimization, as by a configure script.
        allocates = False
    if policy is None:
        policy = default_policy(invocation.target) if allocates else Policy()
    elif not isinstance(policy, Policy):
        policy = resolve_policy(policy)

    obstacle = invocation.obstacle if policy.decisions else None
    if obstacle:
        note(f"warning: the policy {policy.name} has no effect: {obstacle}")
    if obstacle or not allocates or not policy.decisions:
        return run_compiler(command, {}, env=env, cwd=cwd).status

    if policy.twin_only_features:
        raise RegallocError(
            f"the policy {policy.name} runs only in the twin: LLVM does not offer "
            + ", ".join(policy.twin_only_features)
        )
    compilation, fallbacks = run_guarded(invocation, policy)
    for reason in fallbacks:
        note(f"note: the module gets LLVM's own allocation instead of the policy {policy.name}: {reason}")
    if compilation.decisions and not fallbacks and _should_have_asked(invocation, compilation):
        _explain_silence(invocation, policy, note)
    if compilation.modules and policy.trained_for and (mismatch := policy.target_note(invocation.target)):
        note(f"note: {mismatch}")
    if (mismatches := take_mismatches(policy)) and compilation.decisions:
        note(f"note: {mismatch_note(policy.name, mismatches)}")
    if verbose:
        counts = " and ".join(f"{compilation.decisions.get(name, 0)} {name}" for name in policy.decisions)
        note(f"{policy.describe()} made {counts} decisions")
    return compilation.status


def _should_have_asked(invocation: Invocation, compilation: Compilation) -> bool:
    optimizes = invocation.level is not None or invocation.kind == "llc"
    return not compilation.modules and compilation.status >= 0 and (optimizes or compilation.status > 0)


def _explain_silence(invocation: Invocation, policy: Policy, note: Callable[[str], None]) -> None:
    """Say why no channel was opened, unless the module gave greedy nothing to do."""
    target, pipeline = invocation.target, invocation.pipeline_options
    if target and target.startswith(_WITHOUT_GREEDY):
        obstacle = f"LLVM does not run the greedy allocator for {target}"
    elif _has_channels(invocation, pipeline):
        return
    elif pipeline and _has_channels(invocation, []):
        obstacle = f"with {' '.join(pipeline)}, LLVM does not ask the greedy allocator's advisors"
    else:
        raise RegallocError(
            f"the policy {policy.name} was not applied: {invocation.program[-1]} does not open the register "
            "allocator's interactive channels for this target; use clang or llc from LLVM 19 or later"
        )
    note(f"warning: the policy {policy.name} has no effect: {obstacle}")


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
