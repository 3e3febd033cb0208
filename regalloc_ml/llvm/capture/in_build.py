"""`cc --capture`: write a trace of each module that a build's own command allocates, in the compiler or the linker."""

import hashlib
import os
import re
from pathlib import Path

from regalloc_ml.llvm.apply.host import run_hosted
from regalloc_ml.llvm.apply.route import ApplyRoute
from regalloc_ml.llvm.apply.session import Module, Session
from regalloc_ml.llvm.capture.trace_folder import PATIENCE_SECONDS
from regalloc_ml.llvm.launch.route import Launch
from regalloc_ml.support.outputs import claim_folder
from regalloc_ml.trace.files import SUFFIX, write_trace
from regalloc_ml.trace.raw import convert


def run_capturing(route: ApplyRoute, folder: Path) -> int:
    invocation, session = route.invocation, Session()
    # A cache's hit would describe nothing.
    command = route.command(identity=os.urandom(16).hex())
    status = run_hosted(command, ["capture", "score"], session, invocation.env, invocation.cwd)
    # A policy's plugin in the same command greets us too.
    if status == 0 and (modules := [module for module in session.modules if module.records]):
        with claim_folder(folder, PATIENCE_SECONDS):
            _write_traces(route.launch, modules, folder)
    return status


def _write_traces(launch: Launch, modules: list[Module], folder: Path) -> None:
    """A trace is named for its source and for where the output goes, so that building again replaces it."""
    invocation, taken = launch.invocation, set[str]()
    place = os.path.abspath(invocation.cwd or "")
    # The linker's threads finish in any order.
    for module in sorted(modules, key=lambda each: (each.source, each.records)):
        stem = re.sub(r"[^\w+-]", "_", Path(module.source).stem)[-100:]
        name = ""
        while not name or name in taken:
            key = os.fsencode(f"{place}\0{invocation.output}\0{module.source}\0{name}")
            name = f"{stem}-{hashlib.sha256(key).hexdigest()[:8]}"
        taken.add(name)
        trace = convert(b"".join(module.records), module=name, origin={"source": module.source})
        write_trace(trace, folder / f"{name}{SUFFIX}")
        for refusal in trace.refused:
            launch.note(f"warning: {module.source}: {refusal}")
    if launch.verbose:
        launch.note(f"captured {len(modules):,} modules into {folder}")
