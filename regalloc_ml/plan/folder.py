"""A folder holds a frozen policy or a plan, and never both: the plan would hide the policy."""

import os
from pathlib import Path
from typing import Final

from regalloc_ml.support.errors import RegallocError

MANIFEST: Final = "policy.json"
PLAN_FILE: Final = "plan.json"
# A training run is a frozen policy from its first validation on.
RUN_RECORD: Final = "run.json"


def check_free_for_plan(folder: Path) -> None:
    for name, content in ((RUN_RECORD, "a training run"), (MANIFEST, "a frozen policy")):
        if os.path.lexists(folder / name):
            raise RegallocError(f"{folder} is in use for something other than a plan: it holds {content}")


def check_free_for_policy(folder: Path) -> None:
    if os.path.lexists(folder / PLAN_FILE):
        raise RegallocError(f"{folder} holds a plan, which would hide a policy; choose another output folder")
