"""Small functions of the toy target that meet evictions."""

import regalloc_ml as ra


def crowded(name, values=6, frequency=8):
    """More values than registers live through a loop with a call."""
    builder = ra.FunctionBuilder(name, registers=4, callee_saved=2)
    entry = builder.block("entry", to="loop")
    for value in range(values):
        entry.load(f"v{value}")
    loop = builder.block("loop", frequency=frequency, to="loop, done")
    for value in range(values // 2):
        loop.op("ADD", f"v{value}", f"v{value}, v{value + 1}", tied=True)
    loop.call()
    loop.branch("v0")
    done = builder.block("done")
    for value in range(values):
        done.store(f"v{value}")
    done.ret()
    return builder.build()
