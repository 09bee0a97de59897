"""The inputs of the grasp refiner."""

import numpy as np
from heightmaps import blocks

from pushgrasp import Gripper, Observation
from pushgrasp.agents.sampling.grasps import FEATURE_INDEX
from pushgrasp.agents.sampling.patches import (
    compute_refiner_inputs,
    find_block_maxima,
    get_mirror_permutations,
)
from pushgrasp.agents.sampling.space import ActionSpace

BOXES = (0, 0, 0.04, 0.06, 0.05), (0.004, 0.06, 0.03, 0.04, 0.08)
SPACE = ActionSpace(Gripper(), pushes=False)


def compute_patch(observation, x, y):
    """Return the height patches of the grasp along x that is nearest to the offset (x, y)."""
    grid = SPACE.grid(observation)
    offsets = grid.actions.position[:, :2] - observation.workspace.centre - (x, y)
    index = np.argmin(np.hypot(*offsets.T) + grid.actions.yaw)
    return compute_refiner_inputs(grid, np.array([index]))[0]


def test_mirror_permutations_match_mirrored_heightmaps():
    observation = blocks(*BOXES)
    inputs, patch = compute_patch(observation, 0.002, 0.006), slice(len(FEATURE_INDEX), None)
    for order, (x_sign, y_sign) in zip(
        get_mirror_permutations(), [(1, 1), (-1, -1), (1, -1), (-1, 1)], strict=True
    ):
        images = (observation.height, observation.color, observation.target)
        mirrored = Observation(observation.workspace, *(image[::y_sign, ::x_sign].copy() for image in images))
        expected = compute_patch(mirrored, 0.002 * x_sign, 0.006 * y_sign)
        np.testing.assert_allclose(inputs[order][patch], expected[patch], atol=0.03)
    assert np.abs(inputs[get_mirror_permutations()[2]] - inputs).max() > 1


def test_block_maxima_are_the_best_of_nearby_grasps():
    grid = SPACE.grid(blocks(*BOXES))
    logits = np.random.default_rng(0).random(len(grid.grasp_features), np.float32)
    maxima, actions = find_block_maxima(grid, logits), grid.actions
    assert (logits[maxima] >= logits).all()
    assert (maxima[maxima] == maxima).all()
    assert (actions.yaw[maxima] == actions.yaw).all()
    assert np.linalg.norm((actions.position[maxima] - actions.position)[:, :2], axis=1).max() < 0.015
    assert 1 < len(np.unique(maxima)) < len(logits) / 3
