"""Run a user's command over the channels, under the guard, and say why a compiler opened none."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from regalloc_ml.decisions.registry import WITH_CHANNEL, find_kind
from regalloc_ml.llvm.channel import Compilation, run_compiler
from regalloc_ml.llvm.channel.guard import GuardedRun
from regalloc_ml.llvm.command.invocation import Invocation
from regalloc_ml.llvm.launch.rerun import Attempt, Part, RerunError
from regalloc_ml.llvm.launch.route import CHANNEL, Launch, Route
from regalloc_ml.policy.policy import Policy, RandomPolicy
from regalloc_ml.policy.replay import mismatch_note
from regalloc_ml.support.errors import RegallocError

NOT_IN_LINKER: Final = "the linker's threads cannot share LLVM's channels"

_PROBE: Final = "define i32 @probe(i32 %x) {\n  ret i32 %x\n}\n"
# Their code keeps its virtual registers.
_WITHOUT_GREEDY: Final = ("wasm", "nvptx", "spir", "dxil")


def why_not_carried(policy: Policy) -> str | None:
    if others := [find_kind(name).noun for name in policy.decisions if name not in WITH_CHANNEL]:
        return f"LLVM has no channel for {others[0]} decisions"
    if policy.twin_only_features:
        return f"LLVM does not offer {', '.join(policy.twin_only_features)}"
    return None


class ChannelRoute(Route):
    """`is_greedy` says whether the policy's answers make all of the allocation that the user asked for."""

    name = CHANNEL

    def __init__(self, launch: Launch, is_greedy: bool) -> None:
        super().__init__(launch)
        self._is_greedy = is_greedy
        if not self.invocation.may_allocate:
            raise RegallocError(NOT_IN_LINKER)

    def _run_once(self, attempt: Attempt) -> int:
        try:
            self._compilation = GuardedRun(self.launch, attempt).run()
        except RerunError as error:
            if self.launch.strict:
                raise RegallocError(
                    f"with --strict, no module may keep LLVM's own allocation; {error.reason}"
                ) from None
            raise
        return self._compilation.status

    def _report(self, status: int, spared: Mapping[Part, str]) -> None:
        launch, policy, compilation = self.launch, self.policy, self._compilation
        for reason in spared.values():
            self._note_fallback(reason)
        is_open = bool(compilation.decisions)
        if is_open and not spared and (obstacle := _explain_silence(self.invocation, policy, compilation)):
            launch.warn_of_no_effect(obstacle)
        if compilation.modules:
            self._note_target()
        if (mismatches := policy.take_mismatches()) and is_open:
            launch.note(f"note: {mismatch_note(policy.name, mismatches)}")
        elif is_open and not self._is_greedy:
            launch.note(
                f"note: the channel carries only greedy's answers from {policy.name}, and not what refining gained"
            )
        if launch.verbose:
            self._note_route(f"{policy.describe()} {self._describe_decisions(compilation.decisions)}")


def _explain_silence(invocation: Invocation, policy: Policy, compilation: Compilation) -> str | None:
    """Why the compiler opened no channel. Raises if it has none.

    None if it did open one, or if the module gave greedy nothing to do.
    """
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
