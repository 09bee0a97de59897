from dataclasses import replace

import numpy as np
import pytest
from heightmaps import DEFAULT, blocks
from hypothesis import given, settings
from hypothesis import strategies as st

from pushgrasp import load_cell, load_policy
from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.sampling.config import GeometryConfig, TiltConfig
from pushgrasp.agents.sampling.rotations import rotate_image, rotate_packed_image
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PUSH, REMOVE
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.scenes.suites import Limits
from pushgrasp.sim.simulator import open_simulator

TOTE = load_cell("tote")
ENCLOSED = blocks((0, 0, 0.05, 0.05, 0.05), (0, 0, 0.14, 0.14, 0.045))


@settings(max_examples=8)
@given(st.integers(0, 2**31))
def test_no_gripper_part_collides_during_a_tilted_approach(seed):
    rng = np.random.default_rng(seed)
    others = rng.uniform((-0.09, -0.09, 0.02, 0.02, 0.01), (0.09, 0.09, 0.06, 0.06, 0.09), (3, 5))
    observation = blocks((0, 0, 0.04, 0.05, 0.05), *others)
    geometry = GeometryConfig(tilt=TiltConfig(pushes=True))
    space = ActionSpace(TOTE.gripper, cell=load_cell("table"), removals=True, geometry=geometry, max_tilt=45)
    grids = space.sample_tilted_grids(space.grid(observation))
    assert grids
    for grid in grids:
        action = grid.actions[rng.integers(len(grid.actions))]
        assert min(abs(action.tilt - angle) for angle in geometry.tilt.angles) < 1e-6
        for box in TOTE.gripper.compute_boxes(action.opening):
            # The tolerance of 3 mm covers the two nearest-neighbor resamplings.
            low = (box.x - box.half_x + 0.003, 0.003 - box.half_y, -box.top - 0.1)
            high = (box.x + box.half_x - 0.003, box.half_y - 0.003, -box.bottom - 0.001)
            points = rng.uniform(low, high, (500, 3)) @ action.pose[:3, :3].T + action.position
            points = points[DEFAULT.contains(points[:, :2], margin=0.002)]
            assert (points[:, 2] > observation.height[tuple(DEFAULT.to_cell(points[:, :2]).T)]).all()


@pytest.mark.parametrize("max_tilt", [0, 10, 45])
def test_policy_respects_max_tilt(max_tilt):
    policy = load_policy(cell="tote", max_tilt=max_tilt)
    actions = policy.evaluate_state(ENCLOSED, policy.history).candidates.actions
    tilts = np.degrees(np.arccos(-actions.approach[:, 2]))
    assert tilts.max() <= max_tilt + 1e-6
    assert (tilts.max() > 0) == (max_tilt > 0)


def test_policy_without_a_cell_or_max_tilt_stays_vertical():
    assert load_policy().space.max_tilt == 0


def test_cube_at_a_wall_of_the_tote_is_lifted_with_a_tilted_grasp():
    cube = Body(BLOCKS["cube"], np.array([0.5, 0.133, 0.015, 0, 0, 0, 1]), scale=np.full(3, 0.6))
    task, policy = Task(open_simulator("mujoco", TOTE), SensorConfig("exact")), load_policy(cell=TOTE)
    observation = task.reset(Scene("wall", (cube,), 0), Limits(4), np.random.default_rng(0))
    while (step := task.execute(policy.act(observation))).outcome is None:
        observation = task.observe()
    assert step.outcome == "success"
    assert step.action.tilt > 0


def test_occluded_target_has_only_tilted_removals_at_every_azimuth():
    observation = blocks((0, 0, 0.04, 0.04, 0.05))
    observation = replace(observation, target=np.zeros_like(observation.target))
    space = ActionSpace(TOTE.gripper, cell=load_cell("table"), removals=True, max_tilt=45)
    grids = space.sample_tilted_grids(space.grid(observation))
    assert len(grids) == space.geometry.tilt.azimuth_count
    for grid in grids:
        assert (grid.actions.primitive == REMOVE).all()
        assert grid.actions[0].tilt == pytest.approx(30)


def test_keep_best_per_grid_keeps_the_top_logits_of_each_grid_and_primitive():
    grid, rng = ActionSpace(TOTE.gripper).grid(blocks((0, 0, 0.04, 0.04, 0.05))), np.random.default_rng(0)
    batches = [
        ScoredCandidates.create(grid, grid.actions, rng.normal(size=len(grid.actions))) for _ in range(2)
    ]
    kept = ScoredCandidates.concatenate(batches).keep_best_per_grid(3)
    for index, batch in enumerate(batches):
        for primitive in (PUSH, GRASP):
            expected = np.sort(batch.logits[batch.actions.primitive == primitive])[-3:]
            actual = kept.logits[(kept.grid_indices == index) & (kept.actions.primitive == primitive)]
            np.testing.assert_array_equal(np.sort(actual), expected)


@pytest.mark.parametrize("size", [20, 48])
def test_rotate_packed_image_matches_rotate_image(size):
    image = np.random.default_rng(0).integers(256, size=(40, 40, 4), dtype=np.uint8)
    np.testing.assert_array_equal(rotate_packed_image(image, size), rotate_image(image, size))
