"""A fully convolutional network learns to grasp from the rewards of the Gymnasium environment.

It predicts each pixel's success probability in eight rotations of the heightmap, without the environment's
action mask. Train it with `python examples/fcn_grasper.py`. Then, in the same working directory, use it as
`--agent examples.fcn_grasper:Grasper`.
"""

import sys
from pathlib import Path

import cv2
import gymnasium
import numpy as np
import torch
import tyro
from safetensors.torch import load_file, save_file
from torch import nn

import pushgrasp

WEIGHTS_PATH = Path("runs/fcn.safetensors")
RESOLUTION = 0.004  # meters per pixel, as in the environment
GRASP, ANGLES = 1, np.arange(8) * np.pi / 8  # a rotation by 180° gives the same grasp
RECEPTIVE_FIELD, SEARCH_SIZE = 31, 25  # side lengths in pixels: one output's input, and the searched area
WARMUP_GRASPS, EPSILON, BATCH_SIZE, REPORT_INTERVAL = 200, 0.1, 32, 200


def build_network() -> nn.Module:
    layers = []
    for input_channels, dilation in ((2, 1), (16, 2), (16, 4), (16, 8)):
        layers += [nn.Conv2d(input_channels, 16, 3, dilation=dilation), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(16, 1, 1))


def compute_crop_transform(center: np.ndarray, angle: float, size: int) -> np.ndarray:
    """Return the (2, 3) affine map from (column, row) in a crop rotated by `angle` to that in the image."""
    rotation_matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.column_stack([rotation_matrix, center - rotation_matrix @ np.full(2, size // 2)])


def extract_crop(image: np.ndarray, center: np.ndarray, angle: float, size: int) -> torch.Tensor:
    """Return a (2, size, size) crop of `image`, shape (H, W, 2): height in millimeters, mask in [0, 255]."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    rotated = cv2.warpAffine(
        image / (40.0, 255.0), compute_crop_transform(center, angle, size), (size, size), flags=flags
    )
    return torch.from_numpy(rotated).float().permute(2, 0, 1)


@torch.no_grad()
def select_grasp(
    network: nn.Module, image: np.ndarray, rng: np.random.Generator | None
) -> tuple[int, np.ndarray]:
    """Return the rotation and (column, row) of the best grasp on the target, or with `rng` a random one."""
    center = np.argwhere(image[..., 1] == image[..., 1].max()).mean(axis=0)[::-1]
    crops = torch.stack(
        [extract_crop(image, center, angle, RECEPTIVE_FIELD + SEARCH_SIZE - 1) for angle in ANGLES]
    )
    on_target = (
        crops[
            :,
            1,
            RECEPTIVE_FIELD // 2 : -(RECEPTIVE_FIELD // 2),
            RECEPTIVE_FIELD // 2 : -(RECEPTIVE_FIELD // 2),
        ].numpy()
        > 0.5
    )
    scores = rng.random(on_target.shape) if rng else network(crops)[:, 0].numpy()
    rotation, row, column = np.unravel_index((scores + 1e3 * on_target).argmax(), scores.shape)
    pixel = compute_crop_transform(center, ANGLES[rotation], SEARCH_SIZE) @ (column, row, 1)
    return int(rotation), np.rint(pixel).astype(int).clip(0, np.array(image.shape[1::-1]) - 1)


def train(grasps: int = 1200, seed: int = 0) -> None:
    """Train on GRASPS attempts, each on a newly generated object, and save the weights."""
    if WEIGHTS_PATH.exists():
        sys.exit(f"{WEIGHTS_PATH} already exists: move it to train again")
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), build_network()
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    env = gymnasium.make("pushgrasp/PushGrasp-v0", suite="lone", max_actions=1)
    patches, rewards = torch.zeros(grasps, 2, RECEPTIVE_FIELD, RECEPTIVE_FIELD), torch.zeros(grasps)
    for step in range(grasps):
        image = env.reset(seed=None if step else seed)[0][..., 3:]
        is_exploring = step < WARMUP_GRASPS or rng.random() < EPSILON
        rotation, pixel = select_grasp(network, image, rng if is_exploring else None)
        action = np.ravel_multi_index((GRASP, rotation, *pixel[::-1]), env.unwrapped.action_shape)
        patches[step], rewards[step] = (
            extract_crop(image, pixel, ANGLES[rotation], RECEPTIVE_FIELD),
            env.step(action)[1],
        )

        # Only the executed pixel has a label. The gripper is symmetric, so flipping preserves the label.
        batch = rng.integers(step + 1, size=BATCH_SIZE)
        mirrored = patches[batch].flip([axis for axis in (2, 3) if rng.random() < 0.5])
        loss = nn.functional.binary_cross_entropy_with_logits(network(mirrored).flatten(), rewards[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (step + 1) % REPORT_INTERVAL == 0:
            success_rate = rewards[step + 1 - REPORT_INTERVAL : step + 1].mean()
            print(f"{step + 1:5} grasps: {success_rate:.0%} lifted", flush=True)
    env.close()
    WEIGHTS_PATH.parent.mkdir(exist_ok=True)
    save_file(network.state_dict(), WEIGHTS_PATH)


class Grasper(pushgrasp.Policy):
    """A policy that runs the trained network on an observation in the environment's format."""

    def __init__(self) -> None:
        self.network = build_network()
        self.network.load_state_dict(load_file(WEIGHTS_PATH))

    def reset(self, seed: int = 0) -> None:
        self.rng = None

    def decide(self, view: pushgrasp.Observation) -> pushgrasp.Decision:
        if not view.target.any():
            raise pushgrasp.NoActionError("the target is hidden")
        grid = pushgrasp.Workspace(view.workspace.x, view.workspace.y, RESOLUTION)
        layers = np.dstack([1000 * np.nan_to_num(view.height), 255.0 * view.target])
        image = cv2.resize(layers, grid.shape[::-1], interpolation=cv2.INTER_AREA)
        rotation, (column, row) = select_grasp(self.network, image, self.rng)
        # In training, the environment computed the height. Here it is 4 cm below the surface.
        z = np.clip(image[row, column, 0] / 1000 - 0.04, 0.003, 0.2)
        action = pushgrasp.Action("grasp", (*grid.to_world((row, column)), z), ANGLES[rotation])
        return pushgrasp.Decision(action)


class Untrained(Grasper):
    """A baseline that grasps at a random pixel of the target, as the warm-up phase of training does."""

    def __init__(self) -> None:
        self.network = build_network()

    def reset(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(train)
