"""The requirements on every back end, as checks that `pushgrasp doctor` and the tests run."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pushgrasp.core.action import Action
from pushgrasp.core.cell import PAPER, Fixture
from pushgrasp.core.errors import BackendError
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.scenes.scene import Body, Color, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import Simulator

_RED, _BLUE = (220, 40, 40), (40, 60, 220)
_WALL = Fixture((0.45, 0.2, 0.0), (0.55, 0.21, 0.06))
"""The fixture of every check's scene, which replaces the cell's fixtures."""
_PUSH = Action("push", (0.5, -0.06, 0.015), np.pi / 2, end=(0.5, 0.04, 0.015))


def check_objects_rest_at_their_poses(simulator: Simulator) -> None:
    names = ("cuboid", "arch", "triangle", "cylinder")
    robot = _load_robot(
        simulator, *(_create_block(name, 0.35 + 0.11 * i, 0.1, yaw=0.4 * i) for i, name in enumerate(names))
    )
    robot.arm.hold(0.25)
    poses, expected = simulator.poses(), robot.scene.poses
    _require_close("the objects' positions", poses[:, :3], expected[:, :3], 0.002)
    rotations = Rotation.from_quat(poses[:, 3:]) * Rotation.from_quat(expected[:, 3:]).inv()
    _require_close("their rotation angles", rotations.magnitude(), 0.0, 0.03)


def check_step_duration(simulator: Simulator) -> None:
    cube = _create_block("cube", *simulator.cell.workspace.centre).translate(np.array([0, 0, 0.3]))
    simulator.load(Scene("check", (cube,)))
    step_count = round(0.1 / simulator.time_step)
    for _ in range(step_count):
        simulator.step(Kinematics.from_cell(simulator.cell).park_joints)
    speed = 9.81 * step_count * simulator.time_step
    _require_close("the speed of a falling cube", simulator.fastest_object(), speed, 0.05)
    _require_close("its height", simulator.poses()[0, 2], 0.325 - speed**2 / (2 * 9.81), 0.005)


def check_object_removal_and_restoration(simulator: Simulator) -> None:
    robot = _load_robot(simulator, _create_block("cube", 0.4, 0.0), _create_block("arch", 0.6, 0.0))
    saved, without_arch = robot.poses, robot.poses.copy()
    without_arch[1] = np.nan
    robot.restore(without_arch)
    robot.arm.hold(0.05)
    _require(np.isnan(simulator.poses()[1]).all(), "a removed object still has a pose")
    robot.restore(saved)
    robot.arm.hold(0.05)
    _require_close("the restored positions", simulator.poses()[:, :3], saved[:, :3], 0.001)


def check_camera_images(simulator: Simulator) -> None:
    robot = _load_robot(
        simulator,
        _create_block("cube", 0.4, 0.12, color=_RED),
        _create_block("cube", 0.62, -0.05, color=_BLUE),
    )
    tops = [*(robot.poses[:, :3] + (0, 0, 0.025)), (0.35, -0.15, 0.0)]
    for camera in PAPER.cameras:
        frame = simulator.capture(camera)
        columns, rows, depths = camera.project(np.array(tops)).T
        pixels = np.rint(rows).astype(int), np.rint(columns).astype(int)
        _require_close("the depths of two cubes and the table", frame.depth[pixels], depths, 0.002)
        _require_close(
            "the strongest channels of a red and a blue cube",
            frame.color[pixels][:2].argmax(axis=1),
            (0, 2),
            0,
        )
        _require_close("the objects at those pixels", np.asarray(frame.objects)[pixels], (0, 1, -1), 0)
        corners = camera.project(robot.scene.bodies[0].vertices)[:, 1::-1]
        mask_pixels = np.argwhere(frame.objects == 0)
        _require_close(
            "a cube's outline in pixels",
            [mask_pixels.min(0), mask_pixels.max(0)],
            [corners.min(0), corners.max(0)],
            2,
        )


def check_guard_stops_descent(simulator: Simulator) -> None:
    robot = _load_robot(simulator, _create_block("cube", 0.5, 0.0))
    execution = robot.execute(Action("push", (0.5, 0.0, 0.01), 0.0, end=(0.6, 0.0, 0.01)))
    _require(execution.fault == "blocked", "a descent onto a cube was not stopped")
    assert execution.motion is not None
    _require_close(
        "the fingertips' lowest height on a 50 mm cube", execution.motion.tip[:, 2].min(), 0.05, 0.003
    )


def check_push_moves_block(simulator: Simulator) -> None:
    robot = _load_robot(simulator, _create_block("cube", 0.5, 0.0))
    execution = robot.execute(_PUSH)
    _require(execution.fault is None, f"a push of one cube ended as {execution.fault}")
    assert execution.motion is not None
    tip = execution.motion.tip
    _require_close("the stroke's deviation from its line", np.abs(tip[:, 0] - 0.5).max(), 0.0, 0.002)
    _require_close("the stroke's height and end", (tip[:, 2].min(), tip[:, 1].max()), (0.015, 0.04), 0.002)
    _require_close(
        "the pushed cube's position",
        robot.poses[0, :2],
        (0.5, 0.065 + simulator.gripper.finger_width / 2),
        0.01,
    )


def check_grasp_holds_by_friction(simulator: Simulator) -> None:
    robot = _load_robot(simulator, _create_block("cube", 0.45, -0.1, yaw=0.6))
    execution = robot.execute(Action("grasp", (0.45, -0.1, 0.025), 0.6))
    _require(execution.clean_lift and execution.taken == (0,), "a lone cube was not lifted and held")
    assert execution.motion is not None
    _require_close("the gap between the pads on a 50 mm cube", execution.motion.opening.min(), 0.05, 0.003)


def check_empty_grasp(simulator: Simulator) -> None:
    execution = _load_robot(simulator).execute(Action("grasp", (0.6, 0.1, 0.005), -1.0))
    _require(execution.fault is None, f"a grasp of nothing ended as {execution.fault}")
    assert execution.motion is not None
    _require_close("the gap between the closed pads", execution.motion.opening.min(), 0.0, 0.003)
    _require_close("the fingertips' lowest height", execution.motion.tip[:, 2].min(), 0.005, 0.002)


def check_fixture_is_visible_and_stops_push(simulator: Simulator) -> None:
    robot, camera = _load_robot(simulator), PAPER.cameras[0]
    column, row, depth = camera.project(np.array([0.5, 0.205, 0.06]))
    _require_close(
        "the depth of a wall's top", simulator.capture(camera).depth[round(row), round(column)], depth, 0.002
    )
    execution = robot.execute(Action("push", (0.5, 0.13, 0.02), np.pi / 2, end=(0.5, 0.23, 0.02)))
    _require(execution.fault == "jammed" and execution.hit_fixture, "a push into a wall was not stopped")


def check_load_resets_state(simulator: Simulator) -> None:
    final_poses = []
    for _ in range(2):
        robot = _load_robot(simulator, _create_block("cube", 0.51, 0.0, yaw=0.3))
        robot.execute(_PUSH)
        final_poses.append(robot.poses)
    _require_close("the pose after the same push a second time", final_poses[1], final_poses[0], 0.002)


CHECKS: tuple[Callable[[Simulator], None], ...] = (
    check_objects_rest_at_their_poses,
    check_step_duration,
    check_object_removal_and_restoration,
    check_camera_images,
    check_guard_stops_descent,
    check_push_moves_block,
    check_grasp_holds_by_friction,
    check_empty_grasp,
    check_fixture_is_visible_and_stops_push,
    check_load_resets_state,
)
"""Each raises `ContractError` if the back end fails it."""


class ContractError(BackendError):
    """A back end runs, but its results violate the contract."""


def _create_block(name: str, x: float, y: float, yaw: float = 0.0, color: Color = _RED) -> Body:
    """Return a block that stands on its -x face, which is flat in every block."""
    rotation = Rotation.from_euler("z", yaw) * Rotation.from_euler("y", -np.pi / 2)
    return Body(BLOCKS[name], np.array([x, y, BLOCKS[name].extent[0] / 2, *rotation.as_quat()]), color=color)


def _load_robot(simulator: Simulator, *bodies: Body) -> Robot:
    robot = Robot(simulator)
    robot.load(Scene("check", bodies, fixtures=(_WALL,)))
    return robot


def _require_close(description: str, actual: ArrayLike, expected: ArrayLike, tolerance: float) -> None:
    actual_text, expected_text = (
        np.round(np.asarray(values, dtype=float), 4).tolist() for values in (actual, expected)
    )
    is_close = np.allclose(actual, expected, rtol=0, atol=tolerance)
    _require(is_close, f"{description}: got {actual_text}, expected {expected_text} within {tolerance}")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ContractError(message)
