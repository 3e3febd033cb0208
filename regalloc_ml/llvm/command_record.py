"""Keep our options, and their temporary paths, out of the command line that clang records in an object."""

import os
import re
from typing import Final

RECORDING_FLAG: Final = re.compile(r"-[fg]record-(command-line|gcc-switches)")
# After the user's flags, these stop the driver from recording the line that it really got.
NO_RECORD: Final = ("-fno-record-command-line", "-gno-record-command-line")
LIST_JOBS: Final = "-###"

_RECORD: Final = re.compile(rb'"(-record-command-line|-dwarf-debug-flags)" "((?:[^"\\]|\\.)*)"')


def record_flags(jobs: bytes) -> list[str]:
    """Driver flags that make the same records as `jobs`, the user's command's answer to `LIST_JOBS`."""
    flags = []
    for option, quoted in dict(_RECORD.findall(jobs)).items():
        line = os.fsdecode(re.sub(rb"\\(.)", rb"\1", quoted)).replace(f" {LIST_JOBS}", "", 1)
        flags += ["-Xclang", option.decode(), "-Xclang", line]
    return flags
