"""Run jobs on a Ray cluster.

Ray's driver runs in a child process, because it can block for minutes on a dead address, and it terminates
its process when the cluster goes away, which would lose the finished results.
"""

import contextlib
import importlib.util
import os
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import cloudpickle
from loky.backend import get_context

from pushgrasp.core.address import split_address
from pushgrasp.core.errors import BackendError
from pushgrasp.core.parallel.ray_driver import DRIVER_ENVIRONMENT, run_driver

CONNECT_TIMEOUT, JOIN_TIMEOUT = 3.0, 30.0
"""Seconds for the address to accept a connection, and then for Ray to join the cluster."""


class RayExecutor:
    """A connection to the cluster at `address`, which has `cpu_count` CPUs.

    With `use_actors`, each worker index keeps one process. Otherwise each job is a Ray task.
    """

    def __init__(self, address: str, use_actors: bool) -> None:
        if importlib.util.find_spec("ray") is None:
            raise BackendError("--ray needs Ray, which is not installed: pip install 'pushgrasp[ray]'")
        if address != "auto":
            _check_reachable(address)
        context, self._address = get_context("loky"), address
        self._pipe, driver_pipe = context.Pipe()
        self._driver = context.Process(
            target=run_driver,
            args=(os.getpid(), driver_pipe, address, use_actors),
            env=DRIVER_ENVIRONMENT,
            daemon=True,
        )
        self._driver.start()
        driver_pipe.close()
        try:
            self.cpu_count = self._receive_cpu_count()
        except BaseException:
            self.close()
            raise
        self._responses: dict[int, Future[bytes]] = {}
        self._lock = threading.Lock()
        self._connection_error = BackendError(f"lost the Ray cluster at {address}")
        threading.Thread(target=self._receive_responses, daemon=True).start()

    def run_job(self, worker_index: int, function: Callable[[Any], Any], job: Any) -> Any:
        """Return `function(job)`, computed on a node. Each `worker_index` runs one job at a time."""
        request = cloudpickle.dumps((function, job))
        with self._lock:
            response = self._responses[worker_index] = Future()
            try:
                self._pipe.send((worker_index, request))
            except OSError:
                raise self._connection_error from None
        result, error = cloudpickle.loads(response.result())
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """Kill the driver, upon which Ray cancels its tasks and actors."""
        if self._driver.is_alive():
            os.kill(self._driver.pid, signal.SIGKILL)
        self._driver.join(5)

    def _receive_cpu_count(self) -> int:
        reply: int | str = f"no answer in {JOIN_TIMEOUT:.0f} s"
        try:
            if self._pipe.poll(JOIN_TIMEOUT):
                reply = self._pipe.recv()
        except EOFError, OSError:
            reply = "Ray's driver exited"
        if isinstance(reply, str) or not reply:
            raise BackendError(f"cannot use the Ray cluster at {self._address}: {reply or 'it has no CPUs'}")
        return reply

    def _receive_responses(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                worker_index, response = self._pipe.recv()
                self._responses.pop(worker_index).set_result(response)
        with self._lock:
            self._pipe.close()
            for pending in self._responses.values():
                pending.set_exception(self._connection_error)


def _check_reachable(address: str) -> None:
    try:
        host_and_port = split_address(address.removeprefix("ray://"), "Ray")
        socket.create_connection(host_and_port, CONNECT_TIMEOUT).close()
    except OSError as error:
        raise BackendError(f"no Ray cluster answers at {address}: {error}") from error
