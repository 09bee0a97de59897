"""The CoppeliaSim back end, through the makers' client, against the stand-in."""

import contextlib
import json
import subprocess
import sys
from dataclasses import replace
from importlib import resources

import loopback
import numpy as np
import pytest
import standin
from blocks import create_block, create_tilted_grasp
from hypothesis import given
from hypothesis import strategies as st
from standin import graph

from pushgrasp.cells.loading import load_cell
from pushgrasp.cli.main import main
from pushgrasp.core.action import Action
from pushgrasp.core.arms import ARMS
from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.gripper import GRIPPERS
from pushgrasp.core.kinematics import UrKinematics
from pushgrasp.core.pose import compute_approach, compute_gripper_pose
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.sim.coppelia import connection
from pushgrasp.sim.coppelia.kinematics import StockKinematics
from pushgrasp.sim.coppelia.models import find_parts, load_model
from pushgrasp.sim.rendering import render_frame
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator

UR5 = UrKinematics(ARMS["ur5"], 0.223)


@pytest.fixture(scope="module")
def address():
    with standin.run_server() as (server_address, _):
        yield server_address


@pytest.fixture
def dead_address():
    with loopback.reserve_closed_address() as address:
        yield address


def open_default_cell(address):
    return contextlib.closing(open_simulator("coppeliasim", Cell(), address=address))


def build_evaluate_arguments(address, output_directory, *options):
    return [
        "evaluate",
        "--backend",
        "coppeliasim",
        "--coppeliasim",
        address,
        "--out",
        str(output_directory),
        *options,
    ]


@pytest.mark.slow
def test_shipped_policy_lifts_an_enclosed_target(address, tmp_path):
    scene = str(resources.files("pushgrasp.scenes") / "cases" / "tight-1.txt")
    assert (
        main(
            build_evaluate_arguments(
                address, tmp_path, "--scenes", scene, "--rounds", "1", "--max-actions", "5"
            )
        )
        == 0
    )
    (episode,) = json.loads((tmp_path / "results.json").read_text())["episodes"]
    assert episode["success"]
    assert episode["actions"][0]["primitive"] == "push"


def test_gripper_is_measured_and_the_user_scene_is_preserved(address):
    with open_default_cell(address) as simulator:
        assert simulator.gripper.finger_thickness == pytest.approx(0.010, abs=3e-4)
        assert simulator.gripper.finger_width == pytest.approx(0.018, abs=3e-4)
        assert simulator.gripper.knuckle_thickness == pytest.approx(0.013, abs=3e-4)
        with pytest.raises(BackendError, match="running a simulation"):
            open_simulator("coppeliasim", Cell(), address=address)
        assert len(simulator.poses()) == 0
        connection.RemoteSim(address).stopSimulation()
        connection.RemoteSim(address).getSimulationState()
        with pytest.raises(BackendError, match="stopped or paused"):
            simulator.poses()
    sim = connection.RemoteSim(address)
    assert [sim.getObjectAlias(handle) for handle in sim.getObjectsInTree(sim.handle_scene)] == ["UsersOwn"]


@pytest.mark.slow
def test_cell_with_ur5e_bin_off_center_camera_and_adjustable_rg2(address):
    cell = replace(load_cell("bin"), arm="ur5e")
    pose = Camera.looking_at((0.9, 0.1, 0.6), (0.5, 0, 0), (0, 0, 1), 300).world_from_camera
    camera = Camera(np.array([[310, 0, 171.3], [0, 300, 112.6], [0, 0, 1]]), pose, (240, 320))
    with contextlib.closing(open_simulator("coppeliasim", cell, address=address)) as simulator:
        assert simulator.gripper.opening == pytest.approx(0.1, abs=0.001)
        robot = Robot(simulator)
        robot.load(Scene("cube", (Body(BLOCKS["cube"], np.array([0.5, 0, 0.025, 0, 0, 0, 1])),)))
        actual, expected = simulator.capture(camera), render_frame(robot.surfaces, camera)
        assert np.mean(np.abs(actual.depth - expected.depth)[60:200] < 0.004) > 0.95
        assert np.mean((actual.objects == expected.objects)[expected.objects == 0]) > 0.9
        wall = robot.execute(Action("grasp", (0.5, 0.155, 0.01), 0.0))
        assert (wall.fault, wall.motion.tip[:, 2].min()) == ("blocked", pytest.approx(0.12, abs=0.003))
        grasp = robot.execute(Action("grasp", (0.5, 0, 0.025), 0.0, opening=0.07))
        assert (grasp.clean_lift, grasp.motion.opening.max()) == (True, pytest.approx(0.07, abs=0.001))


@pytest.mark.slow
def test_tilted_grasp_lifts_a_small_cube_beside_the_tote_wall(address):
    with contextlib.closing(open_simulator("coppeliasim", load_cell("tote"), address=address)) as simulator:
        robot, grasp = Robot(simulator), create_tilted_grasp(0.5, 0.134, 30, 90)
        robot.load(Scene("cube", (create_block((0.025, 0.025, 0.025), y=0.135),)))
        execution = robot.execute(grasp)
    assert (execution.clean_lift, execution.fault) == (True, None)
    assert np.linalg.norm(execution.motion.tip - grasp.position, axis=1).min() < 0.002


def test_stand_in_rg2_has_the_stock_joints_and_errors(address):
    sim = connection.RemoteSim(address)
    sim.loadScene("@keepCurrent")
    joints = find_parts(sim, load_model(sim, "components/grippers/RG2.ttm"), sim.sceneobject_joint)
    spherical_joints = [joint for joint in joints if sim.getJointType(joint) == sim.joint_spherical]
    assert (len(joints), [*map(sim.getObjectAlias, spherical_joints)]) == (13, ["leftJoint4", "rightJoint4"])
    with pytest.raises(BackendError, match="joint is spherical"):
        sim.getJointPosition(spherical_joints[0])
    sim.closeScene()


def test_error_names_the_refused_call(address):
    sim = connection.RemoteSim(address)
    with pytest.raises(BackendError, match=r"refused sim\.setObjectPose"):
        sim.setObjectPose(250, np.zeros(3))
    with pytest.raises(BackendError, match=r"has no sim\.teleport"):
        sim.teleport()


def test_command_exits_with_one_message_if_no_server_listens(dead_address, tmp_path):
    command = [sys.executable, "-m", "pushgrasp", *build_evaluate_arguments(dead_address, tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert f"no CoppeliaSim answers at {dead_address}" in result.stderr


@pytest.mark.slow
def test_server_crash_is_reported_and_finished_episodes_are_kept(tmp_path):
    # Opening starts the simulation twice, and each episode once.
    with standin.run_server("--die-in-run", "4") as (server_address, process):
        options = ("--suite", "loose", "--agent", "scripted", "--masks", "exact")
        command = [
            sys.executable,
            "-m",
            "pushgrasp",
            *build_evaluate_arguments(server_address, tmp_path, *options),
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
            try:
                process.wait(120)
                message = client.communicate(timeout=120)[1]
                assert client.returncode == 2
            finally:
                client.kill()
    assert "has stopped answering" in message
    results = json.loads((tmp_path / "results.json").read_text())
    assert (len(results["episodes"]), results["complete"]) == (1, False)


@pytest.mark.parametrize(
    ("fault_options", "message"),
    [(["--never-step"], "stopped answering"), (["--stroke", "0.06"], "must open from 0 to 85 mm")],
)
@pytest.mark.slow
def test_start_up_error_names_the_fault(fault_options, message, monkeypatch):
    monkeypatch.setattr(connection, "CALL_TIMEOUT", 2.0)
    with (
        standin.run_server(*fault_options) as (server_address, _),
        pytest.raises(BackendError, match=message),
    ):
        open_simulator("coppeliasim", Cell(), address=server_address)


def test_invalid_options_are_refused(dead_address, monkeypatch):
    with pytest.raises(InputError, match="only the stock RG2"):
        open_simulator("coppeliasim", Cell(gripper=GRIPPERS["2f85"]), address=dead_address)
    with pytest.raises(InputError, match="HOST:PORT"):
        open_simulator("coppeliasim", Cell(), address="127.0.0.1")
    monkeypatch.setitem(sys.modules, "coppeliasim_zmqremoteapi_client", None)
    with pytest.raises(BackendError, match=r"pushgrasp\[coppeliasim\]"):
        open_simulator("coppeliasim", Cell(), address=dead_address)


def create_stock_arm(upper_arm, angles):
    """Return the stand-in's joints at `angles`, its flange, and the kinematics read from them."""
    base, *joints, flange, _ = graph.create_ur5(upper_arm)
    base.local = graph.create_transform((0, 0, 0.03 + UR5.model.d[0] - 0.104), (0, 0, 0.8))
    for joint, angle in zip(joints, angles, strict=True):
        joint.position = angle
    return (
        joints,
        flange,
        StockKinematics(
            np.array([joint.get_world_pose() for joint in joints]), angles, flange.get_world_pose(), UR5
        ),
    )


@given(
    st.lists(st.floats(-3, 3), min_size=6, max_size=6),
    st.tuples(st.floats(0.36, 0.58), st.floats(-0.15, 0.15), st.floats(0, 0.2)),
    st.floats(-1.5, 1.5),
    st.sampled_from([(0, 0), (20, 1.2), (45, 1.6), (30, 4.6)]),
)
def test_calibration_in_any_configuration_gives_the_fingertip_pose(saved_angles, tip, yaw, tilt_and_azimuth):
    joints, flange, kinematics = create_stock_arm(0.4251, np.array(saved_angles))
    approach = compute_approach(*tilt_and_azimuth)
    nominal_joints = UR5.solve_joints(tip, yaw, approach)
    stock_angles = kinematics.convert_to_stock(nominal_joints, reach=0.2)
    for joint, angle in zip(joints, stock_angles, strict=True):
        joint.position = angle
    assert (flange.get_world_pose() @ (0, 0, 0.2, 1))[:3] == pytest.approx(tip, abs=2e-5)
    assert flange.get_world_pose()[:3, :3] == pytest.approx(
        compute_gripper_pose(tip, yaw, approach)[:3, :3], abs=1e-6
    )
    assert kinematics.convert_from_stock(stock_angles, reach=0.2) == pytest.approx(nominal_joints, abs=2e-4)


def test_arm_with_other_link_lengths_is_refused():
    with pytest.raises(BackendError, match="does not move as a UR5"):
        create_stock_arm(0.612, np.zeros(6))
