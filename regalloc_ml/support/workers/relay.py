"""The process that stands between a `RayTransport` and Ray. It keeps an actor on each CPU, and passes messages on.

Other threads only wait, for the caller, the head or an actor, and leave what is to be done to the main thread.
"""

import collections
import contextlib
import functools
import itertools
import multiprocessing.connection
import os
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final, NoReturn

import ray

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.workers import actor
from regalloc_ml.support.workers.cluster import AUTO, DIRECT_CALLS, BatchRequest, Capacity
from regalloc_ml.support.workers.pool import Answered, Died, Joined

_POLL_SECONDS: Final = 1.0
_CONNECT_SECONDS: Final = 10.0
# A node that is being stopped may lose its workers a moment before it goes itself.
_SETTLE_SECONDS: Final = 0.5
# A task above this goes through the object store, once for each node instead of once for each worker.
_LARGE_TASK: Final = 100_000


class _ActorState:
    """An actor, which may still be waiting for a CPU."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        # Known once it has answered the greeting.
        self.node: str | None = None
        # Oldest first, with their references. A large reply may arrive after a later small one.
        self.awaited: collections.deque[tuple[Any, Future[Any]]] = collections.deque()


class _Relay:
    def __init__(self, connection: multiprocessing.connection.Connection, workers: int) -> None:
        self._connection = connection
        self._workers = workers
        self._steps: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._identity = actor.identity()
        self._numbers = itertools.count()
        self._actors: dict[int, _ActorState] = {}
        self._task: Any = None
        ray.cloudpickle.register_pickle_by_value(actor)
        options = {"num_cpus": 1, "enable_task_events": False, "runtime_env": {"env_vars": DIRECT_CALLS}}
        self._actor_class: Any = ray.remote(**options)(actor.Actor)

    def run(self, address: str) -> NoReturn:
        _in_background(self._listen)
        _connect(address)
        _in_background(self._watch)
        while True:
            self._steps.get()()

    def _later(self, step: Callable[..., object], *arguments: object) -> None:
        self._steps.put(functools.partial(step, *arguments))

    def _listen(self) -> None:
        try:
            while True:
                self._later(self._submit, self._connection.recv())
        finally:
            # The caller is gone, and no worker may outlive it.
            os._exit(0)

    def _watch(self) -> None:
        while True:
            # The caller notices if the head stays silent.
            with contextlib.suppress(Exception):
                self._later(self._add_actors, ray.nodes())
            time.sleep(_POLL_SECONDS)

    def _add_actors(self, nodes: list[dict[str, Any]]) -> None:
        """Ask for the actors that are missing. An autoscaler sees those that have to wait."""
        cpus = sum(int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"])
        wanted = self._workers or max(1, cpus)
        self._connection.send(Capacity(min(wanted, max(1, cpus))))
        for worker in itertools.islice(self._numbers, max(0, wanted - len(self._actors))):
            state = self._actors[worker] = _ActorState(self._actor_class.remote())
            self._expect(worker, state.handle.greet.remote())

    def _submit(self, request: BatchRequest) -> None:
        if request.task is not None:
            self._task = ray.put(request.task) if len(request.task) > _LARGE_TASK else request.task
        # The caller may not have heard of a death yet.
        if state := self._actors.get(request.worker):
            task = self._task if request.needs_task else None
            self._expect(request.worker, state.handle.run.remote(task, request.batch))

    def _expect(self, worker: int, reference: Any) -> None:
        future = reference.future()
        self._actors[worker].awaited.append((reference, future))
        future.add_done_callback(lambda _: self._later(self._collect, worker))

    def _collect(self, worker: int) -> None:
        while (state := self._actors.get(worker)) and state.awaited and state.awaited[0][1].done():
            _, future = state.awaited.popleft()
            if future.exception() is not None:
                self._remove_actor(worker)
            elif state.node is None:
                state.node, identity = future.result()
                self._check_identity(state.node, identity)
                self._connection.send(Joined(worker))
            else:
                self._connection.send(Answered(worker, future.result()))

    def _check_identity(self, node: str, theirs: dict[str, str] | str) -> None:
        ours = self._identity
        if isinstance(theirs, str):
            problem = f"cannot load regalloc-ml ({theirs})"
        elif theirs["code"] != ours["code"]:
            there, here = (f"{each['version']}, code {each['code']}" for each in (theirs, ours))
            problem = f"has another regalloc-ml ({there}) than this machine ({here})"
        elif theirs["numpy"] != ours["numpy"]:
            problem = f"has NumPy {theirs['numpy']}, and this machine {ours['numpy']}"
        else:
            return
        # It may have joined since the head last answered.
        host = next((each["NodeManagerHostname"] for each in ray.nodes() if each["NodeID"] == node), node)
        raise RegallocError(
            f"the Ray node {host} {problem}; install the same on every node, and restart Ray there"
        )

    def _remove_actor(self, worker: int) -> None:
        state = self._actors.pop(worker)
        # It may only be out of reach, but what it holds is now unknown.
        ray.kill(state.handle)
        if state.node is not None:
            _in_background(functools.partial(self._report_death, worker, state.node))

    def _report_death(self, worker: int, node: str) -> None:
        """Find out whether the worker died alone. The head learns of a node's death only much later."""
        time.sleep(_SETTLE_SECONDS)
        crashed = False
        try:
            found = next(each for each in ray.nodes() if each["NodeID"] == node)
            crashed = found["Alive"] and not _connection_error(
                found["NodeManagerAddress"], found["NodeManagerPort"]
            )
        finally:
            self._later(self._connection.send, Died(worker, crashed))


def _in_background(function: Callable[[], None]) -> None:
    threading.Thread(target=function, daemon=True).start()


def _connection_error(host: str, port: int) -> str | None:
    """Why nothing answers there."""
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        return error.strerror or str(error)
    return None


def _connect(address: str) -> None:
    if address != AUTO:
        # Ray would keep trying for many minutes.
        host, _, port = address.rpartition(":")
        if cause := _connection_error(host.strip("[]"), int(port)):
            raise RegallocError(f"cannot reach a Ray cluster at {address}: {cause}")
    try:
        ray.init(address, log_to_driver=False)
    except Exception as error:  # Ray has no one type for these.
        cause = " ".join(str(error.__cause__ or error).split())
        raise RegallocError(f"cannot join the Ray cluster at {address}: {cause:.400}") from None


def main(descriptor: str, address: str, workers: str) -> None:
    connection = multiprocessing.connection.Connection(int(descriptor))
    try:
        _Relay(connection, int(workers)).run(address)
    except RegallocError as error:
        connection.send(error)
    except Exception as error:  # Nobody reads this process's standard error.
        connection.send(
            RegallocError(f"Ray failed on the cluster at {address}: {type(error).__name__}: {error}")
        )
    finally:
        # Ray's own shutdown would wait for a head that may be gone.
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
