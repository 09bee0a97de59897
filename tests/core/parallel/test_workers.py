"""The worker pools, on local processes and on a real Ray cluster of two nodes."""

import functools
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import loopback
import pytest
from ray_cluster import RAY_ENVIRONMENT, start_ray_cluster

from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.parallel import cluster
from pushgrasp.core.parallel.workers import StatefulWorkers, Workers
from pushgrasp.evaluation.evaluate import evaluate
from pushgrasp.evaluation.settings import Evaluation


@pytest.fixture(autouse=True)
def _keep_ray_on_loopback(monkeypatch):
    for name, value in RAY_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def ray_cluster():
    with start_ray_cluster() as started:
        assert started.address.startswith("127.0.0.1:")
        yield started


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.slow)])
def ray_address(request):
    return request.getfixturevalue("ray_cluster").address if request.param == "ray" else None


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_killed_worker_repeats_only_its_job_and_errors_propagate(ray_address, tmp_path):
    def compute_square(number):
        log_path = tmp_path / str(number)
        with log_path.open("a") as log:
            log.write("x")
        if number == 3 and log_path.read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    def raise_input_error(name):
        raise InputError(f"no {name} with {os.environ['OMP_NUM_THREADS']} thread in {Path.cwd()}")

    with Workers(2, ray_address) as workers:
        assert sorted(workers.submit_jobs(compute_square, range(8))) == [
            (number, number**2) for number in range(8)
        ]
        with pytest.raises(InputError) as caught:
            workers.submit_jobs(raise_input_error, ["scene"]).wait_for_results()
    assert [len((tmp_path / str(number)).read_text()) for number in range(8)] == [1, 1, 1, 2, 1, 1, 1, 1]
    assert str(caught.value) == f"no scene with 1 thread in {Path.cwd()}"


def test_state_persists_on_a_fixed_worker_and_is_rebuilt_after_a_kill(ray_address, tmp_path):
    marker_path = tmp_path / "killed"

    def append_job(history, job):
        if job == "kill" and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if job == "raise":
            raise InputError("invalid job")
        history.append(job)
        return " ".join(history)

    with StatefulWorkers(functools.partial(list, ["new"]), 2, ray_address) as workers:
        first, second = workers.submit_jobs(append_job, "abc"), workers.submit_jobs(append_job, "de")
        assert second.wait_for_results() == ["new a c d", "new b e"]
        assert first.wait_for_results() == ["new a", "new b", "new a c"]
        assert workers.submit_jobs(append_job, ["f", "kill"]).wait_for_results() == [
            "new a c d f",
            "new kill",
        ]
        with pytest.raises(InputError, match="invalid job"):
            workers.submit_jobs(append_job, ["raise"]).wait_for_results()
        assert workers.submit_jobs(append_job, "gh").wait_for_results() == ["new a c d f g", "new kill h"]


def test_worker_killed_between_jobs_is_replaced():
    def get_pid(_state, _job):
        return os.getpid()

    with StatefulWorkers(list, 1) as workers:
        (first_pid,) = workers.submit_jobs(get_pid, [None]).wait_for_results()
        os.kill(first_pid, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{first_pid}").exists())
        assert workers.submit_jobs(get_pid, [None]).wait_for_results() != [first_pid]


def test_error_in_the_state_factory_propagates():
    def create_state():
        raise InputError("invalid config")

    with StatefulWorkers(create_state, 1) as workers, pytest.raises(InputError, match="invalid config"):
        workers.submit_jobs(max, [0]).wait_for_results()


def test_job_that_always_kills_its_worker_raises():
    with Workers(1) as workers, pytest.raises(BackendError, match="keep dying"):
        workers.submit_jobs(os._exit, [1]).wait_for_results()


def test_large_messages_block_neither_other_batches_nor_close():
    with Workers(1) as workers:
        batch = workers.submit_jobs(bytes, [2**22] * 5)
        assert workers.submit_jobs(len, [bytes(2**22)]).wait_for_results() == [2**22]
        assert batch.done()
        assert list(map(len, batch.wait_for_results())) == [2**22] * 5
    with Workers(1) as workers:
        workers.submit_jobs(lambda _: time.sleep(600), [bytes(2**22)] * 3)


@pytest.mark.slow
def test_episodes_are_independent_of_the_workers(ray_cluster):
    def run_episodes(**options):
        settings = Evaluation(suite=("packed",), rounds=4, agent="scripted", masks="exact", **options)
        return evaluate(settings)["episodes"]

    expected = run_episodes(workers=1)
    assert len({str(episode["actions"]) for episode in expected}) == 4
    assert run_episodes(workers=2) == expected
    assert run_episodes(workers=2, ray=ray_cluster.address) == expected


@pytest.mark.slow
def test_losing_the_ray_driver_raises(ray_cluster, tmp_path):
    with Workers(None, ray_cluster.address) as workers:
        assert workers.count == 2
        batch = workers.submit_jobs(lambda _: (tmp_path / "started").touch() or time.sleep(60), [0])
        wait_until(lambda: (tmp_path / "started").exists() or batch.done())
        workers.close()
        with pytest.raises(BackendError, match="lost the Ray cluster"):
            batch.wait_for_results()


@pytest.mark.slow
def test_worker_of_a_lost_node_moves_to_the_remaining_node():
    def locate_worker(history, job):
        import ray

        history.append(job)
        return ray.get_runtime_context().get_node_id(), os.getppid(), len(history)

    with start_ray_cluster() as private_cluster, StatefulWorkers(list, 2, private_cluster.address) as workers:
        before = workers.submit_jobs(locate_worker, [None] * 2).wait_for_results()
        is_on_head = [node_id == private_cluster.head_node_id for node_id, _, _ in before]
        assert sorted(is_on_head) == [False, True]
        _, raylet_pid, _ = before[is_on_head.index(False)]
        os.kill(raylet_pid, signal.SIGKILL)
        wait_until(
            lambda: (
                {
                    node_id
                    for node_id, _, _ in workers.submit_jobs(locate_worker, [None] * 2).wait_for_results()
                }
                == {private_cluster.head_node_id}
            )
        )
        job_counts = [
            job_count for _, _, job_count in workers.submit_jobs(locate_worker, [None] * 2).wait_for_results()
        ]
    assert job_counts[is_on_head.index(False)] == 2 < job_counts[is_on_head.index(True)]


def test_busy_worker_exits_with_its_killed_parent_and_leaves_no_files(tmp_path):
    script = """
import tempfile, time
from pushgrasp.core.parallel.workers import Workers
def run_job(_):
    print(tempfile.mkdtemp(), flush=True)
    time.sleep(120)
Workers(1).start(run_job, [0]).results()
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, env=environment
    ) as parent:
        assert Path(parent.stdout.readline().strip()).is_dir()
        parent.kill()
        # The pipe closes only when the last process that inherited it has exited.
        parent.communicate(timeout=60)
    assert not list(tmp_path.iterdir())


def test_unusable_ray_address_is_reported(monkeypatch):
    with loopback.reserve_closed_address() as address:
        with pytest.raises(BackendError, match=f"no Ray cluster answers at {address}"):
            Workers(1, address)
        with pytest.raises(InputError, match="HOST:PORT"):
            Workers(1, "local")
        with monkeypatch.context() as patch, pytest.raises(BackendError, match=r"pushgrasp\[ray\]"):
            patch.setitem(sys.modules, "ray", None)
            Workers(1, address)
    monkeypatch.setattr(cluster, "JOIN_TIMEOUT", 1.0)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent_server,
        pytest.raises(BackendError, match="no answer in 1 s"),
    ):
        Workers(1, f"127.0.0.1:{silent_server.getsockname()[1]}")
