"""The agreement of the planar model with the simulator."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pushgrasp import Action, Gripper, Workspace
from pushgrasp.agents.sampling.rotations import CropConfig
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PUSH, ActionBatch
from pushgrasp.core.gripper import GRIPPERS
from pushgrasp.scenes.generators import packed
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.scenes.suites import Limits, SeedStream
from pushgrasp.sim.planar.push_values import evaluate_pushes
from pushgrasp.sim.planar.scene_footprints import apply_planar_poses, compute_scene_footprints
from pushgrasp.sim.planar.segment_footprints import compute_segment_footprints
from pushgrasp.sim.planar.sliding import compute_pusher_sizes, simulate_push
from pushgrasp.training.affordance.surrogate import GRASPABLE_VALUE


def create_cube_scene(*positions):
    bodies = (Body(BLOCKS["cube"], np.array([x, y, 0.025, 0, 0, 0, 1])) for x, y in positions)
    return Scene("cubes", tuple(bodies), target=0)


def push_scene(scene, start, yaw, stroke=0.1, gripper=GRIPPERS["rg2"]):
    footprints = compute_scene_footprints(scene, scene.poses)
    _, positions = simulate_push(
        footprints, np.array(start), yaw, compute_pusher_sizes(gripper), np.array([stroke])
    )
    return apply_planar_poses(scene.poses, footprints, positions[0])


def test_push_moves_a_row_and_not_a_distant_cube():
    scene = create_cube_scene((0.5, 0), (0.551, 0), (0.5, 0.1))
    moved = push_scene(scene, (0.455, 0, 0.005), 0.0) - scene.poses
    np.testing.assert_allclose(moved[:, :2], [(0.09, 0), (0.089, 0), (0, 0)], atol=0.002)


def test_a_push_above_an_object_misses_it_and_a_stack_is_not_modelled():
    scene = create_cube_scene((0.5, 0))
    np.testing.assert_allclose(push_scene(scene, (0.455, 0, 0.06), 0.0), scene.poses)
    assert compute_scene_footprints(scene, np.add(scene.poses, (0, 0, 0.05, 0, 0, 0, 0))) is None


def test_the_knuckles_push_what_is_tall_enough_to_meet_them():
    scene = create_cube_scene((0.5, 0))
    for height, gripper, moves in ((0.005, "rg2", True), (0.025, "rg2", False), (0.005, None, False)):
        after = push_scene(scene, (0.45, 0.042, height), 0.0, gripper=GRIPPERS.get(gripper, Gripper()))
        assert (after[0, 0] > 0.505) == moves


def test_grasp_clearance_accounts_for_the_knuckle_and_any_opening_of_an_adjustable_gripper():
    scene = create_cube_scene(*((0.5 + 0.079 * i, 0.079 * j) for i in (0, -1, 1) for j in (0, -1, 1)))
    distant_push = ActionBatch.from_actions([Action("push", (0.3, 0.2, 0.005), 0.0, (0.31, 0.2, 0.005))])

    def compute_value(neighbor_height, **sizes):
        footprints = compute_scene_footprints(scene, scene.poses)
        footprints = footprints._replace(
            part_heights=np.where(footprints.object_indices == 0, 0.05, neighbor_height)
        )
        return evaluate_pushes(
            footprints, 0, distant_push, Gripper(knuckle_thickness=0.024, **sizes), Workspace()
        )[0][0]

    assert compute_value(0.05, opening=0.068) > 0.8 > 0.55 > compute_value(0.07, opening=0.068)
    assert compute_value(0.05, opening=0.13, adjustable=True) > 0.8 > 0.55 > compute_value(0.05, opening=0.13)


@given(st.floats(-3, 3), st.floats(-0.02, 0.02))
def test_outcome_rotates_with_the_scene(angle, lateral_offset):
    scene, origin = create_cube_scene((0.05, 0), (0.101, 0.02)), np.zeros(2)
    expected = scene.with_poses(
        push_scene(scene, (0, lateral_offset, 0.005), 0.0, 0.05)
    ).rotate_and_translate(angle, origin, origin)
    start = (-lateral_offset * np.sin(angle), lateral_offset * np.cos(angle), 0.005)
    actual = push_scene(scene.rotate_and_translate(angle, origin, origin), start, angle, 0.05)
    np.testing.assert_allclose(actual[:, :2], expected.poses[:, :2], atol=0.002)


@pytest.mark.parametrize(
    ("center_x", "start", "low", "high"),
    [(0.5, (0.41, 0), 0.9, 1), (0.5, (0.3, 0.15), 0.2, 0.5), (0.67, (0.58, 0), 0, 0)],
    ids=["freed", "untouched", "pushed out"],
)
def test_push_labels(center_x, start, low, high):
    scene = create_cube_scene(
        *((center_x + x, y) for x, y in [(0, 0), (-0.051, 0), (0.051, 0), (0, 0.051), (0, -0.051)])
    )
    push = Action("push", (*start, 0.005), 0.0, (start[0] + 0.1, start[1], 0.005))
    footprints = compute_scene_footprints(scene, scene.poses)
    (value,), _ = evaluate_pushes(footprints, 0, ActionBatch.from_actions([push]), Gripper(), Workspace())
    assert low <= value <= high


def test_the_best_surrogate_push_frees_the_target_in_the_simulator(exact_task):
    space, is_graspable = ActionSpace(GRIPPERS["rg2"], CropConfig()), []
    for seed in range(30):
        rng = SeedStream.VALIDATION.create_rng(seed)
        grid = space.grid(exact_task.reset(packed(rng), Limits(5), rng))
        footprints = compute_scene_footprints(exact_task.robot.scene, exact_task.robot.poses)
        if footprints is None or grid.feasible[GRASP].any() or not grid.feasible[PUSH].any():
            continue
        pushes = grid.get_actions(rng.choice(np.flatnonzero(grid.feasible[PUSH]), 200))
        values, _ = evaluate_pushes(footprints, 0, pushes, space.gripper, Workspace())
        if values.max() > GRASPABLE_VALUE:
            exact_task.execute(pushes[values.argmax()])
            is_graspable.append(space.grid(exact_task.observe()).feasible[GRASP].any())
    assert len(is_graspable) >= 15
    assert np.mean(is_graspable) >= 0.75


def test_concave_segment_is_decomposed_into_convex_parts():
    labels = np.zeros((60, 60), np.uint8)
    labels[10:35, 5:55], labels[10:25, 20:40], labels[12:24, 22:38] = 2, 0, 1
    footprints = compute_segment_footprints(labels, 0.05 * (labels > 0), np.zeros(2), 0.002)
    areas = [
        cv2.contourArea(np.float32(500 * part[:count])) for part, count in zip(*footprints[:2], strict=True)
    ]
    assert (footprints.object_indices == 0).sum() == 1 < (footprints.object_indices == 1).sum()
    assert sum(areas[1:]) == pytest.approx((labels == 2).sum(), rel=0.15)
    np.testing.assert_allclose(footprints.centers[0], (0.059, 0.035))
