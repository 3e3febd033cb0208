"""The program that a policy's plugin starts as its host, and what the plugin must hold for that.

The plugin holds the policy itself, and digests of this install and of the libraries that the policy uses. So what it
compiles depends on nothing but its own bytes, which is all that a build's caches know of it.
"""

import gc
import os
import pickle
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Final, cast

from regalloc_ml.commands.cc.identity import brings_users_code
from regalloc_ml.commands.cc.surroundings import Surroundings
from regalloc_ml.commands.serving import Server, needs_twin
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.llvm.apply.messages import receive
from regalloc_ml.llvm.apply.session import Answer, Request
from regalloc_ml.llvm.plugin.library import Library, hosted_library
from regalloc_ml.support.cache import CACHE_VARIABLE
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.episode.settings import Settings

_PACKAGES: Final = str(Path(__file__).absolute().parents[2])
_LISTENER: Final = 3
# It first closes what it has inherited, since a build waits for the end of its pipes.
_PROGRAM: Final = (
    f"import os, sys; os.closerange({_LISTENER + 1}, 2**16); sys.path[:] = sys.argv[1:-1]; "
    "from regalloc_ml.commands.host import main; main(sys.argv[-1])"
)


def policy_library(allocator: Allocator, settings: "Settings | None") -> Library:
    """One that answers inside the compiler if the policy can, and else one that asks a host."""
    if not needs_twin(settings) and (library := allocator.library()):
        return library
    from regalloc_ml.support.workers.shipping import pack_task

    has_users_code = brings_users_code(allocator, settings)
    if has_users_code:
        from regalloc_ml.episode.settings import Settings

        # They carry the features and kinds that the user's file has declared.
        settings = (settings or Settings()).for_policy(allocator.policy)
    parts: list[object] = []
    try:
        packed = pack_task((allocator, settings, has_users_code), with_modules=True, on_part=parts.append)
    except RegallocError as error:
        raise RegallocError(f"it cannot be pickled: {error.__cause__}") from None
    surroundings = Surroundings.of(parts if has_users_code else [])
    return hosted_library(_command(), pickle.dumps((tuple(surroundings), packed)), has_users_code)


def _command() -> list[str]:
    """With -I, neither a compile's environment nor its folder can bring in other modules."""
    # Where this process was started must not matter.
    paths = [os.path.abspath(path) for path in sys.path[not sys.flags.safe_path :]]
    paths = [path for path in paths if path == _PACKAGES or path != os.getcwd()]
    return [sys.executable, "-I", "-c", _PROGRAM, *[_PACKAGES] * (_PACKAGES not in paths), *paths]


class _PinnedServer:
    """Serves only with the install that the plugin was made with, even if that is replaced while we run."""

    def __init__(self, server: Server, surroundings: Surroundings) -> None:
        self._server, self._surroundings = server, surroundings
        self._modules = 0

    def __call__(self, request: Request) -> Answer:
        try:
            return self._server(request)
        finally:
            # The first function reads the shipped models, and any may import a module.
            if self._modules != len(sys.modules):
                self._surroundings.require_install()
                self._modules = len(sys.modules)


def main(place: str) -> None:
    """Standard input brings the policy. Without a socket's `place`, it then brings the requests of one module."""
    from regalloc_ml.llvm.plugin.resident import ResidentHost, Service, converse, idle_seconds
    from regalloc_ml.support.workers.shipping import unpack_task

    if not place:
        os.closerange(_LISTENER, _LISTENER + 1)
    gc.set_threshold(100_000)
    with socket.socket(fileno=0) as given:
        if not (policy := receive(given)):
            return
        recorded, packed = pickle.loads(policy)
        surroundings = Surroundings(*recorded)
        try:
            idle_seconds()
            surroundings.require_install()
            surroundings.require_libraries()
        except RegallocError as error:
            sys.exit(f"regalloc-ml: {error}")
        allocator, settings, has_users_code = cast("tuple[Allocator, Settings, bool]", unpack_task(packed))
        server = Server(allocator, settings)
        serve = _PinnedServer(server, surroundings)
        service = Service(allocator.name, serve, has_users_code, surroundings.restore_generators)
        if not place:
            converse(given, service)
            return
        given.detach()
    _leave_build()
    server.load_twin()
    # Collecting would write to the pages that the workers share.
    gc.freeze()
    ResidentHost(socket.socket(fileno=_LISTENER), Path(place), service).run()


def _leave_build() -> None:
    """The compile that has started us may have a folder and a TMPDIR that the build removes."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if cache := os.environ.get(CACHE_VARIABLE):
        os.environ[CACHE_VARIABLE] = os.path.abspath(cache)
    os.environ.pop("TMPDIR", None)
    os.chdir("/")
