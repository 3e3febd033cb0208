"""Tell which of some policies are seeds of one method."""

import os
from collections.abc import Mapping

from regalloc_ml.policy.policy import Policy


def group_seeds(policies: Mapping[str, Policy]) -> dict[str, tuple[str, ...]]:
    """Each group of two or more is called by what its names start with."""
    by_method: dict[str, dict[object, list[str]]] = {}
    for name, policy in policies.items():
        if found := policy.method_and_seed():
            by_method.setdefault(found[0], {}).setdefault(found[1], []).append(name)
    groups: dict[str, tuple[str, ...]] = {}
    for by_seed in by_method.values():
        members = tuple(name for own in by_seed.values() for name in own)
        # Two policies with one seed are checkpoints of one run.
        if len(members) == len(by_seed) > 1:
            label = os.path.commonprefix(members) + "*"  # noqa: RUF071
            groups[label if label != "*" and label not in groups else "+".join(members)] = members
    return groups
