"""Each learner on a toy problem, and the networks' published properties."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.affordance.predictor import AffordancePredictor
from pushgrasp.core.action import GRASP, PUSH, REMOVE
from pushgrasp.networks.dqac import Dqac
from pushgrasp.networks.rgsa import NetworkConfig, ResidualBlock, RgsaNet
from pushgrasp.training.affordance.augmentation import augment_batch
from pushgrasp.training.affordance.config import ScheduleConfig
from pushgrasp.training.affordance.map_learner import MapLearner
from pushgrasp.training.affordance.replay import ReplayBuffer
from pushgrasp.training.affordance.rewards import ActionOutcome, PaperReward, ReturnReward, RewardConfig
from pushgrasp.training.affordance.selector_learner import DqacLearner

CPU = torch.device("cpu")


def test_blocks_start_as_the_identity_two_to_a_stage():
    blocks = [module for module in RgsaNet(NetworkConfig()).modules() if isinstance(module, ResidualBlock)]
    features = torch.randn(2, 32, 8, 8)
    assert len(blocks) == 8
    assert torch.equal(blocks[0](features), features)


def test_freezing_keeps_the_maps():
    network = RgsaNet(NetworkConfig())
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    crops = torch.randn(4, 5, 64, 64)
    network(crops)
    torch.testing.assert_close(
        network.copy_for_inference()(crops), network.eval()(crops), atol=1e-3, rtol=1e-3
    )


def create_dot_batch(rng, count):
    """Return a batch in which a grasp succeeds on the one raised pixel, and fails 8 pixels away."""
    crops, pixels = np.zeros((count, 32, 32, 5), np.uint8), np.zeros((count, 2, 3), np.int16)
    for crop, labels, (row, column) in zip(crops, pixels, rng.integers(4, 20, (count, 2)), strict=True):
        crop[row, column, 3] = 200
        labels[:] = [(GRASP, row, column), (GRASP, row + 8, column)]
    values = np.tile(np.float32([1, 0]), (count, 1))
    return {"crops": crops, "pixels": pixels, "values": values, "weights": np.ones_like(values)}


def test_augmenting_moves_labels_with_their_pixels_and_never_reverses_a_push():
    rng = np.random.default_rng(0)
    batch = create_dot_batch(rng, 64)
    batch["pixels"][32:, :, 0] = PUSH
    crops, pixels = augment_batch(batch, rng)
    assert (crops[np.arange(64), pixels[:, 0, 1], pixels[:, 0, 2], 3] == 200).all()
    assert (
        np.abs(pixels - batch["pixels"])[32:, 0, 2].max()
        <= 3
        < np.abs(pixels - batch["pixels"])[:32, 0, 2].max()
    )


def test_the_maps_learn_a_toy_task():
    torch.manual_seed(0)
    model = AgentModel(
        AgentConfig(network=NetworkConfig(8, (8, 8, 8, 8))).reduce_to_two_maps(use_occlusion_channel=False)
    )
    rng, learner = np.random.default_rng(0), MapLearner(model, ScheduleConfig(learning_rate=1e-2), CPU)
    for update in range(80):
        learner.update(create_dot_batch(rng, 16), 1 - update / 80, rng)
    batch = create_dot_batch(rng, 16)
    logits = AffordancePredictor(model, CPU).predict_maps(batch["crops"])[GRASP]
    good, bad = (
        logits[np.arange(16), batch["pixels"][:, slot, 1], batch["pixels"][:, slot, 2]] for slot in (0, 1)
    )
    assert good.min() > 0 > bad.max()


def test_dqac_learns_to_push_first_where_a_grasp_would_fail():
    torch.manual_seed(0)
    rng, learner = np.random.default_rng(0), DqacLearner(Dqac(1), discount=0.8, learning_rate=1e-3)
    temperatures = []
    for _ in range(500):
        free, primitive = rng.random(128) < 0.5, rng.integers(2, size=128)
        grasp, both = primitive == GRASP, np.ones((128, 2), bool)
        metrics = learner.update(
            {
                "state": np.float32(free)[:, None],
                "available": both,
                "primitive": primitive,
                "reward": np.float32(grasp * np.where(free, 1, -0.8)),
                "next_state": np.float32(free | ~grasp)[:, None],
                "next_available": both,
                "done": grasp & free,
            }
        )
        temperatures.append(metrics["dqac/temperature"])
    states = torch.tensor([[0.0], [1.0]])
    assert learner.dqac.compute_log_policy(states, torch.ones(2, 2, dtype=bool)).argmax(dim=1).tolist() == [
        PUSH,
        GRASP,
    ]
    assert learner.dqac.compute_q_values(states)[:, 0, PUSH].tolist() == pytest.approx([0.8, 0.8], abs=0.05)
    assert temperatures[20] < temperatures[0], "the temperature must fall while the entropy is too high"


def test_dqac_overrules_a_mild_prior_but_not_a_strong_one():
    torch.manual_seed(0)
    # The state is the prior's logit for a push, though a grasp always pays a little more.
    rng, dqac = np.random.default_rng(0), Dqac(1, prior=lambda states: states * torch.tensor([1.0, 0.0]))
    learner, both = DqacLearner(dqac, discount=0.8, learning_rate=3e-3), np.ones((128, 2), bool)
    for _ in range(300):
        states, primitive = np.float32(rng.choice([0.2, 8.0], (128, 1))), rng.integers(2, size=128)
        rows = {"state": states, "next_state": states, "available": both, "next_available": both}
        learner.update(
            rows | {"primitive": primitive, "reward": np.float32(0.1 * primitive), "done": both[:, 0]}
        )
    logs = dqac.compute_log_policy(torch.tensor([[0.2], [8.0]]), torch.ones(2, 2, dtype=bool))
    assert logs.argmax(dim=1).tolist() == [GRASP, PUSH]


@pytest.mark.parametrize(
    ("primitive", "lifted", "changed", "map_value", "selector_reward"),
    [
        (PUSH, False, True, 0.5, 0.5),
        (PUSH, False, False, 0, -1),
        (GRASP, True, True, 1.5, 1.5),
        (GRASP, False, True, 0, -1),
    ],
)
def test_the_papers_rewards(primitive, lifted, changed, map_value, selector_reward):
    outcome = ActionOutcome(primitive, lifted, changed, False, np.zeros(2))
    assert (2 * PaperReward().compute_map_label(outcome), PaperReward().compute_selector_reward(outcome)) == (
        map_value,
        selector_reward,
    )


def test_lift_has_a_higher_value_than_any_push_under_the_papers_rewards():
    lift = PaperReward().compute_map_label(ActionOutcome(GRASP, True, True, False, np.zeros(2)))
    assert PaperReward().compute_map_label(ActionOutcome(PUSH, False, True, False, np.full(2, lift))) < lift


def test_replay_keeps_the_newest_rows_through_saves(tmp_path):
    replay = ReplayBuffer(5, tmp_path)
    for start in range(0, 12, 3):
        replay.add({"x": np.arange(start, start + 3)})
        chunks = replay.save()
        replay.prune()
    restored = ReplayBuffer(5, tmp_path)
    restored.restore(chunks)
    assert set(restored.sample(200, np.random.default_rng(0))["x"]) == {7, 8, 9, 10, 11}
    assert len(list(tmp_path.iterdir())) == 2


def test_return_reward_labels_a_removal_with_the_next_state_value():
    outcome = ActionOutcome(REMOVE, False, True, False, np.zeros(3), next_state_value=0.4)
    reward = ReturnReward(RewardConfig())
    assert reward.compute_map_label(outcome) == 0.4
    assert reward.compute_map_label(replace(outcome, changed_scene=False)) == 0
