import numpy as np
import pytest
import torch

from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.sampling.patches import REFINER_INPUT_SIZE
from pushgrasp.sim.grasp_contacts import CONTACT_FEATURE_COUNT
from pushgrasp.training.affordance.config import ScheduleConfig
from pushgrasp.training.affordance.grasp_learners import create_grasp_learners
from pushgrasp.training.affordance.replay import ReplayBuffer


@pytest.mark.parametrize("name", ["grasp_scorer", "grasp_refiner", "contact_model"])
def test_each_grasp_network_learns_from_its_buffer(tmp_path, name):
    torch.manual_seed(0)
    rng, model, buffers = np.random.default_rng(0), AgentModel(AgentConfig()), {}
    for column, (key, size) in enumerate(
        {"grasps": REFINER_INPUT_SIZE, "contacts": CONTACT_FEATURE_COUNT}.items()
    ):
        features, buffers[key] = rng.standard_normal((2000, size), np.float32), ReplayBuffer(2000, tmp_path)
        buffers[key].add({"features": features, "values": np.float32(features[:, column] > 0)})
    learner = create_grasp_learners(model, ScheduleConfig())[name]
    for _ in range(80):
        learner.update(buffers, 1.0, rng)
    network = getattr(model, name)
    inputs = torch.randn(500, network[0].in_features)
    expected = inputs[:, int(name == "contact_model")] > 0
    assert ((network(inputs)[:, 0] > 0) == expected).float().mean() > 0.85


def test_agent_with_one_step_values_trains_only_the_grasp_scorer():
    model = AgentModel(AgentConfig(reward_type="graspability"))
    assert list(create_grasp_learners(model, ScheduleConfig())) == ["grasp_scorer"]
