"""The training engine that freezes undisturbed objects, compared with the exact one."""

from dataclasses import replace

import numpy as np
import pytest
from blocks import create_block

from pushgrasp import Action, load_cell
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.mujoco.freezing import FreezingSimulator
from pushgrasp.sim.mujoco.simulator import MujocoSimulator
from pushgrasp.sim.robot import Robot

SIDE = 0.04


def create_cube(x, layer=0):
    cube = create_block((SIDE,) * 3)
    return replace(cube, pose=np.array([x, 0, (layer + 0.5) * SIDE, 0, 0, 0, 1]))


def execute_in_both_engines(action, *bodies):
    robots = [Robot(engine(load_cell("table"))) for engine in (MujocoSimulator, FreezingSimulator)]
    for robot in robots:
        robot.load(Scene("test", bodies))
    return robots, [robot.execute(action) for robot in robots]


@pytest.mark.parametrize(
    ("action", "bodies"),
    [
        (Action("push", (0.45, 0, 0.01), 0.0, (0.53, 0, 0.01)), [create_cube(0.5), create_cube(0.545)]),
        (Action("push", (0.45, 0, 0.01), 0.0, (0.5, 0, 0.01)), [create_cube(0.5), create_cube(0.5, 1)]),
        (Action("remove", (0.5, 0, 0.05), np.pi / 2), [create_cube(0.5), create_cube(0.5, 1)]),
    ],
    ids=["pushed row", "carried stack", "removal from a stack"],
)
def test_disturbed_objects_move_as_in_the_exact_engine(action, bodies):
    (exact, freezing), (expected, actual) = execute_in_both_engines(action, *bodies)
    assert (actual.taken, actual.fault) == (expected.taken, None)
    assert expected.taken or exact.poses[1, 0] > bodies[1].pose[0] + 0.01
    np.testing.assert_allclose(freezing.poses[:, :3], exact.poses[:, :3], atol=0.005)


def test_support_stays_frozen_and_restore_returns_a_removed_object():
    robot = Robot(FreezingSimulator(load_cell("table")))
    robot.load(Scene("test", (create_cube(0.5), create_cube(0.5, 1))))
    initial_poses = robot.poses
    for _ in range(2):
        assert robot.execute(Action("remove", (0.5, 0, 0.05), np.pi / 2)).taken == (1,)
        np.testing.assert_array_equal(robot.poses[0], initial_poses[0])
        robot.restore(initial_poses)
        np.testing.assert_allclose(robot.simulator.poses(), initial_poses, atol=1e-12)
