"""A real Ray cluster of two nodes on loopback, with one CPU each."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import loopback

RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # On every platform, this keeps Ray on 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
"""The environment variables of the cluster, and of every process that joins it."""
_CLUSTER_SCRIPT = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
options = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 100 * 2**20}
head, _ = cluster.add_node(**options), cluster.add_node(**options)
print(cluster.address, head.node_id, flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class RayCluster:
    address: str
    head_node_id: str


@contextlib.contextmanager
def start_ray_cluster() -> Iterator[RayCluster]:
    """Start the cluster, and kill its process group on exit."""
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home,
        loopback.reserve_closed_address() as report_address,
    ):
        # Without this file Ray queries the cloud metadata services, even with usage reporting disabled.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        environment = {**os.environ, **RAY_ENVIRONMENT, "HOME": home, "PYTHONPATH": os.pathsep.join(sys.path)}
        # The head also posts one report saying that reporting is disabled. Keep that on loopback.
        environment |= {"RAY_TMPDIR": home, "RAY_USAGE_STATS_REPORT_URL": f"http://{report_address}/"}
        with subprocess.Popen(
            [sys.executable, "-c", _CLUSTER_SCRIPT],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as head:
            try:
                yield RayCluster(*head.stdout.readline().split())
            finally:
                head.stdin.close()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    head.wait(20)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(head.pid, signal.SIGKILL)
