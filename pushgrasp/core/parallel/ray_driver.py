"""The child process that relays pickled jobs to a Ray cluster, and the code that runs them on a node."""

import contextlib
import logging
import os
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from pushgrasp.core.errors import BackendError
from pushgrasp.core.memory import keep_freed_memory
from pushgrasp.core.parallel.local import MAX_RETRIES, SINGLE_THREAD_ENVIRONMENT, exit_with_parent

DRIVER_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0"}
RESERVATION_TIMEOUT = 10.0
"""Seconds that an actor waits for a free CPU, before it starts without reserving one."""
# Ray would hide the node's GPU from workers that reserve none, but they share it as local workers do.
_WORKER_ENVIRONMENT = {
    **SINGLE_THREAD_ENVIRONMENT,
    **DRIVER_ENVIRONMENT,
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
}


def run_driver(parent_pid: int, pipe: Connection, address: str, use_actors: bool) -> None:
    """Send the cluster's CPU count or an error message, then answer (worker index, request) until killed."""
    exit_with_parent(parent_pid)
    try:
        import ray

        runtime_environment = {"env_vars": _WORKER_ENVIRONMENT}
        ray.init(address, runtime_env=runtime_environment, log_to_driver=False, logging_level=logging.ERROR)
        task, actors = ray.remote(num_cpus=1, max_retries=MAX_RETRIES)(_execute_request), _ActorPool()
        pipe.send(int(ray.cluster_resources().get("CPU", 0)))
    except Exception as error:
        pipe.send(str(error) or repr(error))
        return
    directory, send_lock = str(Path.cwd()), threading.Lock()

    def relay_request(worker_index: int, request: bytes) -> None:
        try:
            if use_actors:
                response = actors.execute_request(worker_index, directory, request)
            else:
                response = ray.get(task.remote(directory, request))
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            response = _pickle_error(f"a Ray node cannot run pushgrasp; is it installed there? {error}")
        except Exception as error:
            response = _pickle_error(f"workers keep dying: {error}")
        with send_lock:
            pipe.send((worker_index, response))

    with contextlib.suppress(EOFError, OSError):
        while True:
            threading.Thread(target=relay_request, args=pipe.recv(), daemon=True).start()


class _ActorPool:
    """One Ray actor per worker index, created on first use and again after it or its node dies."""

    def __init__(self) -> None:
        import ray

        self._actor_class: Any = ray.remote(_Actor)
        self._actors: dict[int, Any] = {}
        self._reservations: dict[int, Any] = {}

    def execute_request(self, worker_index: int, directory: str, request: bytes) -> bytes:
        import ray

        retry_count = 0
        while True:
            if worker_index not in self._actors:
                self._actors[worker_index] = self._create_actor(worker_index)
            try:
                return ray.get(self._actors[worker_index].execute_request.remote(directory, request))
            except ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError:
                ray.kill(self._actors.pop(worker_index))
                self._release_cpu(worker_index)
                if (retry_count := retry_count + 1) > MAX_RETRIES:
                    raise

    def _create_actor(self, worker_index: int) -> Any:
        """Start an actor on a reserved CPU, or on a shared one if the cluster has none free.

        An actor holds its CPU between jobs, so without the fallback a cluster that is busy, or has lost a
        node, would never start the last actors.
        """
        from ray.util import placement_group
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        reservation = self._reservations[worker_index] = placement_group([{"CPU": 1}])
        if reservation.wait(RESERVATION_TIMEOUT):
            strategy = PlacementGroupSchedulingStrategy(reservation)
            return self._actor_class.options(num_cpus=1, scheduling_strategy=strategy).remote()
        self._release_cpu(worker_index)
        return self._actor_class.options(num_cpus=0, scheduling_strategy="SPREAD").remote()

    def _release_cpu(self, worker_index: int) -> None:
        from ray.util import remove_placement_group

        if worker_index in self._reservations:
            remove_placement_group(self._reservations.pop(worker_index))


class _Actor:
    def execute_request(self, directory: str, request: bytes) -> bytes:
        return _execute_request(directory, request)


def _execute_request(directory: str, request: bytes) -> bytes:
    """Run a pickled (function, job) in the user's `directory`, and return a pickled (result, error)."""
    with contextlib.suppress(OSError):
        os.chdir(directory)
    keep_freed_memory()
    try:
        function, job = cloudpickle.loads(request)
        return cloudpickle.dumps((function(job), None))
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return cloudpickle.dumps((None, error))


def _pickle_error(message: str) -> bytes:
    return cloudpickle.dumps((None, BackendError(message)))
