"""The vertical sampler: openings, removals, walls, occlusion and infeasibility reasons."""

from dataclasses import replace

import numpy as np
import pytest
from heightmaps import DEFAULT, blocks, compute_pixel_offsets
from hypothesis import given, settings
from hypothesis import strategies as st

from pushgrasp import Gripper, load_cell
from pushgrasp.agents.sampling.infeasibility import get_ungraspable_reason
from pushgrasp.agents.sampling.profiles import LEVEL_COUNT, build_profile, get_pixel_range, query_max
from pushgrasp.agents.sampling.projection import project_to_feasible_actions
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PUSH, REMOVE

TABLE, BIN = load_cell("table"), load_cell("bin")


def get_feasible_actions(grid, primitive):
    return grid.get_actions(np.flatnonzero(grid.feasible[primitive]) + primitive * grid.feasible[0].size)


@given(st.integers(0, 2**31), st.floats(-60, 0), st.floats(0, 60))
def test_profile_returns_the_maximum_of_any_rectangle(seed, first, last):
    image = np.random.default_rng(seed).integers(0, 250, (80, 80), np.uint8)
    profile = np.zeros((LEVEL_COUNT, 80), np.uint8)
    build_profile(image, 40.0, -5.0, 5.0, profile)
    rows, columns = slice(*get_pixel_range(40.0, -5.0, 5.0)), slice(*get_pixel_range(40.0, first, last))
    assert query_max(profile, 40.0, first, last) == image[rows, columns].max()


@settings(max_examples=10)
@given(st.integers(0, 2**31), st.sampled_from(["rg2", "rg2-110", "panda"]))
def test_no_gripper_part_collides_during_the_approach(seed, name):
    rng, gripper = np.random.default_rng(seed), load_cell(gripper=name).gripper
    others = rng.uniform((-0.09, -0.09, 0.02, 0.02, 0.01), (0.09, 0.09, 0.06, 0.06, 0.12), (4, 5))
    observation = blocks((0, 0, 0.04, 0.05, 0.05), *others)
    grid = ActionSpace(gripper, cell=TABLE, removals=True).grid(observation)
    positions = compute_pixel_offsets(DEFAULT) + DEFAULT.centre
    for index in rng.choice(np.flatnonzero(grid.feasible), 15):
        action = grid.get_action(index)
        yaw = action.yaw + np.pi / 2 * (action.primitive == "push")
        offsets = positions - action.position[:2]
        along, across = offsets @ (np.cos(yaw), np.sin(yaw)), offsets @ (-np.sin(yaw), np.cos(yaw))
        for box in gripper.compute_boxes(action.opening):
            under = (np.abs(along - box.x) < box.half_x - 0.001) & (np.abs(across) < box.half_y - 0.001)
            assert observation.height[under].max() < action.position[2] + box.bottom


def test_only_an_adjustable_gripper_narrows_to_reach_between_neighbors():
    observation = blocks(
        (0, 0, 0.02, 0.3, 0.025), (0.072, 0, 0.06, 0.3, 0.028), (-0.072, 0, 0.06, 0.3, 0.028)
    )
    assert not ActionSpace(Gripper(), cell=TABLE).grid(observation).feasible[GRASP, 0].any()
    grasps = get_feasible_actions(ActionSpace(Gripper(adjustable=True), cell=TABLE).grid(observation), GRASP)
    assert set(grasps.opening[grasps.yaw == 0]) == {0.045}


def test_bowl_is_grasped_by_its_rim_and_a_cylinder_of_its_size_is_too_wide():
    observation, radius = (
        blocks((0, 0, 0.01, 0.01, 0.0)),
        np.linalg.norm(compute_pixel_offsets(DEFAULT), axis=-1),
    )
    space, disc = ActionSpace(TABLE.gripper, cell=TABLE), radius < 0.08
    bowl = space.grid(replace(observation, height=disc * (0.004 + 0.05 * (radius > 0.074)), target=disc))
    assert get_ungraspable_reason(bowl) is None
    assert (
        np.linalg.norm(get_feasible_actions(bowl, GRASP).position[:, :2] - DEFAULT.centre, axis=1).min()
        > 0.04
    )
    assert "too wide" in get_ungraspable_reason(
        space.grid(replace(observation, height=disc * 0.054, target=disc))
    )


@pytest.mark.parametrize(
    ("height", "reason"), [(0.002, "too thin"), (0.3, "too tall"), (0.21, None), (0.006, None)]
)
def test_ungraspable_reason_matches_the_target(height, reason):
    grid = ActionSpace(Gripper()).grid(blocks((0, 0, 0.05, 0.05, height)))
    assert grid.feasible[GRASP].any() == (reason is None)
    assert get_ungraspable_reason(grid) is None if reason is None else reason in get_ungraspable_reason(grid)


@pytest.mark.parametrize(
    ("side", "height", "is_refused"), [(0.05, 0.3, False), (0.12, 0.05, False), (0.05, 0.002, True)]
)
def test_only_a_thin_target_is_refused_while_an_action_can_reorient_it(side, height, is_refused):
    grid = ActionSpace(Gripper()).grid(blocks((0, 0, side, side, height)))
    assert get_ungraspable_reason(grid) is not None
    assert (get_ungraspable_reason(grid, can_reorient=True) is not None) == is_refused


def test_removals_need_a_discard_position_and_exclude_target_and_walls():
    observation = blocks((0, 0.09, 0.05, 0.05, 0.03), (0.06, 0.09, 0.04, 0.04, 0.06))
    assert (
        len(ActionSpace(TABLE.gripper, cell=load_cell("paper"), removals=True).grid(observation).feasible)
        == 2
    )
    removals = get_feasible_actions(
        ActionSpace(BIN.gripper, cell=BIN, removals=True).grid(observation), REMOVE
    )
    assert np.abs(removals.position[:, :2] - DEFAULT.centre - (0.06, 0.09)).max() < 0.045


@pytest.mark.parametrize("cell", [BIN, None], ids=["known", "inferred"])
def test_nothing_is_pushed_into_a_wall(cell):
    observation = blocks((0, 0.105, 0.05, 0.05, 0.05), (0, 0.155, 0.42, 0.01, 0.12))
    pushes = get_feasible_actions(ActionSpace(BIN.gripper, cell=cell).grid(observation), PUSH)
    assert (np.abs(np.cos(pushes.yaw)) > 0.9).any()
    through = (np.abs(pushes.position[:, 0] - 0.5) < 0.03) & (pushes.position[:, 1] < 0.08)
    assert not (through & (np.sin(pushes.yaw) > 0.9)).any()


@pytest.mark.parametrize("is_multicolored", [True, False])
def test_a_long_low_surface_at_the_target_is_a_wall_only_if_it_is_of_one_color(is_multicolored):
    observation = blocks((0, 0, 0.05, 0.05, 0.05), (0, 0.05, 0.33, 0.05, 0.05), (0.05, 0, 0.05, 0.05, 0.05))
    x, y = np.moveaxis(compute_pixel_offsets(DEFAULT), -1, 0)
    observation.color[:] = 80 * np.eye(3, dtype=np.uint8)[(x // 0.055).astype(int) * is_multicolored % 3] + 60
    observation.color[(y < 0.025) & (x > 0.025)] = 255
    assert ActionSpace(Gripper()).grid(observation).local.walls.any() != is_multicolored


def test_nothing_is_pushed_off_the_table_and_no_finger_goes_past_its_edge():
    observation = blocks((0, 0, 0.05, 0.05, 0.05))
    observation.height[compute_pixel_offsets(DEFAULT)[..., 0] > 0.07] = np.nan
    pushes = get_feasible_actions(ActionSpace(Gripper()).grid(observation), PUSH)
    miss_distance = np.abs(
        np.cross(np.append(DEFAULT.centre, 0) - pushes.position, pushes.end - pushes.position)[:, 2]
    )
    assert np.cos(pushes.yaw[miss_distance < 0.002]).max() < 0.5


def test_no_finger_descends_outside_the_workspace():
    grasps = get_feasible_actions(ActionSpace(Gripper()).grid(blocks((0.21, 0, 0.05, 0.05, 0.05))), GRASP)
    outer = grasps.position[:, 0] + np.abs(np.cos(grasps.yaw)) * (0.0425 + 0.0114)
    assert len(grasps) and outer.max() < DEFAULT.x[1]


def test_a_finger_descends_outside_only_where_the_surround_is_free():
    observation, space = blocks((0.19, 0, 0.05, 0.3, 0.05)), ActionSpace(Gripper())
    surround = np.pad(observation.height, 25)
    assert space.grid(replace(observation, surround=surround)).feasible[GRASP, 0].any()
    for beyond in (np.nan, 0.1):
        surround[:, -25:] = beyond
        assert not space.grid(replace(observation, surround=surround)).feasible[GRASP, 0].any()


def test_finger_stays_above_the_camera_ray_in_an_occluded_region():
    observation, x = blocks((0, 0, 0.03, 0.2, 0.06)), compute_pixel_offsets(DEFAULT)[..., 0]
    observation.height[(x < -0.015) & (x > -0.075)] = np.nan
    grasps = get_feasible_actions(
        ActionSpace(TABLE.gripper, cell=load_cell("one-camera")).grid(observation), GRASP
    )
    across = (np.abs(np.sin(grasps.yaw)) < 0.01) & (np.abs(grasps.position[:, 1]) < 0.05)
    behind = 0.485 - (grasps.position[:, 0] - grasps.opening / 2)
    assert across.any() and (grasps.position[:, 2] > 0.06 - behind)[across].all()


def test_projected_actions_match_the_grid():
    space = ActionSpace(TABLE.gripper, cell=TABLE)
    grid = space.grid(blocks((0, 0, 0.04, 0.06, 0.05), (0.07, 0, 0.05, 0.05, 0.02)))
    for primitive in (PUSH, GRASP):
        on_grid = get_feasible_actions(grid, primitive)
        level = np.flatnonzero(on_grid.yaw == 0)[::7]
        arguments = (
            on_grid.primitive[level],
            on_grid.position[level, :2],
            on_grid.yaw[level],
            np.full(len(level), 0.1),
        )
        projected, is_feasible = project_to_feasible_actions(space, grid.local, DEFAULT, *arguments)
        assert is_feasible.all()
        np.testing.assert_allclose(projected.position, on_grid.position[level], atol=1e-9)
