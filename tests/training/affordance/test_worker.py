from dataclasses import replace

import numpy as np
import pytest
import torch
from heightmaps import blocks

from pushgrasp import load_cell, load_policy
from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.sampling.grasps import FEATURE_INDEX
from pushgrasp.core.action import PUSH
from pushgrasp.networks.rgsa import NetworkConfig
from pushgrasp.training.affordance.config import ScheduleConfig, TrainingConfig
from pushgrasp.training.affordance.rewards import create_reward
from pushgrasp.training.affordance.rollout import TrainingEpisode
from pushgrasp.training.affordance.worker import RolloutWorker, WorkerJob
from pushgrasp.training.curriculum import BLOCKS_ONLY, RandomizationConfig

SMALL_AGENT = AgentConfig(network=NetworkConfig(8, (8, 8)))


def get_weights(agent):
    return {name: tensor.numpy() for name, tensor in AgentModel(agent).state_dict().items()}


def test_training_and_inference_give_the_same_scores(exact_task):
    near_edge = blocks((0.16, 0, 0.05, 0.05, 0.05), (0.16, 0, 0.12, 0.15, 0.05))
    deployed = load_policy(cell="paper", foresight=False)
    config = TrainingConfig(deployed.model.config)
    policy = LearnedPolicy(deployed.model, deployed.space, torch.device("cpu"))
    reward = create_reward(config.agent.reward_type, config.rewards)
    episode = TrainingEpisode(config, reward, exact_task, np.random.default_rng(0), 1)
    episode.start(policy, near_edge)
    decision, candidates = deployed.decide(near_edge), episode.state.candidates
    np.testing.assert_allclose(
        decision.maps.values.take(candidates.pixel_indices[candidates.actions.primitive == PUSH]),
        1 / (1 + np.exp(-candidates.logits[candidates.actions.primitive == PUSH])),
        atol=1e-5,
    )
    np.testing.assert_array_equal(policy.weigh(episode.state.situation)[1].critics, decision.choice.critics)


def test_worker_simulates_exactly_its_budget_and_continues_its_episode():
    schedule = ScheduleConfig(episode_length=50, epsilon=(1.0, 1.0), surrogate_samples_per_action=0)
    worker = RolloutWorker(TrainingConfig(SMALL_AGENT, schedule, scenes=BLOCKS_ONLY, backends=("mujoco",)))
    weights, episodes = get_weights(SMALL_AGENT), []
    for index, budget in enumerate((1, 1, 1, 1, 5)):
        assert worker.collect(WorkerJob(weights, (index, 0), budget)).action_count == budget
        episodes.append(worker._episode)
    assert len({id(episode) for episode in episodes[:4]}) < 4


@pytest.mark.slow
def test_worker_labels_tilted_actions_for_returns():
    agent = replace(SMALL_AGENT, reward_type="return")
    config = TrainingConfig(
        agent,
        ScheduleConfig(surrogate_samples_per_action=0),
        scenes=replace(BLOCKS_ONLY, packed=0, loose=0, covered=0, pile=0, cornered=1),
        randomisation=RandomizationConfig(run_cell_object_fraction=1.0),
        cell=load_cell("tote"),
        backends=("mujoco",),
    )
    experience = RolloutWorker(config).collect(WorkerJob(get_weights(agent), (0, 0), 40))
    tilts = np.array([row["features"][FEATURE_INDEX["tilt"]] for row in experience.grasps])
    assert tilts.max() > 0
    assert experience.transitions
    assert 0 < 10 * len(experience.contacts) < len(experience.grasps)
    assert all(0 <= value <= 1 for row in experience.simulated for value in row["values"])
