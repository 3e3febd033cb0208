"""`cc --capture`: write a trace of each module that a build's own command allocates, in the compiler or the linker."""

import hashlib
import os
import re
from pathlib import Path
from typing import Final

from regalloc_ml.commands.cc.call import Call
from regalloc_ml.commands.cc.routes import Route
from regalloc_ml.commands.serving import Server
from regalloc_ml.llvm.apply.host import run_hosted
from regalloc_ml.llvm.apply.session import Module, Session
from regalloc_ml.llvm.plugin_build import IDENTITY_OPTION
from regalloc_ml.support.outputs import claim_folder
from regalloc_ml.trace.files import SUFFIX, write_trace
from regalloc_ml.trace.raw import convert

# Other calls of the build hold the folder only while they write.
_PATIENCE_SECONDS: Final = 60


def run_capturing(call: Call, route: Route, folder: Path) -> int:
    invocation = call.invocation
    session = Session(Server(call.allocator), keeps_records=True)
    assert route.library is not None
    # A cache's hit would describe nothing.
    option = f"{IDENTITY_OPTION}={os.urandom(16).hex()}"
    command = invocation.with_plugin(route.library, option, route.in_linker, [])
    status = run_hosted(command, ["capture", "score"], session.hear, invocation.env, invocation.cwd, ())
    if status == 0 and session.modules:
        with claim_folder(folder, _PATIENCE_SECONDS):
            _write_traces(call, list(session.modules.values()), folder)
    return status


def _write_traces(call: Call, modules: list[Module], folder: Path) -> None:
    """A trace is named for its source and for where the output goes, so that building again replaces it."""
    invocation, taken = call.invocation, set[str]()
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
            call.note(f"warning: {module.source}: {refusal}")
    if call.verbose:
        call.note(f"captured {len(modules):,} modules into {folder}")
