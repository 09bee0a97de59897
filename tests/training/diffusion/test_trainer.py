"""Training the diffusion agents."""

import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import zarr
from heightmaps import blocks

from pushgrasp import InputError, Settings, load_policy, train
from pushgrasp.agents.decision_diffuser.model import DecisionDiffuserConfig, DecisionDiffuserModel
from pushgrasp.agents.decision_diffuser.states import SHIFT_CHANNEL
from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyConfig, DiffusionPolicyModel
from pushgrasp.agents.sampling.rotations import YAWS
from pushgrasp.core.action import Action, ActionBatch
from pushgrasp.networks.diffusion.denoiser import DenoiserConfig
from pushgrasp.networks.diffusion.encoder import sample_crops
from pushgrasp.networks.diffusion.planner import StatePlanner
from pushgrasp.networks.diffusion.sampler import Sampler
from pushgrasp.storage.weights import WEIGHTS_FILE, read_description, save_tensors
from pushgrasp.training.diffusion.demonstrations import Demonstration, read_demonstrations
from pushgrasp.training.diffusion.imitation import ImitationObjective
from pushgrasp.training.diffusion.planning import PlanningObjective
from pushgrasp.training.diffusion.trainer import DiffusionTrainer, build_model
from pushgrasp.training.optimizers import AveragedAdamW

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "diffusion", "denoiser": "transformer", "horizons": (2, 3, 2)},
        {"agent": "decision-diffuser", "horizons": (2, 2, 1)},
    ],
)
def test_training_resumes_and_its_weights_act(dataset, tmp_path, options):
    assert train(tmp_path, Settings(**options, data=(str(dataset),), steps=2))
    assert train(tmp_path, Settings(steps=3), resume=True)
    description = read_description(tmp_path / WEIGHTS_FILE)
    assert (description["steps"], description["config"]["training"]["weight_decay"]) == (3, 0.1)
    policy = load_policy(tmp_path)
    for observation in next(read_demonstrations(dataset)).observations:
        assert observation.workspace.contains(policy.act(observation).position[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "decision-diffuser", "max_tilt": 30}, "--max-tilt must be 0, got 30"),
        ({"agent": "decision-diffuser", "init": "shipped"}, "--init does not apply"),
        ({"agent": "diffusion", "init": "shipped", "denoiser": "transformer"}, "give the --denoiser"),
        ({"agent": "diffusion", "init": "shipped", "horizons": (2, 2, 1)}, "give the --horizons"),
    ],
)
def test_unsupported_options_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        DiffusionTrainer(Settings(**options), tmp_path)


def test_initial_weights_without_tilt_keep_their_predictions(tmp_path):
    source, path = (
        DiffusionPolicyModel(DiffusionPolicyConfig(action_size=7)),
        tmp_path / "vertical.safetensors",
    )
    save_tensors(path, source.agent, source.state_dict(), {"config": asdict(source.config)})
    model = DiffusionTrainer(
        Settings(agent="diffusion", init=str(path), device="cpu"), tmp_path
    )._optimizer.network
    crops, noisy, level = torch.randn(3, 1, 2, 64, 64), torch.randn(3, 2, 9), torch.tensor([5, 50, 90])
    expected = source._bind_denoiser(crops)(noisy[..., :7], level)
    torch.testing.assert_close(model._bind_denoiser(crops)(noisy, level)[..., :7], expected)


def test_run_without_tilt_resumes_with_its_action_size(dataset, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("pushgrasp.training.diffusion.trainer.ACTION_SIZE", 7)
        assert train(tmp_path, Settings(agent="diffusion", data=(str(dataset),), steps=1))
    assert train(tmp_path, Settings(steps=2), resume=True)
    assert read_description(tmp_path / WEIGHTS_FILE)["config"]["action_size"] == 7


def test_masks_are_those_of_the_demonstrator(dataset, tmp_path):
    path = shutil.copytree(dataset, tmp_path / "compliant")
    attributes = zarr.open_group(path, mode="r+").attrs
    attributes["geometry"] = attributes["geometry"] | {"finger_compliance": 0.006, "min_grasp_depth": 0.001}
    geometry = build_model(Settings(agent="diffusion", data=(str(path),)), 9).config.geometry
    assert (geometry.finger_compliance, geometry.min_grasp_depth) == (0.006, 0.012)


def test_failed_episode_contributes_its_successful_removal_with_an_augmented_lean():
    observation = blocks((0, 0, 0.04, 0.04, 0.03), (0.03, 0.06, 0.03, 0.03, 0.05))
    removal = Action("remove", (0.53, 0.06, 0.02), 0.0, approach=(-0.2, -0.4, -(0.8**0.5)))
    actions = ActionBatch.from_actions([Action("remove", (0.45, 0, 0.02), 0.0), removal])
    episode = Demonstration([observation] * 2, actions, False, np.array([0, 1]))
    model = DiffusionPolicyModel(DiffusionPolicyConfig())
    torch.manual_seed(0)
    _, plans = ImitationObjective(model, [episode]).sample_batch(100)
    # The gripper leans directly away from the target, in every rotation and mirror image.
    direction = plans.position[:, 0].sgn()
    assert (plans.lean[:, 0] - 0.2**0.5 * direction).abs().max() < 0.07
    assert direction.mean().abs() < 0.3
    with pytest.raises(InputError, match="nothing to imitate"):
        ImitationObjective(model, [replace(episode, taken_counts=np.array([-1, -1]))])


def test_augmented_grasps_stay_on_the_target(dataset):
    torch.manual_seed(0)
    objective = ImitationObjective(
        DiffusionPolicyModel(DiffusionPolicyConfig()), read_demonstrations(dataset)
    )
    crops, plans = objective.sample_batch(200)
    center_and_fingers = plans.position[:, :1] + plans.heading[:, :1] * torch.tensor([0, -0.048, 0.048])
    height, mask = sample_crops(crops[:, -1], center_and_fingers[:, None])[
        plans.length[:, 0] == 0, :, 0
    ].unbind(1)
    assert (mask[:, 0] > 1).float().mean() > 0.8
    assert (height[:, 1:] < height[:, :1] - 0.1).float().mean() > 0.8


def test_augmented_pushes_move_the_target_in_their_direction(dataset):
    torch.manual_seed(0)
    objective = PlanningObjective(
        DecisionDiffuserModel(DecisionDiffuserConfig()), read_demonstrations(dataset)
    )
    states, _, sectors, _ = objective.sample_batch(200)
    displacement = (states[:, 1, :, SHIFT_CHANNEL] - states[:, 0, :, SHIFT_CHANNEL]).numpy() @ np.exp(
        1j * YAWS
    )
    in_push_frame = displacement * np.exp(-1j * YAWS[sectors])
    assert in_push_frame.real.sum() > 0.7 * np.abs(in_push_frame).sum()


def test_single_conditions_compose_with_and_and_not():
    """Plans end in one of four corners, and each is labeled with only one of its two sides."""
    torch.manual_seed(0)
    optimizer = AveragedAdamW(StatePlanner(2, 4, 2, 1, DenoiserConfig(widths=(32,))), learning_rate=5e-3)
    for update in range(300):
        corner, axis = torch.randint(2, (64, 2)), torch.randint(2, (64,))
        states = torch.stack([torch.zeros(64, 2), corner - 0.5], 1)
        conditions = torch.eye(4)[2 * axis + corner[range(64), axis]]
        optimizer.update(optimizer.network.compute_loss(states, conditions), update / 300)

    def compute_corner_fraction(weights, corner):
        sampler, generator = Sampler(temperature=0.5), torch.Generator().manual_seed(0)
        plans = optimizer.average.plan(
            torch.zeros(200, 1, 2), torch.eye(4), torch.tensor(weights), sampler, generator
        )
        return (plans[:, 1].sign() == torch.tensor(corner)).all(1).float().mean()

    assert compute_corner_fraction([0.0, 0, 0, 0], [1, 1]) < 0.5
    assert compute_corner_fraction([0, 1.5, 0, 1.5], [1, 1]) > 0.9
    assert compute_corner_fraction([0, 1.5, 0, -1.5], [1, -1]) > 0.9
