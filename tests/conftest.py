import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],  # It depends on the machine's load.
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    """Redirect the cache, so that tests neither read nor write the user's."""
    from pushgrasp.storage.caches import get_cache_directory

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUSHGRASP_CACHE", str(tmp_path_factory.mktemp("cache")))
        get_cache_directory.cache_clear()
        yield


@pytest.fixture(autouse=True)
def _restore_thread_count():
    """Restore PyTorch's process-wide thread count, which training changes."""
    torch = sys.modules.get("torch")
    thread_count = torch and torch.get_num_threads()
    yield
    if torch:
        torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def public_data():
    """The directory of published scenes, frames and demonstrations, which are not part of this project."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data is not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def _simulator():
    from pushgrasp.core.cell import Cell
    from pushgrasp.sim.simulator import open_simulator

    simulator = open_simulator("mujoco", Cell())
    yield simulator
    simulator.close()


@pytest.fixture
def exact_task(_simulator):
    """A task on the default engine with exact heightmaps as its observations."""
    from pushgrasp.envs.sensing import SensorConfig
    from pushgrasp.envs.task import Task

    return Task(_simulator, SensorConfig("exact"))
