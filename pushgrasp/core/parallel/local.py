"""Run jobs on local processes. Each worker is a loky pool of one process, so its death affects one job."""

import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import loky
from loky.process_executor import TerminatedWorkerError

from pushgrasp.core.errors import BackendError
from pushgrasp.core.memory import keep_freed_memory

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
MAX_RETRIES = 3
"""How often a job is run again after its worker died."""
# With its default limit, loky treats loading a network as a memory leak, and restarts the worker.
_WORKER_ENVIRONMENT = {**SINGLE_THREAD_ENVIRONMENT, "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}


class LocalExecutor:
    """One process per worker index, started on first use and again after it dies."""

    def __init__(self) -> None:
        # A killed worker cannot remove its own temporary files.
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix="pushgrasp-", ignore_cleanup_errors=True
        )
        self._pools: dict[int, loky.ProcessPoolExecutor] = {}
        self._lock, self._closed = threading.Lock(), False

    def run_job(self, worker_index: int, function: Callable[[Any], Any], job: Any) -> Any:
        """Return `function(job)`, computed in the process of `worker_index`."""
        directory = self._temporary_directory.name
        result_path = Path(directory) / f"result-{worker_index}"
        for _ in range(1 + MAX_RETRIES):
            try:
                with self._lock:
                    if self._closed:
                        raise BackendError("the workers were closed")
                    if worker_index not in self._pools:
                        self._pools[worker_index] = loky.ProcessPoolExecutor(
                            1,
                            initializer=_initialize_worker,
                            initargs=(os.getpid(), directory),
                            env=_WORKER_ENVIRONMENT,
                        )
                    # The parent handles SIGINT. A worker inherits this mask, so it is blocked from its start.
                    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                    # Raises TerminatedWorkerError too, if the worker died while it was idle.
                    future = self._pools[worker_index].submit(_write_result, function, job, result_path)
                future.result()
                return cloudpickle.loads(result_path.read_bytes())
            except TerminatedWorkerError:
                with self._lock:
                    del self._pools[worker_index]
        raise BackendError(f"workers keep dying: one job lost {1 + MAX_RETRIES}, perhaps for lack of memory")

    def close(self) -> None:
        """Kill the workers and remove their temporary files."""
        with self._lock:
            self._closed = True
            for pool in self._pools.values():
                pool.shutdown(kill_workers=True)
        self._temporary_directory.cleanup()


def exit_with_parent(parent_pid: int, temporary_directory: str | None = None) -> None:
    """Ignore SIGINT in this process, and exit when `parent_pid` does, removing `temporary_directory`."""

    def wait_for_parent_exit() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        if temporary_directory is not None:
            shutil.rmtree(temporary_directory, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


def _initialize_worker(parent_pid: int, temporary_directory: str) -> None:
    exit_with_parent(parent_pid, temporary_directory)
    tempfile.tempdir = temporary_directory
    keep_freed_memory()


def _write_result(function: Callable[[Any], Any], job: Any, result_path: Path) -> None:
    # Not through loky's pipe: it blocks forever on a long message whose sender was killed halfway.
    result_path.write_bytes(cloudpickle.dumps(function(job)))
