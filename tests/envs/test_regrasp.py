"""The decision to regrasp an item, and the choice of its staging position."""

import numpy as np
import pytest

from pushgrasp.core.action import Action
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.envs.grasp_evidence import has_target_left
from pushgrasp.envs.regrasp import MIN_CLEARANCE, find_staging_offset, needs_regrasp

WORKSPACE = Workspace()
ITEM = (np.s_[102:122, 82:142], 0.03)
"""A bar of 120 mm along x at the center of the workspace, and its height."""


def create_observation(*boxes, target=None):
    """Return the heightmap of `boxes`, each a region and a height, of which `target` is masked."""
    height, mask = np.zeros(WORKSPACE.shape), np.zeros(WORKSPACE.shape, bool)
    for box in sorted(boxes, key=lambda box: box[1]):
        height[box[0]], mask[box[0]] = box[1], box is target
    return Observation(WORKSPACE, height, np.zeros((*height.shape, 3), np.uint8), mask)


@pytest.mark.parametrize(
    ("other", "grasp_x", "expected"),
    [
        ((np.s_[130:150, 90:110], 0.05), 0.5, False),
        ((np.s_[130:150, 90:110], 0.05), 0.54, True),
        ((np.s_[100:130, 90:110], 0.01), 0.5, True),
        ((np.s_[100:130, 135:150], 0.05), 0.5, True),
    ],
    ids=["free", "held at one end", "on another object", "partly covered"],
)
def test_only_a_free_item_that_is_held_at_its_center_needs_no_regrasp(other, grasp_x, expected):
    before, after = create_observation(ITEM, other, target=ITEM), create_observation(other)
    assert needs_regrasp(before, after, Action("grasp", (grasp_x, 0, 0.01), np.pi / 2), 0.0) == expected


@pytest.mark.parametrize("seed", range(10))
def test_staged_item_is_in_the_workspace_and_clear_of_other_objects(seed):
    corners = np.random.default_rng(seed).integers(0, 190, (8, 2))
    after = create_observation(
        *[(np.s_[row : row + 30, column : column + 30], 0.04) for row, column in corners]
    )
    before = create_observation(ITEM, target=ITEM)
    staged = WORKSPACE.to_world(np.argwhere(before.target)) + find_staging_offset(before, after, 0.0)
    obstacles = WORKSPACE.to_world(np.argwhere(after.height > 0))
    assert WORKSPACE.contains(staged).all()
    assert np.linalg.norm(staged[::7, None] - obstacles[::3], axis=-1).min() > MIN_CLEARANCE / 2


def test_full_workspace_has_no_staging_position():
    after = create_observation((np.s_[10:-10, 10:-10], 0.04))
    assert find_staging_offset(create_observation(ITEM, target=ITEM), after, 0.0) is None


def test_similar_neighbor_that_is_masked_after_the_lift_is_not_the_target():
    neighbor = (np.s_[130:150, 82:142], 0.03)
    before = create_observation(ITEM, neighbor, target=ITEM)
    assert has_target_left(before, create_observation(neighbor, target=neighbor))
    assert not has_target_left(
        create_observation(ITEM, target=ITEM), create_observation(neighbor, target=neighbor)
    )
