"""Worker pools on local processes or on Ray, which survive the death of a worker."""

import functools
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import cloudpickle
import loky

from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.interrupts import check_stop
from pushgrasp.core.parallel.cluster import RayExecutor
from pushgrasp.core.parallel.local import LocalExecutor

MAX_WORKER_COUNT = 512
RESULT_TIMEOUT = 900.0
"""Seconds without a finished job, after which the workers are assumed to hang."""


def get_available_core_count() -> int:
    """Return the number of CPU cores that this process's container and affinity allow."""
    return int(loky.cpu_count())


class _WorkerPool:
    """An executor, and one thread per worker that feeds it jobs in the order of submission."""

    def __init__(self, count: int | None, ray: str | None, stateful: bool, timeout: float) -> None:
        if count is not None and not 1 <= count <= MAX_WORKER_COUNT:
            raise InputError(f"--workers must be 1 to {MAX_WORKER_COUNT}, got {count}")
        self._executor = executor = LocalExecutor() if ray is None else RayExecutor(ray, use_actors=stateful)
        self.count = count or (
            executor.cpu_count if isinstance(executor, RayExecutor) else get_available_core_count()
        )
        self._timeout = timeout
        self._threads = [ThreadPoolExecutor(1) for _ in range(self.count)]

    def close(self) -> None:
        """Terminate the workers immediately, also in the middle of a job."""
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _dispatch(
        self, function: Callable[[Any], Any], job_count: int, job_queues: Sequence[Iterator[tuple[int, Any]]]
    ) -> JobBatch[Any]:
        """Have worker `i` run the (job index, job) pairs of `job_queues[i]`."""
        batch: JobBatch[Any] = JobBatch(job_count, self._timeout)
        for worker_index, job_queue in enumerate(job_queues):
            run_job = functools.partial(self._executor.run_job, worker_index, function)
            self._threads[worker_index].submit(batch._consume_jobs, run_job, job_queue)
        return batch


class Workers(_WorkerPool):
    """A pool for independent jobs: each job goes to the next idle worker.

    Args:
        count: The number of workers. None is one per core, of this machine or of the cluster.
        ray: The address of a Ray cluster, or None for local processes.
        timeout: Seconds without a finished job, after which the workers are assumed to hang.
    """

    def __init__(self, count: int | None, ray: str | None = None, timeout: float = RESULT_TIMEOUT) -> None:
        super().__init__(count, ray, stateful=False, timeout=timeout)

    def submit_jobs[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job]
    ) -> JobBatch[Result]:
        """Submit `function(job)` for each job. A job whose worker dies is run again."""
        return self._dispatch(function, len(jobs), [enumerate(jobs)] * min(self.count, len(jobs)))


class StatefulWorkers[State](_WorkerPool):
    """A pool in which each worker builds one state object, and keeps it between jobs.

    Job `i` of every batch runs on worker `i % count`, in the order of submission, so each state receives the
    same sequence of jobs in every run. A worker that dies is replaced by one with a new state, which runs the
    interrupted job again.

    Args:
        create_state: A picklable callable, such as `functools.partial(RolloutWorker, config)`. Each worker
            calls it before its first job.
        count: The number of workers. None is one per core, of this machine or of the cluster.
        ray: The address of a Ray cluster, or None for local processes.
    """

    def __init__(self, create_state: Callable[[], State], count: int | None, ray: str | None = None) -> None:
        self._pickled_factory = cloudpickle.dumps(create_state)
        super().__init__(count, ray, stateful=True, timeout=RESULT_TIMEOUT)

    def submit_jobs[Job, Result](
        self, method: Callable[[State, Job], Result], jobs: Sequence[Job]
    ) -> JobBatch[Result]:
        """Submit `method(state, job)` for each job."""
        indexed_jobs = list(enumerate(jobs))
        job_queues = [iter(indexed_jobs[index :: self.count]) for index in range(min(self.count, len(jobs)))]
        function = functools.partial(_call_with_state, self._pickled_factory, method)
        return self._dispatch(function, len(jobs), job_queues)


def _call_with_state(pickled_factory: bytes, method: Callable[[Any, Any], Any], job: Any) -> Any:
    return method(_get_state(pickled_factory), job)


@functools.lru_cache(maxsize=1)
def _get_state(pickled_factory: bytes) -> Any:
    """Return this worker process's state, which the first call builds."""
    return cloudpickle.loads(pickled_factory)()


class JobBatch[Result]:
    """Submitted jobs. Iterating yields each (job index, result) exactly once, in the order of completion."""

    def __init__(self, job_count: int, timeout: float) -> None:
        self._unread_count, self._timeout, self._cancelled = job_count, timeout, False
        self._completed: queue.SimpleQueue[tuple[int, Result] | BaseException] = queue.SimpleQueue()

    def done(self) -> bool:
        """Return whether every job has finished, or one has failed."""
        return self._cancelled or self._completed.qsize() == self._unread_count

    def wait_for_results(self) -> list[Result]:
        """Wait for all jobs, and return their results in the order of the jobs."""
        return [result for _, result in sorted(self, key=lambda pair: pair[0])]

    def __iter__(self) -> Iterator[tuple[int, Result]]:
        deadline = time.monotonic() + self._timeout
        try:
            while self._unread_count:
                check_stop()
                try:
                    completed = self._completed.get(timeout=0.2)
                except queue.Empty:
                    if time.monotonic() > deadline:
                        raise BackendError(f"no worker has finished a job in {self._timeout:.0f} s") from None
                    continue
                if isinstance(completed, BaseException):
                    raise completed
                self._unread_count -= 1
                yield completed
                deadline = time.monotonic() + self._timeout
        finally:
            self._cancelled = True

    def _consume_jobs(self, run_job: Callable[[Any], Result], job_queue: Iterator[tuple[int, Any]]) -> None:
        """Run the jobs of `job_queue` until it is empty or the batch is cancelled."""
        try:
            while not self._cancelled and (indexed_job := next(job_queue, None)):
                job_index, job = indexed_job
                self._completed.put((job_index, run_job(job)))
        except BaseException as error:
            self._cancelled = True
            self._completed.put(error)
