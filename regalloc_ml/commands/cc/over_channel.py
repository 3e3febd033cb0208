"""The route `channel`."""

from regalloc_ml.commands.cc.call import Call
from regalloc_ml.llvm.channel.guard import run_guarded
from regalloc_ml.llvm.channel.silence import explain_silence
from regalloc_ml.policy.replay import mismatch_note


def run_over_channel(call: Call) -> int:
    policy = call.policy
    compilation, fallbacks = run_guarded(call.invocation, policy, call.strict)
    for reason in fallbacks:
        call.note_fallback(reason)
    if (
        compilation.decisions
        and not fallbacks
        and (obstacle := explain_silence(call.invocation, policy, compilation))
    ):
        call.warn(obstacle)
    if compilation.modules:
        call.note_target()
    if (mismatches := policy.take_mismatches()) and compilation.decisions:
        call.note(f"note: {mismatch_note(policy.name, mismatches)}")
    elif not call.allocator.is_greedy and compilation.decisions:
        call.note(
            f"note: the channel carries only greedy's answers from {policy.name}, and not what refining gained"
        )
    if call.verbose:
        call.note(f"route channel: {policy.describe()} {call.describe_decisions(compilation.decisions)}")
    return compilation.status
