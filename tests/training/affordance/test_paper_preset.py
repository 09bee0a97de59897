"""The published training procedure: its exploration, its labels, its selector and a short run."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from pushgrasp import InputError, Settings, load_policy, train
from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PUSH
from pushgrasp.networks.dqac import Dqac
from pushgrasp.networks.rgsa import PAPER_NETWORK, RgsaNet
from pushgrasp.scenes.suites import build_suite_cases
from pushgrasp.storage.checkpoint import STATE_FILE
from pushgrasp.storage.curve import read_curve
from pushgrasp.storage.weights import read_description
from pushgrasp.training.affordance.paper_config import PaperConfig
from pushgrasp.training.affordance.paper_rollout import PaperCollector, select_candidate
from pushgrasp.training.affordance.resolving import resolve_training_config
from pushgrasp.training.affordance.rewards import ActionOutcome, PaperReward
from pushgrasp.training.affordance.selector_learner import DqacLearner

NARROW_NETWORK = {"stem": 4, "stages": [8, 8, 8, 8]}
CONFIG = resolve_training_config(Settings(preset="paper"), {"agent": {"network": NARROW_NETWORK}})


@pytest.fixture
def policy_and_state(exact_task):
    case = build_suite_cases("loose")[0]
    scene, rng = case.draw(0)
    policy = LearnedPolicy(
        AgentModel(CONFIG.agent), ActionSpace(exact_task.cell.gripper), torch.device("cpu")
    )
    return policy, policy.evaluate_state(exact_task.reset(scene, case.limits, rng), EpisodeHistory())


def test_preset_has_the_published_width_and_output_resolution():
    config = resolve_training_config(Settings(preset="paper"))
    agent = config.agent
    with torch.device("meta"):
        *_, whole = RgsaNet(agent.network).encode(torch.zeros(2, 5, 320, 320))
        *_, cropped = RgsaNet(agent.network).encode(torch.zeros(2, 5, agent.crop.size, agent.crop.size))
    assert whole.shape[1:] == (1024, 20, 20)
    assert agent.crop.size * agent.crop.resolution / cropped.shape[-1] == pytest.approx(0.640 / 20)
    assert not (agent.grasp_scorer_hidden_size or config.schedule.surrogate_samples_per_action)
    assert (config.paper.compute_epsilon(0), config.schedule.episode_length) == (0.55, 30)


def test_stem_equals_a_strided_convolution_of_the_upsampled_input():
    network = RgsaNet(replace(PAPER_NETWORK, channel_attention=False, stem=4, stages=(8,))).eval()
    crops = torch.randn(2, 5, 16, 16)
    expected = network.stem(functional.interpolate(crops, scale_factor=2))
    for variant in (network, network.copy_for_inference()):
        torch.testing.assert_close(variant.encode(crops)[0], expected, atol=1e-5, rtol=1e-5)


def test_first_stage_takes_the_larger_q_value_and_explores_with_epsilon(policy_and_state):
    (policy, state), rng = policy_and_state, np.random.default_rng(0)
    for primitive in (PUSH, GRASP):
        biased = replace(state, situation=replace(state.situation, best=np.eye(2)[primitive]))
        expected = (state.candidates.find_best(primitive), True)
        assert select_candidate(policy, biased, 0.0, False, rng) == expected
    indices, is_greedy = zip(
        *(select_candidate(policy, state, 1.0, False, rng) for _ in range(20)), strict=True
    )
    assert set(state.candidates.actions.primitive[list(indices)]) == {PUSH, GRASP}
    assert not any(is_greedy)


def test_hindsight_label_is_a_success_at_the_executed_pixel(policy_and_state):
    policy, state = policy_and_state
    candidates, collector = state.candidates, PaperCollector(CONFIG, PaperReward())
    for index in np.random.default_rng(0).choice(np.flatnonzero(candidates.actions.primitive == GRASP), 3):
        (row,) = collector.label_hindsight_grasp(policy, state.observation, candidates.actions[index])
        _, rotation, *pixel = np.unravel_index(candidates.pixel_indices[index], candidates.grids[0].shape)
        assert (row["pixels"][0].tolist(), row["values"][0]) == ([GRASP, *pixel], 0.75)
        np.testing.assert_array_equal(row["crops"], candidates.grids[0].crops[rotation, ..., :5])


def test_dqac_grasps_only_where_the_success_probability_exceeds_three_quarters():
    torch.manual_seed(0)
    rng, reward, dqac, count = np.random.default_rng(0), PaperReward(), Dqac(2), 128
    learner, probabilities = DqacLearner(dqac, reward.discount, 1e-2), np.array([0.55, 0.95])
    push, failure, lift = (
        reward.compute_selector_reward(ActionOutcome(primitive, is_lifted, True, False, np.zeros(2)))
        for primitive, is_lifted in ((PUSH, False), (GRASP, False), (GRASP, True))
    )
    available = np.ones((count, 2), bool)
    for update in range(150):
        kind, primitive = rng.integers(2, size=(2, count))
        states, is_lifted = (
            np.eye(2, dtype=np.float32)[kind],
            (primitive == GRASP) & (rng.random(count) < probabilities[kind]),
        )
        batch = {"state": states, "next_state": states, "available": available, "next_available": available}
        rewards = np.select([is_lifted, primitive == GRASP], [lift, failure], push).astype(np.float32)
        learner.update(
            batch | {"primitive": primitive, "reward": rewards, "done": is_lifted}, 1 - update / 150
        )
    log_probs = dqac.compute_log_policy(torch.eye(2), torch.ones(2, 2, dtype=torch.bool))
    assert log_probs.argmax(dim=1).tolist() == [PUSH, GRASP]


def test_paper_table_needs_the_preset():
    tables = {"paper": {"selector_start": 5}}
    assert resolve_training_config(Settings(preset="paper"), tables).paper == PaperConfig(selector_start=5)
    with pytest.raises(InputError, match=r"\[paper\] table needs --preset paper"):
        resolve_training_config(Settings(), tables)


@pytest.mark.slow
def test_selector_learns_only_in_the_second_stage_and_the_run_resumes(tmp_path):
    (path := Path(tmp_path, "short.toml")).write_text(
        'version = 2\npreset = "paper"\n[agent.network]\nstem = 4\nstages = [8]\n[agent.crop]\nsize = 64\n'
        "[schedule]\nbatch_size = 4\nreplay_ratio = 2\nactions_per_round = 2\n"
        "[paper]\ninitial_epsilon = 0\nmin_epsilon = 0\n"
    )
    assert train(tmp_path / "run", Settings(config=path, steps=4))
    assert read_description(tmp_path / "run" / STATE_FILE)["trainer"]["transitions"] == [[0, 2]]
    assert train(tmp_path / "run", Settings(steps=5), resume=True)
    assert [row.steps for row in read_curve(tmp_path / "run")] == [2, 4, 5]
    assert load_policy(tmp_path / "run").model.dqac is not None
