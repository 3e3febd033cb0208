import contextlib
import os
import threading

import pytest


@pytest.fixture
def give_input(tmp_path):
    """Makes bytes this process's standard input: as a `file`, as a `pipe`, or as an `open pipe`, which never ends."""
    with contextlib.ExitStack() as stack:
        saved = os.dup(0)
        stack.callback(os.close, saved)
        stack.callback(os.dup2, saved, 0)

        def give(content, kind):
            if kind == "file":
                (tmp_path / "input").write_bytes(content)
                source = os.open(tmp_path / "input", os.O_RDONLY)
            else:
                source, sink = os.pipe()
                if kind == "open pipe":
                    stack.callback(os.close, os.dup(sink))
                threading.Thread(target=_write, args=(sink, content), daemon=True).start()
            os.dup2(source, 0)
            os.close(source)

        yield give


def _write(sink, content):
    with contextlib.suppress(BrokenPipeError), open(sink, "wb") as stream:
        stream.write(content)
