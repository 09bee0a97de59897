"""An arm from a model file: its inverse kinematics, motion, collisions and images."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from arm_models import write_cell
from blocks import create_block

from pushgrasp.cells.loading import load_cell
from pushgrasp.control.reachability import compute_reachable_mask
from pushgrasp.core.action import Action, ActionBatch
from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Fixture
from pushgrasp.core.errors import InputError
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.core.pose import compute_approach, compute_gripper_pose
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.contract import CHECKS
from pushgrasp.sim.rendering import render_frame
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.robot_model import RobotAppearance
from pushgrasp.sim.simulator import open_simulator

GRASP = Action("grasp", (0.5, 0.0, 0.025), 0.0)


@pytest.fixture(scope="module", params=[("arm.xml", 7), ("arm.urdf", 6)], ids=["mjcf-7", "urdf-6"])
def cell(request, tmp_path_factory):
    return load_cell(write_cell(tmp_path_factory.mktemp("arm"), *request.param), max_tilt=45)


def load_robot(cell):
    robot = Robot(open_simulator("mujoco", cell))
    robot.load(Scene("test", (create_block(x=0.5),)))
    return robot


def test_inverse_kinematics_is_exact_continuous_and_within_limits(cell):
    rng, kinematics, count = np.random.default_rng(0), Kinematics.from_cell(cell), 300
    approach = compute_approach(rng.uniform(0, 45, (count, 1)), rng.uniform(-np.pi, np.pi, (count, 1)))
    tips = (
        rng.uniform((0.3, -0.3, 0), (0.8, 0.3, 0.05), (count, 1, 3))
        - np.linspace(0.2, 0, 41)[:, None] * approach
    )
    yaws = rng.uniform(-np.pi / 2, np.pi / 2, (count, 1))
    joints, is_valid = kinematics.solve_reachable_joints(tips, yaws, approach)
    rows, (lower, upper) = is_valid.all(axis=1), np.transpose(cell.arm.limits)
    assert 0.5 < rows.mean() < 0.95
    poses = kinematics.compute_link_frames(joints[rows])[..., -1, :, :]
    poses[..., :3, 3] += kinematics.tool_length * poses[..., :3, 2]
    np.testing.assert_allclose(poses, compute_gripper_pose(tips, yaws, approach)[rows], atol=1e-6)
    assert ((joints[rows] >= lower) & (joints[rows] <= upper)).all()
    assert np.abs(np.diff(joints[rows], axis=1)).max() < 0.5


def test_joint_limit_makes_a_pose_unreachable(cell):
    limits = (*cell.arm.limits[:-4], (-1.2, 1.2), *cell.arm.limits[-3:])
    limited = replace(cell, arm=replace(cell.arm, limits=limits))
    actions = ActionBatch.from_actions([GRASP, Action("grasp", (0.76, 0.0, 0.025), 0.0)])
    assert compute_reachable_mask(actions, cell).tolist() == [True, True]
    assert compute_reachable_mask(actions, limited).tolist() == [False, True]


def test_simulator_passes_the_contract(cell):
    with contextlib.closing(open_simulator("mujoco", load_cell(cell, "rg2"))) as simulator:
        for check in CHECKS:
            check(simulator)


def test_recording_does_not_change_a_tilted_grasp(cell):
    action, executions = replace(GRASP, approach=tuple(compute_approach(20, np.pi / 2))), []
    for snapshots in (None, []):
        robot = load_robot(cell)
        robot.arm.recorded_snapshots = snapshots
        executions.append(robot.execute(action))
    assert executions[0].clean_lift
    assert np.array_equal(executions[0].motion.tip, executions[1].motion.tip)
    assert snapshots[0].joints.shape == (cell.arm.joint_count,)


def test_action_out_of_reach_is_a_fault(cell):
    action = Action("push", (0.75, 0.0, 0.02), 0.0, end=(0.85, 0.0, 0.02))
    assert load_robot(cell).execute(action).fault == "unreachable"


def test_link_on_a_fixture_fails_the_action(cell):
    """The beam is in the path of the forearm, which only the model's own geometry has there."""
    kinematics = Kinematics.from_cell(cell)
    forearm = kinematics.compute_link_frames(kinematics.solve_joints(GRASP.position, 0.0))[-4, :3, 3]
    for offset, is_hit in ((0.05, True), (0.09, False)):
        center = forearm + np.array([0, offset, 0])
        beam_cell = replace(cell, fixtures=(Fixture(center - 0.02, center + 0.02),))
        execution = load_robot(beam_cell).execute(GRASP)
        assert (execution.hit_fixture, execution.clean_lift) == (is_hit, not is_hit)
        assert compute_reachable_mask(ActionBatch.from_actions([GRASP]), beam_cell)[0] != is_hit


def test_images_show_the_models_meshes_or_else_its_bounds(cell, caplog):
    joints = Kinematics.from_cell(cell).solve_joints(GRASP.position, 0.0)
    camera = Camera.looking_at((0.3, -1.5, 0.4), (0.3, 0, 0.4), (0, 0, 1), 200, (160, 200))
    moved = replace(cell, arm=replace(cell.arm, path="absent.xml"))
    meshes, bounds = (
        render_frame(RobotAppearance(c).build_surfaces(joints, 0.1), camera) for c in (cell, moved)
    )
    is_red = (meshes.color[..., 0] > 100) & (meshes.color[..., 1] < 10)
    assert is_red.sum() > 800
    assert bounds.color[..., 1].min() > 10
    assert np.nanmedian(np.abs(meshes.depth - bounds.depth)[is_red]) < 0.003
    assert "absent.xml" in caplog.text


@pytest.mark.parametrize("backend", ["pybullet", "coppeliasim"])
def test_other_backends_support_only_ur_arms(cell, backend):
    with pytest.raises(InputError, match=f"the {backend} back end supports only the UR arms, got stick"):
        open_simulator(backend, cell)
