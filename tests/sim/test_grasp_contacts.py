"""The ray-cast contact features, against blocks whose geometry is known."""

from dataclasses import replace

import numpy as np
import pytest
from blocks import create_block
from scipy.spatial.transform import Rotation

from pushgrasp import Action, Gripper
from pushgrasp.core.action import ActionBatch
from pushgrasp.core.cell import Fixture
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.grasp_contacts import CONTACT_FEATURE_COUNT, GraspContacts

WIDTH_SCALE, OFFSET_SCALE, CLEARANCE_SCALE, LEVER_SCALE = 30, 50, 500, 40


def measure_grasp(bodies, x=0.5, y=0.0, z=0.01, yaw=0.0, primitive="grasp", fixtures=(), surface_error=0.0):
    scene = Scene("test", tuple(bodies), fixtures=fixtures)
    actions = ActionBatch.from_actions([Action(primitive, (x, y, z), yaw)])
    features = GraspContacts(scene, scene.poses, 0).compute_named_features(actions, Gripper(), surface_error)
    assert len(features) == CONTACT_FEATURE_COUNT
    return {name: float(values[0]) for name, values in features.items()}


@pytest.mark.parametrize("seed", range(8))
def test_width_offset_and_lever_arm_match_a_rotated_bar(seed):
    rng = np.random.default_rng(seed)
    width, offset, lever_arm, yaw = rng.uniform((0.02, -0.01, -0.04, 0), (0.06, 0.01, 0.04, 2 * np.pi))
    rotation, bar = Rotation.from_euler("z", yaw), create_block((width, 0.12, 0.04))
    bar = replace(bar, pose=np.append(bar.pose[:3], rotation.as_quat()))
    x, y, _ = rotation.apply((offset, lever_arm, 0))
    features = measure_grasp([bar], 0.5 + x, y, yaw=yaw)
    assert features["width"] / WIDTH_SCALE == pytest.approx(width, abs=1e-4)
    assert features["center_offset"] / OFFSET_SCALE == pytest.approx(2 * abs(offset), abs=1e-4)
    assert features["lever_arm"] / LEVER_SCALE == pytest.approx(abs(lever_arm), abs=1e-4)
    assert max(features["skew"], features["wedge"], abs(features["max_slope"])) < 1e-3
    assert features["is_goal"] == features["is_one_object"] == 1


def test_misaligned_grasp_has_skew_and_a_smaller_friction_margin():
    aligned, skewed = (measure_grasp([create_block()], yaw=yaw) for yaw in (0.0, 0.3))
    assert skewed["skew"] == pytest.approx(4 * np.sin(0.3), abs=1e-3)
    assert skewed["min_friction_margin"] < aligned["min_friction_margin"]


def test_grasp_above_the_object_is_empty():
    assert measure_grasp([create_block()], z=0.06)["is_empty"] == 1


def test_two_objects_between_the_fingers_are_no_goal():
    pair = [create_block((0.03, 0.05, 0.05), x) for x in (0.484, 0.516)]
    features = measure_grasp(pair)
    assert features["is_one_object"] == features["is_goal"] == 0


def test_target_is_no_goal_of_a_removal():
    assert measure_grasp([create_block()], primitive="remove")["is_goal"] == 0


def test_wall_and_surface_error_reduce_the_outer_clearance():
    finger_x = 0.5 + Gripper().opening / 2 + Gripper().finger_thickness
    wall = (Fixture((finger_x + 0.002, -0.1, 0), (finger_x + 0.02, 0.1, 0.1)),)
    clearances = [
        measure_grasp([create_block()], fixtures=wall, surface_error=error)["outer_clearance"]
        for error in (0.0, 0.003)
    ]
    assert np.divide(clearances, CLEARANCE_SCALE) == pytest.approx([0.002, -0.001], abs=1e-4)


def test_only_the_lower_block_of_a_stack_is_loaded():
    stack = [create_block((0.05, 0.05, 0.1)), create_block((0.06, 0.06, 0.05), bottom=0.1, mass=0.2)]
    assert measure_grasp(stack)["load"] == pytest.approx(np.log1p(10 * 0.2))
    assert measure_grasp(stack, z=0.12, primitive="remove")["load"] == 0
