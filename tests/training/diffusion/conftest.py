import pytest

from pushgrasp.training.diffusion.collect import collect_dataset
from pushgrasp.training.diffusion.collection_config import CollectionConfig


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Ten episodes of the scripted agent, collected with one resume. Tests must not modify it."""
    path = tmp_path_factory.mktemp("collected") / "episodes"
    assert collect_dataset(path, CollectionConfig(agent="scripted", seed=4), 4, worker_count=1) == 4
    assert collect_dataset(path, CollectionConfig(), 10, worker_count=1, resume=True) == 10
    return path
