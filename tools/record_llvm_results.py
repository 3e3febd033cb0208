"""Record what LLVM asks and scores on the bundled traces, so that the twin's tests run without LLVM.

Run it after tools/build_traces.py. The twin takes no part in it.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from regalloc_ml.commands.transcripts import Exchange, transcribe
from regalloc_ml.features.tensor_spec import canonical_nans
from regalloc_ml.llvm.jobs import job_from_origin
from regalloc_ml.policy.registry import find_policy
from regalloc_ml.trace.files import find_traces, read_trace

ROOT = Path(__file__).resolve().parent.parent
POLICIES = ("linear", "random")


def digest(exchanges: Sequence[Exchange]) -> str:
    """A short hash of every bit of every observation."""
    hasher = hashlib.sha256()
    for exchange in exchanges:
        hasher.update(canonical_nans(exchange.observation))
    return hasher.hexdigest()[:16]


def main() -> None:
    lines = []
    for path in find_traces([ROOT / "traces"]):
        trace = read_trace(path)
        for policy in POLICIES:
            transcripts = dict(transcribe(job_from_origin(trace.origin, path), find_policy(policy)))
            for function in trace:
                transcript = transcripts[function.name]
                exchanges = transcript.main_run(function)
                key = f"{trace.target} {trace.module} {function.name} {policy}"
                lines.append(
                    f"{json.dumps(key)}: {json.dumps([len(exchanges), digest(exchanges), transcript.score])}"
                )
    (ROOT / "tests" / "fixtures" / "llvm-results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
