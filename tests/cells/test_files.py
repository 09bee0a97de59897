import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest

from pushgrasp.cells.layout import check_layout
from pushgrasp.cells.loading import CELLS, load_cell
from pushgrasp.core.cell import Cell
from pushgrasp.core.depth_correction import DepthCorrection
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import GRIPPERS
from pushgrasp.storage.records import parse_record

CELL = """version = 1
arm = "ur5e"
gripper = "rg2-110"
discard = [0.15, -0.45]

[workspace]
x = [0.30, 0.70]
y = [-0.30, 0.30]

[[camera]]
eye = [0.95, 0.0, 0.55]
look_at = [0.5, 0.0, 0.0]
focal = 615

[[fixture]]
min = [0.30, -0.16, 0.0]
max = [0.70, -0.15, 0.10]

[robot]
address = "127.0.0.1"
"""
ESTIMATED_POSE = "eye = [0.95, 0.0, 0.55]\nlook_at = [0.5, 0.0, 0.0]\n"


def load_text(directory: Path, text: str) -> Cell:
    (directory / "cell.toml").write_bytes(text.encode())
    return load_cell(directory / "cell.toml")


def test_file_defines_each_field(tmp_path):
    cell = load_text(tmp_path, CELL)
    assert (cell.arm, cell.gripper, cell.discard) == ("ur5e", GRIPPERS["rg2-110"], (0.15, -0.45))
    assert cell.workspace.shape == (300, 200)
    assert cell.fixtures[0].max == (0.7, -0.15, 0.1)
    assert (cell.robot.address, cell.robot.gripper) == ("127.0.0.1", "rg2")
    assert cell.cameras[0].project([0.5, 0, 0])[:2] == pytest.approx([319.5, 239.5])


def test_cell_round_trips_thuncalibrated_json(tmp_path):
    cell = load_text(tmp_path, CELL.replace("focal", 'held_at = [0.5, 0, 0.3]\npose = "later.json"\nfocal'))
    restored = parse_record(Cell, json.loads(json.dumps(dataclasses.asdict(cell))), tmp_path)
    assert dataclasses.asdict(restored) == dataclasses.asdict(cell)
    assert hash(restored) == hash(cell)


def test_bom_crlf_and_letter_case_are_ignored(tmp_path):
    saved = "\ufeff" + CELL.replace("\n", "\r\n").replace('arm = "ur5e"', 'Arm = "UR5e"')
    assert load_text(tmp_path, saved) == load_text(tmp_path, CELL)


def test_gripper_table_overrides_preset(tmp_path):
    cell = load_text(tmp_path, CELL.replace('"rg2-110"', '{ preset = "2f85", finger_width = 0.03 }'))
    assert cell.gripper == dataclasses.replace(GRIPPERS["2f85"], finger_width=0.03)
    assert cell.robot.gripper == "2f85"


def test_calibration_paths_are_relative_to_cell_file(tmp_path):
    uncalibrated = load_text(tmp_path, CELL.replace("focal", 'pose = "pose.json"\nfocal'))
    assert not uncalibrated.mounts[0].calibrated
    pose = uncalibrated.cameras[0].world_from_camera
    pose[0, 3] += 0.02
    (tmp_path / "pose.json").write_text(json.dumps({"world_from_camera": pose.tolist()}))
    lens = {"width": 848, "height": 480, "fx": 600, "fy": 601, "ppx": 420, "ppy": 241}
    (tmp_path / "lens.json").write_text(json.dumps(lens))
    cell = load_text(tmp_path, CELL.replace("focal = 615", 'pose = "pose.json"\nintrinsics = "lens.json"'))
    assert cell.mounts[0].calibrated
    assert cell.cameras[0].world_from_camera == pytest.approx(pose)
    assert (cell.cameras[0].shape, cell.cameras[0].intrinsics[1, 1]) == ((480, 848), 601)


def test_wrist_camera_pose_includes_coupling_and_mounting_angle(tmp_path):
    tool_from_camera = np.eye(4)
    tool_from_camera[:3, 3] = (0.0, 0.08, 0.03)
    (tmp_path / "pose.json").write_text(json.dumps({"tool_from_camera": tool_from_camera.tolist()}))
    text = CELL.replace(ESTIMATED_POSE, 'held_at = [0.5, 0.08, 0.35]\npose = "pose.json"\n')
    for robot_keys, gripper, expected in [
        ("", None, (0.5, 0.0, 0.35 + 0.223 - 0.03)),
        ("", "panda", (0.5, 0.0, 0.35 + 0.138 - 0.03)),
        ("coupling_length = 0.02\nmounting_angle = 90", None, (0.58, 0.08, 0.35 + 0.243 - 0.03)),
    ]:
        cell = load_cell(load_text(tmp_path, text + robot_keys), gripper)
        assert cell.cameras[0].world_from_camera[:3, 3] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gripper", "robot_keys", "expected"),
    [
        ('"2f85"', "", 0.1739),
        ('"2f85"', "coupling_length = 0.03", 0.192),
        ('{ preset = "2f85", finger_length = 0.08 }', "", 0.1939),
        ('{ preset = "2f85", body_length = 0.13 }', "", 0.19),
        ('"rg2"', "", 0.223),
    ],
)
def test_real_2f85_includes_coupling_unless_body_length_does(tmp_path, gripper, robot_keys, expected):
    cell = load_text(tmp_path, CELL.replace('"rg2-110"', gripper) + robot_keys)
    assert cell.tool_length == pytest.approx(expected)


def test_max_tilt_is_zero_by_default(tmp_path):
    assert load_text(tmp_path, CELL).max_tilt == 0
    assert load_text(tmp_path, "max_tilt = 30\n" + CELL).max_tilt == 30


def write_pose_file(directory: Path, shift: float, **keys) -> str:
    """Write pose.json, `shift` meters along x from the estimate, and return a cell text that names it."""
    pose = load_text(directory, CELL).cameras[0].world_from_camera
    pose[0, 3] += shift
    (directory / "pose.json").write_text(json.dumps({"world_from_camera": pose.tolist(), **keys}))
    return CELL.replace("focal", 'pose = "pose.json"\nfocal')


def test_simulated_pose_file_never_overrides_eye_or_counts_as_calibrated(tmp_path):
    text = write_pose_file(tmp_path, 0.02, simulated=True)
    for variant, expected_x in [(text, 0.95), (text.replace(ESTIMATED_POSE, ""), 0.97)]:
        (mount,) = load_text(tmp_path, variant).mounts
        assert mount.camera.world_from_camera[0, 3] == pytest.approx(expected_x)
        assert not mount.calibrated


def test_pose_in_ros_base_link_is_converted(tmp_path):
    text, expected = write_pose_file(tmp_path, 0), load_text(tmp_path, CELL).cameras[0].world_from_camera
    in_base_link = np.diag([-1, -1, 1, 1]) @ expected
    (tmp_path / "pose.json").write_text(json.dumps({"base_link_T_camera": in_base_link.tolist()}))
    assert load_text(tmp_path, text).cameras[0].world_from_camera == pytest.approx(expected)


def test_measured_pose_far_from_eye_logs_warning(tmp_path, caplog):
    load_text(tmp_path, write_pose_file(tmp_path, 0.03))
    assert not caplog.text
    load_text(tmp_path, write_pose_file(tmp_path, -0.2))
    assert "camera[1].eye is 0.20 m from the pose" in caplog.text


@pytest.mark.parametrize("change", [{"scale": 1000}, {"scale": "1"}, {"scale": float("nan")}, {"offset": 0}])
def test_invalid_depth_correction_is_refused(tmp_path, change):
    terms = dataclasses.asdict(DepthCorrection()) | change
    with pytest.raises(InputError, match="depth_correction"):
        load_text(tmp_path, write_pose_file(tmp_path, 0, depth_correction=terms))


def test_example_cell_loads():
    cell = load_cell(Path(__file__).parents[2] / "examples" / "cells" / "ur5e-realsense-2f85.toml")
    assert (cell.robot.gripper, cell.tool_length) == ("2f85", pytest.approx(0.1739))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "", "version: is missing"),
        ("version = 1", "version = 2\nnovel = 1", "version: this pushgrasp reads version 1, not 2"),
        ("version = 1", "version = ", "cannot be read as TOML"),
        ('"ur5e"', '"ur10"', "arm: unknown arm 'ur10'"),
        ('"rg2-110"', '"claw"', "gripper: unknown gripper 'claw'"),
        ('"rg2-110"', "{ opening = 85 }", "gripper: opening must be"),
        ('"rg2-110"', "{ openning = 0.08 }", "gripper.openning: unknown key; did you mean opening?"),
        ("[workspace]", "[worksapce]", "worksapce: unknown key; did you mean workspace?"),
        ("[0.30, 0.70]", "[300, 700]", "workspace.x: [300, 700] looks like millimetres"),
        ("[0.30, 0.70]", "[0.70, 0.30]", "workspace.x: must be [low, high]"),
        ("[0.30, 0.70]", "[0.30, nan]", "workspace.x: must be 2 finite numbers"),
        ("[0.30, 0.70]", "[0.30, 1.10]", "workspace: is out of the arm's reach"),
        ("[0.30, 0.70]", "[-0.20, 0.40]", "of the base"),
        ("[0.15, -0.45]", "[0.5, 0.2]", "discard: [0.5, 0.2] lies inside the workspace"),
        ("[0.15, -0.45]", "[0.5, -0.155]", "discard: [0.5, -0.155] lies inside fixture[1]"),
        ("[0.15, -0.45]", "[0.15, -1.2]", "discard: is out of the arm's reach"),
        ("[0.5, 0.0, 0.0]", "[1.5, 0.0, 0.0]", "camera[1]: does not see the workspace"),
        ("[0.95, 0.0, 0.55]", "[0.95, 0.0, -0.55]", "camera[1]: is at z = -0.550"),
        ("[0.95, 0.0, 0.55]", "[0.5, 0.0, 0.0]", "camera[1].look_at: is the same point"),
        ("focal = 615", "focal = 1.93", "camera[1].focal: must be a number from 50"),
        ("focal = 615", "", "camera[1].focal: give either"),
        ("focal = 615", 'intrinsics = "absent.json"', "camera[1].intrinsics: there is no file"),
        (ESTIMATED_POSE, 'pose = "absent.json"\n', "camera[1].pose: there is no file"),
        (f"[[camera]]\n{ESTIMATED_POSE}focal = 615", "", "camera: is missing"),
        ("[0.70, -0.15, 0.10]", "[0.70, -0.17, 0.10]", "fixture[1]: min must be below max"),
        ('address = "127.0.0.1"', "", "robot.address: is missing"),
        ('"127.0.0.1"', '"127.0.0.1:30004"', "robot.address: must be a host name"),
        ("version = 1", "version = 1\nmax_tilt = 60", "max_tilt: must be a number from 0 to 45, in degrees"),
        ("[robot]", "[robot]\ncoupling_length = 11", "robot.coupling_length: must be a number from 0 to 0.2"),
        ("[robot]", "[robot]\nmounting_angle = nan", "robot.mounting_angle: must be a number"),
        ("[robot]", "[robot]\nspeed = 100", "robot.speed: must be a number from 0.005 to 0.25, in m/s"),
        ("[robot]", "[robot]\npark = [0.1, -0.45, 0.05]", "robot.park: must be at or above"),
    ],
)
def test_invalid_file_reports_path_key_and_cause(tmp_path, old, new, message):
    assert old in CELL
    with pytest.raises(InputError, match=r"cell\.toml: .*" + re.escape(message)):
        load_text(tmp_path, CELL.replace(old, new))


@pytest.mark.parametrize("name", CELLS)
def test_built_in_cell_has_valid_layout_and_no_robot(name):
    check_layout(CELLS[name], lambda key, reason: InputError(f"{key}: {reason}"))
    assert CELLS[name].robot is None
