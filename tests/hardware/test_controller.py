"""The hardware controller on a simulated rig."""

from dataclasses import replace

import numpy as np
import pytest
from blocks import create_block, create_tilted_grasp
from simulated_rig import open_task

from pushgrasp.cells.loading import CELLS
from pushgrasp.control.primitives import plan_waypoints
from pushgrasp.core.action import TRAVEL_HEIGHT, Action
from pushgrasp.core.cell import Fixture, RealRobot, create_bin_walls
from pushgrasp.core.pose import compute_approach
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator

TABLE = replace(CELLS["table"], robot=RealRobot("", speed=0.25, guarded_speed=0.1))
GRASP = Action("grasp", (0.45, 0, 0.02), 0.0)
SMALL_CUBE = (0.025, 0.025, 0.025)


def record_calls(monkeypatch, owner, name):
    """Return a list to which the arguments of each call of `owner.name` are appended."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or method(*arguments))
    return calls


@pytest.mark.parametrize(
    "action",
    [
        Action("grasp", (0.5, 0.05, 0.02), 2.5, opening=0.04),
        create_tilted_grasp(0.5, 0.05, 30, 60, "remove"),
        Action("push", (0.5, 0, 0.02), 0.0, (0.46, 0.06, 0.02), approach=tuple(compute_approach(25, 1.0))),
    ],
    ids=lambda action: action.primitive,
)
@pytest.mark.parametrize("gripper", [CELLS["paper"].gripper, TABLE.gripper], ids=["fixed", "adjustable"])
def test_simulation_and_hardware_follow_the_same_waypoints(action, gripper):
    robot_settings = replace(TABLE.robot, mounting_angle=45.0, coupling_length=0.01)
    cell, block = (
        replace(TABLE, gripper=gripper, max_tilt=45, robot=robot_settings),
        create_block(x=0.65, y=0.18),
    )
    robot = Robot(open_simulator("mujoco", cell))
    robot.load(Scene("test", (block,)))
    with open_task(cell, block) as (task, _, _):
        motions = [robot.execute(action).motion, task.execute(action).motion]
    waypoints = plan_waypoints(action, cell)
    for motion in motions:
        distances = np.linalg.norm(
            motion.tip[:, None] - [waypoint.position for waypoint in waypoints], axis=2
        )
        assert distances.min(axis=0).max() < 0.001
        assert max(distances[0, 0], distances[-1, -1]) < 0.001
        assert motion.closing_yaw == pytest.approx(waypoints[0].wrist_yaw, abs=0.005)
        assert motion.opening[0] == pytest.approx(waypoints[0].opening, abs=0.001)
        assert motion.approach == pytest.approx(action.approach)


def test_tilted_grasp_picks_a_small_cube_beside_the_tote_wall():
    cell = replace(CELLS["tote"], robot=TABLE.robot)
    with open_task(cell, create_block(SMALL_CUBE, y=0.135)) as (task, _, simulator):
        assert "would hit fixture[2]" in task.find_violation(create_tilted_grasp(0.5, 0.134, 0, 90))
        assert task.execute(create_tilted_grasp(0.5, 0.134, 30, 90)).outcome == "success"
        assert simulator.poses()[0, :3] == pytest.approx((*cell.discard, 0.0125), abs=0.005)


@pytest.mark.parametrize(
    "fixtures",
    [
        create_bin_walls((0.30, -0.15), (0.70, 0.15), height=0.28),
        (Fixture((0.48, -0.6, 1.05), (0.52, 0.6, 1.09)),),
        (Fixture((-1.0, -1.0, 1.5), (1.0, 1.0, 1.55)),),
    ],
    ids=["tall walls", "beam", "ceiling"],
)
def test_both_controllers_clear_tall_and_overhead_fixtures(fixtures):
    cell, block = replace(TABLE, fixtures=fixtures), create_block(x=0.45)
    robot = Robot(open_simulator("mujoco", cell))
    robot.load(Scene("test", (block,)))
    execution = robot.execute(GRASP)
    assert (execution.clean_lift, execution.hit_fixture) == (True, False)
    assert execution.taken_poses[0, 2] < 0.35
    with open_task(cell, block) as (task, _, simulator):
        assert task.execute(GRASP).outcome == "success"
        assert simulator.poses()[0, :3] == pytest.approx((*cell.discard, 0.025), abs=0.005)


def test_push_stops_at_its_force_limit():
    with open_task(replace(TABLE, fixtures=(Fixture((0.49, -0.1, 0), (0.5, 0.04, 0.06)),))) as (
        task,
        _,
        simulator,
    ):
        step = task.execute(Action("push", (0.38, 0, 0.01), 0.0, (0.45, 0, 0.01)))
        assert step.fault == "jammed"
        assert step.motion.tip[:, 0].max() < 0.44
        assert simulator.poses()[0, 0] == pytest.approx(0.465, abs=0.004)


def test_route_to_a_discard_place_behind_the_base_is_accepted():
    with open_task(replace(TABLE, discard=(-0.4, -0.1))) as (task, _, _):
        assert task.find_violation(Action("grasp", (0.45, 0.1, 0.02), 0.0)) is None


@pytest.mark.parametrize("max_reported_height", [0.0, 0.1], ids=["never reported", "lost during the lift"])
def test_load_that_the_gripper_does_not_report_is_released_low(monkeypatch, max_reported_height):
    with open_task(TABLE) as (task, rig, simulator):
        get_state, start, release_heights = rig.gripper.get_state, rig.gripper.start_motion, []

        class UnreliableGripper:
            compute_retraction, stop = rig.gripper.compute_retraction, rig.gripper.stop

            def get_state(self):
                return get_state()._replace(
                    gripping=get_state().gripping and float(simulator.poses()[0, 2]) < max_reported_height
                )

            def start_motion(self, gap):
                release_heights.append(simulator.poses()[0, 2])
                start(gap)

        monkeypatch.setattr(rig, "gripper", UnreliableGripper())
        assert not task.execute(GRASP).grasped
        assert len(release_heights) == 3
        assert max(release_heights) < 0.03
        assert simulator.arm_state()[6] == pytest.approx(TABLE.gripper.opening, abs=0.001)


@pytest.mark.parametrize(
    ("surface_height", "slowdown_height"), [(0.05, 0.08), (TRAVEL_HEIGHT, TRAVEL_HEIGHT)]
)
def test_descent_slows_above_the_surface_height(monkeypatch, surface_height, slowdown_height):
    with open_task(TABLE) as (task, rig, _):
        moves = record_calls(monkeypatch, rig.arm, "move_linear")
        task.controller.execute(Action("push", (0.38, 0.1, 0.01), 0.0, (0.39, 0.1, 0.01)), surface_height)
    heights = [TABLE.compute_tip_pose(flange)[2, 3] for flange, *_ in moves]
    first_slow = [speed for _, speed, *_ in moves].index(TABLE.robot.guarded_speed)
    assert heights[first_slow - 1 : first_slow + 1] == pytest.approx([slowdown_height, 0.01])
    assert moves[first_slow][2] == 20.0
