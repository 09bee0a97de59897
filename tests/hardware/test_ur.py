"""The UR driver, with the real ur-rtde, against the stand-in controller on loopback."""

import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robot_standin import LONG_TIMEOUTS, ROBOTIQ
from scipy.spatial.transform import Rotation

from pushgrasp.cells.loading import load_cell
from pushgrasp.core.errors import BackendError
from pushgrasp.core.pose import compute_approach, compute_gripper_pose
from pushgrasp.hardware.drivers import Timeouts
from pushgrasp.hardware.ur import UrArm
from pushgrasp.hardware.ur_control import METERS_PER_RADIAN, compute_pose_distance


@contextlib.contextmanager
def connect_arm(cell_path, timeouts=LONG_TIMEOUTS):
    cell = load_cell(cell_path)
    with contextlib.closing(UrArm(cell, timeouts)) as arm:
        yield cell, arm


def move_tip(cell, arm, tip_pose, speed=0.25):
    return arm.move_linear(cell.compute_flange_pose(tip_pose), speed, 50.0, lambda _: None)


def descend(cell, arm):
    pose = cell.compute_tip_pose(arm.get_state().flange)
    pose[2, 3] = 0.1
    return move_tip(cell, arm, pose)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("SAFEGUARD_STOP", "a safeguard stop"),
        ("PROTECTIVE_STOP", "a protective stop"),
        ("ROBOT_EMERGENCY_STOP", "an emergency stop"),
        ("pendant pause", "stopped or paused"),
    ],
)
def test_paused_move_cannot_resume(start_robot, standin, fault, message):
    with connect_arm(start_robot(fault=fault)) as (cell, arm), pytest.raises(BackendError, match=message):
        descend(cell, arm)
    standin.call("resume_program")
    status = standin.call("get_status")
    assert (status["program_state"], status["has_pending_move"]) == ("STOPPED", False)
    assert status["abort_causes"] == ["dashboard"]


def test_unconfirmed_stop_logs_warning(start_robot, caplog):
    options = {"dashboard": {"stop": "Failed to execute: stop"}}
    with (
        connect_arm(start_robot(fault="SAFEGUARD_STOP", controller_options=options)) as (cell, arm),
        pytest.raises(BackendError, match="a safeguard stop"),
    ):
        descend(cell, arm)
    assert caplog.text.count("Stop it on the pendant") == 1


def test_parent_stops_program_of_killed_child(start_robot, standin):
    with connect_arm(start_robot()) as (_, arm):
        arm._child.kill()
    assert standin.call("get_status")["program_state"] == "STOPPED"
    with pytest.raises(BackendError):
        arm.get_state()


def test_interrupted_control_connection_is_fault_and_never_restarts_program(start_robot, standin):
    with connect_arm(start_robot()) as (cell, arm):
        # An interface that has uploaded would upload again on reconnecting, if it wins a race to do so.
        assert not standin.call("get_status")["is_uploader_connected"]
        standin.call("close_control_connection")
        with pytest.raises(BackendError, match="connection"):
            arm.get_state(settling_time=1.0)
            descend(cell, arm)
    status = standin.call("get_status")
    assert (status["upload_count"], status["program_state"], status["moves"]) == (1, "STOPPED", [])


def test_slow_rotation_in_place_counts_as_progress(start_robot, standin):
    with connect_arm(start_robot(), LONG_TIMEOUTS._replace(stall=Timeouts().stall)) as (cell, arm):
        position = cell.compute_tip_pose(arm.get_state().flange)[:3, 3]
        assert move_tip(cell, arm, goal := compute_gripper_pose(position, math.pi / 2), speed=0.03)
        assert cell.compute_tip_pose(arm.get_state().flange) == pytest.approx(goal, abs=1e-6)
    assert [move.has_watchdog for move in standin.call("get_status")["moves"]] == [True]


def test_stalled_move_times_out(start_robot):
    cell_path = start_robot(controller_options={"is_stalled": True})
    with (
        connect_arm(cell_path, LONG_TIMEOUTS._replace(stall=Timeouts().stall)) as (cell, arm),
        pytest.raises(BackendError, match="no progress for 5 s"),
    ):
        descend(cell, arm)


def test_tilted_fingertips_reach_goal_with_coupling_and_mounting_angle(start_robot, standin):
    cell_path = start_robot(gripper=ROBOTIQ, mounting_angle=45, extra_toml="mounting_angle = 45")
    goal = compute_gripper_pose((0.3, -0.3, 0.3), 0.4, compute_approach(30, 1.0))
    with connect_arm(cell_path) as (cell, arm):
        assert move_tip(cell, arm, goal)
    actual = standin.call("get_status")["tip_pose"]
    actual[:3, 3] += 0.0135 * actual[:3, 2]  # The retraction of the open fingers.
    assert actual == pytest.approx(goal, abs=1e-4)


def test_ur7e_with_external_force_input_in_use_connects(start_robot):
    options = {"dashboard": {"get robot model": "UR7"}, "used_inputs": ["external_force_torque"]}
    with connect_arm(start_robot(controller_options=options)) as (_, arm):
        assert arm.description.startswith("UR7, PolyScope 5.15")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": (3, 15, 7, 0)}, "cannot sense the guard's force"),
        ({"dashboard": {"get robot model": "UR10"}}, "it is a UR10"),
        ({"dashboard": {"is in remote control": "false"}}, "Remote Control"),
        ({"dashboard": {"robotmode": "Robotmode: POWER_OFF"}}, "POWER_OFF"),
    ],
)
def test_unsuitable_controller_is_refused_without_upload(start_robot, standin, options, message):
    with pytest.raises(BackendError, match=message):
        UrArm(load_cell(start_robot(controller_options=options)), LONG_TIMEOUTS)
    assert standin.call("get_status")["upload_count"] == 0


def test_program_of_another_client_is_not_stopped(start_robot):
    cell_path = start_robot()
    with connect_arm(cell_path) as (cell, arm):
        with pytest.raises(BackendError, match="another program"):
            UrArm(cell, LONG_TIMEOUTS)
        assert arm.get_state().flange.shape == (4, 4)


@given(*[st.lists(st.floats(-4, 4), min_size=3, max_size=3)] * 2)
def test_pose_distance_matches_scipy(first, second):
    angle = (Rotation.from_rotvec(first).inv() * Rotation.from_rotvec(second)).magnitude()
    actual = compute_pose_distance([0, 0, 0, *first], [0, 0, 0.1, *second])
    np.testing.assert_allclose(actual, max(0.1, METERS_PER_RADIAN * angle), atol=1e-7)
