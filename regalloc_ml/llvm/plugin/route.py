"""Load a policy's own library into a user's command."""

from pathlib import Path

from regalloc_ml.llvm.apply.route import ApplyRoute
from regalloc_ml.llvm.launch.route import PLUGIN, Launch
from regalloc_ml.llvm.plugin.library import Library, cached_policy_library
from regalloc_ml.llvm.toolchain import Toolchain


class PluginRoute(ApplyRoute):
    """The library asks `cc` for no allocation. That only hears what it did, and starts any second compile."""

    name = PLUGIN

    def __init__(self, launch: Launch, library: Library) -> None:
        self._content = library
        super().__init__(launch)

    def _build_library(self, toolchain: Toolchain) -> Path:
        return cached_policy_library(toolchain, self._content)

    def _describe_policy(self) -> str:
        # Describing a network would build it for the twin.
        return self.policy.name
