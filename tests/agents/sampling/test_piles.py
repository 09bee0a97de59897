"""Sampling in a saved frame of a full bin, where heights count from the pile's base."""

import numpy as np
import pytest

from pushgrasp.agents.sampling.grasps import FEATURE_INDEX
from pushgrasp.agents.sampling.obstacles import remove_wall_fragments
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.gripper import find_gripper
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace

SPACE = ActionSpace(find_gripper("rg2-110"))


def sample_pile(base, neighbor_height=0.0):
    """Return the grid of a 30 mm cube and a neighbor on a level pile, with heights in meters."""
    workspace = Workspace()
    height = np.full(workspace.shape, base, np.float32)
    target = np.zeros(workspace.shape, bool)
    target[104:120, 104:120] = True
    height[target] += 0.03
    height[100:125, 145:165] += neighbor_height
    color = np.random.default_rng(0).integers(0, 256, (14, 14, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    return SPACE.grid(
        Observation(workspace, height, color, target, height_bound=np.full_like(height, np.inf))
    )


@pytest.mark.parametrize("base", [0.0, 0.08])
@pytest.mark.parametrize(("neighbor_height", "expected"), [(0.07, False), (0.14, True)])
def test_topple_risk_depends_on_the_height_above_the_pile(base, neighbor_height, expected):
    assert sample_pile(base, neighbor_height).has_topple_risk == expected


def test_tip_height_feature_counts_from_the_pile_base():
    low, high = sample_pile(0.04), sample_pile(0.09)
    assert len(low.grasp_features) > 0
    column = FEATURE_INDEX["tip_height"]
    assert high.grasp_features[:, column] == pytest.approx(low.grasp_features[:, column], abs=1e-5)


@pytest.mark.parametrize(
    ("region", "expected"),
    [(np.s_[:, 10:16], False), (np.s_[20:40, 10:30], True), (np.s_[20:23, 20:23], True)],
    ids=["sloping-side", "box-at-the-wall", "free-standing-rod"],
)
def test_only_thin_parts_of_a_wall_are_fragments(region, expected):
    walls = np.zeros((64, 64), np.uint8)
    walls[:, :10] = 1
    is_tall = walls > 0
    is_tall[region] = True
    assert remove_wall_fragments(is_tall, walls).any() == expected
