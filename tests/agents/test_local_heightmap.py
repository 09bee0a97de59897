from dataclasses import replace

import numpy as np
import pytest

from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import MAX_HEIGHT_MM, compute_movable_height
from pushgrasp.core.cell import Cell, Fixture, create_bin_walls
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace

BIN_WALLS = create_bin_walls((0.35, -0.15), (0.65, 0.15), 0.1)
TARGET = np.s_[102:122, 102:122]


def create_observation(floor_z=0.0):
    """Return a 40 mm cube at (0.5, 0), on a floor at `floor_z` that fills the bin."""
    height, target = np.zeros((224, 224), np.float32), np.zeros((224, 224), bool)
    height[37:187, 37:187] = floor_z
    height[TARGET], target[TARGET] = floor_z + 0.04, True
    return Observation(Workspace(), height, np.zeros((224, 224, 3), np.uint8), target)


def crop_heightmap(observation, *fixtures):
    cell = replace(Cell(), fixtures=fixtures)
    return LocalHeightmap.from_observation(observation, observation.target, np.array([0.5, 0.0]), 224, cell)


@pytest.mark.parametrize("floor_z", [0.003, 0.02, 0.06])
def test_floor_fixture_is_not_a_wall(floor_z):
    observation = create_observation(floor_z)
    local = crop_heightmap(observation, *BIN_WALLS, Fixture((0.35, -0.15, 0), (0.65, 0.15, floor_z)))
    assert local.floor_height_mm == round(1000 * floor_z)
    assert np.array_equal(local.walls, crop_heightmap(observation, *BIN_WALLS).walls)
    assert local.walls[112, 34] == 1


def test_unobserved_floor_stays_unobserved_and_bounds_the_height():
    observation = create_observation(0.02)
    observation.height[60:70, 60:70] = np.nan
    local = crop_heightmap(observation, Fixture((0.35, -0.15, 0), (0.65, 0.15, 0.02)))
    assert local.unobserved_mask[65, 65] == 1
    assert local.max_height_mm[60:70, 60:70].min() >= 20


def test_platform_beside_the_target_is_a_wall():
    local = crop_heightmap(create_observation(), Fixture((0.55, -0.15, 0), (0.7, 0.15, 0.02)))
    assert (local.floor_height_mm, local.walls[112, 160], local.max_height_mm[112, 160]) == (0, 1, 20)


@pytest.mark.parametrize(
    "fixture", [Fixture((-1, -1, 1.5), (1, 1, 1.55)), Fixture((0.48, -0.6, 1.05), (0.52, 0.6, 1.09))]
)
def test_overhead_fixture_does_not_obstruct(fixture):
    observation = create_observation()
    local = crop_heightmap(observation, fixture)
    assert not local.walls.any()
    assert np.array_equal(local.max_height_mm, crop_heightmap(observation).max_height_mm)
    assert np.array_equal(compute_movable_height(observation, (fixture,)), observation.height)


def test_beam_at_the_height_of_the_gripper_obstructs_its_footprint():
    local = crop_heightmap(create_observation(), Fixture((0.47, -0.6, 0.35), (0.53, 0.6, 0.39)))
    assert (local.floor_height_mm, local.walls[112, 112], local.max_height_mm[112, 112]) == (
        0,
        1,
        MAX_HEIGHT_MM,
    )
    assert local.max_height_mm[112, 140] == 0


def test_pile_in_a_bin_is_movable_without_a_cell():
    observation = replace(create_observation(), height_bound=np.full((224, 224), np.inf))
    observation.height[:] = 0.08 + 0.04 * observation.target
    observation.color[:] = np.random.default_rng(0).integers(0, 255, (7, 7, 3)).repeat(32, 0).repeat(32, 1)
    observation.height[:, 200:206] = 0.22
    local = LocalHeightmap.from_observation(
        observation, observation.target, np.array([0.5, 0.0]), 224, None, 0.12
    )
    assert local.walls[:, 200:206].all()
    assert not local.walls[:, :190].any()


def test_movable_height_excludes_the_floor_and_keeps_its_objects():
    observation = create_observation(0.02)
    height = compute_movable_height(observation, (Fixture((0.35, -0.15, 0), (0.65, 0.15, 0.02)),))
    assert np.array_equal(height > 0, observation.target)
